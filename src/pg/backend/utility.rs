//! The end of the chain of utility hooks.

use std::ffi::c_char;

use pgrx::pg_sys::{self, PlannedStmt};

// The binding in pgrx would turn a statement's error into a panic, and a hook lets it pass untouched.
unsafe extern "C-unwind" {
    pub fn standard_ProcessUtility(
        statement: *mut PlannedStmt,
        text: *const c_char,
        is_read_only_tree: bool,
        context: pg_sys::ProcessUtilityContext::Type,
        parameters: pg_sys::ParamListInfo,
        environment: *mut pg_sys::QueryEnvironment,
        receiver: *mut pg_sys::DestReceiver,
        completion: *mut pg_sys::QueryCompletion,
    );
}
