//! The setting `walgate.slot_options`.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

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

/// Until the library is loaded, any client can give the setting a value when it connects. The server
/// then refuses that value, but has lost the one from `postgresql.conf`.
static IS_DISPLACED: AtomicBool = AtomicBool::new(false);

/// For `_PG_init`.
pub fn define_setting() {
    if setting::is_defined(NAME) {
        return;
    }
    let had_value = setting::value(NAME).is_some();
    // SAFETY: the hook has the server's signature, and raises errors through the guard.
    unsafe {
        GucRegistry::define_string_guc_with_hooks(
            NAME,
            c"Options for slots, as a JSON object from slot names to options.",
            c"Stored options override these, which override the client's.",
            &SLOT_OPTIONS,
            GucContext::Suset,
            // A mask may have a secret in it.
            GucFlags::SUPERUSER_ONLY,
            Some(warn_if_invalid),
            None,
            None,
        );
    }
    IS_DISPLACED
        .store(had_value && setting::source(NAME) == GucSource::PGC_S_DEFAULT, Ordering::Relaxed);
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

/// This session's value.
pub fn of_session() -> String {
    if IS_DISPLACED.swap(false, Ordering::Relaxed) {
        setting::reload();
    }
    user_text::from_bytes(&setting::value(NAME).unwrap_or_default())
}

/// The value for the slots of a database. What `ALTER DATABASE` has stored counts at once, though the
/// server gives it only to new sessions: an old one must not go by a weaker gate or a shorter `keep`.
pub fn of_database(catalog: Catalog, database: Oid) -> String {
    let (session, source) = (of_session(), setting::source(NAME));
    if database == worker::this_database() && source > GucSource::PGC_S_DATABASE {
        return session;
    }
    match catalog.stored_defaults(NAME).iter().find(|it| it.database == database && it.role == 0) {
        Some(default) => user_text::from_bytes(&default.value),
        None if source < GucSource::PGC_S_DATABASE => session,
        None => String::new(),
    }
}
