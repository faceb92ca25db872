//! The server's settings, by name.

use std::ffi::CStr;

use pgrx::pg_sys;

use super::strings::copied;

/// As `SHOW` would give it, but with no unit. `None` if there is no such setting.
pub fn value(name: &CStr) -> Option<Vec<u8>> {
    // SAFETY: the server returns a string or null.
    unsafe { copied(pg_sys::GetConfigOption(name.as_ptr(), true, false)) }
}

/// Whether a library has defined the setting. One that has only been given a value is a placeholder.
pub fn is_defined(name: &CStr) -> bool {
    // SAFETY: the server only reads the name.
    let flags = unsafe { pg_sys::GetConfigOptionFlags(name.as_ptr(), true) };
    value(name).is_some() && flags & pg_sys::GUC_CUSTOM_PLACEHOLDER as i32 == 0
}

/// Where the setting's present value comes from.
pub fn source(name: &CStr) -> pg_sys::GucSource::Type {
    // SAFETY: the server gives that many settings, each with a name.
    unsafe {
        let (all, count) = cfg_select! {
            any(feature = "pg14", feature = "pg15") => (pg_sys::get_guc_variables(), pg_sys::GetNumConfigOptions()),
            _ => {{
                let mut count = 0;
                (pg_sys::get_guc_variables(&mut count), count)
            }}
        };
        let mut settings = std::slice::from_raw_parts(all, count as usize).iter().map(|&it| &*it);
        let found = settings.find(|it| CStr::from_ptr(it.name) == name);
        let source = found.map_or(pg_sys::GucSource::PGC_S_DEFAULT, |it| it.source);
        // From 16 on, the array is a copy.
        if pg_sys::PG_MAJORVERSION_NUM >= 16 {
            pg_sys::pfree(all.cast());
        }
        source
    }
}

/// Reads the configuration files again, for this process alone.
pub fn reload() {
    // SAFETY: at this level an error in a file is only logged.
    unsafe { pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP) };
}

/// Overrides the server's, the database's and the connection's value until the session ends. No abort takes that back.
pub fn set_for_session(name: &CStr, value: &CStr) {
    let (context, source) = (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_OVERRIDE);
    // SAFETY: the server copies both strings.
    unsafe { pg_sys::SetConfigOption(name.as_ptr(), value.as_ptr(), context, source) };
}

/// Runs `f` with these settings, as if it were a function with SET clauses. The caller needs the
/// right to set them. After an error, the transaction's abort restores them.
pub fn with<R>(settings: &[(&CStr, &CStr)], f: impl FnOnce() -> R) -> R {
    // SAFETY: the function has no preconditions.
    match unsafe { pg_sys::superuser() } {
        true => imposed(settings, f),
        false => with_rights(pg_sys::GucContext::PGC_USERSET, settings, f),
    }
}

/// As [`with`], whatever the caller may set.
pub(super) fn imposed<R>(settings: &[(&CStr, &CStr)], f: impl FnOnce() -> R) -> R {
    with_rights(pg_sys::GucContext::PGC_SUSET, settings, f)
}

fn with_rights<R>(
    context: pg_sys::GucContext::Type,
    settings: &[(&CStr, &CStr)],
    f: impl FnOnce() -> R,
) -> R {
    // SAFETY: the server copies the strings, and the level is closed in the order of its opening.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        let (source, action) =
            (pg_sys::GucSource::PGC_S_SESSION, pg_sys::GucAction::GUC_ACTION_SAVE);
        for (name, value) in settings {
            pg_sys::set_config_option(
                name.as_ptr(),
                value.as_ptr(),
                context,
                source,
                action,
                true,
                0,
                false,
            );
        }
        let result = f();
        pg_sys::AtEOXact_GUC(true, level);
        result
    }
}
