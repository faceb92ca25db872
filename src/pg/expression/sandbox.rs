//! Runs a user's functions, which may claim to be immutable and not be.
//!
//! A decoding snapshot shows an ordinary table wrongly and raises no error, so reading one is refused.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::user_text::quoted_bytes;

use super::cursors::BusyCursors;
use super::search_path::SearchPath;
use crate::pg::backend::local::Local;
use crate::pg::backend::strings::copied;
use crate::pg::backend::{guard, list, setting};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::settings::Settings;

/// The SQLSTATE of the sandbox's own errors, whose messages have no value from a row.
pub const REFUSED: &str = "0A000";
/// A walsender that is inside a function does not notice a shutdown, so a call must end.
const LONGEST_CALL_MS: c_int = 10_000;
/// Any ID past the server's own asks for a free one.
const NEW_TIMEOUT: c_int = 64;
/// No role has this oid, so it has only the privileges of PUBLIC.
const NOBODY: u32 = 3;

unsafe extern "C-unwind" {
    fn RegisterTimeout(id: c_int, handler: extern "C" fn()) -> c_int;
    fn enable_timeout_after(id: c_int, milliseconds: c_int);
    fn disable_timeout(id: c_int, keeps_indicator: bool);
    fn standard_ExecutorStart(query: *mut pg_sys::QueryDesc, flags: c_int);
}

struct Hooks {
    /// `None` until the hooks are installed. They stay, since another library may chain to them.
    timeouts: Cell<Option<[c_int; 2]>>,
    next_start: Cell<pg_sys::ExecutorStart_hook_type>,
    next_access: Cell<pg_sys::object_access_hook_type>,
    is_active: Cell<bool>,
    /// Kept here, because a function can catch the error and return something.
    refusal: RefCell<Option<String>>,
}

static HOOKS: Local<Hooks> = Local(Hooks {
    timeouts: Cell::new(None),
    next_start: Cell::new(None),
    next_access: Cell::new(None),
    is_active: Cell::new(false),
    refusal: RefCell::new(None),
});

static HAS_TIMED_OUT: AtomicBool = AtomicBool::new(false);

/// An error must end the transaction or subtransaction, which undoes the rest.
pub(super) fn run<T>(
    catalog: Catalog,
    path: &SearchPath,
    f: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let [cancel, terminate] = HOOKS.timeouts.get().unwrap_or_else(install);
    // SAFETY: a transaction is open, and all that is changed here is changed back in the opposite order.
    let result = unsafe {
        // An SQL function crashes the server if there is no active snapshot, as in a walsender.
        let needs_snapshot = !pg_sys::ActiveSnapshotSet();
        if needs_snapshot {
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        }
        let (level, _user) = (pg_sys::NewGUCNestLevel(), User::restrict(None));
        let was_read_only = (&raw mut pg_sys::XactReadOnly).replace(true);
        let workers = (&raw mut pg_sys::max_parallel_workers_per_gather).replace(0);
        let was_active = HOOKS.is_active.replace(true);
        enable_timeout_after(cancel, LONGEST_CALL_MS);
        enable_timeout_after(terminate, 2 * LONGEST_CALL_MS);
        let result = guard::catch(|| {
            let _cursors = BusyCursors::take(catalog)?;
            let settings = [(c"search_path", path.get(catalog)), (c"TimeZone", c"UTC")];
            Settings::Portable.apply(None, || setting::with(&settings, f))
        });
        disable_timeout(terminate, false);
        disable_timeout(cancel, false);
        HOOKS.is_active.set(was_active);
        pg_sys::XactReadOnly = was_read_only;
        pg_sys::max_parallel_workers_per_gather = workers;
        if result.is_ok() {
            pg_sys::AtEOXact_GUC(false, level);
            if needs_snapshot {
                pg_sys::PopActiveSnapshot();
            }
        }
        result
    };
    let has_timed_out = HAS_TIMED_OUT.swap(false, Ordering::Relaxed);
    let overrun = has_timed_out
        .then(|| format!("an expression cannot take over {} seconds", LONGEST_CALL_MS / 1000));
    HOOKS.refusal.take().or(overrun).map_or(result, |message| Err(Error::server(REFUSED, message)))
}

/// For a process with more rights than whoever wrote the expressions that `f` runs.
pub fn as_nobody<T>(f: impl FnOnce() -> T) -> T {
    let _user = User::restrict(Some(NOBODY.into()));
    f()
}

/// The current user and security context, which come back when this is dropped.
struct User(pg_sys::Oid, c_int);

impl User {
    fn restrict(to: Option<pg_sys::Oid>) -> Self {
        let mut user = Self(pg_sys::InvalidOid, 0);
        let flags = pg_sys::SECURITY_RESTRICTED_OPERATION | pg_sys::SECURITY_LOCAL_USERID_CHANGE;
        // SAFETY: these only read and write two variables.
        unsafe {
            pg_sys::GetUserIdAndSecContext(&mut user.0, &mut user.1);
            pg_sys::SetUserIdAndSecContext(to.unwrap_or(user.0), user.1 | flags as c_int);
        }
        user
    }
}

impl Drop for User {
    fn drop(&mut self) {
        // SAFETY: these are the values from before.
        unsafe { pg_sys::SetUserIdAndSecContext(self.0, self.1) };
    }
}

fn install() -> [c_int; 2] {
    // SAFETY: the library is never unloaded.
    unsafe {
        let timeouts = [time_out, give_up].map(|handler| {
            pg_sys::ffi::pg_guard_ffi_boundary(|| RegisterTimeout(NEW_TIMEOUT, handler))
        });
        HOOKS.next_start.set((&raw mut pg_sys::ExecutorStart_hook).replace(Some(start)));
        HOOKS.next_access.set((&raw mut pg_sys::object_access_hook).replace(Some(access)));
        HOOKS.timeouts.set(Some(timeouts));
        timeouts
    }
}

/// A signal handler.
extern "C" fn time_out() {
    HAS_TIMED_OUT.store(true, Ordering::Relaxed);
    // SAFETY: the server's own handlers set these flags in the same way.
    unsafe {
        (&raw mut pg_sys::QueryCancelPending).write_volatile(1);
        (&raw mut pg_sys::InterruptPending).write_volatile(1);
    }
}

/// A signal handler, for a function that has caught the cancel and carried on.
extern "C" fn give_up() {
    // SAFETY: as above.
    unsafe {
        (&raw mut pg_sys::ProcDiePending).write_volatile(1);
        (&raw mut pg_sys::InterruptPending).write_volatile(1);
    }
}

fn refuse(deed: &str, name: Option<Vec<u8>>) -> Result<()> {
    let name = name.map(|it| format!(" {}", quoted_bytes(&it))).unwrap_or_default();
    let message = format!("an expression cannot {deed}{name}");
    HOOKS.refusal.replace(Some(message.clone()));
    Err(Error::server(REFUSED, message))
}

unsafe extern "C-unwind" fn start(query: *mut pg_sys::QueryDesc, flags: c_int) {
    // SAFETY: the server calls this with a planned query. This frame owns nothing.
    unsafe {
        if HOOKS.is_active.get() {
            guard::entry(|| {
                // A worker has none of these hooks.
                if (*(*query).plannedstmt).parallelModeNeeded {
                    return refuse("run a parallel query", None);
                }
                let entries = list::cells((*(*query).plannedstmt).rtable).iter();
                let mut entries =
                    entries.map(|cell| &*cell.ptr_value.cast::<pg_sys::RangeTblEntry>());
                let table = entries.find(|entry| entry.rtekind == pg_sys::RTEKind::RTE_RELATION);
                table.map_or(Ok(()), |it| {
                    refuse("read or write table", copied(pg_sys::get_rel_name(it.relid)))
                })
            });
        }
        HOOKS.next_start.get().unwrap_or(standard_ExecutorStart)(query, flags);
    }
}

/// The executor calls this for each function as it prepares an expression.
unsafe extern "C-unwind" fn access(
    kind: pg_sys::ObjectAccessType::Type,
    class: pg_sys::Oid,
    object: pg_sys::Oid,
    part: c_int,
    argument: *mut c_void,
) {
    // SAFETY: for this kind of access the object is a function. This frame owns nothing.
    unsafe {
        if HOOKS.is_active.get() && kind == pg_sys::ObjectAccessType::OAT_FUNCTION_EXECUTE {
            guard::entry(|| match pg_sys::func_volatile(object) as u8 {
                b'v' => refuse("call volatile function", copied(pg_sys::get_func_name(object))),
                _ => Ok(()),
            });
        }
        if let Some(next) = HOOKS.next_access.get() {
            next(kind, class, object, part, argument);
        }
    }
}
