//! Row changes, truncations and messages, and the one walk over a tuple.

use std::ffi::CStr;
use std::rc::Rc;

use pgrx::pg_sys::{self, ReorderBufferChangeType as Kind};

use super::compat;
use super::relation::Relation;
use super::value::Cell;
use crate::model::{Action, Column, Lsn, Table, Xid};

unsafe extern "C" {
    /// Unguarded, for a tuple that has every attribute: then it allocates and raises nothing.
    #[link_name = "heap_deform_tuple"]
    fn deform_whole_tuple(
        tuple: pg_sys::HeapTuple,
        descriptor: pg_sys::TupleDesc,
        datums: *mut pg_sys::Datum,
        nulls: *mut bool,
    );
}

pub struct Change<'a> {
    pub action: Action,
    pub table: &'a Table,
    /// The old row under `REPLICA IDENTITY FULL`. Otherwise the old key with every other column
    /// null, which an update has only if the key changed or is TOASTed.
    pub old: Option<Row<'a>>,
    pub new: Option<Row<'a>>,
    /// Of the subtransaction that made the change.
    pub xid: Xid,
    pub lsn: Lsn,
    pub(super) raw: RawChange<'a>,
}

pub struct Truncate<'a> {
    pub tables: &'a [Rc<Table>],
    pub restart_identity: bool,
    pub cascade: bool,
    /// Of the subtransaction that truncated.
    pub xid: Xid,
    pub lsn: Lsn,
    pub(super) raw: RawTruncate<'a>,
}

pub struct Message<'a> {
    pub prefix: &'a CStr,
    pub content: &'a [u8],
    pub is_transactional: bool,
    pub lsn: Lsn,
    /// In a streamed block, the subtransaction that wrote it, unless that is known to have
    /// committed. Otherwise the transaction, or 0.
    pub xid: Xid,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    columns: &'a [Column],
    datums: &'a [pg_sys::Datum],
    nulls: &'a [bool],
}

impl<'a> Row<'a> {
    /// Each of the table's columns with its value.
    #[inline]
    pub fn cells(&self) -> impl Iterator<Item = (&'a Column, Cell<'a>)> + use<'a> {
        let row = *self;
        row.columns.iter().map(move |column| (column, row.cell_of(column)))
    }

    /// The value of the table's `columns[position]`.
    #[inline]
    pub fn cell(&self, position: usize) -> Cell<'a> {
        self.cell_of(&self.columns[position])
    }

    #[inline]
    fn cell_of(&self, column: &'a Column) -> Cell<'a> {
        let index = column.number as usize - 1;
        // SAFETY: the table describes the relation that the tuple was deformed by, and both the
        // tuple and the callback's memory outlive `'a`.
        unsafe { Cell::new(self.datums[index], self.nulls[index], &column.ty) }
    }
}

/// Room for the values of a change's rows, reused from one change to the next.
#[derive(Default)]
pub struct Rows {
    old: Slots,
    new: Slots,
}

#[derive(Default)]
struct Slots {
    datums: Vec<pg_sys::Datum>,
    nulls: Vec<bool>,
}

impl Slots {
    /// # Safety
    /// `tuple` is null, or a tuple of `relation` that is valid for `'a`.
    #[inline]
    unsafe fn fill<'a>(
        &'a mut self,
        tuple: pg_sys::HeapTuple,
        relation: Relation,
        table: &'a Table,
    ) -> Option<Row<'a>> {
        // SAFETY: the vectors are given room for every attribute of the descriptor.
        unsafe {
            let header = &*tuple.as_ref()?.t_data;
            let descriptor = relation.descriptor();
            let count = (*descriptor).natts as usize;
            if self.datums.len() < count {
                self.datums.resize(count, pg_sys::Datum::null());
                self.nulls.resize(count, true);
            }
            let (datums, nulls) = (self.datums.as_mut_ptr(), self.nulls.as_mut_ptr());
            if (u32::from(header.t_infomask2) & pg_sys::HEAP_NATTS_MASK) as usize >= count {
                deform_whole_tuple(tuple, descriptor, datums, nulls);
            } else {
                pg_sys::heap_deform_tuple(tuple, descriptor, datums, nulls);
            }
            let (datums, nulls) = (&self.datums[..count], &self.nulls[..count]);
            Some(Row { columns: &table.columns, datums, nulls })
        }
    }
}

/// A change as the server gives it.
#[derive(Clone, Copy)]
pub struct RawChange<'a> {
    pub(super) relation: Relation<'a>,
    pub(super) change: *mut pg_sys::ReorderBufferChange,
}

impl<'a> RawChange<'a> {
    #[inline]
    pub fn relation(self) -> Relation<'a> {
        self.relation
    }

    #[inline]
    pub fn action(self) -> Action {
        // SAFETY: the change is valid during its callback.
        match unsafe { (*self.change).action } {
            Kind::REORDER_BUFFER_CHANGE_INSERT => Action::Insert,
            Kind::REORDER_BUFFER_CHANGE_UPDATE => Action::Update,
            _ => Action::Delete,
        }
    }

    /// Whether its rows lie wholly in less than a page each.
    #[inline]
    pub(super) fn is_small(self) -> bool {
        // SAFETY: the change is an insert, update or delete, and valid during its callback.
        unsafe {
            let tuples = &(*self.change).data.tp;
            [tuples.oldtuple, tuples.newtuple].into_iter().all(|tuple| {
                compat::heap_tuple(tuple).as_ref().is_none_or(|tuple| {
                    tuple.t_len < pg_sys::BLCKSZ
                        && u32::from((*tuple.t_data).t_infomask) & pg_sys::HEAP_HASEXTERNAL == 0
                })
            })
        }
    }

    /// `table` describes [`Self::relation`]. Without `rows`, the change has none.
    #[inline]
    pub fn read(self, table: &'a Table, rows: Option<&'a mut Rows>) -> Change<'a> {
        assert_eq!(table.oid, self.relation.oid());
        // SAFETY: the change is an insert, update or delete of the relation, and it and its
        // transaction are valid during the callback.
        unsafe {
            let change = &*self.change;
            let (old, new) = rows.map_or((None, None), |Rows { old, new }| {
                let tuples = &change.data.tp;
                (
                    old.fill(compat::heap_tuple(tuples.oldtuple), self.relation, table),
                    new.fill(compat::heap_tuple(tuples.newtuple), self.relation, table),
                )
            });
            let (xid, lsn) = ((*change.txn).xid.into_inner(), Lsn(change.lsn));
            Change { action: self.action(), table, old, new, xid, lsn, raw: self }
        }
    }
}

/// A truncation as the server gives it.
#[derive(Clone, Copy)]
pub struct RawTruncate<'a> {
    pub(super) relations: &'a [Relation<'a>],
    pub(super) change: *mut pg_sys::ReorderBufferChange,
}

impl<'a> RawTruncate<'a> {
    pub fn relations(self) -> impl Iterator<Item = Relation<'a>> {
        self.relations.iter().copied()
    }

    pub fn read(self, tables: &'a [Rc<Table>]) -> Truncate<'a> {
        // SAFETY: the change is a truncation, valid with its transaction during the callback.
        unsafe {
            let change = &*self.change;
            Truncate {
                tables,
                restart_identity: change.data.truncate.restart_seqs,
                cascade: change.data.truncate.cascade,
                xid: (*change.txn).xid.into_inner(),
                lsn: Lsn(change.lsn),
                raw: self,
            }
        }
    }
}
