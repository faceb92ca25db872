//! The transaction that a callback is about.

use std::ffi::CStr;
use std::marker::PhantomData;

use pgrx::pg_sys;

use super::compat;
use super::context::Context;
use crate::model::{Lsn, Origin, OriginId, Timestamp, Xid};

#[derive(Clone, Copy)]
pub struct Txn<'a> {
    pub(super) raw: *mut pg_sys::ReorderBufferTXN,
    context: Context,
    origin: Option<OriginId>,
    is_in_block: bool,
    _callback: PhantomData<&'a ()>,
}

impl<'a> Txn<'a> {
    /// # Safety
    /// `raw` is a transaction of `context` that stays valid for `'a`.
    pub(super) unsafe fn new(context: Context, raw: *mut pg_sys::ReorderBufferTXN) -> Self {
        Self { raw, context, origin: None, is_in_block: false, _callback: PhantomData }
    }

    pub(super) fn in_block(self, is_in_block: bool) -> Self {
        Self { is_in_block, ..self }
    }

    #[inline]
    fn fields(&self) -> &pg_sys::ReorderBufferTXN {
        // SAFETY: valid for `'a`, and the server does not run while a field is read.
        unsafe { &*self.raw }
    }

    /// Whether this change or message is part of a streamed block.
    #[inline]
    pub fn is_in_block(self) -> bool {
        self.is_in_block
    }

    /// A subtransaction's own only when its streamed changes are aborted.
    #[inline]
    pub fn xid(self) -> Xid {
        self.fields().xid.into_inner()
    }

    pub fn top_xid(self) -> Xid {
        // SAFETY: a subtransaction's parent outlives it.
        unsafe { self.fields().toptxn.as_ref() }.map_or(self.xid(), |top| top.xid.into_inner())
    }

    #[inline]
    pub fn first_lsn(self) -> Lsn {
        Lsn(self.fields().first_lsn)
    }

    /// Where its commit, PREPARE or outcome record starts. Not known while it is in progress.
    #[inline]
    pub fn commit_lsn(self) -> Lsn {
        Lsn(self.fields().final_lsn)
    }

    /// Where that record ends.
    #[inline]
    pub fn end_lsn(self) -> Lsn {
        Lsn(self.fields().end_lsn)
    }

    /// When it ended by this server's clock, whatever an origin supplied.
    #[inline]
    pub fn local_time(self) -> Timestamp {
        self.context.record_time().unwrap_or_else(|| self.reported_time())
    }

    /// The time that the server gives plugins: the origin's, if there is one.
    #[inline]
    pub fn reported_time(self) -> Timestamp {
        Timestamp(compat::transaction_time(self.fields()))
    }

    /// The origin of its last record so far; 0 for none.
    #[inline]
    pub fn reported_origin(self) -> OriginId {
        self.fields().origin_id
    }

    /// The same transaction, with the origin under which it wrote.
    #[inline]
    pub fn with_origin(self, origin: OriginId) -> Self {
        Self { origin: Some(origin), ..self }
    }

    /// Dependable in a boundary, not in a change.
    #[inline]
    pub fn origin(self) -> Option<Origin> {
        let id = self.origin.unwrap_or(self.reported_origin());
        if id == 0 {
            return None;
        }
        let is_reported = id == self.reported_origin();
        let (lsn, time) = (Lsn(self.fields().origin_lsn), self.reported_time());
        // A PREPARE whose origin gave no time reports the local one.
        let has_time = time.0 != 0 && time != self.local_time();
        Some(Origin {
            id,
            lsn: (is_reported && lsn.0 != 0).then_some(lsn),
            time: (is_reported && has_time).then_some(time),
        })
    }

    /// The identifier of a prepared transaction; empty for any other.
    pub fn gid(self) -> &'a [u8] {
        let gid = self.fields().gid;
        // SAFETY: when set, it is a string that lives as long as the transaction.
        if gid.is_null() { b"" } else { unsafe { CStr::from_ptr(gid) }.to_bytes() }
    }

    /// Whether it has been rolled back by now, wherever the reader stands.
    pub fn has_aborted(self) -> bool {
        // SAFETY: the slot's `catalog_xmin` keeps the status of every transaction that it decodes.
        unsafe { pg_sys::TransactionIdDidAbort(self.fields().xid) }
    }

    /// Runs `f` while the server's record of it says that none of it has been streamed.
    pub(super) fn as_unstreamed<R>(self, f: impl FnOnce() -> R) -> R {
        struct Restore<'a>(Txn<'a>, u32);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                // SAFETY: the transaction is valid for `'a`.
                unsafe { (*self.0.raw).txn_flags |= self.1 };
            }
        }
        let _restore = Restore(self, self.fields().txn_flags & pg_sys::RBTXN_IS_STREAMED);
        // SAFETY: valid for `'a`, and the server has the flag back before it runs again.
        unsafe { (*self.raw).txn_flags &= !pg_sys::RBTXN_IS_STREAMED };
        f()
    }

    /// Whether it has changed the catalog.
    #[inline]
    pub fn has_ddl(self) -> bool {
        self.fields().ninvalidations > 0
    }

    /// Whether it wrote anything that the server decodes.
    pub fn has_snapshot(self) -> bool {
        !self.fields().base_snapshot.is_null()
    }
}
