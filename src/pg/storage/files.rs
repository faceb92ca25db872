//! A relation's files on the disk, and the server's list of those that a transaction's end removes.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;

use pgrx::pg_sys;
use walgate_core::model::{Oid, RelFileNode};

use crate::pg::backend::strings::copied;
use crate::pg::backend::worker::this_database;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::scan_rows;

cfg_select! {
    any(feature = "pg14", feature = "pg15") => { pub(in crate::pg) type Locator = pg_sys::RelFileNode; }
    _ => { pub(in crate::pg) type Locator = pg_sys::RelFileLocator; }
}

const SEGMENT_BYTES: u64 = pg_sys::RELSEG_SIZE as u64 * pg_sys::BLCKSZ as u64;

pub(in crate::pg) fn locator(file: RelFileNode) -> Locator {
    let oids = [file.tablespace, this_database(), file.number];
    // SAFETY: every version has these three oids in this order, under other names.
    unsafe { std::mem::transmute::<[Oid; 3], Locator>(oids) }
}

pub fn default_tablespace() -> Oid {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::MyDatabaseTableSpace }.to_u32()
}

/// As `pg_class` has it, with 0 for this database's default tablespace.
pub fn as_stored(file: RelFileNode) -> RelFileNode {
    let is_default = file.tablespace == default_tablespace();
    RelFileNode { tablespace: if is_default { 0 } else { file.tablespace }, ..file }
}

/// The reverse of [`as_stored`].
pub fn resolved(file: RelFileNode) -> RelFileNode {
    let is_default = file.tablespace == 0;
    RelFileNode {
        tablespace: if is_default { default_tablespace() } else { file.tablespace },
        ..file
    }
}

/// The files of this database that a commit would remove, apart from those of temporary relations.
pub fn removed_by_commit() -> Vec<RelFileNode> {
    pending(true)
}

/// The files that this transaction has made.
pub(super) fn removed_by_abort() -> Vec<RelFileNode> {
    pending(false)
}

fn pending(is_commit: bool) -> Vec<RelFileNode> {
    let mut list = ptr::null_mut::<Locator>();
    // SAFETY: the server allocates that many locators, each of three oids.
    unsafe {
        let count = pg_sys::smgrGetPendingDeletes(is_commit, &mut list) as usize;
        if count == 0 {
            return vec![];
        }
        let all = std::slice::from_raw_parts(list.cast::<[Oid; 3]>(), count).iter();
        let here = all.filter(|[_, database, _]| *database == this_database());
        let files = here.map(|&[tablespace, _, number]| RelFileNode { tablespace, number });
        let files = files.collect();
        pg_sys::pfree(list.cast());
        files
    }
}

/// The commit will not remove the file after all. No subtransaction's abort takes this back.
pub fn preserve(file: RelFileNode) {
    // SAFETY: the function only edits this process's list.
    unsafe { pg_sys::RelationPreserveStorage(locator(file), true) }
}

/// The commit will remove the file, on standbys too.
pub fn remove_at_commit(_: Catalog, file: RelFileNode) {
    let mut relation = pg_sys::RelationData { rd_backend: -1, ..Default::default() };
    cfg_select! {
        any(feature = "pg14", feature = "pg15") => { relation.rd_node = locator(file); }
        _ => { relation.rd_locator = locator(file); }
    }
    // SAFETY: a transaction is open. The server reads only these fields, and that no file is open.
    unsafe { pg_sys::RelationDropStorage(&mut relation) }
}

/// Whether a relation of this database has the file, or is being given it.
pub fn is_in_use(catalog: Catalog, file: RelFileNode) -> bool {
    unsafe extern "C" {
        #[cfg_attr(any(feature = "pg14", feature = "pg15"), link_name = "RelationMapFilenodeToOid")]
        fn RelationMapFilenumberToOid(number: Oid, is_shared: bool) -> Oid;
    }
    // SAFETY: the function only reads this process's copy of the map.
    let mut is_found = unsafe { RelationMapFilenumberToOid(file.number, false) } != 0;
    each_class_row(catalog, pg_sys::SnapshotType::SNAPSHOT_DIRTY, file, |_, _| is_found = true);
    is_found
}

/// Visits the rows of `pg_class` that name the file, under a kind of snapshot that has no contents.
pub(super) fn each_class_row(
    _: Catalog,
    snapshot_type: pg_sys::SnapshotType::Type,
    file: RelFileNode,
    mut visit: impl FnMut(&pg_sys::HeapTupleData, &pg_sys::FormData_pg_class),
) {
    const BY_FILE: Oid = 3455;
    let mut snapshot = pg_sys::SnapshotData { snapshot_type, ..Default::default() };
    let columns = [
        (pg_sys::Anum_pg_class_reltablespace, as_stored(file).tablespace),
        (pg_sys::Anum_pg_class_relfilenode, file.number),
    ];
    let mut keys = [pg_sys::ScanKeyData::default(); 2];
    // SAFETY: a transaction is open, the keys are the index's columns, and the rows are pg_class's.
    unsafe {
        for (key, (column, value)) in keys.iter_mut().zip(columns) {
            let (strategy, equals) = (pg_sys::BTEqualStrategyNumber as u16, pg_sys::F_OIDEQ.into());
            pg_sys::ScanKeyInit(key, column as i16, strategy, equals, value.into());
        }
        let classes = pg_sys::RelationRelationId.to_u32();
        scan_rows(&mut snapshot, classes, Some(BY_FILE), &mut keys, |tuple| {
            let class = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(tuple);
            // A temporary relation's file has another name.
            if class.relpersistence as u8 != pg_sys::RELPERSISTENCE_TEMP {
                visit(tuple, class);
            }
        });
    }
}

/// Where a database has its files in a tablespace, from the data directory.
pub fn folder(database: Oid, tablespace: Oid) -> PathBuf {
    // SAFETY: the server returns a new string.
    unsafe {
        let path = pg_sys::GetDatabasePath(database.into(), tablespace.into());
        let folder = OsStr::from_bytes(&copied(path).unwrap_or_default()).into();
        pg_sys::pfree(path.cast());
        folder
    }
}

/// Removes the empty files that the server leaves of those that it has dropped.
pub fn checkpoint(_: Catalog) {
    let flags = pg_sys::CHECKPOINT_IMMEDIATE | pg_sys::CHECKPOINT_FORCE | pg_sys::CHECKPOINT_WAIT;
    unsafe extern "C-unwind" {
        fn RequestCheckpoint(flags: std::ffi::c_int);
    }
    // SAFETY: any backend may ask.
    unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| RequestCheckpoint(flags as _)) }
}

pub struct Size {
    /// Of the main fork.
    pub pages: u64,
    /// Of all forks, and at least a page, as an empty file takes room too.
    pub bytes: u64,
}

/// `None` if there is no such file.
pub fn size(database: Oid, file: RelFileNode) -> Option<Size> {
    let folder = folder(database, file.tablespace);
    let length = |suffix: &str| {
        fs::metadata(folder.join(format!("{}{suffix}", file.number))).ok().map(|it| it.len())
    };
    let (mut main, mut segments) = (length("")?, 1);
    while main == segments * SEGMENT_BYTES {
        main += length(&format!(".{segments}")).unwrap_or(0);
        segments += 1;
    }
    let maps: u64 = ["_fsm", "_vm"].into_iter().filter(|_| main > 0).filter_map(length).sum();
    let page = u64::from(pg_sys::BLCKSZ);
    Some(Size { pages: main / page, bytes: (main + maps).max(page) })
}
