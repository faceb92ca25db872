//! A row's values, taken out of its tuple.
//!
//! Reading is always inlined. As calls, these functions return each row and value through memory,
//! which makes a stream of wide rows a tenth slower.

use pgrx::pg_sys;

use super::relation::Relation;
use super::table::{Column, Table};
use super::value::Cell;
use super::varlena;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::catalog::Catalog;

/// Where the values that are worked out from a row go. It lasts as long as the row.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub(in crate::pg) context: &'a MemoryContext,
    pub(in crate::pg) catalog: Catalog<'a>,
}

impl<'a> Memory<'a> {
    pub fn new(context: &'a MemoryContext, catalog: Catalog<'a>) -> Self {
        Self { context, catalog }
    }
}

/// A heap tuple, with the relation that says how to read it.
#[derive(Clone, Copy)]
pub struct Tuple<'a> {
    pub(in crate::pg) raw: pg_sys::HeapTuple,
    pub(super) relation: Relation<'a>,
    pub(super) memory: &'a MemoryContext,
    /// Whether its TOASTed values may be fetched, as a snapshot keeps them.
    is_live: bool,
    is_recovered: bool,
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
        (!raw.is_null()).then_some(Self {
            raw,
            relation,
            memory,
            is_live: false,
            is_recovered: false,
        })
    }

    /// Says that it is a whole old row, although the change's record does not have that.
    #[inline]
    pub fn recovered(self) -> Self {
        Self { is_recovered: true, ..self }
    }

    #[inline]
    pub fn is_recovered(self) -> bool {
        self.is_recovered
    }

    #[inline]
    pub fn memory(self) -> Memory<'a> {
        Memory { context: self.memory, catalog: self.relation.catalog() }
    }

    /// The bytes of the relation's last column. `None` unless that is a `json` which is not null.
    pub fn last_json(self) -> Option<&'a [u8]> {
        // SAFETY: the attribute exists, and is read as a varlena only if it is one that is at hand.
        unsafe {
            let descriptor = self.relation.descriptor();
            let (count, attributes) =
                ((*descriptor).natts, pgrx::PgTupleDesc::from_pg_unchecked(descriptor));
            attributes.iter().last().filter(|it| it.atttypid == pg_sys::JSONOID)?;
            let mut is_null = true;
            let datum = pg_sys::heap_getattr(self.raw, count, descriptor, &mut is_null);
            let stored = varlena::resolve((!is_null).then_some(datum)?.cast_mut_ptr());
            (!varlena::is_on_disk(stored)).then(|| varlena::payload(stored, self.memory))
        }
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
    /// The columns that are marked null although they are not, by number, with what they are.
    absent: Vec<(i16, Cell<'static>)>,
}

/// Only a [`RowBuffer`] makes one, once it has seen that the columns fit the values.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    columns: &'a [Column],
    values: &'a RowBuffer,
    memory: &'a MemoryContext,
}

impl RowBuffer {
    /// The row as `table` shows it. Values above `max_size` are omitted, except in the key, since a
    /// part of a key would match other rows too.
    #[inline(always)]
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
        self.absent.clear();
        self.shown(table, memory, max_size)
    }

    /// As [`Self::read`], for a row that has these values in the table's columns.
    pub fn fill<'a>(
        &'a mut self,
        cells: &[Cell<'a>],
        table: &'a Table,
        memory: Memory<'a>,
        max_size: Option<usize>,
    ) -> Row<'a> {
        let count = table
            .columns
            .iter()
            .map(|it| it.number as usize)
            .max()
            .unwrap_or(0)
            .max(self.datums.len());
        self.datums.resize(count, pg_sys::Datum::null());
        self.nulls.clear();
        self.nulls.resize(count, true);
        self.absent.clear();
        for (column, cell) in table.columns.iter().zip(cells) {
            let index = column.number as usize - 1;
            match cell {
                Cell::Present(value) => {
                    assert!(value.ty.oid == column.ty.oid, "a value does not fit its column");
                    (self.datums[index], self.nulls[index]) = (value.datum, false);
                }
                Cell::Null => {}
                Cell::Unchanged | Cell::Omitted => {
                    self.absent.push((column.number, Cell::Unchanged))
                }
            }
        }
        self.shown(table, memory.context, max_size)
    }

    #[inline(always)]
    fn shown<'a>(
        &'a mut self,
        table: &'a Table,
        memory: &'a MemoryContext,
        max_size: Option<usize>,
    ) -> Row<'a> {
        let columns = &table.columns[..];
        if let Some(max_size) = max_size {
            for column in columns.iter().filter(|column| !table.is_key(column)) {
                let cell = Row { columns, values: self, memory }.cell_of(column);
                if matches!(cell, Cell::Present(value) if value.size() > max_size) {
                    self.nulls[column.number as usize - 1] = true;
                    self.absent.push((column.number, Cell::Omitted));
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
    #[inline(always)]
    pub fn cell(&self, position: usize) -> Cell<'a> {
        self.cell_of(&self.columns[position])
    }

    /// `column` is one of the row's own.
    #[inline(always)]
    fn cell_of(&self, column: &'a Column) -> Cell<'a> {
        let index = column.number as usize - 1;
        if self.values.nulls[index] {
            return self
                .values
                .absent
                .iter()
                .find(|it| it.0 == column.number)
                .map_or(Cell::Null, |it| it.1);
        }
        // SAFETY: the buffer saw that the value has this type. The tuple and its open relation, and
        // so a transaction, last for `'a`.
        unsafe { Cell::new(self.values.datums[index], &column.ty, self.memory) }
    }
}
