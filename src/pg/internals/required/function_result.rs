//! Tells `pg_logical_slot_get_binary_changes` from `pg_logical_slot_get_changes`.
//!
//! The one must be given JSON in UTF-8, and the other in the database's encoding. The server does
//! not say which is calling, so this is asked only in a database where the two differ.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use pgrx::pg_sys;

use crate::pg::decode::context::Context;

/// The start of logicalfuncs.c's private `DecodingOutputState`.
#[repr(C)]
struct DecodingOutputState {
    _rows: *mut pg_sys::Tuplestorestate,
    _descriptor: pg_sys::TupleDesc,
    binary_output: u8,
}

/// The writer of one of the server's `pg_logical_slot_*_changes` functions.
pub struct ServerFunction(());

impl ServerFunction {
    /// The server has only that writer and the walsender's. Any other is an extension's.
    pub fn of(context: Context) -> Option<Self> {
        unsafe extern "C" {
            fn tuplestore_end();
        }
        let is_servers = file_of(context.fields().write? as *const c_void)?
            == file_of(tuplestore_end as *const c_void)?;
        (is_servers && !context.is_replication_stream()).then_some(Self(()))
    }

    /// Not for the startup callback, when the function has yet to set its state.
    pub fn returns_bytea(&self, context: Context) -> bool {
        let state = context.fields().output_writer_private.cast::<DecodingOutputState>();
        // SAFETY: the state outlives the context, and one byte of it is read.
        unsafe { state.as_ref() }.is_some_and(|state| state.binary_output != 0)
    }
}

/// Where the program or library that has this function is loaded.
fn file_of(function: *const c_void) -> Option<*mut c_void> {
    let mut found = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and fills in its result unless it returns 0.
    unsafe {
        (libc::dladdr(function, found.as_mut_ptr()) != 0).then(|| found.assume_init().dli_fbase)
    }
}
