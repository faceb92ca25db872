//! Reading the rows of a catalog, directly or through a system cache.

use std::ffi::c_int;
use std::ptr;

use pgrx::pg_sys::{self, Datum, SysCacheIdentifier as Cache};
use walgate_core::model::{Oid, Xid};

use super::token::Catalog;

/// An index of a catalog.
#[derive(Clone, Copy)]
pub(in crate::pg) struct Index {
    pub catalog: Oid,
    pub index: Oid,
    /// The column of the catalog that the index starts with.
    pub column: i16,
    /// The function that compares that column's type.
    pub equals: Oid,
}

impl Index {
    pub const fn by_oid(catalog: Oid, index: Oid, column: i16) -> Self {
        Self { catalog, index, column, equals: pg_sys::F_OIDEQ }
    }
}

impl Catalog<'_> {
    /// Visits the rows that have `key` in the index's first column.
    ///
    /// # Safety
    /// `key` has that column's type, and the rows start as `Row`.
    pub(in crate::pg) unsafe fn scan<Row>(self, index: Index, key: Datum, visit: impl FnMut(&Row)) {
        // SAFETY: the caller's promise. No snapshot stands for the usual one.
        unsafe { self.scan_as_of(ptr::null_mut(), index, key, visit) }
    }

    /// # Safety
    /// As for [`Self::scan`], and `snapshot` is null or valid.
    pub(in crate::pg) unsafe fn scan_as_of<Row>(
        self,
        snapshot: pg_sys::Snapshot,
        index: Index,
        key: Datum,
        mut visit: impl FnMut(&Row),
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            self.scan_tuples(snapshot, index, key, |tuple| {
                visit(&*pg_sys::heap_tuple_get_struct(tuple))
            })
        }
    }

    /// As [`Self::scan_as_of`], with the whole tuples.
    ///
    /// # Safety
    /// `key` has the type of the index's first column, and `snapshot` is null or valid.
    pub(in crate::pg) unsafe fn scan_tuples(
        self,
        snapshot: pg_sys::Snapshot,
        Index { catalog, index, column, equals }: Index,
        key: Datum,
        visit: impl FnMut(&mut pg_sys::HeapTupleData),
    ) {
        let mut condition = [pg_sys::ScanKeyData::default()];
        let strategy = pg_sys::BTEqualStrategyNumber as u16;
        // SAFETY: the caller's promise.
        unsafe {
            pg_sys::ScanKeyInit(&mut condition[0], column, strategy, equals.into(), key);
            scan_rows(snapshot, catalog, Some(index), &mut condition, visit);
        }
    }

    /// As [`Self::scan_tuples`], by the first two columns of an index, which are oids.
    ///
    /// # Safety
    /// `columns` are those two, and `snapshot` is null or valid.
    pub(super) unsafe fn scan_by_oids<const N: usize>(
        self,
        snapshot: pg_sys::Snapshot,
        (catalog, index): (Oid, Oid),
        columns: [(u32, Oid); N],
        visit: impl FnMut(&mut pg_sys::HeapTupleData),
    ) {
        let mut keys = [pg_sys::ScanKeyData::default(); N];
        let strategy = pg_sys::BTEqualStrategyNumber as u16;
        // SAFETY: the caller's promise.
        unsafe {
            for (key, (column, value)) in keys.iter_mut().zip(columns) {
                pg_sys::ScanKeyInit(
                    key,
                    column as i16,
                    strategy,
                    pg_sys::F_OIDEQ.into(),
                    value.into(),
                );
            }
            scan_rows(snapshot, catalog, Some(index), &mut keys, visit);
        }
    }

    /// # Safety
    /// The rows of `catalog` start as `Row`.
    pub(in crate::pg) unsafe fn scan_all<Row>(self, catalog: Oid, mut visit: impl FnMut(&Row)) {
        // SAFETY: the caller's promise.
        unsafe {
            scan_rows(ptr::null_mut(), catalog, None, &mut [], |tuple| {
                visit(&*pg_sys::heap_tuple_get_struct(tuple))
            })
        }
    }

    /// Reads the row of a system cache that has this oid, if there is one.
    ///
    /// # Safety
    /// `Form` is the row type of `cache`, whose key is one oid.
    pub(in crate::pg) unsafe fn read_cached<Form, T>(
        self,
        cache: Cache::Type,
        oid: pg_sys::Oid,
        read: impl FnOnce(&Form) -> T,
    ) -> Option<T> {
        // SAFETY: the row is pinned until it is released.
        unsafe {
            let row = pg_sys::SearchSysCache1(cache as c_int, oid.into()).as_mut()?;
            let result = read(&*pg_sys::heap_tuple_get_struct::<Form>(row));
            pg_sys::ReleaseSysCache(row);
            Some(result)
        }
    }
}

/// # Safety
/// The keys fit the index, and `snapshot` is null or valid.
pub(in crate::pg) unsafe fn scan_rows(
    snapshot: pg_sys::Snapshot,
    catalog: Oid,
    index: Option<Oid>,
    keys: &mut [pg_sys::ScanKeyData],
    mut visit: impl FnMut(&mut pg_sys::HeapTupleData),
) {
    let lock = pg_sys::AccessShareLock as i32;
    let has_index = index.is_some();
    let index = index.unwrap_or(0).into();
    let count = keys.len() as c_int;
    // SAFETY: as for the callers. After an error, the transaction's abort ends the scan.
    unsafe {
        let relation = pg_sys::table_open(catalog.into(), lock);
        let rows = pg_sys::systable_beginscan(
            relation,
            index,
            has_index,
            snapshot,
            count,
            keys.as_mut_ptr(),
        );
        let is_catalog_scan = pg_sys::bsysscan;
        while let Some(tuple) = pg_sys::systable_getnext(rows).as_mut() {
            visit(tuple);
            // The end of an inner scan clears this, and while an uncommitted transaction is being
            // decoded the server then refuses the next row.
            pg_sys::bsysscan = is_catalog_scan;
        }
        pg_sys::systable_endscan(rows);
        pg_sys::table_close(relation, lock);
    }
}

/// The transactions that wrote a row and that replaced or deleted it. The second may be 0.
pub(in crate::pg) fn writers(tuple: &pg_sys::HeapTupleData) -> [Xid; 2] {
    // SAFETY: a scan's tuple has its header.
    unsafe {
        let header = &*tuple.t_data;
        let has_deleter = u32::from(header.t_infomask)
            & (pg_sys::HEAP_XMAX_LOCK_ONLY | pg_sys::HEAP_XMAX_IS_MULTI)
            == 0;
        let fields = header.t_choice.t_heap;
        [fields.t_xmin.into_inner(), if has_deleter { fields.t_xmax.into_inner() } else { 0 }]
    }
}
