//! What the WAL says of a row before and after a change.

use walgate_core::model::Action;

use crate::pg::datum::row::{Row, RowBuffer, Tuple};
use crate::pg::datum::table::{Column, ReplicaIdentity, Table};
use crate::pg::datum::value::Cell;
use crate::pg::expression::Side;

/// A change's tuples, read with the columns of `table`.
pub struct Images<'a> {
    pub action: Action,
    table: &'a Table,
    old: Option<Row<'a>>,
    new: Option<Row<'a>>,
    /// Whether `old` has the whole row, and not just its key.
    pub is_old_whole: bool,
    /// Whether a value of `new` that is not there is the same as in `old`.
    pub has_new_values: bool,
    /// Whether an update would have its old key if it changed that.
    pub has_changed_keys: bool,
}

impl<'a> Images<'a> {
    #[inline]
    pub fn read(
        [for_old, for_new]: &'a mut [RowBuffer; 2],
        table: &'a Table,
        action: Action,
        [old, new]: [Option<Tuple<'a>>; 2],
    ) -> Self {
        Self {
            action,
            table,
            is_old_whole: old.is_some_and(|old| {
                old.is_recovered() || table.replica_identity == ReplicaIdentity::Full
            }),
            has_new_values: true,
            has_changed_keys: true,
            old: old.map(|tuple| for_old.read(tuple, table, None)),
            new: new.map(|tuple| for_new.read(tuple, table, None)),
        }
    }

    /// Null on a side that has no row, and `Unchanged` where the WAL lacks the value.
    #[inline]
    pub fn cell(&self, side: Side, number: i16) -> Cell<'a> {
        match self.table.columns.binary_search_by_key(&number, Column::number) {
            Ok(position) => self.cell_at(side, position),
            Err(_) => Cell::Unchanged,
        }
    }

    /// As [`Self::cell`], for the table's `columns[position]`.
    #[inline]
    pub fn cell_at(&self, side: Side, position: usize) -> Cell<'a> {
        let of = |row: Option<Row<'a>>| row.map_or(Cell::Unchanged, |row| row.cell(position));
        match (side, self.action) {
            (Side::Old, Action::Insert) | (Side::New, Action::Delete | Action::Truncate) => {
                Cell::Null
            }
            (Side::Old, _) if self.is_old_whole => of(self.old),
            // An update has no old key if it leaves the key as it was.
            (Side::Old, _) if self.table.columns[position].in_identity_index => {
                of(self.old.or(self.new.filter(|_| self.has_changed_keys)))
            }
            (Side::Old, _) => Cell::Unchanged,
            (Side::New, _) => match of(self.new) {
                Cell::Unchanged if self.has_new_values && self.action == Action::Update => {
                    self.cell_at(Side::Old, position)
                }
                cell => cell,
            },
        }
    }

    /// The new row's value as the WAL has it, with nothing taken from the old row.
    pub fn logged(&self, position: usize) -> Cell<'a> {
        self.new.map_or(Cell::Null, |row| row.cell(position))
    }
}
