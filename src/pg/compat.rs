//! Everything that differs between PostgreSQL's major versions.

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use crate::model::OriginId;

/// Whether `test_decoding` opens a transaction that it had left unopened for a message in it.
pub const TEST_DECODING_BEGINS_FOR_MESSAGES: bool = pg_sys::PG_MAJORVERSION_NUM >= 17;

/// Whether the server reports a streamed transaction as aborted if the origin filter drops its commit.
pub const ABORTS_STREAM_OF_DROPPED_COMMIT: bool = pg_sys::PG_MAJORVERSION_NUM < 16;

/// Whether pgoutput, after an error, takes the next reader to know the tables that the last was told of.
pub(super) const PGOUTPUT_OUTLIVES_ERRORS: bool = pg_sys::PG_MAJORVERSION_NUM < 15;

/// The catalog caches that list the publications of a table or a schema, where they search
/// their lists one by one.
pub(super) const PUBLICATION_MAPS: &[pg_sys::SysCacheIdentifier::Type] = &[
    #[cfg(any(feature = "pg14", feature = "pg15"))]
    pg_sys::SysCacheIdentifier::PUBLICATIONRELMAP,
    #[cfg(feature = "pg15")]
    pg_sys::SysCacheIdentifier::PUBLICATIONNAMESPACEMAP,
];

pub(super) struct Record<'a> {
    pub header: &'a pg_sys::XLogRecord,
    pub origin: OriginId,
    pub data: &'a [u8],
}

/// For a reader that stands on a record, as it does in every callback but startup and shutdown.
#[inline]
pub(super) fn current_record(reader: &pg_sys::XLogReaderState) -> Record<'_> {
    // SAFETY: the reader holds its decoded record until it reads the next.
    unsafe {
        let (decoded, header) = cfg_select! {
            feature = "pg14" => (reader, &*reader.decoded_record),
            _ => (&*reader.record, &(*reader.record).header),
        };
        let data = match decoded.main_data_len {
            0 => &[],
            length => std::slice::from_raw_parts(decoded.main_data.cast(), length as usize),
        };
        Record { header, origin: decoded.record_origin, data }
    }
}

#[inline]
pub(super) fn has_record(reader: &pg_sys::XLogReaderState) -> bool {
    cfg_select! {
        feature = "pg14" => !reader.decoded_record.is_null(),
        _ => !reader.record.is_null(),
    }
}

#[inline]
pub(super) fn transaction_time(transaction: &pg_sys::ReorderBufferTXN) -> i64 {
    cfg_select! {
        feature = "pg14" => transaction.commit_time,
        // SAFETY: every member of the union is a timestamp.
        _ => unsafe { transaction.xact_time.commit_time },
    }
}

pub(super) fn two_phase_since(slot: &pg_sys::ReplicationSlotPersistentData) -> u64 {
    cfg_select! {
        feature = "pg14" => slot.initial_consistent_point,
        _ => slot.two_phase_at,
    }
}

pub(super) fn is_synchronized(_slot: &pg_sys::ReplicationSlotPersistentData) -> bool {
    cfg_select! {
        any(feature = "pg14", feature = "pg15", feature = "pg16") => false,
        _ => _slot.synced != 0,
    }
}

#[cfg(any(feature = "pg14", feature = "pg15", feature = "pg16"))]
#[inline]
pub(super) fn heap_tuple(tuple: *mut pg_sys::ReorderBufferTupleBuf) -> pg_sys::HeapTuple {
    let offset = std::mem::offset_of!(pg_sys::ReorderBufferTupleBuf, tuple);
    if tuple.is_null() { tuple.cast() } else { tuple.wrapping_byte_add(offset).cast() }
}

#[cfg(not(any(feature = "pg14", feature = "pg15", feature = "pg16")))]
#[inline]
pub(super) fn heap_tuple(tuple: pg_sys::HeapTuple) -> pg_sys::HeapTuple {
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

/// The catalog as of the record being decoded.
///
/// # Safety
/// `builder` has reached its consistent point.
pub(super) unsafe fn decoding_snapshot(builder: *mut pg_sys::SnapBuild) -> pg_sys::Snapshot {
    unsafe extern "C-unwind" {
        #[cfg(any(feature = "pg14", feature = "pg15"))]
        fn SnapBuildGetOrBuildSnapshot(
            builder: *mut pg_sys::SnapBuild,
            unused: u32,
        ) -> pg_sys::Snapshot;
        #[cfg(not(any(feature = "pg14", feature = "pg15")))]
        fn SnapBuildGetOrBuildSnapshot(builder: *mut pg_sys::SnapBuild) -> pg_sys::Snapshot;
    }
    // SAFETY: the caller's promise.
    unsafe {
        pg_guard_ffi_boundary(|| {
            cfg_select! {
                any(feature = "pg14", feature = "pg15") => SnapBuildGetOrBuildSnapshot(builder, 0),
                _ => SnapBuildGetOrBuildSnapshot(builder),
            }
        })
    }
}

/// The count of bytes written, or -1 with `errno` set.
pub(super) fn write_file(file: pg_sys::File, bytes: &[u8], offset: u64) -> isize {
    let (start, length) = (bytes.as_ptr().cast_mut(), bytes.len().min(1 << 30));
    // SAFETY: the server only reads the bytes.
    unsafe {
        cfg_select! {
            any(feature = "pg14", feature = "pg15", feature = "pg16") => {
                pg_sys::FileWrite(file, start.cast(), length as _, offset as _, pg_sys::PG_WAIT_EXTENSION) as isize
            }
            _ => {
                pg_sys::FileWriteV(file, &pg_sys::iovec { iov_base: start.cast(), iov_len: length }, 1, offset as _, pg_sys::PG_WAIT_EXTENSION)
            }
        }
    }
}

/// The count of bytes read, or -1 with `errno` set.
pub(super) fn read_file(file: pg_sys::File, bytes: &mut [u8], offset: u64) -> isize {
    let (start, length) = (bytes.as_mut_ptr(), bytes.len().min(1 << 30));
    // SAFETY: the server writes at most `length` bytes.
    unsafe {
        cfg_select! {
            any(feature = "pg14", feature = "pg15", feature = "pg16") => {
                pg_sys::FileRead(file, start.cast(), length as _, offset as _, pg_sys::PG_WAIT_EXTENSION) as isize
            }
            _ => {
                pg_sys::FileReadV(file, &pg_sys::iovec { iov_base: start.cast(), iov_len: length }, 1, offset as _, pg_sys::PG_WAIT_EXTENSION)
            }
        }
    }
}

/// What `pg_stat_activity` shows during a hold.
pub(super) fn hold_wait_event() -> u32 {
    cfg_select! {
        any(feature = "pg14", feature = "pg15", feature = "pg16") => pg_sys::PG_WAIT_EXTENSION,
        // SAFETY: the server copies the name, and gives the same number for it each time.
        _ => unsafe { pg_sys::WaitEventExtensionNew(c"WalgateHold".as_ptr()) },
    }
}

/// Stops `transaction_timeout` for the transaction that the server decodes in.
pub(super) fn disable_transaction_timeout() {
    #[cfg(not(any(feature = "pg14", feature = "pg15", feature = "pg16")))]
    {
        unsafe extern "C-unwind" {
            fn disable_timeout(id: std::ffi::c_uint, keep_indicator: bool);
        }
        const TRANSACTION_TIMEOUT: std::ffi::c_uint = 8;
        // SAFETY: every backend registers this timeout, and one that is off may be disabled.
        unsafe { pg_guard_ffi_boundary(|| disable_timeout(TRANSACTION_TIMEOUT, false)) };
    }
}
