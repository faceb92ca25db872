//! Where the plugin interface differs between PostgreSQL's major versions.

use pgrx::pg_sys;

/// Whether `test_decoding` opens a transaction that it had left unopened for a message in it.
pub const TEST_DECODING_BEGINS_FOR_MESSAGES: bool = pg_sys::PG_MAJORVERSION_NUM >= 17;

/// Whether the server reports a streamed transaction as aborted if the origin filter drops its commit.
pub const ABORTS_STREAM_OF_DROPPED_COMMIT: bool = pg_sys::PG_MAJORVERSION_NUM < 16;

#[inline]
pub(super) fn transaction_time(transaction: &pg_sys::ReorderBufferTXN) -> i64 {
    cfg_select! {
        feature = "pg14" => transaction.commit_time,
        // SAFETY: every member of the union is a timestamp.
        _ => unsafe { transaction.xact_time.commit_time },
    }
}

#[inline]
pub(in crate::pg) fn set_commit_time(transaction: &mut pg_sys::ReorderBufferTXN, time: i64) {
    cfg_select! {
        feature = "pg14" => transaction.commit_time = time,
        _ => transaction.xact_time.commit_time = time,
    }
}

pub(in crate::pg) fn two_phase_since(slot: &pg_sys::ReplicationSlotPersistentData) -> u64 {
    cfg_select! {
        feature = "pg14" => slot.initial_consistent_point,
        _ => slot.two_phase_at,
    }
}

pub(in crate::pg) fn is_for_failover(_slot: &pg_sys::ReplicationSlotPersistentData) -> bool {
    cfg_select! {
        any(feature = "pg14", feature = "pg15", feature = "pg16") => false,
        _ => _slot.failover,
    }
}

pub(in crate::pg) fn is_synchronized(_slot: &pg_sys::ReplicationSlotPersistentData) -> bool {
    cfg_select! {
        any(feature = "pg14", feature = "pg15", feature = "pg16") => false,
        _ => _slot.synced != 0,
    }
}

#[cfg(any(feature = "pg14", feature = "pg15", feature = "pg16"))]
#[inline]
pub(in crate::pg) fn heap_tuple(tuple: *mut pg_sys::ReorderBufferTupleBuf) -> pg_sys::HeapTuple {
    let offset = std::mem::offset_of!(pg_sys::ReorderBufferTupleBuf, tuple);
    if tuple.is_null() { tuple.cast() } else { tuple.wrapping_byte_add(offset).cast() }
}

#[cfg(not(any(feature = "pg14", feature = "pg15", feature = "pg16")))]
#[inline]
pub(in crate::pg) fn heap_tuple(tuple: pg_sys::HeapTuple) -> pg_sys::HeapTuple {
    tuple
}

/// The inverse of [`heap_tuple`], in the current memory context.
///
/// # Safety
/// `tuple` is valid.
#[cfg(any(feature = "pg14", feature = "pg15", feature = "pg16"))]
#[inline]
pub(super) unsafe fn change_tuple(tuple: pg_sys::HeapTuple) -> *mut pg_sys::ReorderBufferTupleBuf {
    // SAFETY: the caller's promise. Plugins read only this field of the buffer.
    unsafe {
        let buffer = pg_sys::palloc0(size_of::<pg_sys::ReorderBufferTupleBuf>()).cast();
        heap_tuple(buffer).write(*tuple);
        buffer
    }
}

#[cfg(not(any(feature = "pg14", feature = "pg15", feature = "pg16")))]
#[inline]
pub(super) unsafe fn change_tuple(tuple: pg_sys::HeapTuple) -> pg_sys::HeapTuple {
    tuple
}

/// # Safety
/// `context` is in one of its callbacks.
#[inline]
pub(super) unsafe fn update_progress(context: *mut pg_sys::LogicalDecodingContext, _dropped: bool) {
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg14" => pg_sys::OutputPluginUpdateProgress(context),
            _ => pg_sys::OutputPluginUpdateProgress(context, _dropped),
        }
    }
}

pub const PGOUTPUT_SENDS_PREPARES: bool = pg_sys::PG_MAJORVERSION_NUM >= 15;

/// Whether pgoutput puts a Begin message off until the transaction has something to send.
pub const PGOUTPUT_DEFERS_BEGIN: bool = pg_sys::PG_MAJORVERSION_NUM >= 15;
