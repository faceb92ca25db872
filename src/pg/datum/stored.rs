//! Values as their stored bytes, without a varlena's header: their text, and rows made of them.
//!
//! The bytes come from this server's own WAL and tables, under the type that the catalog gives their
//! column. Their length is checked here. Their content is trusted, as the server trusts a page.

use std::ffi::CStr;
use std::slice;

use pgrx::pg_sys::{self, Datum};
use walgate_core::buffer;
use walgate_core::error::{Error, Result};
use walgate_core::heap::tuple::varlena_header;
use walgate_core::model::Oid;

use crate::pg::backend::memory::{MemoryContext, check_stack_depth};
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;

/// Whether the input function gives back the very bytes that the output function was given.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RoundTrip {
    Always,
    /// Each value is tried.
    Usually,
    /// Each value is tried, and the input function may raise an error.
    Unknown,
    /// It would run a domain's checks, which are the table owner's code.
    NotTried,
}

/// A type, or the base type of a domain.
pub struct StoredType {
    pub oid: Oid,
    length: i16,
    is_by_value: bool,
    round_trip: RoundTrip,
}

impl StoredType {
    pub fn new(_: Catalog, ty: Oid) -> Self {
        let (mut length, mut is_by_value) = (0, false);
        // SAFETY: lookups by oid.
        unsafe {
            let base = pg_sys::getBaseType(ty.into());
            pg_sys::get_typlenbyval(base, &mut length, &mut is_by_value);
            Self { oid: base.to_u32(), length, is_by_value, round_trip: round_trip(base) }
        }
    }

    /// The value in the current memory context.
    pub(in crate::pg) fn datum(&self, bytes: &[u8]) -> Result<Datum> {
        if self.length >= 0 && bytes.len() != self.length as usize {
            return Err(Error::UnreadableWal(
                "a stored value does not have its type's length".into(),
            ));
        }
        Ok(match (self.is_by_value, bytes) {
            (true, &[a]) => i8::from_ne_bytes([a]).into(),
            (true, &[a, b]) => i16::from_ne_bytes([a, b]).into(),
            (true, &[a, b, c, d]) => i32::from_ne_bytes([a, b, c, d]).into(),
            (true, _) => {
                i64::from_ne_bytes(bytes.first_chunk().copied().unwrap_or_default()).into()
            }
            _ if self.length >= 0 => allocated(&[], bytes).into(),
            _ => allocated(&varlena_header(bytes.len(), false), bytes).into(),
        })
    }

    /// # Safety
    /// `datum` has this type.
    unsafe fn has_bytes(&self, datum: Datum, bytes: &[u8]) -> bool {
        // SAFETY: the caller's promise. A varlena's header gives its size.
        unsafe {
            if self.is_by_value {
                let bits = u64::MAX >> (64 - 8 * self.length);
                self.datum(bytes).is_ok_and(|own| (own.value() ^ datum.value()) as u64 & bits == 0)
            } else if self.length >= 0 {
                slice::from_raw_parts(datum.cast_mut_ptr::<u8>(), self.length as usize) == bytes
            } else {
                pgrx::varlena_to_byte_slice(pg_sys::pg_detoast_datum(datum.cast_mut_ptr())) == bytes
            }
        }
    }
}

fn allocated(header: &[u8], bytes: &[u8]) -> *mut u8 {
    // SAFETY: the server refuses a gigabyte, and otherwise gives aligned room for both parts.
    unsafe {
        let copy = pg_sys::palloc(header.len() + bytes.len()).cast::<u8>();
        copy.copy_from(header.as_ptr(), header.len());
        copy.add(header.len()).copy_from(bytes.as_ptr(), bytes.len());
        copy
    }
}

fn round_trip(ty: pg_sys::Oid) -> RoundTrip {
    use pg_sys::{
        BOOLOID, BPCHAROID, BYTEAOID, DATEOID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID,
    };
    use pg_sys::{
        JSONBOID, NUMERICOID, TEXTOID, TIMESTAMPOID, TIMESTAMPTZOID, UUIDOID, VARCHAROID,
    };
    match ty {
        BOOLOID | INT2OID | INT4OID | INT8OID | TEXTOID | VARCHAROID | BPCHAROID | BYTEAOID => {
            RoundTrip::Always
        }
        UUIDOID | DATEOID | TIMESTAMPOID | TIMESTAMPTZOID => RoundTrip::Always,
        NUMERICOID | FLOAT4OID | FLOAT8OID | JSONBOID => RoundTrip::Usually,
        _ if has_domain(ty) => RoundTrip::NotTried,
        _ => RoundTrip::Unknown,
    }
}

fn has_domain(ty: pg_sys::Oid) -> bool {
    check_stack_depth();
    // SAFETY: lookups by oid. The descriptor is a copy.
    let parts = unsafe {
        match pg_sys::get_typtype(ty) as u8 {
            pg_sys::TYPTYPE_DOMAIN => return true,
            pg_sys::TYPTYPE_COMPOSITE => {
                let fields = pgrx::PgTupleDesc::from_pg_unchecked(
                    pg_sys::lookup_rowtype_tupdesc_copy(ty, -1),
                );
                fields.iter().map(|field| field.atttypid).collect()
            }
            pg_sys::TYPTYPE_RANGE => vec![pg_sys::get_range_subtype(ty)],
            pg_sys::TYPTYPE_MULTIRANGE => vec![pg_sys::get_multirange_range(ty)],
            _ => vec![pg_sys::get_element_type(ty)],
        }
    };
    parts.into_iter().any(|part| part != pg_sys::InvalidOid && has_domain(part))
}

/// Turns the values of one type into text, under the session's settings.
pub struct Printer {
    pub ty: StoredType,
    output: Box<pg_sys::FmgrInfo>,
    input: Box<pg_sys::FmgrInfo>,
    input_parameter: pg_sys::Oid,
    /// Holds what the two functions cache.
    _functions: MemoryContext,
    values: MemoryContext,
}

impl Printer {
    pub fn new(catalog: Catalog, ty: Oid) -> Self {
        let (ty, functions) =
            (StoredType::new(catalog, ty), MemoryContext::new(c"walgate type functions"));
        let (mut output, mut input) = (Box::default(), Box::default());
        let (mut function, mut input_parameter) = (pg_sys::InvalidOid, pg_sys::InvalidOid);
        // SAFETY: lookups by oid. The context lives as long as the functions' information.
        unsafe {
            pg_sys::getTypeOutputInfo(ty.oid.into(), &mut function, &mut false);
            pg_sys::fmgr_info_cxt(function, &mut *output, functions.as_ptr());
            pg_sys::getTypeInputInfo(ty.oid.into(), &mut function, &mut input_parameter);
            pg_sys::fmgr_info_cxt(function, &mut *input, functions.as_ptr());
        }
        let values = MemoryContext::new(c"walgate printed value");
        Self { ty, output, input, input_parameter, _functions: functions, values }
    }

    pub fn text(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.print(bytes, |_, _| Ok(true)).map(Option::unwrap_or_default)
    }

    /// `None` if the text would not be read back as these bytes.
    pub fn exact_text(&mut self, bytes: &[u8]) -> Result<Option<Vec<u8>>> {
        let (input, parameter) = (&raw mut *self.input, self.input_parameter);
        self.print(bytes, |ty, text| {
            // SAFETY: an input function only reads its string, and returns a value of its type.
            let reads_back = || unsafe {
                Ok(ty.has_bytes(
                    pg_sys::InputFunctionCall(input, text.as_ptr().cast_mut(), parameter, -1),
                    bytes,
                ))
            };
            match ty.round_trip {
                RoundTrip::Always => Ok(true),
                RoundTrip::Usually => reads_back(),
                RoundTrip::Unknown => Ok(transaction::attempt(reads_back)?.unwrap_or(false)),
                RoundTrip::NotTried => Ok(false),
            }
        })
    }

    fn print(
        &mut self,
        bytes: &[u8],
        accepts: impl FnOnce(&StoredType, &CStr) -> Result<bool>,
    ) -> Result<Option<Vec<u8>>> {
        let text = self.values.run(|| {
            let datum = self.ty.datum(bytes)?;
            // SAFETY: the datum has the function's type, and the function returns a string.
            let text =
                unsafe { CStr::from_ptr(pg_sys::OutputFunctionCall(&mut *self.output, datum)) };
            accepts(&self.ty, text)?.then(|| buffer::copy_of(text.to_bytes())).transpose()
        });
        self.values.reset();
        text
    }
}

/// `bytes` is what follows the header of a compressed varlena.
pub fn decompress(bytes: &[u8]) -> Result<Vec<u8>> {
    // SAFETY: the copy has a compressed value's header. The server checks the rest as it reads it.
    unsafe {
        let compressed = allocated(&varlena_header(bytes.len(), true), bytes);
        let plain = pg_sys::pg_detoast_datum(compressed.cast());
        let result = buffer::copy_of(pgrx::varlena_to_byte_slice(plain));
        pg_sys::pfree(plain.cast());
        pg_sys::pfree(compressed.cast());
        result
    }
}

/// A table's row type.
pub struct RowType {
    descriptor: pg_sys::TupleDesc,
    /// `None` for a dropped column.
    columns: Vec<Option<StoredType>>,
    _memory: MemoryContext,
}

impl RowType {
    pub fn new(catalog: Catalog, ty: Oid) -> Self {
        let memory = MemoryContext::new(c"walgate row type");
        // SAFETY: the server raises an error for a type that is not a row's. The copy is in `memory`.
        unsafe {
            let descriptor = memory.run(|| pg_sys::lookup_rowtype_tupdesc_copy(ty.into(), -1));
            let column = |it: &pg_sys::FormData_pg_attribute| {
                (!it.attisdropped).then(|| StoredType::new(catalog, it.atttypid.to_u32()))
            };
            let columns =
                pgrx::PgTupleDesc::from_pg_unchecked(descriptor).iter().map(column).collect();
            Self { descriptor, columns, _memory: memory }
        }
    }

    pub(in crate::pg) fn oid(&self) -> pg_sys::Oid {
        // SAFETY: the descriptor lives as long as `self`.
        unsafe { (*self.descriptor).tdtypeid }
    }

    /// The row in the current memory context. `values` has one for each attribute, dropped or not.
    pub(in crate::pg) fn tuple(&self, values: &[Option<Vec<u8>>]) -> Result<pg_sys::HeapTuple> {
        let (mut datums, mut nulls) =
            (vec![Datum::null(); self.columns.len()], vec![true; self.columns.len()]);
        for (at, column) in self.columns.iter().zip(values).enumerate() {
            if let (Some(ty), Some(bytes)) = column {
                (datums[at], nulls[at]) = (ty.datum(bytes)?, false);
            }
        }
        // SAFETY: there is a datum of the right type, or a null, for each attribute.
        Ok(unsafe {
            pg_sys::heap_form_tuple(self.descriptor, datums.as_mut_ptr(), nulls.as_mut_ptr())
        })
    }
}
