//! Catalog access where the server provides no transaction.

use std::ptr;

use pgrx::pg_sys;

use super::context::Context;

/// Runs `f` with the catalog as it is now, before the first WAL record is decoded.
pub fn before_decoding<R>(f: impl FnOnce() -> R) -> R {
    let result = in_transaction(f);
    // SAFETY: this has no preconditions. What `f` cached is too new for the changes to come.
    unsafe { pg_sys::InvalidateSystemCaches() };
    result
}

/// Runs `f`, inside a callback, with the catalog as of the record being decoded.
pub(super) fn while_decoding<R>(context: Context, f: impl FnOnce() -> R) -> R {
    struct Teardown;
    impl Drop for Teardown {
        fn drop(&mut self) {
            // SAFETY: this only clears what was set up below.
            unsafe { pg_sys::TeardownHistoricSnapshot(std::thread::panicking()) };
        }
    }
    // SAFETY: a snapshot is set up only where there is none, and outlives the callback.
    let _teardown = unsafe {
        (!pg_sys::HistoricSnapshotActive()).then(|| {
            pg_sys::SetupHistoricSnapshot(context.snapshot(), ptr::null_mut());
            Teardown
        })
    };
    in_transaction(f)
}

fn in_transaction<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: a transaction is started only where there is none. If `f` raises an error, the
    // server aborts it.
    unsafe {
        if pg_sys::IsTransactionState() {
            return f();
        }
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::StartTransactionCommand();
        pg_sys::CurrentMemoryContext = memory;
        let result = f();
        pg_sys::CommitTransactionCommand();
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        result
    }
}
