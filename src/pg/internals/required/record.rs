//! The WAL record that is being decoded, and the reorder buffer's table of open transactions.
//!
//! The server tells a plugin only an origin's commit time, and only the origin of a transaction's
//! last record. The gate needs this server's time, and the filter the origin that wrote the rows.

use std::ptr;

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, OriginId, Timestamp, Xid};

use crate::pg::decode::context::Context;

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

#[derive(Clone, Copy)]
pub struct Record<'a> {
    header: &'a pg_sys::XLogRecord,
    data: &'a [u8],
    pub origin: OriginId,
}

impl<'a> Record<'a> {
    /// There is one in every callback but startup and shutdown.
    #[inline]
    pub fn current(context: Context<'a>) -> Self {
        // SAFETY: the reader holds its decoded record until it reads the next, after the callback.
        unsafe {
            let reader = &*context.fields().reader;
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
            Self { header, data, origin: decoded.record_origin }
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

/// Where the record before the one at `start` ends: there, unless a page header lies between.
pub(in crate::pg) fn end_before(start: u64) -> u64 {
    let page = start - start % PAGE;
    // SAFETY: the setting is fixed when the server starts.
    let header = match page.is_multiple_of(unsafe { pg_sys::wal_segment_size } as u64) {
        true => size_of::<pg_sys::XLogLongPageHeaderData>(),
        false => size_of::<pg_sys::XLogPageHeaderData>(),
    };
    if start == page + header as u64 { page } else { start }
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

/// The transaction that `xid` is, or is part of, with its first position, while it is open.
pub fn top_transaction(context: Context, xid: Xid) -> Result<Option<(Xid, Lsn)>> {
    // SAFETY: the table's entries point to transactions that are alive. They are only read.
    unsafe {
        let Some(entry) = find_entry(context, xid).as_ref() else { return Ok(None) };
        let transaction = entry.transaction.as_ref().filter(|it| it.xid.into_inner() == xid);
        let transaction = transaction.ok_or(Error::UnknownLayout("ReorderBufferTXNByIdEnt"))?;
        let top = transaction.toptxn.as_ref().unwrap_or(transaction);
        Ok(Some((top.xid.into_inner(), Lsn(top.first_lsn))))
    }
}

/// The subtransaction whose change is being streamed, unless that is known to have committed. For a
/// message, the server names it only as the one whose abort it watches for.
pub fn subtransaction_in_progress() -> Option<Xid> {
    // SAFETY: a backend has one thread.
    Some(unsafe { pg_sys::CheckXidAlive }.into_inner()).filter(|&xid| xid != 0)
}
