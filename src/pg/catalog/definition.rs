//! What is needed to read a table's stored rows: as of the decoded change in a callback, else as of now.

use std::collections::BTreeSet;

use pgrx::pg_sys::{self, SysCacheIdentifier as Cache};
use walgate_core::heap::record::FileId;
use walgate_core::heap::tuple::Layout;
use walgate_core::model::{Oid, TableName, Xid};

use super::scan::Index;
use super::tables::ATTRIBUTES;
use super::token::Catalog;
use super::types::Declared;
use crate::pg::backend::strings::name_bytes;
use crate::pg::backend::transaction;

/// `pg_index`, by table.
pub(super) const INDEXES: Index = Index::by_oid(2610, 2678, 2);
/// Where the elements start in an array of one dimension with no nulls.
const ARRAY_HEADER: usize = 24;

#[derive(Clone, PartialEq)]
pub struct Definition {
    pub name: TableName,
    /// `None` for a partitioned or foreign table.
    pub file: Option<FileId>,
    pub toast: Option<(Oid, FileId)>,
    pub is_logged: bool,
    pub is_foreign: bool,
    pub is_partition: bool,
    /// Its top-level table if it is a partition, and otherwise itself.
    pub root: Oid,
    /// The positions of the primary key's columns. Empty if it has none that is a btree.
    pub key: Vec<usize>,
    /// In the order of their numbers, with the dropped ones.
    pub attributes: Vec<Attribute>,
    /// The transaction that created the table.
    pub creator: Xid,
}

#[derive(Clone, PartialEq)]
pub struct Attribute {
    pub name: Vec<u8>,
    pub ty: Declared,
    pub layout: Layout,
    pub is_dropped: bool,
    pub is_virtual: bool,
    pub is_not_null: bool,
    pub has_default: bool,
    pub is_generated: bool,
    /// `pg_attribute.attidentity`.
    pub identity: u8,
    /// What stands in for it in the rows that are older than the column, as a tuple would store that.
    pub missing: Option<Vec<u8>>,
    /// The transaction that last wrote its row in the catalog.
    pub version: Xid,
}

impl Definition {
    /// `None` if there is no such table. This takes no lock on it.
    pub fn read(catalog: Catalog, table: Oid) -> Option<Self> {
        let read = |row: &pg_sys::FormData_pg_class| {
            (
                row.relkind as u8,
                row.relpersistence as u8,
                row.relispartition,
                row.reltoastrelid.to_u32(),
            )
        };
        let (kind, persistence, is_partition, toast) = catalog.read_class(table, read)?;
        if !b"rpf".contains(&kind) || table < pg_sys::FirstNormalObjectId {
            return None;
        }
        let (mut attributes, mut creator) = (vec![], 0);
        for_each_attribute(catalog, std::ptr::null_mut(), table, |tuple, row, version| {
            match row.attnum {
                // A system column's row is written with its table, and then left alone.
                ..=0 => creator = version,
                // SAFETY: `row` is this tuple's.
                _ => attributes.push(unsafe { attribute(tuple, row, version) }),
            }
        });
        Some(Self {
            name: catalog.table_name(table)?,
            file: file_of(catalog, table),
            toast: file_of(catalog, toast).map(|file| (toast, file)),
            is_logged: persistence == b'p',
            is_foreign: kind == b'f',
            is_partition,
            root: if is_partition {
                catalog.ancestors(table).pop().unwrap_or(table)
            } else {
                table
            },
            key: primary_key(catalog, table),
            attributes,
            creator,
        })
    }
}

/// Whether a rewrite by the transaction with these `xids` may have changed a column's values.
///
/// `ALTER COLUMN … TYPE … USING` can change every value and keep the type. It shows only as a write
/// to the column's row in the catalog that nothing else accounts for.
pub fn was_converted(
    catalog: Catalog,
    (table, position): (Oid, usize),
    [old, new]: [&Attribute; 2],
    xids: &[Xid],
) -> bool {
    let has_idle_write = || {
        let (writes, mut seen) = (column_writes(catalog, table, position, xids), BTreeSet::new());
        let is_repeat = |it: &Attribute| {
            !seen.insert((it.name.clone(), it.is_not_null, it.has_default, it.missing.is_some()))
        };
        writes.is_empty() || [old].into_iter().chain(&writes).any(is_repeat)
    };
    old.ty != new.ty || (old.version != new.version && has_idle_write())
}

/// The versions of a column's row in the catalog that these `xids` wrote or, with none, the caller.
pub fn column_writes(
    catalog: Catalog,
    table: Oid,
    position: usize,
    xids: &[Xid],
) -> Vec<Attribute> {
    let mut versions = vec![];
    for_each_attribute(catalog, &raw mut pg_sys::SnapshotAnyData, table, |tuple, row, version| {
        // SAFETY: `row` is this tuple's.
        versions.extend(
            (row.attnum as usize == position + 1)
                .then(|| unsafe { attribute(tuple, row, version) }),
        );
    });
    versions.retain(|it| {
        xids.contains(&it.version) || (xids.is_empty() && transaction::is_current(it.version))
    });
    versions
}

fn for_each_attribute(
    catalog: Catalog,
    snapshot: pg_sys::Snapshot,
    table: Oid,
    mut visit: impl FnMut(pg_sys::HeapTuple, &pg_sys::FormData_pg_attribute, Xid),
) {
    // SAFETY: the index starts with the table's oid, and the rows are those of pg_attribute.
    unsafe {
        catalog.scan_tuples(snapshot, ATTRIBUTES, table.into(), |tuple| {
            let version = pg_sys::HeapTupleHeaderGetRawXmin(tuple.t_data).into_inner();
            let tuple = &raw mut *tuple;
            visit(tuple, &*pg_sys::heap_tuple_get_struct(tuple), version);
        });
    }
}

/// # Safety
/// `tuple` is one of `pg_attribute`.
unsafe fn attribute(
    tuple: pg_sys::HeapTuple,
    row: &pg_sys::FormData_pg_attribute,
    version: Xid,
) -> Attribute {
    let mut is_null = false;
    // SAFETY: the column is an array of one element, and its header gives its size.
    let missing = row.atthasmissing.then(|| unsafe {
        let number = pg_sys::Anum_pg_attribute_attmissingval as i16;
        let array = pg_sys::SysCacheGetAttr(Cache::ATTNUM as _, tuple, number, &mut is_null);
        let array = pg_sys::pg_detoast_datum((!is_null).then_some(array)?.cast_mut_ptr());
        let bytes = std::slice::from_raw_parts(array.cast::<u8>(), pgrx::varsize(array));
        bytes.get(ARRAY_HEADER..).map(Vec::from)
    });
    let alignment = match row.attalign as u8 {
        b'c' => 1,
        b's' => 2,
        b'i' => 4,
        _ => pg_sys::ALIGNOF_DOUBLE as usize,
    };
    Attribute {
        name: name_bytes(&row.attname).into(),
        ty: Declared { oid: row.atttypid.to_u32(), typmod: row.atttypmod },
        layout: Layout { length: row.attlen.try_into().ok(), alignment },
        is_dropped: row.attisdropped,
        is_virtual: row.attgenerated as u8 == b'v',
        is_not_null: row.attnotnull,
        has_default: row.atthasdef,
        is_generated: row.attgenerated != 0,
        identity: row.attidentity as u8,
        missing: missing.flatten(),
        version,
    }
}

fn file_of(catalog: Catalog, relation: Oid) -> Option<FileId> {
    let read =
        |row: &pg_sys::FormData_pg_class| (row.reltablespace.to_u32(), row.relfilenode.to_u32());
    let (tablespace, number) = catalog.read_class(relation, read)?;
    // SAFETY: a backend has one thread.
    let own = unsafe { pg_sys::MyDatabaseTableSpace }.to_u32();
    let tablespace = if tablespace == 0 { own } else { tablespace };
    (number != 0).then_some(FileId { tablespace, number })
}

fn primary_key(catalog: Catalog, table: Oid) -> Vec<usize> {
    let mut key = vec![];
    // SAFETY: the index starts with the table's oid, and the rows are those of pg_index, whose
    // `indkey` has an entry for each key column.
    unsafe {
        catalog.scan(INDEXES, table.into(), |index: &pg_sys::FormData_pg_index| {
            if index.indisprimary && index.indisvalid && !index.indisexclusion {
                let numbers = index.indkey.values.as_slice(index.indnkeyatts as usize);
                key = numbers.iter().map(|&number| number as usize - 1).collect();
            }
        });
    }
    key
}
