//! The errors that end a subscription's worker, on their way to the server's log.

use std::cell::OnceCell;
use std::panic::catch_unwind;

use pgrx::pg_sys;

use crate::pg::backend::local::Local;
use crate::pg::backend::strings::copied;

pub struct WorkerError {
    /// The end of the worker's name: the subscription's oid, and `sync` and the table's for a first copy.
    pub worker: String,
    pub message: Vec<u8>,
    pub hint: Vec<u8>,
}

struct Hooks {
    own: fn(WorkerError),
    next: pg_sys::emit_log_hook_type,
}

static HOOKS: Local<OnceCell<Hooks>> = Local(OnceCell::new());

/// `hook` runs while an error is being reported, so it must raise none.
pub fn install(hook: fn(WorkerError)) {
    HOOKS.get_or_init(|| Hooks {
        own: hook,
        // SAFETY: a backend has one thread, and the library is never unloaded.
        next: unsafe { (&raw mut pg_sys::emit_log_hook).replace(Some(on_report)) },
    });
}

unsafe extern "C-unwind" fn on_report(report: *mut pg_sys::ErrorData) {
    let Some(hooks) = HOOKS.get() else { return };
    // SAFETY: the server passes a report whose strings are null or terminated. The frame owns nothing
    // while the next hook runs.
    unsafe {
        if (*report).elevel == pg_sys::PGERROR as i32
            && let Some(worker) = worker()
        {
            let [message, hint] =
                [(*report).message, (*report).hint].map(|it| copied(it).unwrap_or_default());
            let own = hooks.own;
            _ = catch_unwind(move || own(WorkerError { worker, message, hint }));
        }
        if let Some(next) = hooks.next {
            next(report);
        }
    }
}

fn worker() -> Option<String> {
    // SAFETY: the entry is null or this process's own, and its name is terminated.
    let name = unsafe { copied(pg_sys::MyBgworkerEntry.as_ref()?.bgw_name.as_ptr()) }?;
    let name = str::from_utf8(&name).ok()?.strip_prefix("logical replication ")?;
    Some(name.split_once(" for subscription ")?.1.into())
}
