//! The setting `walgate.slot_options`.

use std::ffi::{CStr, CString, c_char, c_void};

use pgrx::pg_sys::GucSource;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};
use walgate_core::model::Oid;
use walgate_core::options::Declared;
use walgate_core::user_text;

use crate::pg::backend::{guard, report, setting, worker};
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;

const NAME: &CStr = c"walgate.slot_options";

static SLOT_OPTIONS: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c""));

/// For `_PG_init`.
pub fn define_setting() {
    if setting::is_defined(NAME) {
        return;
    }
    // SAFETY: the hook has the server's signature, and raises errors through the guard.
    unsafe {
        GucRegistry::define_string_guc_with_hooks(
            NAME,
            c"Options for slots, as a JSON object from slot names to options.",
            c"Stored options override these, which override the client's.",
            &SLOT_OPTIONS,
            GucContext::Suset,
            GucFlags::default(),
            Some(warn_if_invalid),
            None,
            None,
        );
    }
}

/// It refuses nothing, because the server would then use the default, which has no gate.
unsafe extern "C-unwind" fn warn_if_invalid(
    value: *mut *mut c_char,
    _: *mut *mut c_void,
    source: GucSource::Type,
) -> bool {
    // SAFETY: the server calls this with a string or null, and the frame owns nothing.
    unsafe {
        // The source is this one in ALTER DATABASE and ALTER ROLE, where a transaction is open.
        if source == GucSource::PGC_S_TEST && !(*value).is_null() {
            guard::entry(|| {
                if let Err(error) = Declared::check(
                    &user_text::from_bytes(CStr::from_ptr(*value).to_bytes()),
                    &ServerLiterals,
                ) {
                    let detail = error.detail().unwrap_or_default();
                    report::warning(
                        &format!("{error}, so streams will stop. {detail}"),
                        error.hint().as_deref(),
                    );
                }
                Ok(())
            });
        }
    }
    true
}

/// This session's value. `None` if it is empty.
pub fn of_session() -> Option<String> {
    setting::value(NAME)
        .filter(|it| !it.trim_ascii().is_empty())
        .map(|it| user_text::from_bytes(&it))
}

/// The value for the slots of a database. A session that has none may be older than the `ALTER DATABASE`.
pub fn of_database(catalog: Catalog, database: Oid) -> String {
    let (own, session) = (worker::this_database(), of_session());
    if let Some(session) = session.as_ref().filter(|_| database == own) {
        return session.clone();
    }
    let stored = catalog.stored_defaults(NAME);
    let stored = |database| stored.iter().find(|it| it.database == database && it.role == 0);
    match stored(database) {
        Some(default) => user_text::from_bytes(&default.value),
        None => session.filter(|_| stored(own).is_none()).unwrap_or_default(),
    }
}
