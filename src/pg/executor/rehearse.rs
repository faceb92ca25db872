//! Tries a row out against a table's constraints, without writing it.

use pgrx::pg_sys::{self, TupleTableSlot};
use walgate_core::error::Result;
use walgate_core::schema::TableSchema;

use super::key_set::KeySet;
use super::write::{NewValue, TableWriter};
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::catalog::snapshot::Snapshot;

impl<'a> TableWriter<'a, '_> {
    /// For trying rows out against the table as a snapshot shows it. That needs only a reader's lock.
    pub fn rehearse(
        snapshot: &Snapshot<'a>,
        schema: &TableSchema,
        f: impl FnOnce(&mut TableWriter<'a, '_>) -> Result<()>,
    ) -> Result<()> {
        Self::open(snapshot, schema, None, f).map(drop)
    }

    /// Whether the table's partition bounds take a row, as [`Self::stage`] makes it.
    pub fn fits<'v>(&mut self, row: impl Fn(usize) -> NewValue<'v>) -> Result<bool> {
        let slot = self.fill_without_defaults(row)?;
        // SAFETY: the slot has a row of the table.
        let fits = unsafe { pg_sys::ExecPartitionCheck(self.result, slot, self.state, false) };
        self.reset();
        Ok(fits)
    }

    /// Runs `f` with a row *staged*, which is never written. The found row has the values that are
    /// unspecified, and they are null if there is none. No row can be found meanwhile.
    pub fn stage<'v, R>(
        &mut self,
        row: impl Fn(usize) -> NewValue<'v>,
        f: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<R> {
        let slot = self.fill_without_defaults(row)?;
        // SAFETY: the slot has a row of the table.
        unsafe { self.generate(slot) };
        self.staged = Some(slot);
        let result = f(self);
        self.staged = None;
        self.reset();
        result
    }

    /// It is a mistake to ask when no row is staged.
    pub(super) fn staged_slot(&self) -> *mut TupleTableSlot {
        self.staged.expect("no row has been staged")
    }

    /// Raises the error that a check, a domain or a partition's bound has for a row, as [`Self::stage`] makes it.
    pub fn check<'v>(&mut self, row: impl Fn(usize) -> NewValue<'v>) -> Result<()> {
        let slot = self.fill_without_defaults(row)?;
        // SAFETY: the slot has a row of the table.
        unsafe { self.complete(slot) };
        self.reset();
        Ok(())
    }

    /// Whether [`Self::check`] could refuse a row for anything but a null that it is given.
    #[inline]
    pub fn has_checks(&self) -> bool {
        // SAFETY: the table is open.
        let constraints = unsafe { (*(*self.finder.relation).rd_att).constr.as_ref() };
        constraints.is_some_and(|it| it.num_check > 0 || it.has_generated_stored)
            || self.schema.is_partition
            || !self.domains.is_empty()
    }

    fn fill_without_defaults<'v>(
        &mut self,
        row: impl Fn(usize) -> NewValue<'v>,
    ) -> Result<*mut TupleTableSlot> {
        check_for_interrupts();
        let is_found = self.finder.is_found;
        let value = |position| match row(position) {
            NewValue::Unspecified if is_found => NewValue::Unspecified,
            value => NewValue::Given(value.given().flatten()),
        };
        self.fill(value, true)
    }

    /// Whether the found row and the staged one have the same bytes in a set's columns.
    pub fn keeps_key(&self, set: &mut KeySet) -> bool {
        // SAFETY: the slots have rows of the table.
        self.finder.is_found
            && unsafe { set.is_same(self.schema, self.finder.found_slot(), self.staged_slot()) }
    }

    /// Adds the staged row's key to a set that takes two numbers with it.
    pub fn note_staged(&self, set: &mut KeySet, numbers: [u64; 2]) {
        // SAFETY: the slot has a row of the table.
        unsafe { set.note_on(self.schema, self.staged_slot(), |_| true, &numbers) };
    }

    /// Likewise, the found row's.
    pub fn note_found(&self, set: &mut KeySet, numbers: [u64; 2]) {
        // SAFETY: the slot has a row of the table.
        unsafe { set.note_on(self.schema, self.finder.found_slot(), |_| true, &numbers) };
    }
}
