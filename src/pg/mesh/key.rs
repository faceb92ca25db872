//! A table's primary key, and its value in one row.

use std::cell::Cell;
use std::ffi::CStr;
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum, SysCacheIdentifier as Cache};
use walgate_core::buffer::Buffer;
use walgate_core::error::{Error, Result};
use walgate_core::mesh::{Parcel, SHARED_TRIGGER};
use walgate_core::model::Oid;
use walgate_core::protocol::Reader;

use crate::pg::backend::list;
use crate::pg::backend::local::Local;
use crate::pg::backend::strings::c_string;
use crate::pg::call::Call;
use crate::pg::catalog::settings::Settings;
use crate::pg::catalog::{Catalog, schema};
use crate::pg::datum::relation::Relation;
use crate::pg::executor;

unsafe extern "C" {
    /// Unguarded: it only reads the bytes.
    fn hash_bytes_extended(bytes: *const u8, length: i32, seed: u64) -> u64;
}

pub struct PrimaryKey {
    table: Oid,
    pub(super) index: pg_sys::Oid,
    pub(super) columns: Vec<KeyColumn>,
}

pub(super) struct KeyColumn {
    /// Its place among the table's attributes.
    pub position: usize,
    collation: pg_sys::Oid,
    /// The server never frees an entry of its cache of types.
    ty: *mut pg_sys::TypeCacheEntry,
    output: pg_sys::Oid,
}

/// It borrows the row that it is of.
#[derive(Clone)]
pub struct Key<'a> {
    key: &'a PrimaryKey,
    values: Vec<Datum>,
}

/// Runs `f` on a table, which stays locked against DDL until the transaction ends.
pub fn with_table<R>(_: Catalog, table: Oid, f: impl FnOnce(Relation) -> Result<R>) -> Result<R> {
    // SAFETY: the relation is open while `f` runs. After an error, the transaction's abort closes it.
    unsafe {
        let raw = pg_sys::table_open(table.into(), pg_sys::AccessShareLock as i32);
        let result = f(Relation::new(raw));
        pg_sys::table_close(raw, pg_sys::NoLock as i32);
        result
    }
}

/// A partitioned table does not.
pub fn stores_rows(relation: Relation) -> bool {
    // SAFETY: the relation is open.
    unsafe { (*(*relation.raw).rd_rel).relkind as u8 == pg_sys::RELKIND_RELATION }
}

type KeyWatcher = fn(Catalog, &Key) -> Result<()>;

static KEY_WATCHER: Local<Cell<Option<KeyWatcher>>> = Local(Cell::new(None));

/// Has `watcher` see the key of each row of a shared table that an undo updates or deletes.
pub fn watch_undo(watcher: KeyWatcher) {
    unsafe fn on_row(table: pg_sys::Relation, row: *mut pg_sys::TupleTableSlot) {
        // SAFETY: the table is open, and the slot has one of its rows.
        unsafe {
            let relation = Relation::new(table);
            // A link stops at a shared table that lacks its key or the mesh's tables, so nothing needs noting then.
            if let Some(watcher) =
                KEY_WATCHER.get().filter(|_| relation.has_trigger(SHARED_TRIGGER))
                && let Ok(key) = PrimaryKey::of(relation)
                && let Some(key) = key.in_slot(row)
            {
                _ = watcher(relation.catalog(), &key);
            }
        }
    }
    KEY_WATCHER.set(Some(watcher));
    executor::watcher::install(on_row);
}

impl PrimaryKey {
    /// A deferrable key does not count, since two rows can have its value for a while.
    pub fn of(relation: Relation) -> Result<Rc<Self>> {
        let mut found = None;
        // SAFETY: the relation is open, that cache has rows of pg_index, and a key's columns are the table's.
        unsafe {
            for cell in list::cells(pg_sys::RelationGetIndexList(relation.raw)) {
                let key = relation.catalog().read_cached(
                    Cache::INDEXRELID,
                    cell.oid_value,
                    schema::primary_key,
                );
                found = found.or(key.flatten().filter(|key| !key.is_deferrable));
            }
            let key = found.ok_or_else(|| {
                Error::mesh(
                    format!("shared table {} has no primary key", relation.name()),
                    None,
                    "Give it one that is not deferrable, or unshare it on every node.",
                )
            })?;
            let column = |position: usize| {
                let (mut ty, mut collation, mut output) =
                    (pg_sys::InvalidOid, pg_sys::InvalidOid, pg_sys::InvalidOid);
                pg_sys::get_atttypetypmodcoll(
                    relation.oid().into(),
                    position as i16 + 1,
                    &mut ty,
                    &mut 0,
                    &mut collation,
                );
                let ty = pg_sys::getBaseType(ty);
                pg_sys::getTypeOutputInfo(ty, &mut output, &mut false);
                let wanted =
                    pg_sys::TYPECACHE_EQ_OPR_FINFO | pg_sys::TYPECACHE_HASH_EXTENDED_PROC_FINFO;
                KeyColumn {
                    position,
                    collation,
                    ty: pg_sys::lookup_type_cache(ty, wanted as i32),
                    output,
                }
            };
            Ok(Rc::new(Self {
                table: relation.oid(),
                index: key.index.into(),
                columns: key.positions.into_iter().map(column).collect(),
            }))
        }
    }

    pub fn is_of(&self, table: Oid) -> bool {
        self.table == table
    }

    pub(super) fn has(&self, number: i16) -> bool {
        self.columns.iter().any(|column| column.position + 1 == number as usize)
    }

    /// The key whose parts are a call's arguments from `first` on.
    pub fn in_arguments<'a>(&'a self, call: &'a Call, first: usize) -> Result<Key<'a>> {
        let value = |(at, column): (usize, &KeyColumn)| {
            let (value, ty) = call.argument(first + at, "key")?;
            // SAFETY: a lookup by oid, and the cache's entry is never freed.
            let fits = unsafe { pg_sys::getBaseType(ty) == (*column.ty).type_id };
            fits.then_some(value).ok_or(Error::MismatchedDeclaration)
        };
        let values = self.columns.iter().enumerate().map(value).collect::<Result<_>>()?;
        Ok(Key { key: self, values })
    }

    /// `None` if a part of it is null.
    ///
    /// # Safety
    /// The slot has a row of the key's table, and keeps it for as long as the result lives.
    pub(super) unsafe fn in_slot(&self, slot: *mut pg_sys::TupleTableSlot) -> Option<Key<'_>> {
        // SAFETY: the caller's promise.
        let (values, nulls) = unsafe { executor::slot::values(slot) };
        let value = |column: &KeyColumn| (!nulls[column.position]).then(|| values[column.position]);
        Some(Key { key: self, values: self.columns.iter().map(value).collect::<Option<_>>()? })
    }
}

impl Key<'_> {
    fn parts(&self) -> impl Iterator<Item = (&KeyColumn, Datum)> {
        self.key.columns.iter().zip(self.values.iter().copied())
    }

    pub fn table(&self) -> Oid {
        self.key.table
    }

    /// The same for keys that are equal, such as 1.0 and 1.00. It covers the table and the types' hash
    /// functions, so a key outlasts a change from `varchar` to `text`, and is never read as an unrelated type.
    /// The function of an extension's type does not count, as `pg_upgrade` gives it another oid.
    pub fn hash(&self) -> i64 {
        self.hash_with(|function| if function < pg_sys::FirstNormalObjectId { function } else { 0 })
    }

    /// The hash that 0.2.0 stored, if that is another.
    pub fn former_hash(&self) -> Option<i64> {
        // SAFETY: the cache's entry is never freed.
        let function =
            |it: &KeyColumn| unsafe { (*it.ty).hash_extended_proc_finfo.fn_oid.to_u32() };
        let differs = self.key.columns.iter().any(|it| function(it) >= pg_sys::FirstNormalObjectId);
        differs.then(|| self.hash_with(|function| function))
    }

    #[inline]
    fn hash_with(&self, salt: impl Fn(Oid) -> Oid) -> i64 {
        self.parts().fold(self.key.table.into(), |hash: i64, (column, value)| {
            // SAFETY: the function is the one for the value's type, and takes a seed.
            unsafe {
                let function = &raw mut (*column.ty).hash_extended_proc_finfo;
                let seed = hash.rotate_left(29) ^ i64::from(salt((*function).fn_oid.to_u32()));
                if (*function).fn_oid != pg_sys::InvalidOid {
                    return pg_sys::FunctionCall2Coll(function, column.collation, value, seed.into())
                        .value() as i64;
                }
                let text = column.text(value);
                hash_bytes_extended(text.as_ptr(), text.len() as i32, seed as u64) as i64
            }
        })
    }

    /// The text of each part, after its length.
    pub fn stored_form(&self) -> Vec<u8> {
        let mut form = Buffer::default();
        // SAFETY: each value is its column's.
        self.parts()
            .for_each(|(column, value)| Parcel::add(&mut form, &unsafe { column.text(value) }));
        form.into_vec()
    }

    /// Whether it equals the key whose [`Self::stored_form`] this is.
    pub fn matches(&self, stored: &[u8]) -> bool {
        let mut texts = Reader(stored);
        self.parts().all(|(column, value)| {
            // SAFETY: the functions are those of the value's type.
            texts.counted().is_some_and(|text| unsafe {
                let (mut input, mut parameter, equals) =
                    (pg_sys::InvalidOid, pg_sys::InvalidOid, &raw mut (*column.ty).eq_opr_finfo);
                if text == column.text(value)
                    || (*equals).fn_oid == pg_sys::InvalidOid
                    || column.is_enum()
                {
                    return text == column.text(value);
                }
                pg_sys::getTypeInputInfo((*column.ty).type_id, &mut input, &mut parameter);
                let other = pg_sys::OidInputFunctionCall(
                    input,
                    c_string(text).as_ptr().cast_mut(),
                    parameter,
                    -1,
                );
                pg_sys::FunctionCall2Coll(equals, column.collation, value, other).value() != 0
            })
        })
    }

    /// Whether the two are stored alike.
    pub fn is_identical(&self, other: &Self) -> bool {
        self.parts().zip(&other.values).all(|((column, value), &other)| {
            // SAFETY: both are values of this type.
            unsafe {
                super::values::are_identical(
                    value,
                    other,
                    (*column.ty).typbyval,
                    (*column.ty).typlen,
                )
            }
        })
    }
}

impl KeyColumn {
    fn is_enum(&self) -> bool {
        self.output == pg_sys::F_ENUM_OUT.into()
    }

    /// An enum goes by its oid, since its label can be renamed.
    ///
    /// # Safety
    /// `value` has the column's type.
    unsafe fn text(&self, value: Datum) -> Vec<u8> {
        if self.is_enum() {
            return (value.value() as Oid).to_string().into();
        }
        // SAFETY: the caller's promise. An output function returns a string.
        Settings::Portable.apply(None, || unsafe {
            CStr::from_ptr(pg_sys::OidOutputFunctionCall(self.output, value)).to_bytes().into()
        })
    }
}
