//! The settings that decide how values are spelled: the session's, or fixed ones.

use std::ffi::{CStr, c_char, c_int};

use pgrx::pg_sys;

use super::token::Catalog;
use crate::pg::backend::setting;

unsafe extern "C" {
    static mut bytea_output: c_int;
    static mut locale_monetary: *const c_char;
}

const BYTEA_OUTPUT_HEX: c_int = 1;

/// The settings under which a value is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settings {
    /// Whatever the connection has set.
    Session,
    /// The server's built-in defaults, in UTC. `search_path` is `public`, since `$user` varies.
    /// `lc_monetary` is the database's, which gives a stored `money` value its scale.
    Default,
    /// As `Default`, with an empty `search_path`, so that names are qualified, and `lc_monetary` C.
    Portable,
}

impl Settings {
    #[inline]
    pub fn has_iso_dates(self) -> bool {
        // SAFETY: a backend has one thread.
        self != Self::Session || unsafe { pg_sys::DateStyle } == pg_sys::USE_ISO_DATES as c_int
    }

    #[inline]
    pub fn has_postgres_intervals(self) -> bool {
        // SAFETY: a backend has one thread.
        self != Self::Session
            || unsafe { pg_sys::IntervalStyle } == pg_sys::INTSTYLE_POSTGRES as c_int
    }

    #[inline]
    pub fn has_shortest_floats(self) -> bool {
        // SAFETY: a backend has one thread.
        self != Self::Session || unsafe { pg_sys::extra_float_digits } > 0
    }

    #[inline]
    pub fn has_hex_bytea(self) -> bool {
        // SAFETY: a backend has one thread.
        self != Self::Session || unsafe { bytea_output } == BYTEA_OUTPUT_HEX
    }

    /// Runs `f` under these settings. `search_path` and `lc_monetary` are slow to change, so they
    /// are changed only if a `transaction` is given, which that needs.
    pub(in crate::pg) fn apply<R>(self, transaction: Option<Catalog>, f: impl FnOnce() -> R) -> R {
        let search_path = match self {
            Self::Session => return f(),
            Self::Default => c"public",
            Self::Portable => c"",
        };
        let _restore = Restore(Variables::fixed().install());
        if transaction.is_none() {
            return f();
        }
        // SAFETY: this is how the server runs a function that has SET clauses. After an error,
        // the abort of the transaction that the callback runs in closes the level.
        unsafe {
            let level = pg_sys::NewGUCNestLevel();
            set_for_level(c"search_path", search_path);
            let locale = match self {
                Self::Portable => c"C",
                _ => CStr::from_ptr(pg_sys::GetConfigOptionResetString(c"lc_monetary".as_ptr())),
            };
            // Setting it, even to the same value, makes the server read the locale again.
            if CStr::from_ptr(locale_monetary) != locale {
                set_for_level(c"lc_monetary", locale);
            }
            let result = f();
            pg_sys::AtEOXact_GUC(true, level);
            result
        }
    }
}

impl Catalog<'_> {
    /// Runs `f` under settings with which a value's text means the same in every session.
    pub fn with_portable_settings<R>(self, f: impl FnOnce() -> R) -> R {
        let for_input = [(c"xmloption", c"content"), (c"array_nulls", c"on")];
        Settings::Portable.apply(Some(self), || setting::with(&for_input, f))
    }
}

fn set_for_level(name: &CStr, value: &CStr) {
    // SAFETY: the server copies both strings.
    unsafe {
        pg_sys::set_config_option(
            name.as_ptr(),
            value.as_ptr(),
            pg_sys::GucContext::PGC_USERSET,
            pg_sys::GucSource::PGC_S_SESSION,
            pg_sys::GucAction::GUC_ACTION_SAVE,
            true,
            0,
            false,
        );
    }
}

/// The settings that output functions read from plain variables, from which nothing is derived.
struct Variables {
    date_style: c_int,
    date_order: c_int,
    interval_style: c_int,
    extra_float_digits: c_int,
    bytea_output: c_int,
    quote_all_identifiers: bool,
    time_zone: *mut pg_sys::pg_tz,
}

impl Variables {
    fn fixed() -> Self {
        Self {
            date_style: pg_sys::USE_ISO_DATES as c_int,
            date_order: pg_sys::DATEORDER_MDY as c_int,
            interval_style: pg_sys::INTSTYLE_POSTGRES as c_int,
            extra_float_digits: 1,
            bytea_output: BYTEA_OUTPUT_HEX,
            quote_all_identifiers: false,
            // SAFETY: GMT is the one zone that needs no file, and zones are never freed.
            time_zone: unsafe { pg_sys::pg_tzset(c"GMT".as_ptr()) },
        }
    }

    /// Makes these the session's values, and returns the ones that they replace.
    fn install(&self) -> Self {
        // SAFETY: a backend has one thread, and each value is one that its setting can have.
        unsafe {
            Self {
                date_style: (&raw mut pg_sys::DateStyle).replace(self.date_style),
                date_order: (&raw mut pg_sys::DateOrder).replace(self.date_order),
                interval_style: (&raw mut pg_sys::IntervalStyle).replace(self.interval_style),
                extra_float_digits: (&raw mut pg_sys::extra_float_digits)
                    .replace(self.extra_float_digits),
                bytea_output: (&raw mut bytea_output).replace(self.bytea_output),
                quote_all_identifiers: (&raw mut pg_sys::quote_all_identifiers)
                    .replace(self.quote_all_identifiers),
                time_zone: (&raw mut pg_sys::session_timezone).replace(self.time_zone),
            }
        }
    }
}

struct Restore(Variables);

impl Drop for Restore {
    fn drop(&mut self) {
        self.0.install();
    }
}
