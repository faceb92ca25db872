//! Inserts, updates and deletes a table's rows. No trigger or rule fires, so the caller checks foreign
//! keys and deferrable constraints.

use std::ffi::c_void;
use std::ptr;

use pgrx::pg_sys::{self, CmdType, TupleTableSlot};
use walgate_core::error::Result;
use walgate_core::model::{Oid, Tid};
use walgate_core::schema::TableSchema;

use super::compat;
use super::find::Finder;
use super::key_set::{KeySet, Side};
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::list;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::tuple::PlainValue;
use crate::pg::datum::versions::tid_of;

/// As `COPY` has them.
const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 64 << 10;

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
    pub(super) command: CmdType::Type,
    /// The first `batched` have rows that wait to be inserted, and the next has the row being written.
    pub(super) slots: Vec<*mut TupleTableSlot>,
    pub(super) batched: usize,
    batched_bytes: usize,
    bulk: pg_sys::BulkInsertState,
    pub(super) defaults: Vec<Option<*mut pg_sys::ExprState>>,
    /// The position of each column whose type is a domain, with what the server caches for its checks.
    pub(super) domains: Vec<(usize, *mut c_void)>,
    /// The row that is being tried out.
    pub(super) staged: Option<*mut TupleTableSlot>,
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

    pub(super) fn open(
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
    pub(super) fn reset(&mut self) {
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
    pub(super) fn given(self) -> Option<Option<&'a PlainValue<'a>>> {
        if let Self::Given(value) = self { Some(value) } else { None }
    }
}
