//! Finds one of a table's rows, and reads its values.

use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, ScanOptions, TupleTableSlot};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Tid, Xid};
use walgate_core::schema::TableSchema;

use super::slot;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::writers;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::stored::StoredType;
use crate::pg::datum::tuple::PlainValue;
use crate::pg::datum::versions::{self, item_pointer, tid_of};

/// It sees the table as it was when it was opened, whatever is written afterwards.
pub struct Finder<'a> {
    pub(super) relation: pg_sys::Relation,
    pub(super) snapshot: Snapshot<'a>,
    pub(super) types: Vec<StoredType>,
    /// The row that was found last, if `is_found`.
    found: *mut TupleTableSlot,
    pub(super) is_found: bool,
    blocks: u32,
    key: Option<KeyScan>,
    /// For the values of one row.
    pub(super) memory: MemoryContext,
}

struct KeyScan {
    index: pg_sys::Relation,
    scan: pg_sys::IndexScanDesc,
    positions: Vec<usize>,
    conditions: Vec<pg_sys::ScanKeyData>,
}

impl<'a> Finder<'a> {
    /// The caller has locked the table, and `schema` is its present one. After an error, the transaction
    /// or a subtransaction must abort.
    pub fn with<R>(
        catalog: Catalog<'a>,
        schema: &TableSchema,
        f: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        catalog.next_command();
        Self::as_of(&Snapshot::take(catalog), schema, f)
    }

    /// As [`Self::with`], with the rows that a snapshot shows.
    pub fn as_of<R>(
        snapshot: &Snapshot<'a>,
        schema: &TableSchema,
        f: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let memory = MemoryContext::new(c"walgate table");
        // SAFETY: all that is opened here is in `memory`, and is closed before that goes.
        memory.run(|| unsafe {
            let relation = pg_sys::table_open(schema.oid.into(), pg_sys::NoLock as i32);
            let attributes = pgrx::PgTupleDesc::from_pg_unchecked((*relation).rd_att);
            if (*relation).rd_tableam != pg_sys::GetHeapamTableAmRoutine() {
                return Err(Error::server("0A000", format!("table {} is not a heap", schema.name)));
            } else if attributes.len() != schema.columns.len() {
                return Err(Error::MismatchedDeclaration);
            }
            let snapshot = snapshot.clone();
            let main = pg_sys::ForkNumber::MAIN_FORKNUM;
            let mut finder = Self {
                relation,
                types: attributes.iter().map(StoredType::of).collect(),
                found: pg_sys::table_slot_create(relation, ptr::null_mut()),
                is_found: false,
                blocks: pg_sys::RelationGetNumberOfBlocksInFork(relation, main),
                key: KeyScan::open(relation, schema, snapshot.raw),
                snapshot,
                memory: MemoryContext::new(c"walgate row"),
            };
            let result = f(&mut finder)?;
            pg_sys::ExecDropSingleTupleTableSlot(finder.found);
            if let Some(key) = &finder.key {
                pg_sys::index_endscan(key.scan);
                pg_sys::index_close(key.index, pg_sys::AccessShareLock as i32);
            }
            pg_sys::table_close(relation, pg_sys::NoLock as i32);
            Ok(result)
        })
    }

    /// Where the row that was found last is.
    #[inline]
    pub fn found(&self) -> Option<Tid> {
        // SAFETY: the slot is alive.
        self.is_found.then(|| tid_of(unsafe { (*self.found).tts_tid }))
    }

    /// The `xmin` of the row that was found last.
    #[inline]
    pub fn writer(&self) -> Option<Xid> {
        // SAFETY: the slot has a heap tuple while a row is found.
        let tuple =
            || unsafe { &*pg_sys::ExecFetchSlotHeapTuple(self.found, false, ptr::null_mut()) };
        self.is_found.then(|| writers(tuple())[0])
    }

    /// Leaves no row found.
    pub fn forget(&mut self) {
        self.memory.reset();
        self.is_found = false;
    }

    /// Without any, the table has no rows.
    pub fn has_blocks(&self) -> bool {
        self.blocks > 0
    }

    #[inline]
    pub fn by_tid(&mut self, tid: Tid) -> Option<Tid> {
        check_for_interrupts();
        self.memory.reset();
        let mut pointer = item_pointer(tid);
        // SAFETY: the block is within the table, and the slot is of the table's kind.
        self.is_found = tid.block < self.blocks
            && unsafe {
                let fetch = (*(*self.relation).rd_tableam).tuple_fetch_row_version?;
                let (relation, snapshot) = (self.relation, self.snapshot.raw);
                pg_guard_ffi_boundary(|| fetch(relation, &mut pointer, snapshot, self.found))
            };
        self.found()
    }

    /// Finds the present version of the row that `writer` put at `tid`. The server can follow a row's
    /// updates only while a snapshot keeps the earlier versions from being pruned.
    #[inline]
    pub fn by_version(&mut self, tid: Tid, writer: Xid) -> Option<Tid> {
        if self.by_tid(tid).is_some() {
            self.is_found = self.writer() == Some(writer);
            return self.found();
        }
        // SAFETY: the block is within the table, which is a heap. The scan ends before it returns.
        let latest = unsafe {
            let any = &raw mut pg_sys::SnapshotAnyData;
            let is_writers = |tuple: &mut pg_sys::HeapTupleData, _| writers(tuple)[0] == writer;
            if tid.block >= self.blocks || !versions::fetch(self.relation, any, tid, is_writers)? {
                return None;
            }
            let scan = self.begin_scan(ScanOptions::SO_TYPE_TIDSCAN);
            let mut pointer = item_pointer(tid);
            pg_sys::heap_get_latest_tid(scan, &mut pointer);
            pg_sys::heap_endscan(scan);
            tid_of(pointer)
        };
        self.by_tid(latest)
    }

    /// Finds the row that has the primary key of `row`, which has a value for each column.
    #[inline]
    pub fn by_key(&mut self, row: &[Option<PlainValue>]) -> Result<Option<Tid>> {
        check_for_interrupts();
        self.memory.reset();
        self.is_found = false;
        let Some(key) = &mut self.key else { return Ok(None) };
        for (condition, &position) in key.conditions.iter_mut().zip(&key.positions) {
            let Some(Some(value)) = row.get(position) else { return Ok(None) };
            condition.sk_argument = self.memory.run(|| self.types[position].datum(value))?;
        }
        // SAFETY: there is a condition for each column of the key, with a value of that column.
        self.is_found = unsafe {
            let count = key.conditions.len() as i32;
            pg_sys::index_rescan(key.scan, key.conditions.as_mut_ptr(), count, ptr::null_mut(), 0);
            let forward = pg_sys::ScanDirection::ForwardScanDirection;
            pg_sys::index_getnext_slot(key.scan, forward, self.found)
        };
        Ok(self.found())
    }

    /// Finds each row in turn.
    pub fn for_each(&mut self, mut visit: impl FnMut(&Self, Tid) -> Result<()>) -> Result<()> {
        let flags = ScanOptions::SO_TYPE_SEQSCAN
            | ScanOptions::SO_ALLOW_STRAT
            | ScanOptions::SO_ALLOW_PAGEMODE;
        let forward = pg_sys::ScanDirection::ForwardScanDirection;
        // SAFETY: the table is a heap, and the slot is of its kind.
        unsafe {
            let scan = self.begin_scan(flags);
            loop {
                check_for_interrupts();
                self.memory.reset();
                self.is_found = pg_sys::heap_getnextslot(scan, forward, self.found);
                let Some(tid) = self.found() else { break };
                visit(self, tid)?;
            }
            pg_sys::heap_endscan(scan);
        }
        Ok(())
    }

    fn begin_scan(&self, flags: u32) -> pg_sys::TableScanDesc {
        let (no_keys, not_parallel) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the table is an open heap, and the snapshot is registered.
        unsafe {
            pg_sys::heap_beginscan(
                self.relation,
                self.snapshot.raw,
                0,
                no_keys,
                not_parallel,
                flags,
            )
        }
    }

    /// The slot of the row that was found. It is a mistake to ask when there is none.
    #[inline]
    pub(super) fn found_slot(&self) -> *mut TupleTableSlot {
        assert!(self.is_found, "no row has been found");
        self.found
    }

    #[inline]
    fn datum(&self, position: usize) -> Option<pg_sys::Datum> {
        // SAFETY: the slot has a row, and the arrays are not kept.
        let (values, nulls) = unsafe { slot::values(self.found_slot()) };
        (!nulls[position]).then(|| values[position])
    }

    /// Whether the found row has these very bytes in a column.
    #[inline]
    pub fn has(&self, position: usize, value: Option<&PlainValue>) -> bool {
        match (self.datum(position), value) {
            // SAFETY: the datum is that column's.
            (Some(datum), Some(value)) => self.memory.run(|| unsafe {
                self.types[position].with_bytes(datum, |bytes| bytes == value.bytes())
            }),
            (datum, value) => datum.is_none() && value.is_none(),
        }
    }

    pub fn value(&self, position: usize) -> Result<Option<PlainValue<'static>>> {
        // SAFETY: the datum is that column's.
        let read = |datum| self.memory.run(|| unsafe { self.types[position].value(datum) });
        self.datum(position).map(read).transpose()
    }
}

impl KeyScan {
    /// # Safety
    /// `schema` describes the open table, and the snapshot outlives the scan.
    unsafe fn open(
        table: pg_sys::Relation,
        schema: &TableSchema,
        snapshot: pg_sys::Snapshot,
    ) -> Option<Self> {
        let key = schema.primary_key.as_ref()?;
        let equal = pg_sys::BTEqualStrategyNumber as u16;
        // SAFETY: the caller's promise. The index is a btree, with a family for each column of the key.
        unsafe {
            let index = pg_sys::index_open(key.index.into(), pg_sys::AccessShareLock as i32);
            let condition = |nth: usize| {
                let ty = *(*index).rd_opcintype.add(nth);
                let family = *(*index).rd_opfamily.add(nth);
                let function =
                    pg_sys::get_opcode(pg_sys::get_opfamily_member(family, ty, ty, equal as i16));
                let mut condition = pg_sys::ScanKeyData::default();
                pg_sys::ScanKeyInit(&mut condition, nth as i16 + 1, equal, function, 0.into());
                condition.sk_collation = *(*index).rd_indcollation.add(nth);
                condition
            };
            let scan = pg_sys::index_beginscan(
                table,
                index,
                snapshot,
                #[cfg(feature = "pg18")]
                ptr::null_mut(),
                key.positions.len() as i32,
                0,
            );
            let conditions = (0..key.positions.len()).map(condition).collect();
            Some(Self { index, scan, positions: key.positions.clone(), conditions })
        }
    }
}
