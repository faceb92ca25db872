//! A row's values, taken out of its tuple.

use pgrx::pg_sys;

use super::relation::Relation;
use super::table::{Column, Table};
use super::value::Cell;
use super::varlena;
use crate::pg::backend::memory::MemoryContext;

/// A heap tuple, with the relation that says how to read it.
#[derive(Clone, Copy)]
pub struct Tuple<'a> {
    raw: pg_sys::HeapTuple,
    relation: Relation<'a>,
    memory: &'a MemoryContext,
    /// Whether its TOASTed values may be fetched, as a snapshot keeps them.
    is_live: bool,
}

impl<'a> Tuple<'a> {
    /// # Safety
    /// `raw` is null, or a tuple of `relation` that stays valid for `'a`.
    #[inline]
    pub(in crate::pg) unsafe fn new(
        raw: pg_sys::HeapTuple,
        relation: Relation<'a>,
        memory: &'a MemoryContext,
    ) -> Option<Self> {
        (!raw.is_null()).then_some(Self { raw, relation, memory, is_live: false })
    }

    /// # Safety
    /// The active snapshot shows the tuple, and stays for `'a`.
    #[inline]
    pub(super) unsafe fn live(self) -> Self {
        Self { is_live: true, ..self }
    }
}

/// Room for the values of one row, reused from each to the next.
#[derive(Default)]
pub struct RowBuffer {
    datums: Vec<pg_sys::Datum>,
    nulls: Vec<bool>,
    /// The numbers of the columns that are marked null because their values were omitted.
    omitted: Vec<i16>,
}

/// Only [`RowBuffer::read`] makes one, once it has seen that the columns fit the tuple.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    columns: &'a [Column],
    values: &'a RowBuffer,
    memory: &'a MemoryContext,
}

impl RowBuffer {
    /// The row as `table` shows it. Values above `max_size` are omitted, except in the key, since a
    /// part of a key would match other rows too.
    #[inline]
    pub fn read<'a>(
        &'a mut self,
        tuple: Tuple<'a>,
        table: &'a Table,
        max_size: Option<usize>,
    ) -> Row<'a> {
        let (columns, memory) = (&table.columns[..], tuple.memory);
        assert!(tuple.relation.has_columns(columns), "a table's description is out of date");
        // SAFETY: the vectors are given room for every attribute of the descriptor.
        unsafe {
            let descriptor = tuple.relation.descriptor();
            let count = (*descriptor).natts as usize;
            if self.datums.len() < count {
                self.datums.resize(count, pg_sys::Datum::null());
                self.nulls.resize(count, true);
            }
            let (datums, nulls) = (self.datums.as_mut_ptr(), self.nulls.as_mut_ptr());
            pg_sys::heap_deform_tuple(tuple.raw, descriptor, datums, nulls);
        }
        for column in columns.iter().filter(|column| tuple.is_live && column.ty.length == -1) {
            let index = column.number as usize - 1;
            let stored = self.datums[index].cast_mut_ptr::<u8>();
            // SAFETY: the datum is a varlena, and the tuple is live.
            unsafe {
                if !self.nulls[index] && varlena::is_on_disk(stored) {
                    self.datums[index] =
                        memory.run(|| pg_sys::detoast_external_attr(stored.cast())).into();
                }
            }
        }
        self.omitted.clear();
        if let Some(max_size) = max_size {
            for column in columns.iter().filter(|column| !table.is_key(column)) {
                let cell = Row { columns, values: self, memory }.cell_of(column);
                if matches!(cell, Cell::Present(value) if value.size() > max_size) {
                    self.nulls[column.number as usize - 1] = true;
                    self.omitted.push(column.number);
                }
            }
        }
        Row { columns, values: self, memory }
    }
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

    /// `column` is one of the row's own.
    #[inline]
    fn cell_of(&self, column: &'a Column) -> Cell<'a> {
        let index = column.number as usize - 1;
        if self.values.nulls[index] {
            return if self.values.omitted.contains(&column.number) {
                Cell::Omitted
            } else {
                Cell::Null
            };
        }
        // SAFETY: `read` saw that the attribute has this type. The tuple and its open relation, and
        // so a transaction, last for `'a`.
        unsafe { Cell::new(self.values.datums[index], &column.ty, self.memory) }
    }
}
