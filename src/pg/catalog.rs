//! Names from the catalog: as of the decoded transaction inside a callback, as of now elsewhere.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;

use pgrx::pg_sys::{self, Datum, SysCacheIdentifier as Cache};

use rustc_hash::FxHashSet;

use crate::model::{Oid, TableName};

/// `pg_inherits` and its index by child and order, which the bindings lack.
const INHERITS: (Oid, Oid) = (2611, 2680);
/// The same, with its index by parent.
const INHERITORS: (Oid, Oid) = (2611, 2187);
/// `pg_attribute` and its index by table and number.
const ATTRIBUTES: (Oid, Oid) = (1249, 2659);
/// `pg_class` and its index by name and schema.
const CLASSES: (Oid, Oid) = (1259, 2663);

#[repr(C)]
struct Inheritance {
    child: Oid,
    parent: Oid,
}

/// A name for the server's functions. One with a zero byte names nothing, and becomes empty.
pub(super) fn c_string(bytes: &[u8]) -> CString {
    CString::new(bytes).unwrap_or_default()
}

pub(super) fn name_bytes(name: &pg_sys::NameData) -> &[u8] {
    // SAFETY: the server terminates every name within its array.
    unsafe { CStr::from_ptr(name.data.as_ptr()) }.to_bytes()
}

/// Copies a string that the server allocated, or a null pointer as `None`.
///
/// # Safety
/// `string` is null or terminated.
pub(super) unsafe fn copied(string: *const c_char) -> Option<Vec<u8>> {
    // SAFETY: the caller's promise.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_bytes().into())
}

pub(super) fn schema_name(schema: pg_sys::Oid) -> Vec<u8> {
    // SAFETY: a lookup by oid, which gives null for none.
    unsafe { copied(pg_sys::get_namespace_name(schema)) }.unwrap_or_default()
}

pub fn table_name(table: Oid) -> Option<TableName> {
    // SAFETY: lookups by oid, which give null for none.
    unsafe {
        let name = copied(pg_sys::get_rel_name(table.into()))?;
        Some(TableName {
            schema: schema_name(pg_sys::get_rel_namespace(table.into())),
            table: name,
        })
    }
}

pub fn is_partition(table: Oid) -> bool {
    // SAFETY: a lookup by oid.
    unsafe { pg_sys::get_rel_relispartition(table.into()) }
}

/// Everything that a table inherits from. A partition's top-level table comes last.
pub fn ancestors(table: Oid) -> Vec<Oid> {
    relatives(table, INHERITS, 1, |row| row.parent)
}

/// Everything that inherits from a table.
pub fn descendants(table: Oid) -> Vec<Oid> {
    relatives(table, INHERITORS, 2, |row| row.child)
}

/// Follows `pg_inherits` from the column that `index` starts with to the other one.
fn relatives(
    table: Oid,
    index: (Oid, Oid),
    column: i16,
    other: fn(&Inheritance) -> Oid,
) -> Vec<Oid> {
    let (mut found, mut seen) = (vec![table], FxHashSet::default());
    let mut next = 0;
    while let Some(&from) = found.get(next) {
        let visit = |row: &Inheritance| found.extend(seen.insert(other(row)).then(|| other(row)));
        // SAFETY: the index starts with that column, an oid, and the rows start as `Inheritance`.
        unsafe { scan(index, column, pg_sys::F_OIDEQ, from.into(), visit) };
        next += 1;
    }
    found.split_off(1)
}

/// Whether a filter can meet its rows: now, or once it is logged.
fn is_users_table(class: &pg_sys::FormData_pg_class) -> bool {
    b"rpm".contains(&(class.relkind as u8))
        && class.relpersistence as u8 != pg_sys::RELPERSISTENCE_TEMP
        && class.relrewrite == pg_sys::InvalidOid
        && class.oid.to_u32() >= pg_sys::FirstNormalObjectId
}

/// Whether this is one of [`tables`].
pub fn is_table(oid: Oid) -> bool {
    // SAFETY: this cache holds rows of pg_class.
    unsafe { read_cached(Cache::RELOID, oid.into(), is_users_table) == Some(true) }
}

/// The users' tables and materialized views, but for temporary ones.
pub fn tables() -> Vec<(Oid, TableName)> {
    let mut found = vec![];
    let visit = |class: &pg_sys::FormData_pg_class| {
        if is_users_table(class) {
            let table = name_bytes(&class.relname).into();
            found.push((
                class.oid.to_u32(),
                TableName { schema: schema_name(class.relnamespace), table },
            ));
        }
    };
    // SAFETY: the rows are those of pg_class.
    unsafe { scan_all(CLASSES.0, visit) };
    found
}

/// The number and name of each column of a table. This takes no lock on the table.
pub fn columns(table: Oid) -> Vec<(i16, Vec<u8>)> {
    let mut found = vec![];
    let visit = |column: &pg_sys::FormData_pg_attribute| {
        if column.attnum > 0 && !column.attisdropped {
            found.push((column.attnum, name_bytes(&column.attname).into()));
        }
    };
    // SAFETY: the index starts with the table's oid, and the rows are those of pg_attribute.
    unsafe { scan(ATTRIBUTES, 1, pg_sys::F_OIDEQ, table.into(), visit) };
    found
}

/// The tables of this name, in one schema or in all.
pub fn tables_named(schema: Option<&[u8]>, table: &[u8]) -> Vec<Oid> {
    const RELNAME: i16 = 2;
    let (mut name, mut found) = (pg_sys::NameData::default(), vec![]);
    let visit = |class: &pg_sys::FormData_pg_class| {
        if b"rpm".contains(&(class.relkind as u8))
            && name_bytes(&class.relname) == table
            && schema.is_none_or(|schema| schema_name(class.relnamespace) == schema)
        {
            found.push(class.oid.to_u32());
        }
    };
    // SAFETY: the index starts with `relname`, and the key is a name that outlives the scan.
    unsafe {
        pg_sys::namestrcpy(&mut name, c_string(table).as_ptr());
        scan(CLASSES, RELNAME, pg_sys::F_NAMEEQ, Datum::from(&raw const name), visit);
    }
    found
}

/// `None` for a system column too.
pub fn column_number(table: Oid, column: &[u8]) -> Option<i16> {
    // SAFETY: a lookup by oid and name, which gives 0 for none.
    let number = unsafe { pg_sys::get_attnum(table.into(), c_string(column).as_ptr()) };
    (number > 0).then_some(number)
}

/// As the session would write the type, without its modifier.
pub fn type_name(ty: Oid) -> Vec<u8> {
    // SAFETY: a lookup by oid, which raises an error for none.
    unsafe { copied(pg_sys::format_type_be(ty.into())) }.unwrap_or_default()
}

/// As the session would write the type, with its modifier: `character varying(10)`.
pub(super) fn type_name_with_modifier(ty: Oid, typmod: i32) -> Vec<u8> {
    // SAFETY: a lookup by oid, which raises an error for none.
    unsafe { copied(pg_sys::format_type_with_typemod(ty.into(), typmod)) }.unwrap_or_default()
}

pub fn quote_identifier(name: &[u8]) -> Vec<u8> {
    let name = c_string(name);
    // SAFETY: the result is a new string or the argument, which outlives the copy.
    unsafe { copied(pg_sys::quote_identifier(name.as_ptr())) }.unwrap_or_default()
}

pub fn quote_literal(text: &[u8]) -> Vec<u8> {
    // SAFETY: the result is a new string.
    unsafe { copied(pg_sys::quote_literal_cstr(c_string(text).as_ptr())) }.unwrap_or_default()
}

/// Visits the rows of a catalog whose `column` equals `key`.
///
/// # Safety
/// The index starts with `column`, `equals` compares its type, and the rows start as `Row`.
pub(super) unsafe fn scan<Row>(
    catalog: (Oid, Oid),
    column: i16,
    equals: Oid,
    key: Datum,
    visit: impl FnMut(&Row),
) {
    // SAFETY: the caller's promise. No snapshot stands for the usual one.
    unsafe { scan_as_of(ptr::null_mut(), catalog, column, equals, key, visit) }
}

/// # Safety
/// As for [`scan`], and `snapshot` is null or valid.
pub(super) unsafe fn scan_as_of<Row>(
    snapshot: pg_sys::Snapshot,
    (catalog, index): (Oid, Oid),
    column: i16,
    equals: Oid,
    key: Datum,
    visit: impl FnMut(&Row),
) {
    let mut condition = [pg_sys::ScanKeyData::default()];
    let strategy = pg_sys::BTEqualStrategyNumber as u16;
    // SAFETY: the caller's promise.
    unsafe {
        pg_sys::ScanKeyInit(&mut condition[0], column, strategy, equals.into(), key);
        scan_rows(snapshot, catalog, Some(index), &mut condition, visit);
    }
}

/// Visits every row of a catalog.
///
/// # Safety
/// The rows start as `Row`.
pub(super) unsafe fn scan_all<Row>(catalog: Oid, visit: impl FnMut(&Row)) {
    // SAFETY: the caller's promise.
    unsafe { scan_rows(ptr::null_mut(), catalog, None, &mut [], visit) }
}

unsafe fn scan_rows<Row>(
    snapshot: pg_sys::Snapshot,
    catalog: Oid,
    index: Option<Oid>,
    keys: &mut [pg_sys::ScanKeyData],
    mut visit: impl FnMut(&Row),
) {
    let (lock, has_index) = (pg_sys::AccessShareLock as i32, index.is_some());
    let (index, count) = (index.unwrap_or(0).into(), keys.len() as c_int);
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
        while let Some(tuple) = pg_sys::systable_getnext(rows).as_mut() {
            visit(&*pg_sys::heap_tuple_get_struct(tuple));
        }
        pg_sys::systable_endscan(rows);
        pg_sys::table_close(relation, lock);
    }
}

/// Reads the row of a system cache that has this oid, if there is one.
///
/// # Safety
/// `Form` is the row type of `cache`, whose key is one oid.
pub(super) unsafe fn read_cached<Form, T>(
    cache: Cache::Type,
    oid: pg_sys::Oid,
    read: impl FnOnce(&Form) -> T,
) -> Option<T> {
    // SAFETY: the row is pinned until it is released.
    unsafe {
        let row = pg_sys::SearchSysCache1(cache as c_int, oid.into());
        if row.is_null() {
            return None;
        }
        let result = read(&*pg_sys::heap_tuple_get_struct::<Form>(row));
        pg_sys::ReleaseSysCache(row);
        Some(result)
    }
}
