//! What DDL does to a relation besides writing its rows in the catalog. The caller has locked it.

use std::ptr;

use pgrx::pg_sys;
use walgate_core::model::{Oid, RelFileNode};

use super::row::Row;
use crate::pg::backend::strings::c_string;
use crate::pg::catalog::Catalog;
use crate::pg::storage::files;

/// Runs `f` on a relation that exists.
fn with_open<R>(_: Catalog, relation: Oid, f: impl FnOnce(pg_sys::Relation) -> R) -> R {
    let lock = pg_sys::AccessShareLock as i32;
    // SAFETY: the server raises an error if there is no such relation.
    let relation = unsafe { pg_sys::relation_open(relation.into(), lock) };
    let result = f(relation);
    // SAFETY: it has been opened with this lock.
    unsafe { pg_sys::relation_close(relation, lock) };
    result
}

/// Raises the server's error if a query or a pending trigger of this session has the relation open.
pub fn require_unused(catalog: Catalog, relation: Oid) {
    // SAFETY: the relation is open.
    with_open(catalog, relation, |it| unsafe {
        pg_sys::CheckTableNotInUse(it, c"undo the DDL of".as_ptr())
    });
}

/// The commit removes the relation's counters. PostgreSQL 14 finds them by itself.
pub fn drop_statistics(catalog: Catalog, relation: Oid) {
    with_open(catalog, relation, |_relation| {
        #[cfg(not(feature = "pg14"))]
        // SAFETY: the relation is open.
        unsafe {
            pg_sys::pgstat_drop_relation(_relation)
        }
    });
}

/// Makes every session read these relations again, and all others too. The server does not notice by itself
/// that a trigger, a rule or a publication has changed.
pub fn invalidate(_: Catalog, relations: impl Iterator<Item = Oid>) {
    // SAFETY: the server raises an error for a relation that does not exist.
    unsafe {
        relations.for_each(|it| pg_sys::CacheInvalidateRelcacheByRelid(it.into()));
        pg_sys::CacheInvalidateRelcacheAll();
    }
}

/// An empty file for the relation that this row of `pg_class` describes. A rollback removes it.
pub fn create_file(_: Catalog, class: &Row) -> RelFileNode {
    let (tablespace, persistence) =
        (class.number("reltablespace"), class.letter("relpersistence") as _);
    // SAFETY: the server chooses a number that has no file, and raises an error if it cannot create one.
    unsafe {
        let number = cfg_select! {
            any(feature = "pg14", feature = "pg15") => pg_sys::GetNewRelFileNode(tablespace.into(), ptr::null_mut(), persistence),
            _ => pg_sys::GetNewRelFileNumber(tablespace.into(), ptr::null_mut(), persistence),
        };
        let file = files::resolved(RelFileNode { tablespace, number: number.to_u32() });
        pg_sys::smgrclose(cfg_select! {
            feature = "pg14" => pg_sys::RelationCreateStorage(files::locator(file), persistence),
            _ => pg_sys::RelationCreateStorage(files::locator(file), persistence, true),
        });
        file
    }
}

/// Builds an index in a new file, as its table's owner, and marks it valid.
pub fn reindex(_: Catalog, index: Oid) {
    let mut options = pg_sys::ReindexParams::default();
    // SAFETY: the server raises an error unless it is an index.
    unsafe {
        let persistence = pg_sys::get_rel_persistence(index.into());
        cfg_select! {
            any(feature = "pg14", feature = "pg15", feature = "pg16") => pg_sys::reindex_index(index.into(), false, persistence, &mut options),
            _ => pg_sys::reindex_index(ptr::null(), index.into(), false, persistence, &raw mut options),
        }
        pg_sys::CommandCounterIncrement();
    }
}

/// Copies a table as `VACUUM FULL` does, which freezes its rows.
pub fn rewrite(_: Catalog, table: Oid) {
    unsafe extern "C-unwind" {
        #[cfg(not(feature = "pg18"))]
        fn cluster_rel(table: pg_sys::Oid, index: pg_sys::Oid, options: *mut u32);
        #[cfg(feature = "pg18")]
        fn cluster_rel(table: pg_sys::Relation, index: pg_sys::Oid, options: *mut u32);
    }
    let mut options = 0;
    // SAFETY: `CLUSTER` runs this in its caller's transaction too. From 18 on, it closes the table.
    unsafe {
        let table = cfg_select! {
            feature = "pg18" => pg_sys::table_open(table.into(), pg_sys::AccessExclusiveLock as i32),
            _ => table.into(),
        };
        pg_sys::ffi::pg_guard_ffi_boundary(|| cluster_rel(table, pg_sys::InvalidOid, &mut options));
        pg_sys::CommandCounterIncrement();
    }
}

/// Raises the server's error if the bound in this row of `pg_class` overlaps that of a present partition.
pub fn require_free_bound(catalog: Catalog, parent: Oid, class: &Row) {
    let Some(bound) = class.get("relpartbound").map(c_string) else { return };
    let name = c_string(class.name("relname"));
    // SAFETY: the server has written the text from a bound, for this parent. It only reads the name.
    with_open(catalog, parent, |parent| unsafe {
        let bound = pg_sys::stringToNode(bound.as_ptr()).cast();
        let state = pg_sys::make_parsestate(ptr::null_mut());
        pg_sys::check_new_partition_bound(name.as_ptr().cast_mut(), parent, bound, state);
    });
}

/// Raises the server's error if a stored column has the table's row type, as before a change of its layout.
pub fn require_no_stored_rows(catalog: Catalog, table: Oid) {
    // SAFETY: the relation is open.
    with_open(catalog, table, |it| unsafe {
        pg_sys::find_composite_type_dependencies((*(*it).rd_rel).reltype, it, ptr::null())
    });
}

pub fn is_temporary_namespace(_: Catalog, namespace: Oid) -> bool {
    // SAFETY: a lookup by oid.
    unsafe { pg_sys::isAnyTempNamespace(namespace.into()) }
}
