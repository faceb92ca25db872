//! The WAL record that is being decoded, and the reorder buffer's table of open transactions.
//!
//! The server tells a plugin only an origin's commit time, and only the origin of a transaction's
//! last record. The gate needs this server's time, and the filter the origin that wrote the rows.

use std::ptr;

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, OriginId, RelFileNode, Timestamp, Xid};
use walgate_core::wal::heap::Block;

use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;

const PAGE: u64 = pg_sys::XLOG_BLCKSZ as u64;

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

/// As the server's reader has split it up. [`Self::parse`] gives its meaning.
#[derive(Clone, Copy)]
pub struct RawRecord<'a> {
    pub(super) header: &'a pg_sys::XLogRecord,
    pub(super) data: &'a [u8],
    blocks: &'a [pg_sys::DecodedBkpBlock],
    pub origin: OriginId,
}

impl<'a> RawRecord<'a> {
    /// There is one in every callback but startup and shutdown.
    #[inline]
    pub fn current(context: Context<'a>) -> Self {
        // SAFETY: the reader holds its decoded record until it reads the next, after the callback.
        unsafe { Self::of(&*context.fields().reader) }
    }

    /// # Safety
    /// The reader has read a record, and reads no other during `'a`.
    #[inline]
    pub(in crate::pg) unsafe fn of(reader: &'a pg_sys::XLogReaderState) -> Self {
        // SAFETY: the caller's promise. The record has the data and the blocks that it counts.
        unsafe {
            let found = cfg_select! {
                feature = "pg14" => reader.decoded_record.as_ref().map(|header| (reader, header)),
                _ => reader.record.as_ref().map(|record| (record, &record.header)),
            };
            let Some((decoded, header)) = found else {
                unreachable!("no WAL record is being decoded")
            };
            let data = match decoded.main_data_len {
                0 => &[],
                length => std::slice::from_raw_parts(decoded.main_data.cast(), length as usize),
            };
            let blocks = std::slice::from_raw_parts(
                decoded.blocks.as_ptr(),
                (decoded.max_block_id + 1) as usize,
            );
            Self { header, data, blocks, origin: decoded.record_origin }
        }
    }

    pub fn xid(self) -> Xid {
        self.header.xl_xid.into_inner()
    }

    #[inline]
    pub fn kind(self) -> RecordKind {
        if u32::from(self.header.xl_rmid) != pg_sys::RmgrIds::RM_XACT_ID {
            return RecordKind::Change;
        }
        match u32::from(self.header.xl_info) & pg_sys::XLOG_XACT_OPMASK {
            pg_sys::XLOG_XACT_COMMIT | pg_sys::XLOG_XACT_ABORT => RecordKind::End,
            pg_sys::XLOG_XACT_PREPARE => RecordKind::Prepare,
            pg_sys::XLOG_XACT_COMMIT_PREPARED | pg_sys::XLOG_XACT_ABORT_PREPARED => {
                RecordKind::Outcome
            }
            _ => RecordKind::Change,
        }
    }

    /// This server's time, on a record that ends a transaction.
    #[inline]
    pub fn time(self) -> Option<Timestamp> {
        let offset = match self.kind() {
            RecordKind::Change => return None,
            RecordKind::End | RecordKind::Outcome => 0,
            RecordKind::Prepare => std::mem::offset_of!(pg_sys::xl_xact_prepare, prepared_at),
        };
        Some(Timestamp(i64::from_ne_bytes(*self.data.get(offset..)?.first_chunk()?)))
    }

    /// The pages of relations' main forks of which it has an image, if those can hold rows.
    #[inline]
    pub fn images(self) -> impl Iterator<Item = (u8, Block<'a>)> {
        use pg_sys::RmgrIds::{RM_HEAP_ID, RM_HEAP2_ID, RM_XLOG_ID};
        let can_hold_rows =
            matches!(self.header.xl_rmid.into(), RM_HEAP_ID | RM_HEAP2_ID | RM_XLOG_ID);
        let ids = 0..if can_hold_rows { self.blocks.len() as u8 } else { 0 };
        let with_image = ids.filter(move |&id| self.blocks[usize::from(id)].has_image);
        with_image.filter_map(move |id| Some((id, self.block(id)?)))
    }

    /// A page that the record refers to, if that is in a relation's main fork.
    #[inline]
    pub(super) fn block(self, id: u8) -> Option<Block<'a>> {
        let is_main = |block: &&pg_sys::DecodedBkpBlock| {
            block.in_use && block.forknum == pg_sys::ForkNumber::MAIN_FORKNUM
        };
        let block = self.blocks.get(usize::from(id)).filter(is_main)?;
        let (tablespace, database, number) = cfg_select! {
            any(feature = "pg14", feature = "pg15") => (block.rnode.spcNode, block.rnode.dbNode, block.rnode.relNode),
            _ => (block.rlocator.spcOid, block.rlocator.dbOid, block.rlocator.relNumber),
        };
        let data = match block.has_data {
            // SAFETY: a block that has data has `data_len` bytes of it.
            true => unsafe { std::slice::from_raw_parts(block.data.cast(), block.data_len.into()) },
            false => &[],
        };
        Some(Block {
            database: database.to_u32(),
            file: RelFileNode { tablespace: tablespace.to_u32(), number: number.to_u32() },
            number: block.blkno,
            data,
            has_image: block.has_image,
        })
    }

    /// The `upto_lsn` that stops an SQL function just short of the record. The record's own
    /// position would let it through when it follows a page header.
    pub fn upto_lsn_before(self) -> Lsn {
        Lsn(self.header.xl_prev + 1)
    }
}

/// The end of the record before the current one. A client can acknowledge that and miss nothing.
pub fn decoded_through(context: Context) -> Lsn {
    Lsn(end_before(context.record_lsn().0))
}

/// Where the record after one that ends at `end` starts: there, unless a page header comes first.
pub(in crate::pg) fn start_after(end: u64) -> u64 {
    if end.is_multiple_of(PAGE) { end + header_size(end) } else { end }
}

fn header_size(page: u64) -> u64 {
    // SAFETY: the setting is fixed when the server starts.
    match page.is_multiple_of(unsafe { pg_sys::wal_segment_size } as u64) {
        true => size_of::<pg_sys::XLogLongPageHeaderData>() as u64,
        false => size_of::<pg_sys::XLogPageHeaderData>() as u64,
    }
}

/// Where the record before the one at `start` ends: there, unless a page header lies between.
pub(in crate::pg) fn end_before(start: u64) -> u64 {
    let page = start - start % PAGE;
    if start == page + header_size(page) { page } else { start }
}

/// An entry of the reorder buffer's `by_txn`, whose type is private to reorderbuffer.c.
#[repr(C)]
struct TransactionEntry {
    _xid: Xid,
    transaction: *const pg_sys::ReorderBufferTXN,
}

fn find_entry(context: Context, xid: Xid) -> *const TransactionEntry {
    // SAFETY: the table lives as long as the context, and its keys are xids.
    unsafe {
        let (table, key) = ((*context.fields().reorder).by_txn, (&raw const xid).cast());
        pg_sys::hash_search(table, key, pg_sys::HASHACTION::HASH_FIND, ptr::null_mut()).cast()
    }
}

/// Whether the reorder buffer still has the transaction.
pub fn is_open(context: Context, xid: Xid) -> bool {
    !find_entry(context, xid).is_null()
}

/// The transaction that `xid` is, or is part of, while it is open.
#[inline]
pub fn top_transaction(context: Context<'_>, xid: Xid) -> Result<Option<Txn<'_>>> {
    // SAFETY: the table's entries point to transactions that are alive, and stay so during a callback.
    unsafe {
        let Some(entry) = find_entry(context, xid).as_ref() else { return Ok(None) };
        let transaction = entry.transaction.as_ref().filter(|it| it.xid.into_inner() == xid);
        let Some(transaction) = transaction else {
            return Err(Error::UnknownLayout("ReorderBufferTXNByIdEnt"));
        };
        let top = transaction.toptxn;
        Ok(Some(Txn::new(if top.is_null() { entry.transaction.cast_mut() } else { top })))
    }
}

/// The subtransaction whose change is being streamed, unless that is known to have committed. For a
/// message, the server names it only as the one whose abort it watches for.
pub fn subtransaction_in_progress() -> Option<Xid> {
    // SAFETY: a backend has one thread.
    Some(unsafe { pg_sys::CheckXidAlive }.into_inner()).filter(|&xid| xid != 0)
}
