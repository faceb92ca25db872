//! The result of a set-returning function, which spills to disk beyond `work_mem`.

use std::ffi::CStr;
use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, TableName, Timestamp, Xid};

use super::arguments::Call;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::strings::c_string;
use crate::pg::datum::row_type::{RowType, TableRow};
use crate::pg::internals::fast::jsonb_object::JsonbObject;

const MOST_COLUMNS: usize = 13;

/// One value of a row. Text is in the database's encoding.
#[derive(Clone, Copy)]
pub enum Field<'a> {
    Null,
    Boolean(bool),
    Count(u64),
    Float(f64),
    Xid(Xid),
    Lsn(Lsn),
    Time(Timestamp),
    /// For a `text` or a `bytea` column.
    Bytes(&'a [u8]),
    /// Text that names the table in SQL.
    Table(&'a TableName),
    /// The text form of a value of the column's type.
    Literal(&'a [u8]),
    Jsonb(&'a JsonbObject),
    Row(&'a RowType, &'a TableRow<'a>),
}

pub struct ResultRows<'call> {
    store: *mut pg_sys::Tuplestorestate,
    descriptor: pg_sys::TupleDesc,
    types: Vec<pg_sys::Oid>,
    scratch: MemoryContext,
    call: PhantomData<&'call Call>,
}

impl Call {
    /// Makes the call return a set: the rows that are pushed before it ends.
    pub fn rows(&self) -> Result<ResultRows<'_>> {
        // SAFETY: the call is in progress. What is handed to the executor is in the query's memory.
        unsafe {
            let result = (*self.0).resultinfo.cast::<pg_sys::ReturnSetInfo>().as_mut();
            let result = result.filter(|result| {
                result.type_ == pg_sys::NodeTag::T_ReturnSetInfo
                    && allows(result, pg_sys::SetFunctionReturnMode::SFRM_Materialize)
                    && !result.expectedDesc.is_null()
            });
            let result = result.ok_or(Error::MismatchedDeclaration)?;
            let is_random = allows(result, pg_sys::SetFunctionReturnMode::SFRM_Materialize_Random);
            let caller = pg_sys::MemoryContextSwitchTo((*result.econtext).ecxt_per_query_memory);
            result.setDesc = pg_sys::CreateTupleDescCopy(result.expectedDesc);
            result.setResult = pg_sys::tuplestore_begin_heap(is_random, false, pg_sys::work_mem);
            result.returnMode = pg_sys::SetFunctionReturnMode::SFRM_Materialize;
            pg_sys::MemoryContextSwitchTo(caller);
            let columns = 1..=(*result.setDesc).natts;
            Ok(ResultRows {
                store: result.setResult,
                descriptor: result.setDesc,
                types: columns
                    .map(|column| pg_sys::SPI_gettypeid(result.setDesc, column))
                    .collect(),
                scratch: MemoryContext::new(c"walgate result row"),
                call: PhantomData,
            })
        }
    }
}

fn allows(result: &pg_sys::ReturnSetInfo, mode: pg_sys::SetFunctionReturnMode::Type) -> bool {
    result.allowedModes & mode as i32 != 0
}

impl ResultRows<'_> {
    /// For the executor to fill, with the rows' type.
    pub(in crate::pg) fn store(&self) -> (*mut pg_sys::Tuplestorestate, pg_sys::TupleDesc) {
        (self.store, self.descriptor)
    }

    /// For a function that returns rows of this type.
    pub fn push_row(&mut self, ty: &RowType, row: &TableRow) -> Result<()> {
        if row.values.len() != self.types.len() {
            return Err(Error::MismatchedDeclaration);
        }
        let pushed = self.scratch.run(|| {
            let tuple = ty.tuple(row)?;
            // SAFETY: the store copies the tuple, which has the attributes that the executor expects.
            unsafe { pg_sys::tuplestore_puttuple(self.store, tuple) };
            Ok(())
        });
        self.scratch.reset();
        pushed
    }

    /// How many columns the function is declared with.
    pub fn width(&self) -> usize {
        self.types.len()
    }

    pub fn push(&mut self, fields: &[Field]) -> Result<()> {
        if fields.len() != self.types.len() || fields.len() > MOST_COLUMNS {
            return Err(Error::MismatchedDeclaration);
        }
        let pushed = self.scratch.run(|| {
            let (mut values, mut nulls) = ([Datum::null(); MOST_COLUMNS], [true; MOST_COLUMNS]);
            for (at, (field, &type_oid)) in fields.iter().zip(&self.types).enumerate() {
                if !matches!(field, Field::Null) {
                    (values[at], nulls[at]) = (field.as_datum(type_oid)?, false);
                }
            }
            // SAFETY: each value has its column's type, and the store copies it.
            unsafe {
                let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
                pg_sys::tuplestore_putvalues(self.store, self.descriptor, values, nulls);
            }
            Ok(())
        });
        self.scratch.reset();
        pushed
    }
}

impl Field<'_> {
    /// The value in the current memory context, if it is one of this type.
    fn as_datum(self, type_oid: pg_sys::Oid) -> Result<Datum> {
        Ok(match (self, type_oid) {
            (Self::Boolean(value), pg_sys::BOOLOID) => value.into(),
            (Self::Count(count), pg_sys::INT8OID) => count.into(),
            (Self::Float(value), pg_sys::FLOAT8OID) => value.to_bits().into(),
            (Self::Xid(xid), pg_sys::XIDOID) => xid.into(),
            (Self::Lsn(lsn), pg_sys::PG_LSNOID) => lsn.0.into(),
            (Self::Time(time), pg_sys::TIMESTAMPTZOID) => time.0.into(),
            (Self::Bytes(bytes), pg_sys::TEXTOID | pg_sys::BYTEAOID) => varlena(bytes),
            (Self::Table(name), pg_sys::TEXTOID) => {
                let (schema, table) = (c_string(&name.schema), c_string(&name.table));
                // SAFETY: the server takes and returns C strings.
                let quoted = unsafe {
                    CStr::from_ptr(pg_sys::quote_qualified_identifier(
                        schema.as_ptr(),
                        table.as_ptr(),
                    ))
                };
                varlena(quoted.to_bytes())
            }
            (Self::Row(ty, row), _) if ty.oid() == type_oid => {
                let tuple = ty.tuple(row)?;
                // SAFETY: a tuple that has just been formed is a datum of its row type.
                unsafe { (*tuple).t_data.into() }
            }
            (Self::Jsonb(object), pg_sys::JSONBOID) => object.datum()?,
            (Self::Literal(text), _) => {
                let (mut input, mut parameter) = (pg_sys::InvalidOid, pg_sys::InvalidOid);
                let text = c_string(text);
                // SAFETY: an input function takes any C string, and only reads it.
                unsafe {
                    pg_sys::getTypeInputInfo(type_oid, &mut input, &mut parameter);
                    pg_sys::OidInputFunctionCall(input, text.as_ptr().cast_mut(), parameter, -1)
                }
            }
            _ => return Err(Error::MismatchedDeclaration),
        })
    }
}

fn varlena(bytes: &[u8]) -> Datum {
    // The server refuses to allocate a gigabyte, before it copies anything.
    let length = bytes.len().min(1 << 30) as i32;
    // SAFETY: the server reads no more than `length` bytes.
    unsafe { pg_sys::cstring_to_text_with_len(bytes.as_ptr().cast(), length) }.into()
}
