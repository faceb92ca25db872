//! Row changes, truncations and messages, as the server gives them.

use std::ffi::CStr;

use pgrx::pg_sys::{self, ReorderBufferChangeType as Kind};
use walgate_core::model::{Action, Lsn, Xid};

use super::compat;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::datum::relation::Relation;
use crate::pg::datum::row::{Memory, Tuple};
use crate::pg::datum::tuple::StoredTuple;

#[derive(Clone, Copy)]
pub struct RawChange<'a> {
    relation: Relation<'a>,
    pub(in crate::pg) raw: *mut pg_sys::ReorderBufferChange,
    memory: &'a MemoryContext,
    /// The whole old row, if that has been found elsewhere. Otherwise null.
    recovered: pg_sys::HeapTuple,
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
        let relation = unsafe { Relation::new(relation) };
        Self { relation, raw, memory, recovered: std::ptr::null_mut() }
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

    /// As [`Self::tuples`], with the whole old row if that has been found, even where it is not to be sent.
    #[inline]
    pub fn known(self) -> [Option<Tuple<'a>>; 2] {
        let [old, new] = self.tuples();
        // SAFETY: it is a row of the relation, in the change's memory.
        let recovered = unsafe { Tuple::new(self.recovered, self.relation, self.memory) };
        [recovered.map(Tuple::recovered).or(old), new]
    }

    #[inline]
    pub fn has_whole_old_row(self) -> bool {
        !self.recovered.is_null()
            || (self.relation.has_full_identity() && self.tuples()[0].is_some())
    }

    /// `row` is the one that the change has removed from the relation's file.
    #[inline]
    pub fn with_old_row(self, row: StoredTuple) -> Self {
        // SAFETY: the room is for one such value, and lasts as long as the change.
        let recovered = self.memory.run(|| unsafe {
            let room: pg_sys::HeapTuple = pg_sys::palloc(size_of::<pg_sys::HeapTupleData>()).cast();
            room.write(row.to_heap_tuple());
            room
        });
        Self { recovered, ..self }
    }

    /// Makes the whole old row the change's own, as it would be under `REPLICA IDENTITY FULL`.
    #[inline]
    pub fn showing_old_row(self) -> Self {
        if self.recovered.is_null() { self } else { self.copied([self.known()[0], None]) }
    }

    /// `tuples` are those of [`Self::known`], or copies of them with more of their values.
    pub fn with_known(self, [old, new]: [Option<Tuple<'a>>; 2]) -> Self {
        let Some(old) = old.filter(|it| it.is_recovered()) else { return self.copied([None, new]) };
        // SAFETY: both tuples are valid.
        let is_shown = self.tuples()[0]
            .is_some_and(|own| unsafe { (*own.raw).t_data == (*self.recovered).t_data });
        Self { recovered: old.raw, ..self.copied([is_shown.then_some(old), new]) }
    }

    /// A copy with each of these tuples that is given. The server goes on with its own change, and frees it.
    #[inline]
    fn copied(self, [old, new]: [Option<Tuple<'a>>; 2]) -> Self {
        // SAFETY: the change has tuples, and the copy is in memory that lasts as long as it does.
        let raw = self.memory.run(|| unsafe {
            let copy = pg_sys::palloc(size_of::<pg_sys::ReorderBufferChange>()).cast();
            std::ptr::copy_nonoverlapping(self.raw, copy, 1);
            let tuples = &mut (*copy).data.tp;
            old.inspect(|old| tuples.oldtuple = compat::change_tuple(old.raw));
            new.inspect(|new| tuples.newtuple = compat::change_tuple(new.raw));
            copy
        });
        Self { raw, ..self }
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
