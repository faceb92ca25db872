//! Refuses the statements that would end a protection by accident.
//!
//! The hook calls the next one unguarded, from a frame that owns nothing. So a statement's error passes
//! through it untouched.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use pgrx::pg_sys::{self, NodeTag, PlannedStmt};
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};
use walgate_core::error::{Error, Result};
use walgate_core::retention::settings::{KEEP, KEEP_SIZE, is_off, parse_keep, parse_size};
use walgate_core::user_text::{self, quoted};

use super::backend::local::Local;
use super::backend::strings::copied;
use super::backend::utility::standard_ProcessUtility;
use super::backend::{guard, setting};
use super::datum::literals::ServerLiterals;
use super::slot::{Slot, settings};

const NAME: &CStr = c"walgate.allow_drop_database";

static ALLOWS_DROP: GucSetting<bool> = GucSetting::<bool>::new(false);

static NEXT: Local<Cell<pg_sys::ProcessUtility_hook_type>> = Local(Cell::new(None));

/// For `_PG_init`. A process can have two copies of the library, and the first has the hook.
pub fn install() {
    if setting::is_defined(NAME) {
        return;
    }
    GucRegistry::define_bool_guc(
        NAME,
        c"Allows DROP DATABASE of a database that walgate protects.",
        c"It cannot be undone.",
        &ALLOWS_DROP,
        GucContext::Userset,
        GucFlags::default(),
    );
    // SAFETY: a backend has one thread.
    NEXT.set(unsafe { (&raw mut pg_sys::ProcessUtility_hook).replace(Some(utility)) });
}

unsafe extern "C-unwind" fn utility(
    statement: *mut PlannedStmt,
    text: *const c_char,
    is_read_only_tree: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    receiver: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    // SAFETY: the server calls this with a statement, whose tag gives its type.
    unsafe {
        let node = (*statement).utilityStmt;
        match (*node).type_ {
            NodeTag::T_DropdbStmt => guard::entry(|| {
                check_drop(CStr::from_ptr((*node.cast::<pg_sys::DropdbStmt>()).dbname))
            }),
            NodeTag::T_AlterSystemStmt => guard::entry(|| {
                let set = (*node.cast::<pg_sys::AlterSystemStmt>()).setstmt;
                if (*set).kind != pg_sys::VariableSetKind::VAR_SET_VALUE {
                    return Ok(());
                }
                let text = |it| user_text::from_bytes(&copied(it).unwrap_or_default());
                check_setting(&text((*set).name), || text(pg_sys::ExtractSetVariableArgs(set)))
            }),
            _ => {}
        }
        NEXT.get().unwrap_or(standard_ProcessUtility)(
            statement,
            text,
            is_read_only_tree,
            context,
            parameters,
            environment,
            receiver,
            completion,
        );
    }
}

fn check_drop(name: &CStr) -> Result<()> {
    // SAFETY: a statement runs in a transaction, and the server only reads the name.
    let database = unsafe { pg_sys::get_database_oid(name.as_ptr(), true) }.to_u32();
    // SAFETY: the flag is set at the server's start. pg_upgrade drops the new cluster's empty databases.
    if database == 0 || ALLOWS_DROP.get() || unsafe { pg_sys::IsBinaryUpgrade } {
        return Ok(());
    }
    let protects = |slot: Slot| {
        slot.is_physical()
            || slot.database() == database && slot.options_for(&[]).is_ok_and(|it| it.has_keep())
    };
    if settings::keep().is_none() && !Slot::all()?.flatten().any(protects) {
        return Ok(());
    }
    let name = quoted(&user_text::from_bytes(name.to_bytes()));
    Err(Error::refusal(
        "55000",
        format!("database {name} is protected by walgate, and DROP DATABASE cannot be undone"),
        "To drop it all the same, first run SET walgate.allow_drop_database = on.",
    ))
}

fn check_setting(name: &str, value: impl FnOnce() -> String) -> Result<()> {
    match &*name.to_ascii_lowercase() {
        KEEP => match value() {
            value if is_off(&value) => Ok(()),
            value => parse_keep(&value, &ServerLiterals).map(drop),
        },
        KEEP_SIZE => parse_size(&value()).map(drop),
        _ => Ok(()),
    }
}
