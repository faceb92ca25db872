//! The server's decoding context: the slot, the WAL record being decoded, and the writer.

use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, OutputPluginOutputType};

use super::catalog::name_bytes;
use super::{ahead, compat, wire};
use crate::error::Result;
use crate::format::Traits;
use crate::model::{Lsn, OriginId, Timestamp, Xid};
use crate::store::SlotDirectory;
use crate::user_text;

unsafe extern "C" {
    fn SnapBuildXactNeedsSkip(builder: *mut pg_sys::SnapBuild, lsn: pg_sys::XLogRecPtr) -> bool;
}

/// Only a stream's own state holds one, and that is dropped before the server frees the context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Context(pub(super) *mut pg_sys::LogicalDecodingContext);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RecordKind {
    /// Anything inside a transaction, or a message outside one.
    Change,
    /// An ordinary commit or abort.
    End,
    Prepare,
    /// COMMIT PREPARED or ROLLBACK PREPARED.
    Outcome,
}

/// An entry of the reorder buffer's `by_txn`, whose type is private to the server.
#[repr(C)]
struct TransactionEntry {
    _xid: Xid,
    transaction: *const pg_sys::ReorderBufferTXN,
}

impl Context {
    #[inline]
    fn fields(&self) -> &pg_sys::LogicalDecodingContext {
        // SAFETY: the context is alive, and the server does not run while a field is read.
        unsafe { &*self.0 }
    }

    fn slot(&self) -> &pg_sys::ReplicationSlotPersistentData {
        // SAFETY: this process has acquired the slot, so it alone changes these fields.
        unsafe { &(*self.fields().slot).data }
    }

    #[inline]
    fn reader(&self) -> &pg_sys::XLogReaderState {
        // SAFETY: the reader lives as long as the context.
        unsafe { &*self.fields().reader }
    }

    pub fn slot_name(self) -> String {
        user_text::from_bytes(name_bytes(&self.slot().name))
    }

    /// The name under which the slot loads this library.
    pub fn plugin_name(self) -> String {
        user_text::from_bytes(name_bytes(&self.slot().plugin))
    }

    pub fn directory(self) -> Result<SlotDirectory> {
        SlotDirectory::open(&self.slot_name())
    }

    pub fn restart_lsn(self) -> Lsn {
        Lsn(self.slot().restart_lsn)
    }

    pub fn confirmed_lsn(self) -> Lsn {
        Lsn(self.slot().confirmed_flush)
    }

    /// A PREPARE before this position was not decoded as one.
    pub fn two_phase_since(self) -> Lsn {
        Lsn(compat::two_phase_since(self.slot()))
    }

    /// Whether the slot is a copy from another server. That stays so after a promotion.
    pub fn is_synchronized_slot(self) -> bool {
        compat::is_synchronized(self.slot())
    }

    /// Whether the slot only stands in, for the length of a peek, for one that is in use.
    pub fn is_stand_in(self) -> bool {
        self.slot().persistency == pg_sys::ReplicationSlotPersistency::RS_EPHEMERAL
    }

    /// Whether this reader passes over a transaction that commits at `lsn`.
    pub fn starts_beyond(self, lsn: Lsn) -> bool {
        // SAFETY: the function compares `lsn` with a field of the context's snapshot builder.
        unsafe { SnapBuildXactNeedsSkip(self.fields().snapshot_builder, lsn.0) }
    }

    /// Only a walsender's stream reports progress.
    #[inline]
    pub fn is_replication_stream(self) -> bool {
        self.fields().update_progress.is_some()
    }

    /// Whether commits on this server may wait for this reader.
    pub fn is_synchronous_standby(self) -> bool {
        // SAFETY: a replication stream runs in a walsender, which has its shared entry. The
        // server works out the priority only after the plugin has started.
        self.is_replication_stream()
            && unsafe {
                pg_sys::SyncRepInitConfig();
                (*pg_sys::MyWalSnd).sync_standby_priority > 0
            }
    }

    #[inline]
    pub fn is_streaming_allowed(self) -> bool {
        self.fields().streaming
    }

    /// Only while no transaction is partly streamed.
    pub fn forbid_streaming(self) {
        // SAFETY: the server reads the flag anew whenever it could start to stream.
        unsafe { (*self.0).streaming = false };
    }

    /// Tells the server what the format takes. For the startup callback.
    pub fn adopt(self, traits: &Traits) {
        // SAFETY: these fields are the plugin's to set at startup.
        let context = unsafe { &mut *self.0 };
        context.options.output_type = if traits.is_binary {
            OutputPluginOutputType::OUTPUT_PLUGIN_BINARY_OUTPUT
        } else {
            OutputPluginOutputType::OUTPUT_PLUGIN_TEXTUAL_OUTPUT
        };
        context.options.receive_rewrites = traits.wants_rewrites;
        context.streaming &= traits.streams;
    }

    /// The catalog with every transaction so far committed, that of the current record too.
    pub(super) fn snapshot(self) -> pg_sys::Snapshot {
        // SAFETY: the server makes no callback about a transaction before its snapshot builder is
        // consistent. The builder keeps the snapshot until the next record.
        unsafe { compat::decoding_snapshot(self.fields().snapshot_builder) }
    }

    /// After an error, only a walsender closes the WAL file that was being read. A client that
    /// polls an SQL function at a hold would run its backend out of descriptors.
    pub(super) fn close_abandoned_segment(self) {
        if !self.is_replication_stream() && self.reader().seg.ws_file >= 0 {
            // SAFETY: the reader has not been freed, and the call marks its file as closed.
            unsafe { pg_sys::wal_segment_close(self.fields().reader) };
        }
    }

    /// The transaction that `xid` is, or is part of, with its first position, while it is open.
    pub fn top_transaction(self, xid: Xid) -> Option<(Xid, Lsn)> {
        // SAFETY: the table maps xids to such entries, whose transactions are alive.
        unsafe {
            let (table, key) = ((*self.fields().reorder).by_txn, (&raw const xid).cast());
            let found =
                pg_sys::hash_search(table, key, pg_sys::HASHACTION::HASH_FIND, ptr::null_mut());
            let transaction = found.cast::<TransactionEntry>().as_ref()?.transaction.as_ref()?;
            let top = transaction.toptxn.as_ref().unwrap_or(transaction);
            Some((top.xid.into_inner(), Lsn(top.first_lsn)))
        }
    }
}

/// The WAL record that the reader stands on. A transaction's callbacks all run on its last one.
impl Context {
    #[inline]
    pub fn record_lsn(self) -> Lsn {
        Lsn(self.reader().ReadRecPtr)
    }

    /// The end of the record before, which a client can acknowledge without passing over this one.
    pub(super) fn decoded_through(self) -> Lsn {
        Lsn(super::slot::wal::end_before(self.record_lsn().0))
    }

    #[inline]
    pub(super) fn record_end_lsn(self) -> Lsn {
        Lsn(self.reader().EndRecPtr)
    }

    #[inline]
    pub fn record_origin(self) -> OriginId {
        compat::current_record(self.reader()).origin
    }

    pub fn record_xid(self) -> Xid {
        compat::current_record(self.reader()).header.xl_xid.into_inner()
    }

    #[inline]
    pub fn record_kind(self) -> RecordKind {
        let header = compat::current_record(self.reader()).header;
        if u32::from(header.xl_rmid) != pg_sys::RmgrIds::RM_XACT_ID {
            return RecordKind::Change;
        }
        match u32::from(header.xl_info) & pg_sys::XLOG_XACT_OPMASK {
            pg_sys::XLOG_XACT_COMMIT | pg_sys::XLOG_XACT_ABORT => RecordKind::End,
            pg_sys::XLOG_XACT_PREPARE => RecordKind::Prepare,
            pg_sys::XLOG_XACT_COMMIT_PREPARED | pg_sys::XLOG_XACT_ABORT_PREPARED => {
                RecordKind::Outcome
            }
            _ => RecordKind::Change,
        }
    }

    /// This server's time on a record that ends a transaction.
    #[inline]
    pub(super) fn record_time(self) -> Option<Timestamp> {
        let offset = match self.record_kind() {
            RecordKind::Change => return None,
            RecordKind::End | RecordKind::Outcome => 0,
            RecordKind::Prepare => std::mem::offset_of!(pg_sys::xl_xact_prepare, prepared_at),
        };
        let data = compat::current_record(self.reader()).data;
        Some(Timestamp(i64::from_ne_bytes(*data.get(offset..)?.first_chunk()?)))
    }

    /// The `upto_lsn` that stops an SQL function just short of the record. The record's own
    /// position would let it through when it follows a page header.
    pub fn upto_lsn_before_record(self) -> Lsn {
        Lsn(compat::current_record(self.reader()).header.xl_prev + 1)
    }
}

/// The writer that the slot's reader supplied.
impl Context {
    /// The position and transaction that the server gives the current callback's output.
    #[inline]
    pub(super) fn write_position(self) -> (Lsn, Xid) {
        (Lsn(self.fields().write_location), self.fields().write_xid.into_inner())
    }

    /// Hands `bytes` to the writer as if they were in the context's own buffer. Only for the
    /// walsender's writer and walgate's, which need no preparing and no zero at the end.
    pub(super) fn write(self, lsn: Lsn, xid: Xid, bytes: &mut [u8]) {
        let Some(write) = self.fields().write else { return };
        // A record is below `Buffer::LIMIT`, which fits.
        let len = bytes.len() as i32;
        let data = bytes.as_mut_ptr().cast();
        let mut lent = pg_sys::StringInfoData { data, len, maxlen: len, cursor: 0 };
        // SAFETY: a writer reads `len` bytes, at most fills in a header, and keeps no pointer.
        self.with_buffer(&raw mut lent, || unsafe {
            pg_guard_ffi_boundary(|| write(self.0, lsn.0, xid.into(), true));
        });
    }

    /// As [`Self::write`], for any writer, through a copy in the current memory context.
    pub(super) fn write_copy(self, lsn: Lsn, xid: Xid, bytes: &[u8]) {
        let (Some(prepare), Some(write)) = (self.fields().prepare_write, self.fields().write)
        else {
            return;
        };
        // SAFETY: the calls that a plugin would make. The context's own buffer may be pgoutput's.
        unsafe {
            let copy = pg_sys::makeStringInfo();
            self.with_buffer(copy, || {
                pg_guard_ffi_boundary(|| prepare(self.0, lsn.0, xid.into(), true));
                pg_sys::appendBinaryStringInfo(copy, bytes.as_ptr().cast(), bytes.len() as i32);
                pg_guard_ffi_boundary(|| write(self.0, lsn.0, xid.into(), true));
            });
        }
    }

    fn with_buffer(self, buffer: pg_sys::StringInfo, f: impl FnOnce()) {
        struct Restore(Context, pg_sys::StringInfo);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: the context is alive, and this was its buffer.
                unsafe { (*self.0.0).out = self.1 };
            }
        }
        // SAFETY: the context is alive, and has its own buffer back before the server goes on.
        let _restore = Restore(self, unsafe { (&raw mut (*self.0).out).replace(buffer) });
        f();
    }

    /// Lets a walsender read its client's replies and send a keepalive, if either is due.
    pub(super) fn report_progress(self) {
        if self.is_replication_stream() {
            // SAFETY: the server attends to the client only while this flag is off.
            unsafe {
                let ends_transaction = (&raw mut (*self.0).end_xact).replace(false);
                compat::update_progress(self.0, false);
                (*self.0).end_xact = ends_transaction;
            }
        }
    }

    /// For a callback that ends a transaction. Returns whether this is a replication stream with
    /// no more WAL to read, as far as it knows.
    #[inline]
    pub fn report_transaction_end(self, is_dropped: bool) -> bool {
        if !self.is_replication_stream() {
            return false;
        }
        let is_caught_up = ahead::is_caught_up(self);
        if is_caught_up {
            // The commit would otherwise wait while the server tidies up after it.
            wire::push_out_batch();
        }
        // SAFETY: the context is alive.
        unsafe { compat::update_progress(self.0, is_dropped) };
        is_caught_up
    }
}

/// For walgate's writers: empties the context's buffer, but for `ROOM` bytes in front of the record.
pub(super) unsafe extern "C-unwind" fn prepare_write<const ROOM: usize>(
    context: *mut pg_sys::LogicalDecodingContext,
    _: pg_sys::XLogRecPtr,
    _: pg_sys::TransactionId,
    _: bool,
) {
    const { assert!(ROOM < 1024) };
    // SAFETY: the server calls this with its context, whose buffer has at least a kilobyte.
    unsafe {
        let out = &mut *(*context).out;
        (out.len, out.cursor, *out.data.add(ROOM)) = (ROOM as i32, 0, 0);
    }
}
