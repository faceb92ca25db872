//! Row changes, truncations and messages, as the server gives them.

use std::ffi::CStr;

use pgrx::pg_sys::{self, ReorderBufferChangeType as Kind};
use walgate_core::model::{Action, Lsn, Xid};

use super::compat;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::datum::relation::Relation;
use crate::pg::datum::row::{Memory, Tuple};

#[derive(Clone, Copy)]
pub struct RawChange<'a> {
    relation: Relation<'a>,
    pub(in crate::pg) raw: *mut pg_sys::ReorderBufferChange,
    memory: &'a MemoryContext,
}

impl<'a> RawChange<'a> {
    /// # Safety
    /// `raw` is an insert, update or delete of `relation`, and both stay valid for `'a`.
    #[inline]
    pub unsafe fn new(
        relation: pg_sys::Relation,
        raw: *mut pg_sys::ReorderBufferChange,
        memory: &'a MemoryContext,
    ) -> Self {
        // SAFETY: the caller's promise.
        Self { relation: unsafe { Relation::new(relation) }, raw, memory }
    }

    #[inline]
    pub fn relation(self) -> Relation<'a> {
        self.relation
    }

    #[inline]
    pub fn action(self) -> Action {
        // SAFETY: the change is valid for `'a`.
        match unsafe { (*self.raw).action } {
            Kind::REORDER_BUFFER_CHANGE_INSERT => Action::Insert,
            Kind::REORDER_BUFFER_CHANGE_UPDATE => Action::Update,
            _ => Action::Delete,
        }
    }

    /// The subtransaction that made it, and its position.
    #[inline]
    pub fn source(self) -> (Xid, Lsn) {
        // SAFETY: the change is valid for `'a`.
        unsafe { source_of(self.raw) }
    }

    #[inline]
    pub fn memory(self) -> Memory<'a> {
        Memory { context: self.memory, catalog: self.relation.catalog() }
    }

    /// The old tuple and the new.
    #[inline]
    pub fn tuples(self) -> [Option<Tuple<'a>>; 2] {
        // SAFETY: a change of this kind has tuples of its relation, or null pointers.
        unsafe {
            let tuples = &(*self.raw).data.tp;
            [tuples.oldtuple, tuples.newtuple]
                .map(|tuple| Tuple::new(compat::heap_tuple(tuple), self.relation, self.memory))
        }
    }
}

#[derive(Clone, Copy)]
pub struct RawTruncate<'a> {
    relations: &'a [Relation<'a>],
    pub(in crate::pg) raw: *mut pg_sys::ReorderBufferChange,
}

impl<'a> RawTruncate<'a> {
    /// # Safety
    /// `raw` is a truncation of these open relations, and all stay valid for `'a`.
    pub unsafe fn new(
        relations: *mut pg_sys::Relation,
        count: usize,
        raw: *mut pg_sys::ReorderBufferChange,
    ) -> Self {
        // SAFETY: the caller's promise. A `Relation` is just the pointer.
        Self { relations: unsafe { std::slice::from_raw_parts(relations.cast(), count) }, raw }
    }

    pub fn relations(self) -> &'a [Relation<'a>] {
        self.relations
    }

    pub fn source(self) -> (Xid, Lsn) {
        // SAFETY: the change is valid for `'a`.
        unsafe { source_of(self.raw) }
    }

    pub fn restarts_identity(self) -> bool {
        // SAFETY: the change is a truncation.
        unsafe { (*self.raw).data.truncate.restart_seqs }
    }

    pub fn cascades(self) -> bool {
        // SAFETY: the change is a truncation.
        unsafe { (*self.raw).data.truncate.cascade }
    }
}

#[inline]
unsafe fn source_of(change: *mut pg_sys::ReorderBufferChange) -> (Xid, Lsn) {
    // SAFETY: a valid change points to its transaction.
    unsafe { ((*(*change).txn).xid.into_inner(), Lsn((*change).lsn)) }
}

/// A logical message. One that is not transactional stands outside any transaction's records.
pub struct Message<'a> {
    pub prefix: &'a CStr,
    pub content: &'a [u8],
    pub is_transactional: bool,
    pub lsn: Lsn,
    /// In a streamed block, the subtransaction that wrote it, unless that is known to have
    /// committed. Otherwise the transaction, or 0.
    pub xid: Xid,
    /// Whether it is part of a block of a transaction that is streamed in progress.
    pub is_streamed: bool,
}
