//! Refuses the statements that would end a protection by accident.

use std::ffi::CStr;

use pgrx::pg_sys::{self, NodeTag};
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};
use walgate_core::error::{Error, Result};
use walgate_core::retention::settings::{KEEP, KEEP_SIZE, is_off, parse_keep, parse_size};
use walgate_core::user_text::{self, quoted};

use super::backend::strings::copied;
use super::backend::{guard, setting};
use super::datum::literals::ServerLiterals;
use super::hooks::{self, Utility};
use super::slot::{Slot, settings};

const NAME: &CStr = c"walgate.allow_drop_database";

static ALLOWS_DROP: GucSetting<bool> = GucSetting::<bool>::new(false);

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
    hooks::add(layer);
}

unsafe fn layer(utility: Utility) {
    // SAFETY: the statement's tag gives its type, and the frame owns nothing.
    unsafe {
        let node = utility.node;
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
        utility.run();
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
