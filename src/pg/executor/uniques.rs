//! A table's unique indexes and exclusion constraints, asked what they would refuse.

use std::ptr;

use pgrx::pg_sys::{self, Datum, TupleTableSlot};
use walgate_core::error::Result;
use walgate_core::model::{Oid, Tid};

use super::write::TableWriter;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::list;
use crate::pg::datum::stored::StoredType;
use crate::pg::datum::tuple::PlainValue;
use crate::pg::datum::versions::tid_of;

const MOST_KEYS: usize = pg_sys::INDEX_MAX_KEYS as usize;

/// A row's values for an index.
struct Entry {
    values: [Datum; MOST_KEYS],
    nulls: [bool; MOST_KEYS],
}

pub struct Unique {
    pub oid: Oid,
    pub is_primary: bool,
    /// Whether rows clash by being equal.
    pub is_equality: bool,
    /// The positions of all the columns that it reads, those of its keys first.
    pub columns: Vec<usize>,
    index: pg_sys::Relation,
    info: *mut pg_sys::IndexInfo,
    types: Vec<StoredType>,
    predicate: *mut pg_sys::ExprState,
    scan: pg_sys::IndexScanDesc,
    /// For the rows that the scan finds.
    slot: *mut TupleTableSlot,
}

impl TableWriter<'_, '_> {
    /// Lends the indexes that a write would be checked against.
    pub fn with_uniques(
        &mut self,
        f: impl FnOnce(&mut Self, &[Unique]) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the writer keeps the indexes open, and its memory is current. After an error, the
        // transaction's abort ends the scans.
        unsafe {
            let count = (*self.result).ri_NumIndices as usize;
            let uniques = Vec::from_iter((0..count).filter_map(|nth| self.open_unique(nth)));
            f(self, &uniques)?;
            for unique in uniques {
                pg_sys::index_endscan(unique.scan);
                pg_sys::ExecDropSingleTupleTableSlot(unique.slot);
            }
        }
        Ok(())
    }

    /// # Safety
    /// The table has so many indexes, and the writer's memory is current.
    unsafe fn open_unique(&mut self, nth: usize) -> Option<Unique> {
        // SAFETY: the caller's promise. A unique index with no exclusion operators is a btree.
        unsafe {
            let index = *(*self.result).ri_IndexRelationDescs.add(nth);
            let info = *(*self.result).ri_IndexRelationInfo.add(nth);
            let is_equality = (*info).ii_ExclusionOps.is_null();
            if !(*info).ii_ReadyForInserts || (is_equality && !(*info).ii_Unique) {
                return None;
            } else if is_equality {
                pg_sys::BuildSpeculativeIndexInfo(index, info);
            }
            let numbers = &(&(*info).ii_IndexAttrNumbers)[..(*info).ii_NumIndexKeyAttrs as usize];
            let mut expressions = list::cells((*info).ii_Expressions).iter();
            let catalog = self.finder.snapshot.catalog;
            let ty = |&number: &i16| match number {
                0 => expressions.next().map(|it| {
                    StoredType::new(catalog, pg_sys::exprType(it.ptr_value.cast()).into())
                }),
                _ => self.finder.types.get(number as usize - 1).copied(),
            };
            let types = numbers.iter().map(ty).collect::<Option<_>>()?;
            let mut read = ptr::null_mut();
            pg_sys::pull_varattnos((*info).ii_Expressions.cast(), 1, &mut read);
            pg_sys::pull_varattnos((*info).ii_Predicate.cast(), 1, &mut read);
            let is_read = |number: i32| {
                pg_sys::bms_is_member(number - pg_sys::FirstLowInvalidHeapAttributeNumber, read)
            };
            let keys = numbers.iter().filter(|&&it| it > 0).map(|&it| it as usize - 1);
            let others =
                self.schema.stored_columns().filter(|&at| is_read(0) || is_read(at as i32 + 1));
            Some(Unique {
                oid: (*index).rd_id.into(),
                is_primary: (*(*index).rd_index).indisprimary,
                is_equality,
                columns: keys.chain(others).collect(),
                index,
                info,
                types,
                predicate: pg_sys::ExecPrepareQual((*info).ii_Predicate, self.state),
                scan: pg_sys::index_beginscan(
                    self.finder.relation,
                    index,
                    self.finder.snapshot.raw,
                    #[cfg(feature = "pg18")]
                    ptr::null_mut(),
                    numbers.len() as i32,
                    0,
                ),
                slot: pg_sys::table_slot_create(self.finder.relation, ptr::null_mut()),
            })
        }
    }

    /// `None` if the row can clash with none: it is outside a partial index, or has a null.
    ///
    /// # Safety
    /// The slot has a row of the table, and the index is this writer's.
    unsafe fn entry(&self, unique: &Unique, slot: *mut TupleTableSlot) -> Option<Entry> {
        let mut entry = Entry { values: [Datum::null(); MOST_KEYS], nulls: [false; MOST_KEYS] };
        // SAFETY: the caller's promise. The arrays have room for any index.
        unsafe {
            let context = (*self.state).es_per_tuple_exprcontext;
            (*context).ecxt_scantuple = slot;
            let is_covered = || {
                let (value, is_null) =
                    crate::pg::datum::evaluate::evaluate(unique.predicate, context);
                !is_null && value.value() != 0
            };
            if !unique.predicate.is_null() && !self.finder.memory.run(is_covered) {
                return None;
            }
            let (values, nulls) = (entry.values.as_mut_ptr(), entry.nulls.as_mut_ptr());
            pg_sys::FormIndexDatum(unique.info, slot, self.state, values, nulls);
            let are_nulls_equal = cfg_select! {
                feature = "pg14" => false,
                _ => (*unique.info).ii_NullsNotDistinct,
            };
            (are_nulls_equal || !entry.nulls[..unique.types.len()].contains(&true)).then_some(entry)
        }
    }

    /// The staged row's values for the index. `None` if it can clash with no row.
    pub fn staged_entry(
        &self,
        unique: &Unique,
    ) -> Result<Option<Vec<Option<PlainValue<'static>>>>> {
        // SAFETY: the slot has a row of the table, and each datum has its key's type.
        unsafe {
            let Some(entry) = self.entry(unique, self.staged_slot()) else { return Ok(None) };
            let value = |(nth, ty): (usize, &StoredType)| {
                let read = || self.finder.memory.run(|| ty.value(entry.values[nth]));
                (!entry.nulls[nth]).then(read).transpose()
            };
            unique.types.iter().enumerate().map(value).collect::<Result<_>>().map(Some)
        }
    }

    /// Visits the rows that the staged one would clash with, as the finder sees the table.
    pub fn for_each_rival(
        &self,
        unique: &Unique,
        mut visit: impl FnMut(Tid) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: this follows the server's `check_exclusion_or_unique_constraint`. The index has a
        // strategy, a function and a collation for each key.
        unsafe {
            let Some(entry) = self.entry(unique, self.staged_slot()) else { return Ok(()) };
            let info = &*unique.info;
            let (strategies, functions) = match unique.is_equality {
                true => (info.ii_UniqueStrats, info.ii_UniqueProcs),
                false => (info.ii_ExclusionStrats, info.ii_ExclusionProcs),
            };
            let collation = |nth| *(*unique.index).rd_indcollation.add(nth);
            let condition = |nth: usize| {
                let mut condition = pg_sys::ScanKeyData::default();
                let flags =
                    if entry.nulls[nth] { pg_sys::SK_ISNULL | pg_sys::SK_SEARCHNULL } else { 0 };
                pg_sys::ScanKeyEntryInitialize(
                    &mut condition,
                    flags as i32,
                    nth as i16 + 1,
                    *strategies.add(nth),
                    pg_sys::InvalidOid,
                    collation(nth),
                    *functions.add(nth),
                    entry.values[nth],
                );
                condition
            };
            let keys = 0..unique.types.len();
            let mut conditions =
                self.finder.memory.run(|| Vec::from_iter(keys.clone().map(condition)));
            let count = conditions.len() as i32;
            pg_sys::index_rescan(unique.scan, conditions.as_mut_ptr(), count, ptr::null_mut(), 0);
            let forward = pg_sys::ScanDirection::ForwardScanDirection;
            while pg_sys::index_getnext_slot(unique.scan, forward, unique.slot) {
                check_for_interrupts();
                let clashes = |other: Entry| {
                    self.finder.memory.run(|| {
                        keys.clone().all(|nth| {
                            let (a, b) = (other.values[nth], entry.values[nth]);
                            let function = *functions.add(nth);
                            pg_sys::OidFunctionCall2Coll(function, collation(nth), a, b).value()
                                != 0
                        })
                    })
                };
                let is_exact = unique.is_equality || !(*unique.scan).xs_recheck;
                if is_exact || self.entry(unique, unique.slot).is_some_and(clashes) {
                    visit(tid_of((*unique.slot).tts_tid))?;
                }
            }
        }
        Ok(())
    }
}
