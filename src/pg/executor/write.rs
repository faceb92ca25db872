//! Inserts, updates and deletes a table's rows. No trigger or rule fires, so the caller checks foreign
//! keys and deferrable constraints.

use std::ffi::c_void;
use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, CmdType, TupleTableSlot};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, Tid};
use walgate_core::schema::TableSchema;
use walgate_core::user_text::quoted_bytes;

use super::find::Finder;
use super::key_set::{KeySet, Side};
use super::{compat, slot};
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::list;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::evaluate::evaluate;
use crate::pg::datum::tuple::PlainValue;
use crate::pg::datum::versions::tid_of;

/// As `COPY` has them.
const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 64 << 10;

unsafe extern "C-unwind" {
    fn ExecComputeStoredGenerated(
        result: *mut pg_sys::ResultRelInfo,
        state: *mut pg_sys::EState,
        slot: *mut TupleTableSlot,
        command: CmdType::Type,
    );
}

/// What a write puts in a column.
#[derive(Clone, Copy)]
pub enum NewValue<'a> {
    Given(Option<&'a PlainValue<'a>>),
    /// In an update the value that is there, and in an insert the column's default.
    Unspecified,
    Default,
}

pub struct TableWriter<'a, 'f> {
    /// Finds the row for [`Self::update`] and [`Self::delete`].
    pub finder: &'f mut Finder<'a>,
    pub(super) schema: &'f TableSchema,
    pub(super) state: *mut pg_sys::EState,
    pub(super) result: *mut pg_sys::ResultRelInfo,
    /// The executor computes the generated columns that depend on this command's columns.
    command: CmdType::Type,
    /// The first `batched` have rows that wait to be inserted, and the next has the row being written.
    slots: Vec<*mut TupleTableSlot>,
    batched: usize,
    batched_bytes: usize,
    bulk: pg_sys::BulkInsertState,
    defaults: Vec<Option<*mut pg_sys::ExprState>>,
    /// The position of each column whose type is a domain, with what the server caches for its checks.
    domains: Vec<(usize, *mut c_void)>,
    /// The row that is being tried out.
    staged: Option<*mut TupleTableSlot>,
    /// Each row that may have a duplicate in a deferrable index, with that index.
    unchecked: Vec<(Oid, Tid)>,
}

impl<'a, 'f> TableWriter<'a, 'f> {
    /// As [`Finder::with`]. `updated` has the positions of the columns that updates set, or is `None` if
    /// it also inserts. Returns the rows for [`super::recheck`].
    pub fn with(
        catalog: Catalog<'a>,
        schema: &TableSchema,
        updated: Option<&[usize]>,
        f: impl FnOnce(&mut TableWriter<'a, '_>) -> Result<()>,
    ) -> Result<Vec<(Oid, Tid)>> {
        catalog.next_command();
        Self::open(&Snapshot::take(catalog), schema, updated, f)
    }

    /// For trying rows out against the table as a snapshot shows it. That needs only a reader's lock.
    pub fn rehearse(
        snapshot: &Snapshot<'a>,
        schema: &TableSchema,
        f: impl FnOnce(&mut TableWriter<'a, '_>) -> Result<()>,
    ) -> Result<()> {
        Self::open(snapshot, schema, None, f).map(drop)
    }

    fn open(
        snapshot: &Snapshot<'a>,
        schema: &TableSchema,
        updated: Option<&[usize]>,
        f: impl FnOnce(&mut TableWriter<'a, '_>) -> Result<()>,
    ) -> Result<Vec<(Oid, Tid)>> {
        // SAFETY: the finder keeps the table open, and its memory holds the executor's.
        Finder::as_of(snapshot, schema, |finder| unsafe {
            let state = pg_sys::CreateExecutorState();
            let positions = updated.map_or_else(|| schema.stored_columns().collect(), Vec::from);
            let numbers = positions.into_iter().map(|position| position as i16 + 1);
            let result = compat::open_result_relation(state, finder.relation, numbers);
            pg_sys::MakePerTupleExprContext(state);
            let is_domain =
                |&at: &usize| schema.columns[at].parts.base != schema.columns[at].ty.oid;
            let mut writer = TableWriter {
                finder,
                schema,
                state,
                result,
                command: if updated.is_some() { CmdType::CMD_UPDATE } else { CmdType::CMD_INSERT },
                slots: vec![],
                batched: 0,
                batched_bytes: 0,
                bulk: ptr::null_mut(),
                defaults: vec![None; schema.columns.len()],
                domains: schema
                    .stored_columns()
                    .filter(is_domain)
                    .map(|at| (at, ptr::null_mut()))
                    .collect(),
                staged: None,
                unchecked: vec![],
            };
            f(&mut writer)?;
            writer.flush();
            if !writer.bulk.is_null() {
                pg_sys::FreeBulkInsertState(writer.bulk);
            }
            writer.slots.iter().for_each(|&slot| pg_sys::ExecDropSingleTupleTableSlot(slot));
            pg_sys::ExecCloseIndices(result);
            pg_sys::ExecResetTupleTable((*state).es_tupleTable, false);
            pg_sys::FreeExecutorState(state);
            pg_sys::CommandCounterIncrement();
            Ok(writer.unchecked)
        })
    }

    /// Whether a unique or exclusion index could refuse an update of these columns.
    pub fn has_unique_index_on(
        catalog: Catalog<'a>,
        schema: &TableSchema,
        positions: &[usize],
    ) -> Result<bool> {
        let may_change = |&number: &i16| {
            number == 0
                || positions.contains(&(number as usize - 1))
                || schema.columns[number as usize - 1].is_generated
        };
        let mut has_one = false;
        // SAFETY: the indexes are open, and each has its description.
        Self::with(catalog, schema, Some(positions), |writer| unsafe {
            has_one = (0..(*writer.result).ri_NumIndices as usize).any(|nth| {
                let index = &**(*writer.result).ri_IndexRelationInfo.add(nth);
                let numbers = &index.ii_IndexAttrNumbers[..index.ii_NumIndexKeyAttrs as usize];
                (index.ii_Unique || !index.ii_ExclusionOps.is_null())
                    && (!index.ii_Predicate.is_null() || numbers.iter().any(may_change))
            });
            Ok(())
        })?;
        Ok(has_one)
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

    /// Notes that the found row gives up its keys that have a column which `is_lost`, and that another
    /// row may get them.
    #[inline]
    pub fn note_usurped(&mut self, is_lost: impl Fn(usize) -> bool, keys: &mut [KeySet]) {
        for set in keys.iter_mut().filter(|set| set.side() == Side::Usurped) {
            // SAFETY: the slot has a row of the table.
            unsafe { set.note_on(self.schema, self.finder.found_slot(), &is_lost, &[]) };
        }
    }

    /// Deletes the row that was found.
    #[inline]
    pub fn delete(&mut self, keys: &mut [KeySet]) {
        let found = self.finder.found_slot();
        // SAFETY: the snapshot shows the row, and the table's lock keeps others from changing it.
        unsafe {
            pg_sys::CheckCmdReplicaIdentity(self.finder.relation, CmdType::CMD_DELETE);
            self.finder.memory.run(|| super::watcher::note_replaced(self.finder.relation, found));
            keys.iter_mut().for_each(|set| set.note(self.schema, Some(found), None));
            let snapshot = self.finder.snapshot.raw;
            self.finder.memory.run(|| {
                let mut tid = (*found).tts_tid;
                pg_sys::simple_table_tuple_delete(self.finder.relation, &mut tid, snapshot)
            });
        }
    }

    /// Updates the row that was found.
    #[inline]
    pub fn update<'v>(
        &mut self,
        row: impl Fn(usize) -> NewValue<'v>,
        keys: &mut [KeySet],
    ) -> Result<()> {
        let found = self.finder.found_slot();
        let slot = self.fill(row, true)?;
        // SAFETY: as for a delete. The slot has a row of the table.
        unsafe {
            pg_sys::CheckCmdReplicaIdentity(self.finder.relation, CmdType::CMD_UPDATE);
            self.finder.memory.run(|| super::watcher::note_replaced(self.finder.relation, found));
            self.complete(slot);
            keys.iter_mut().for_each(|set| set.note(self.schema, Some(found), Some(slot)));
            let mut old = (*found).tts_tid;
            let executor = (self.state, self.result);
            let snapshot = self.finder.snapshot.raw;
            let indexes =
                self.finder.memory.run(|| compat::update_row(executor, &mut old, slot, snapshot));
            self.note_unchecked(indexes, slot);
        }
        self.reset();
        Ok(())
    }

    /// The row is written with a batch, so the finder never sees it. With `keeps_generated`, it is an
    /// error if a generated column does not come out as given.
    #[inline]
    pub fn insert<'v>(
        &mut self,
        row: impl Fn(usize) -> NewValue<'v> + Copy,
        keeps_generated: bool,
        keys: &mut [KeySet],
    ) -> Result<()> {
        check_for_interrupts();
        let slot = self.fill(row, false)?;
        // SAFETY: the slot has a row of the table. Fetching its tuple gives it a copy of the values.
        unsafe {
            self.complete(slot);
            if keeps_generated && self.has_generated() {
                self.require_generated(slot, row)?;
            }
            keys.iter_mut().for_each(|set| set.note(self.schema, None, Some(slot)));
            let tuple = pg_sys::ExecFetchSlotHeapTuple(slot, true, ptr::null_mut());
            self.batched_bytes += (*tuple).t_len as usize;
        }
        self.batched += 1;
        if self.batched >= BATCH_ROWS || self.batched_bytes >= BATCH_BYTES {
            self.flush();
        }
        self.reset();
        Ok(())
    }

    fn flush(&mut self) {
        let count = std::mem::take(&mut self.batched);
        self.batched_bytes = 0;
        if count == 0 {
            return;
        }
        // SAFETY: that many slots have rows of the table, which is a heap.
        unsafe {
            if self.bulk.is_null() {
                self.bulk = pg_sys::GetBulkInsertState();
            }
            self.finder.memory.run(|| {
                let command = pg_sys::GetCurrentCommandId(true);
                let (table, slots) = (self.finder.relation, self.slots.as_mut_ptr());
                pg_sys::heap_multi_insert(table, slots, count as i32, command, 0, self.bulk);
            });
            for nth in 0..count {
                let slot = self.slots[nth];
                let executor = (self.state, self.result);
                let insert = || compat::insert_index_entries(executor, slot, false, false);
                self.note_unchecked(self.finder.memory.run(insert), slot);
                // This frees the row's copy.
                pg_sys::ExecStoreAllNullTuple(slot);
            }
        }
    }

    /// Puts a row in the next free slot, over the one that was found or over the defaults.
    #[inline]
    fn fill<'v>(
        &mut self,
        row: impl Fn(usize) -> NewValue<'v>,
        is_update: bool,
    ) -> Result<*mut TupleTableSlot> {
        // SAFETY: the slots have the table's descriptor, and each value has its column's type.
        unsafe {
            if self.slots.len() == self.batched {
                self.slots.push(pg_sys::table_slot_create(self.finder.relation, ptr::null_mut()));
            }
            let slot = self.slots[self.batched];
            let (values, nulls) = slot::fresh_row(slot);
            (*slot).tts_tableOid = self.schema.oid.into();
            for position in self.schema.stored_columns() {
                (values[position], nulls[position]) = match row(position) {
                    NewValue::Given(None) => continue,
                    NewValue::Given(Some(value)) => {
                        let ty = self.finder.types[position];
                        (self.finder.memory.run(|| ty.datum(value))?, false)
                    }
                    NewValue::Unspecified if is_update => {
                        let (found, found_nulls) = slot::values(self.finder.found_slot());
                        (found[position], found_nulls[position])
                    }
                    NewValue::Unspecified | NewValue::Default => self.default(position),
                };
            }
            Ok(slot)
        }
    }

    /// Whether the column or its domain has a default, or it is an identity.
    pub fn has_default(&mut self, position: usize) -> bool {
        !self.default_expression(position).is_null()
    }

    /// The column's default, and whether that is null.
    fn default(&mut self, position: usize) -> (pg_sys::Datum, bool) {
        let expression = self.default_expression(position);
        // SAFETY: the expression is null, or has been prepared by this executor.
        self.finder
            .memory
            .run(|| unsafe { evaluate(expression, (*self.state).es_per_tuple_exprcontext) })
    }

    fn default_expression(&mut self, position: usize) -> *mut pg_sys::ExprState {
        // SAFETY: the expression is that column's, and lives in the executor's memory.
        unsafe {
            *self.defaults[position].get_or_insert_with(|| {
                let given = match self.schema.columns[position].is_generated {
                    true => ptr::null_mut(),
                    false => {
                        pg_sys::build_column_default(self.finder.relation, position as i32 + 1)
                    }
                };
                if given.is_null() {
                    given.cast()
                } else {
                    pg_sys::ExecPrepareExpr(given.cast(), self.state)
                }
            })
        }
    }

    fn has_generated(&self) -> bool {
        // SAFETY: the table is open.
        unsafe { (*(*self.finder.relation).rd_att).constr.as_ref() }
            .is_some_and(|it| it.has_generated_stored)
    }

    /// # Safety
    /// The slot has a row of the table.
    #[inline]
    unsafe fn generate(&mut self, slot: *mut TupleTableSlot) {
        if self.has_generated() {
            let (result, state, command) = (self.result, self.state, self.command);
            // SAFETY: the caller's promise.
            unsafe {
                pg_guard_ffi_boundary(|| ExecComputeStoredGenerated(result, state, slot, command))
            };
        }
    }

    /// Computes the generated columns, and checks the row as the executor would.
    ///
    /// # Safety
    /// The slot has a row of the table.
    #[inline]
    unsafe fn complete(&mut self, slot: *mut TupleTableSlot) {
        // SAFETY: the caller's promise. What the checks cache goes in the executor's memory.
        unsafe {
            self.generate(slot);
            for (position, cache) in &mut self.domains {
                let (values, nulls) = slot::values(slot);
                let ty = self.schema.columns[*position].ty.oid.into();
                let memory = (*self.state).es_query_cxt;
                pg_sys::domain_check(values[*position], nulls[*position], ty, cache, memory);
            }
            if !(*(*self.finder.relation).rd_att).constr.is_null() {
                pg_sys::ExecConstraints(self.result, slot, self.state);
            }
            if self.schema.is_partition {
                pg_sys::ExecPartitionCheck(self.result, slot, self.state, true);
            }
        }
    }

    /// A function that only claims to be immutable can give another value, as when it uses TimeZone.
    ///
    /// # Safety
    /// The slot has a row of the table.
    unsafe fn require_generated<'v>(
        &self,
        slot: *mut TupleTableSlot,
        row: impl Fn(usize) -> NewValue<'v>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let (values, nulls) = unsafe { slot::values(slot) };
        let differs = |&at: &usize| match (row(at).given(), nulls[at]) {
            _ if !self.schema.columns[at].is_generated => false,
            (None, _) => false,
            // SAFETY: the datum is that column's.
            (Some(Some(old)), false) => self.finder.memory.run(|| unsafe {
                self.finder.types[at].with_bytes(values[at], |new| new != old.bytes())
            }),
            (Some(old), is_null) => old.is_none() != is_null,
        };
        let Some(position) = self.schema.stored_columns().find(differs) else { return Ok(()) };
        let column = quoted_bytes(&self.schema.columns[position].name);
        Err(Error::Inexact {
            message: format!(
                "generated column {column} of table {} would not get its old value",
                self.schema.name
            ),
            detail: None,
            hint: "Nothing was changed. Use the settings, such as TimeZone, under which the row \
                   was written."
                .into(),
        })
    }

    /// # Safety
    /// `indexes` is a list of oids, and the slot's row has been written.
    #[inline]
    unsafe fn note_unchecked(&mut self, indexes: *mut pg_sys::List, slot: *mut TupleTableSlot) {
        // SAFETY: the caller's promise.
        unsafe {
            for cell in list::cells(indexes) {
                self.unchecked.push((cell.oid_value.to_u32(), tid_of((*slot).tts_tid)));
            }
        }
    }

    #[inline]
    fn reset(&mut self) {
        self.finder.memory.reset();
        // SAFETY: no slot is read again with values that point into that memory.
        unsafe {
            let memory = (*(*self.state).es_per_tuple_exprcontext).ecxt_per_tuple_memory;
            if !(*memory).isReset {
                pg_sys::MemoryContextReset(memory);
            }
        }
    }
}

impl<'a> NewValue<'a> {
    fn given(self) -> Option<Option<&'a PlainValue<'a>>> {
        if let Self::Given(value) = self { Some(value) } else { None }
    }
}
