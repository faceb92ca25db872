//! The tables of the extension `walgate_mesh`.
//!
//! They are written as the server writes its catalogs, with no check of privilege and no trigger.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum};
use walgate_core::error::{Error, Result};
use walgate_core::mesh;
use walgate_core::model::Xid;

use crate::pg::backend::strings::c_string;
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::writers;

#[derive(Clone, Copy)]
pub enum OwnValue<'a> {
    Null,
    /// For a `bigint`, a `pg_lsn` or a `timestamptz`.
    Word(i64),
    /// For a `text`, a `json` or a `bytea`.
    Bytes(&'a [u8]),
    /// JSON text for a `jsonb`. What that type cannot hold, such as a zero character, is stored as one string.
    Jsonb(&'a [u8]),
}

const WORDS: [pg_sys::Oid; 3] = [pg_sys::INT8OID, pg_sys::PG_LSNOID, pg_sys::TIMESTAMPTZOID];
const BYTES: [pg_sys::Oid; 3] = [pg_sys::TEXTOID, pg_sys::JSONOID, pg_sys::BYTEAOID];

/// Its lock lasts until the transaction ends.
pub struct OwnTable<'a> {
    relation: pg_sys::Relation,
    schema: pg_sys::Oid,
    _catalog: PhantomData<Catalog<'a>>,
}

pub struct StoredRow<'a> {
    table: &'a OwnTable<'a>,
    tuple: *mut pg_sys::HeapTupleData,
}

impl<'a> OwnTable<'a> {
    pub fn open(catalog: Catalog<'a>, name: &str) -> Result<Self> {
        Self::with_lock(catalog, name, pg_sys::RowExclusiveLock)
    }

    pub fn open_for_reading(catalog: Catalog<'a>, name: &str) -> Result<Self> {
        Self::with_lock(catalog, name, pg_sys::AccessShareLock)
    }

    /// Waits for any other that has opened it so, or has locked it exclusively. A stronger lock would
    /// cost a visit to every process's list of locks.
    pub fn open_in_turn(catalog: Catalog<'a>, name: &str) -> Result<Self> {
        Self::with_lock(catalog, name, pg_sys::ShareUpdateExclusiveLock)
    }

    fn with_lock(_: Catalog<'a>, name: &str, lock: u32) -> Result<Self> {
        // SAFETY: lookups by name, in a transaction.
        unsafe {
            let schema =
                pg_sys::get_namespace_oid(c_string(mesh::SCHEMA.as_bytes()).as_ptr(), false);
            Ok(Self {
                relation: pg_sys::table_open(find(schema, name)?, lock as i32),
                schema,
                _catalog: PhantomData,
            })
        }
    }

    fn types(&self) -> Vec<pg_sys::Oid> {
        // SAFETY: the relation is open.
        unsafe { pgrx::PgTupleDesc::from_pg_unchecked((*self.relation).rd_att) }
            .iter()
            .map(|it| it.atttypid)
            .collect()
    }

    /// Without any it has no rows, which is quicker to learn than by a scan.
    pub fn has_pages(&self) -> bool {
        let fork = pg_sys::ForkNumber::MAIN_FORKNUM;
        // SAFETY: the relation is open.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.relation, fork) > 0 }
    }

    pub fn insert(&self, fields: &[OwnValue]) -> Result<()> {
        let types = self.types();
        let datum = |(field, ty): (&OwnValue, &pg_sys::Oid)| match *field {
            OwnValue::Null => Ok(Datum::null()),
            OwnValue::Word(word) if WORDS.contains(ty) => Ok(word.into()),
            OwnValue::Bytes(bytes) if BYTES.contains(ty) => Ok(varlena(bytes)),
            OwnValue::Jsonb(text) if *ty == pg_sys::JSONBOID => jsonb(text),
            _ => Err(Error::MismatchedDeclaration),
        };
        let mut datums = fields.iter().zip(&types).map(datum).collect::<Result<Vec<_>>>()?;
        let mut nulls = Vec::from_iter(fields.iter().map(|it| matches!(it, OwnValue::Null)));
        if fields.len() != types.len() {
            return Err(Error::MismatchedDeclaration);
        }
        // SAFETY: there is a value of the right type for each column.
        unsafe {
            let tuple = pg_sys::heap_form_tuple(
                (*self.relation).rd_att,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
            pg_sys::CatalogTupleInsert(self.relation, tuple);
            pg_sys::heap_freetuple(tuple);
        }
        Ok(())
    }

    /// Visits the rows that have committed by now or are this transaction's. `key` is the name of an
    /// index, the place of its one column, and the value to look for.
    pub fn scan(
        &self,
        key: Option<(&str, usize, i64)>,
        mut visit: impl FnMut(StoredRow) -> Result<()>,
    ) -> Result<()> {
        let mut condition = pg_sys::ScanKeyData::default();
        let mut index = pg_sys::InvalidOid;
        // SAFETY: every such column compares as a `bigint`. After an error, the abort ends the scan.
        unsafe {
            if let Some((name, column, value)) = key {
                if !self.types().get(column).is_some_and(|ty| WORDS.contains(ty)) {
                    return Err(Error::MismatchedDeclaration);
                }
                let strategy = pg_sys::BTEqualStrategyNumber as u16;
                pg_sys::ScanKeyInit(
                    &mut condition,
                    column as i16 + 1,
                    strategy,
                    pg_sys::F_INT8EQ.into(),
                    value.into(),
                );
                index = find(self.schema, name)?;
            }
            let snapshot = &raw mut pg_sys::SnapshotSelfData;
            let rows = pg_sys::systable_beginscan(
                self.relation,
                index,
                key.is_some(),
                snapshot,
                key.is_some().into(),
                &mut condition,
            );
            while let Some(tuple) = pg_sys::systable_getnext(rows).as_mut() {
                visit(StoredRow { table: self, tuple })?;
            }
            pg_sys::systable_endscan(rows);
        }
        Ok(())
    }
}

impl Drop for OwnTable<'_> {
    fn drop(&mut self) {
        // After an error, the transaction's abort closes it.
        if !std::thread::panicking() {
            // SAFETY: it is open.
            unsafe { pg_sys::table_close(self.relation, pg_sys::NoLock as i32) };
        }
    }
}

impl StoredRow<'_> {
    pub fn writer(&self) -> Xid {
        // SAFETY: the scan keeps the tuple.
        writers(unsafe { &*self.tuple })[0]
    }

    fn datum(&self, column: usize, types: &[pg_sys::Oid]) -> Option<Datum> {
        self.table.types().get(column).filter(|ty| types.contains(ty))?;
        let mut is_null = true;
        // SAFETY: the table has this column.
        let datum = unsafe {
            pg_sys::heap_getattr(
                self.tuple,
                column as i32 + 1,
                (*self.table.relation).rd_att,
                &mut is_null,
            )
        };
        (!is_null).then_some(datum)
    }

    pub fn word(&self, column: usize) -> Option<i64> {
        self.datum(column, &WORDS).map(|datum| datum.value() as i64)
    }

    pub fn bytes(&self, column: usize) -> Option<Vec<u8>> {
        // SAFETY: a value of one of these types is a varlena.
        self.datum(column, &BYTES).map(|datum| unsafe {
            pgrx::varlena_to_byte_slice(pg_sys::pg_detoast_datum(datum.cast_mut_ptr())).into()
        })
    }

    /// Nothing else may be deleting it.
    pub fn delete(self) {
        // SAFETY: the tuple is the table's.
        unsafe { pg_sys::CatalogTupleDelete(self.table.relation, &raw mut (*self.tuple).t_self) }
    }
}

fn find(schema: pg_sys::Oid, name: &str) -> Result<pg_sys::Oid> {
    // SAFETY: a lookup by name. The callers have a transaction.
    let oid = unsafe { pg_sys::get_relname_relid(c_string(name.as_bytes()).as_ptr(), schema) };
    if oid == pg_sys::InvalidOid { Err(Error::MismatchedDeclaration) } else { Ok(oid) }
}

fn varlena(bytes: &[u8]) -> Datum {
    // SAFETY: the server copies the bytes, and refuses a gigabyte before that.
    unsafe {
        pg_sys::cstring_to_text_with_len(bytes.as_ptr().cast(), bytes.len().min(1 << 30) as i32)
    }
    .into()
}

fn jsonb(text: &[u8]) -> Result<Datum> {
    let parse = |text: &[u8]| {
        let text = c_string(text);
        // SAFETY: an input function takes a string.
        let parsed = unsafe {
            pgrx::direct_function_call_as_datum(pg_sys::jsonb_in, &[Some(text.as_ptr().into())])
        };
        parsed.ok_or(Error::MismatchedDeclaration)
    };
    transaction::attempt(|| parse(text))?.or_else(|_| {
        let mut quoted = walgate_core::buffer::Buffer::default();
        walgate_core::spelling::escape::json_string(&mut quoted, text);
        parse(quoted.as_slice())
    })
}
