//! The calling transaction, and what has become of others.

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::model::Xid;

use super::guard;

/// The 64-bit ID of the current subtransaction, and the xid of its top-level transaction.
pub fn assign_ids() -> (u64, Xid) {
    // SAFETY: the server raises an error where it can assign none.
    unsafe {
        (pg_sys::GetCurrentFullTransactionId().value, pg_sys::GetTopTransactionId().into_inner())
    }
}

/// The xid of the calling top-level transaction, if it has written anything.
pub fn own_xid() -> Option<Xid> {
    // SAFETY: the function only reads this process's state.
    Some(unsafe { pg_sys::GetTopTransactionIdIfAny() }.into_inner()).filter(|&xid| xid != 0)
}

/// Whether it is the calling transaction, or a subtransaction of it that has not been rolled back.
pub fn is_current(xid: Xid) -> bool {
    // SAFETY: the function only reads this process's state.
    unsafe { pg_sys::TransactionIdIsCurrentTransactionId(xid.into()) }
}

/// The 64-bit form of an xid that has been assigned and is not frozen yet.
pub fn widen(xid: Xid) -> u64 {
    // SAFETY: the function has no preconditions.
    let next = unsafe { pg_sys::ReadNextFullTransactionId() }.value;
    next.saturating_sub((next as Xid).wrapping_sub(xid).into())
}

/// No transaction has this xid yet.
pub fn next_xid() -> Xid {
    // SAFETY: the function has no preconditions.
    unsafe { pg_sys::ReadNextFullTransactionId() }.value as Xid
}

/// Whether a transaction has had this xid, in the last two billion.
pub fn is_assigned(xid: Xid) -> bool {
    // SAFETY: the function has no preconditions.
    let next = unsafe { pg_sys::ReadNextFullTransactionId() }.value;
    let age = u64::from((next as Xid).wrapping_sub(xid));
    xid >= pg_sys::FirstNormalTransactionId.into_inner() && (1..next.min(1 << 31)).contains(&age)
}

/// The oldest transaction whose status the server still has.
pub fn oldest_with_status() -> Xid {
    // SAFETY: shared memory is attached, and an xid is read atomically.
    unsafe {
        let shared = cfg_select! {
            any(feature = "pg14", feature = "pg15", feature = "pg16") => pg_sys::ShmemVariableCache,
            _ => pg_sys::TransamVariables,
        };
        (&raw const (*shared).oldestClogXid).read_volatile().into_inner()
    }
}

/// Where the server's counter of oids stands. It wraps around.
pub fn next_oid() -> u32 {
    // SAFETY: shared memory is attached, and an oid is read atomically.
    unsafe {
        let shared = cfg_select! {
            any(feature = "pg14", feature = "pg15", feature = "pg16") => pg_sys::ShmemVariableCache,
            _ => pg_sys::TransamVariables,
        };
        (&raw const (*shared).nextOid).read_volatile().to_u32()
    }
}

/// Whether `xid` has committed. The server must still have its status, as it has for every xid
/// from a slot's `catalog_xmin` on, or this raises an error.
pub fn has_committed(xid: Xid) -> bool {
    // SAFETY: the function only reads the commit log.
    unsafe { pg_sys::TransactionIdDidCommit(xid.into()) }
}

/// Whether `xid` was rolled back or cut off by a crash. As for [`has_committed`].
pub fn has_failed(xid: Xid) -> bool {
    // SAFETY: the function only reads shared state. A transaction that ends in between is seen as committed.
    !(unsafe { pg_sys::TransactionIdIsInProgress(xid.into()) } || has_committed(xid))
}

pub fn is_read_committed() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::XactIsoLevel <= pg_sys::XACT_READ_COMMITTED as i32 }
}

/// Runs `f` in a subtransaction, so that work can go on after its error. The outer error is one that
/// must end the statement all the same: a cancel, or a lack of resources.
pub fn attempt<T>(f: impl FnOnce() -> Result<T>) -> Result<Result<T>> {
    // SAFETY: this is how a procedural language catches an error. The server refuses to start a
    // subtransaction where there is no transaction.
    let result = unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = memory;
        let result = guard::catch(f);
        pg_sys::CurrentMemoryContext = memory;
        if result.is_ok() {
            pg_sys::ReleaseCurrentSubTransaction();
        } else {
            pg_sys::FlushErrorState();
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        result
    };
    let is_final =
        |error: &Error| ["53", "57"].iter().any(|class| error.sqlstate().starts_with(class));
    match result {
        Err(error) if is_final(&error) => Err(error),
        result => Ok(result),
    }
}
