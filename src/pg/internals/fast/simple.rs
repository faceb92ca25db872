//! Sends simple transactions straight from the WAL, past the server's reader and reorder buffer.
//!
//! [`walgate_core::wal::stretch`] says which are simple. The server never hears of those. Their rows reach
//! the plugin through the callbacks that the reorder buffer would make, while the server's reader stands on
//! their commit record, so nothing else in walgate can tell. Every other record that matters is decoded by
//! the server, in its turn. No simple transaction is open where the server saves a snapshot or moves the slot.

use std::ffi::{CStr, c_char};
use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, ReorderBufferChangeType as Kind};
use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Oid, RelFileNode, Xid};
use walgate_core::wal::framing::Compression;
use walgate_core::wal::heap::{HeapRecord, Operation};
use walgate_core::wal::stretch::{PAGE, Simple, Source, Step, Stretch};
use walgate_core::wal::tuple;

use super::read_ahead::LogicalDecodingProcessRecord;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::datum::filling;
use crate::pg::datum::relation::Relation;
use crate::pg::datum::row::Tuple;
use crate::pg::decode::compat;
use crate::pg::decode::compat::is_for_failover;
use crate::pg::decode::context::Context;
use crate::pg::internals::required::{historic, record, restart};

/// Nearer than this to the end of the WAL, the reader is keeping up, and a second read would not pay.
const LEAST_BACKLOG: u64 = 2 * PAGE;
const COMPRESSION: Compression = Compression::of_major(pg_sys::PG_MAJORVERSION_NUM);

pub struct Shortcut {
    stretch: Stretch,
    /// For the TOASTed values of one row.
    memory: MemoryContext,
    /// For its old and its new tuple, aligned as the server needs them.
    tuples: [Vec<u64>; 2],
}

impl Shortcut {
    pub fn new() -> Self {
        Self {
            stretch: Stretch::default(),
            memory: MemoryContext::new(c"walgate simple transactions"),
            tuples: Default::default(),
        }
    }

    /// Whether [`Self::decode`] may have anything to do. The reader's page is short at the end of the WAL.
    #[inline]
    pub fn is_worth_a_try(context: Context) -> bool {
        u64::from(context.reader().readLen) == PAGE && u64::from(pg_sys::XLOG_BLCKSZ) == PAGE
    }

    /// Decodes the next stretch, and leaves the reader on its last record. Returns whether there was one.
    /// `note_sent` is given the end of each record up to which everything has been sent.
    ///
    /// # Safety
    /// The walsender is between two records in its own loop, and its reader holds the first of them.
    pub unsafe fn decode(&mut self, context: Context, note_sent: impl Fn(Lsn)) -> Result<bool> {
        let reader = context.reader();
        let (previous, start) = (Lsn(reader.ReadRecPtr), Lsn(reader.EndRecPtr));
        let Some(mut segment) = Segment::of(context) else { return Ok(false) };
        let Some(last) = self.stretch.scan(&mut segment, (previous, start), room(context)) else {
            return Ok(false);
        };
        let _unqueued = restart::note_unqueued_changes(start);
        let mut replay = None;
        // SAFETY: these are the calls that the walsender's loop would make, or those of the reorder
        // buffer. The transaction of a replay has ended before the server decodes anything.
        unsafe {
            let may_wait = is_for_failover(&(*context.fields().slot).data);
            for step in self.stretch.steps() {
                match step {
                    Step::Decode(lsn) => {
                        replay = None;
                        read_record(context, lsn)?;
                        pg_guard_ffi_boundary(|| {
                            LogicalDecodingProcessRecord(context.raw, context.fields().reader)
                        });
                    }
                    Step::Send(simple) if simple.database() == pg_sys::MyDatabaseId.to_u32() => {
                        // While the standbys are awaited, a transaction could time out or hold back VACUUM.
                        if may_wait && !has_read_commit(context, simple.commit_lsn) {
                            replay = None;
                        }
                        read_record(context, simple.commit_lsn)?;
                        let replay = replay.get_or_insert_with(|| Replay::start(context));
                        replay.send(simple, &mut self.memory, &mut self.tuples)?;
                    }
                    Step::Send(_) => continue,
                }
                note_sent(Lsn(context.reader().EndRecPtr));
            }
            drop(replay);
            if context.record_lsn() != last {
                read_record(context, last)?;
            }
            pg_sys::UpdateDecodingStats(context.raw);
        }
        note_sent(Lsn(context.reader().EndRecPtr));
        Ok(true)
    }
}

/// The file that the server's reader has open, as far as it is flushed.
struct Segment<'a> {
    context: Context<'a>,
    start: u64,
    end: u64,
}

impl<'a> Segment<'a> {
    /// `None` on a standby and on an earlier timeline, where a file can have WAL that is not to be decoded.
    fn of(context: Context<'a>) -> Option<Self> {
        let reader = context.reader();
        let (position, size) = (reader.EndRecPtr, reader.segcxt.ws_segsize as u64);
        let start = reader.seg.ws_segno * size;
        // At the start of a page the server's reader has yet to look at it, and it may be in the next file.
        if !(start + 1..start + size).contains(&position) {
            return None;
        }
        // SAFETY: both only read shared memory, and the second is called on a primary.
        let flushed = unsafe {
            (!pg_sys::RecoveryInProgress()).then_some(())?;
            cfg_select! {
                feature = "pg14" => pg_sys::GetFlushRecPtr(),
                _ => {{
                    let mut timeline = 0;
                    Some(pg_sys::GetFlushRecPtr(&mut timeline)).filter(|_| timeline == reader.seg.ws_tli)?
                }}
            }
        };
        // Some WAL is always left to the walsender's loop, which updates its private `sentPtr` only when it
        // decodes a record itself.
        let end = (flushed.saturating_sub(1) / PAGE * PAGE).min(start + size);
        let is_ready = historic::is_consistent(context) && !context.starts_beyond(Lsn(position));
        (is_ready && position + LEAST_BACKLOG <= end).then_some(Self { context, start, end })
    }
}

impl Source for Segment<'_> {
    const COMPRESSION: Compression = COMPRESSION;

    /// What cannot be read is left for the server to report.
    fn read(&mut self, Lsn(start): Lsn, pages: &mut [u8]) -> usize {
        let Some(offset) = start.checked_sub(self.start) else { return 0 };
        let length = pages.len().min(self.end.saturating_sub(start) as usize);
        let file = self.context.reader().seg.ws_file;
        // SAFETY: `pages` has room for so many bytes.
        let read = unsafe { libc::pread(file, pages.as_mut_ptr().cast(), length, offset as _) };
        read.try_into().unwrap_or(0)
    }

    fn is_open(&self, xid: Xid) -> bool {
        record::is_open(self.context, xid)
    }
}

/// How much the reorder buffer could take before it would stream a transaction in progress.
fn room(context: Context) -> usize {
    // SAFETY: a backend has one thread, and the buffer lives as long as the context.
    unsafe {
        if !context.is_streaming_allowed() {
            return usize::MAX;
        }
        #[cfg(not(any(feature = "pg14", feature = "pg15")))]
        if pg_sys::debug_logical_replication_streaming != 0 {
            return 0;
        }
        (pg_sys::logical_decoding_work_mem as usize * 1024)
            .saturating_sub((*context.fields().reorder).size)
    }
}

/// Whether the server's reader has all of a simple transaction's commit record in its page already.
fn has_read_commit(context: Context, Lsn(lsn): Lsn) -> bool {
    const LONGEST_COMMIT: u64 = 64;
    let reader = context.reader();
    let page = reader.seg.ws_segno * reader.segcxt.ws_segsize as u64 + u64::from(reader.segoff);
    lsn + LONGEST_COMMIT <= page + u64::from(reader.readLen)
}

/// Makes the server's reader read the record at `lsn`. On a failover slot, that waits for the standbys.
///
/// # Safety
/// Nothing refers to the reader's present record.
#[inline]
unsafe fn read_record(context: Context, Lsn(lsn): Lsn) -> Result<()> {
    let (reader, mut reason) = (context.fields().reader, ptr::null_mut::<c_char>());
    // SAFETY: the reader may be moved to the start of any record.
    unsafe {
        if record::start_after((*reader).EndRecPtr) != lsn {
            pg_sys::XLogBeginRead(reader, lsn);
        }
        if !pg_sys::XLogReadRecord(reader, &mut reason).is_null() {
            return Ok(());
        }
        let reason =
            if reason.is_null() { c"the stream has ended" } else { CStr::from_ptr(reason) };
        let (lsn, reason) = (Lsn(lsn), reason.to_string_lossy());
        Err(Error::server("XX000", format!("could not read the WAL record at {lsn}: {reason}")))
    }
}

/// A transaction with the decoded catalog, which simple transactions share as long as they follow each other.
struct Replay<'a> {
    context: Context<'a>,
    snapshot: pg_sys::Snapshot,
    relations: FxHashMap<RelFileNode, Opened>,
    last: Option<(RelFileNode, Opened)>,
    outer: (pg_sys::MemoryContext, pg_sys::ResourceOwner),
}

#[derive(Clone, Copy)]
struct Opened {
    relation: pg_sys::Relation,
    is_toast: bool,
}

impl<'a> Replay<'a> {
    /// # Safety
    /// No transaction is open, and the server decodes nothing while the result lives.
    unsafe fn start(context: Context<'a>) -> Self {
        // SAFETY: as the reorder buffer starts one.
        unsafe {
            let outer = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
            let snapshot = historic::latest_snapshot(context);
            let replay =
                Self { context, snapshot, relations: FxHashMap::default(), last: None, outer };
            pg_sys::SetupHistoricSnapshot(snapshot, ptr::null_mut());
            pg_sys::StartTransactionCommand();
            replay
        }
    }

    /// # Safety
    /// The server's reader stands on the transaction's commit record.
    #[inline]
    unsafe fn send(
        &mut self,
        simple: Simple,
        memory: &mut MemoryContext,
        tuples: &mut [Vec<u64>; 2],
    ) -> Result<()> {
        let buffer = self.context.fields().reorder;
        let mut transaction = pg_sys::ReorderBufferTXN {
            xid: simple.xid().into(),
            first_lsn: simple.first_lsn().0,
            final_lsn: simple.commit_lsn.0,
            end_lsn: self.context.reader().EndRecPtr,
            base_snapshot: self.snapshot,
            ..Default::default()
        };
        compat::set_commit_time(&mut transaction, simple.commit_time().0);
        let txn = &raw mut transaction;
        let (mut chunks, mut speculative) = (vec![], None);
        // SAFETY: the callbacks get what the reorder buffer would give them, and keep none of it.
        unsafe {
            pg_guard_ffi_boundary(|| (*buffer).begin.map(|begin| begin(buffer, txn)));
            for (lsn, record) in simple.records(COMPRESSION) {
                let (lsn, record) = match record.operation {
                    Operation::SpeculativeInsert => {
                        speculative = Some((lsn, record));
                        continue;
                    }
                    Operation::Confirm => speculative.take().ok_or_else(|| damaged(lsn))?,
                    Operation::Abandon => {
                        speculative.take().inspect(|_| chunks.clear());
                        continue;
                    }
                    _ => (lsn, record),
                };
                let Opened { relation, is_toast } = self.relation(record.block.file)?;
                if !is_toast {
                    apply(self.context, (txn, relation), (lsn, record), (&chunks, memory), tuples)?;
                    if record.ends_batch() {
                        chunks.clear();
                    }
                } else if record.operation == Operation::Insert {
                    chunks.push(tuple::chunk(record.block.data).ok_or_else(|| damaged(lsn))?);
                }
            }
            (*buffer).totalTxns += 1;
            pg_guard_ffi_boundary(|| {
                (*buffer).commit.map(|commit| commit(buffer, txn, simple.commit_lsn.0))
            });
        }
        Ok(())
    }

    #[inline(always)]
    fn relation(&mut self, file: RelFileNode) -> Result<Opened> {
        if let Some((_, opened)) = self.last.filter(|last| last.0 == file) {
            return Ok(opened);
        }
        let opened = self.relations.get(&file).copied().map_or_else(|| self.open(file), Ok)?;
        self.last = Some((file, opened));
        Ok(opened)
    }

    #[cold]
    fn open(&mut self, file: RelFileNode) -> Result<Opened> {
        unsafe extern "C-unwind" {
            #[cfg_attr(any(feature = "pg14", feature = "pg15"), link_name = "RelidByRelfilenode")]
            fn RelidByRelfilenumber(tablespace: Oid, number: Oid) -> Oid;
        }
        // SAFETY: a transaction is open, whose end closes the relation.
        let relation = unsafe {
            let oid = pg_guard_ffi_boundary(|| RelidByRelfilenumber(file.tablespace, file.number));
            if oid == 0 { ptr::null_mut() } else { pg_sys::RelationIdGetRelation(oid.into()) }
        };
        if relation.is_null() {
            return Err(Error::server(
                "XX000",
                format!("could not find the relation of file {}", file.number),
            ));
        }
        // SAFETY: it is open.
        let is_toast = unsafe { (*(*relation).rd_rel).relkind } as u8 == pg_sys::RELKIND_TOASTVALUE;
        let opened = Opened { relation, is_toast };
        self.relations.insert(file, opened);
        Ok(opened)
    }
}

impl Drop for Replay<'_> {
    /// The reorder buffer aborts too, so that nothing a callback did can last. After an error, the server does.
    fn drop(&mut self) {
        let has_failed = std::thread::panicking();
        // SAFETY: this undoes `start`.
        unsafe {
            pg_sys::TeardownHistoricSnapshot(has_failed);
            if !has_failed {
                pg_sys::AbortCurrentTransaction();
                (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = self.outer;
            }
        }
    }
}

/// Makes the callback for each row of a record. `chunks` are those of the values that it has TOASTed.
///
/// # Safety
/// The transaction has begun, and the record is of this open relation.
#[inline(always)]
unsafe fn apply(
    context: Context,
    (txn, relation): (*mut pg_sys::ReorderBufferTXN, pg_sys::Relation),
    (lsn, record): (Lsn, HeapRecord),
    (chunks, memory): (&[tuple::Chunk], &mut MemoryContext),
    [old_room, new_room]: &mut [Vec<u64>; 2],
) -> Result<()> {
    let buffer = context.fields().reorder;
    let action = match record.operation {
        Operation::Update => Kind::REORDER_BUFFER_CHANGE_UPDATE,
        Operation::Delete => Kind::REORDER_BUFFER_CHANGE_DELETE,
        _ => Kind::REORDER_BUFFER_CHANGE_INSERT,
    };
    for row in record.changes() {
        let row = row.ok_or_else(|| damaged(lsn))?;
        let old = row.old.and_then(|(_, old)| old.whole()).or_else(|| record.old_key());
        let new = row.new.map(|(_, new)| new.whole().ok_or_else(|| damaged(lsn))).transpose()?;
        let mut change =
            pg_sys::ReorderBufferChange { lsn: lsn.0, action, txn, ..Default::default() };
        let (mut old_tuple, mut new_tuple) = Default::default();
        let mut size = size_of_val(&change);
        // SAFETY: the tuples are the relation's, and outlive the callback.
        unsafe {
            if let Some(old) = old {
                change.data.tp.oldtuple = &mut old_tuple;
                size += unpack(old, old_room, compat::heap_tuple(&mut old_tuple));
            }
            if let Some(new) = new {
                change.data.tp.newtuple = &mut new_tuple;
                let tuple = compat::heap_tuple(change.data.tp.newtuple);
                size += unpack(new, new_room, tuple);
                if let Some(own) = Tuple::new(tuple, Relation::new(relation), memory)
                    .filter(|_| !chunks.is_empty())
                {
                    *tuple = *filling::reassemble(own, chunks).ok_or_else(|| damaged(lsn))?.raw;
                }
            }
            (*buffer).totalBytes += size as i64;
            let change = &raw mut change;
            pg_guard_ffi_boundary(|| {
                (*buffer).apply_change.map(|apply| apply(buffer, txn, relation, change))
            });
        }
        if !chunks.is_empty() {
            memory.reset();
        }
    }
    Ok(())
}

/// Gives `tuple` a copy of a logged one, with the start of its header that the WAL leaves out. Returns its size.
///
/// # Safety
/// `tuple` may be written.
#[inline(always)]
unsafe fn unpack(logged: &[u8], room: &mut Vec<u64>, tuple: pg_sys::HeapTuple) -> usize {
    let length = tuple::UNLOGGED + logged.len();
    if room.len() * size_of::<u64>() < length {
        room.resize(length.div_ceil(size_of::<u64>()), 0);
    }
    // SAFETY: `room` has so many bytes, of which the first are never anything but zero.
    unsafe {
        let data = room.as_mut_ptr().cast::<u8>();
        ptr::copy_nonoverlapping(logged.as_ptr(), data.add(tuple::UNLOGGED), logged.len());
        ((*tuple).t_data, (*tuple).t_len) = (data.cast(), length as u32);
    }
    size_of::<pg_sys::HeapTupleData>() + length
}

#[cold]
fn damaged(lsn: Lsn) -> Error {
    Error::server("XX001", format!("the WAL record at {lsn} does not have a whole row"))
}
