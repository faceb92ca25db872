//! Between a value's stored bytes and its text, under the session's settings.

use std::ffi::CStr;

use pgrx::pg_sys;
use walgate_core::buffer;
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;

use super::stored::StoredType;
use super::tuple::PlainValue;
use crate::pg::backend::encoding;
use crate::pg::backend::memory::{MemoryContext, check_stack_depth};
use crate::pg::backend::strings::c_string;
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

/// For the values of one type, or of a domain's base type.
pub struct Printer {
    base: Oid,
    ty: StoredType,
    round_trip: RoundTrip,
    output: Box<pg_sys::FmgrInfo>,
    input: Box<pg_sys::FmgrInfo>,
    input_parameter: pg_sys::Oid,
    /// Holds what the two functions cache.
    _functions: MemoryContext,
    values: MemoryContext,
}

impl Printer {
    pub fn new(catalog: Catalog, ty: Oid) -> Self {
        let functions = MemoryContext::new(c"walgate type functions");
        let mut output = Box::default();
        let mut input = Box::default();
        let mut function = pg_sys::InvalidOid;
        let mut input_parameter = pg_sys::InvalidOid;
        // SAFETY: lookups by oid. The context lives as long as the functions' information.
        let base = unsafe {
            let base = pg_sys::getBaseType(ty.into());
            pg_sys::getTypeOutputInfo(base, &mut function, &mut false);
            pg_sys::fmgr_info_cxt(function, &mut *output, functions.as_ptr());
            pg_sys::getTypeInputInfo(base, &mut function, &mut input_parameter);
            pg_sys::fmgr_info_cxt(function, &mut *input, functions.as_ptr());
            base
        };
        Self {
            base: base.to_u32(),
            ty: StoredType::new(catalog, base.to_u32()),
            round_trip: round_trip(base),
            output,
            input,
            input_parameter,
            _functions: functions,
            values: MemoryContext::new(c"walgate printed value"),
        }
    }

    pub fn is_built_in(&self) -> bool {
        self.base < pg_sys::FirstGenbkiObjectId
    }

    pub fn text(&mut self, value: &PlainValue) -> Result<Vec<u8>> {
        let text = self.values.run(|| {
            let datum = self.ty.datum(value)?;
            // SAFETY: the datum has the function's type, and the function returns a string.
            let text =
                unsafe { CStr::from_ptr(pg_sys::OutputFunctionCall(&mut *self.output, datum)) };
            buffer::copy_of(text.to_bytes())
        });
        self.values.reset();
        text
    }

    /// `None` if the text would not be read back as these bytes.
    pub fn exact_text(&mut self, value: &PlainValue) -> Result<Option<Vec<u8>>> {
        let text = self.text(value)?;
        let round_trip = self.round_trip;
        let mut reads_back = || Ok(self.parse(&text)? == *value);
        let is_exact = match round_trip {
            RoundTrip::Always => true,
            RoundTrip::Usually => reads_back()?,
            RoundTrip::Unknown => transaction::attempt(reads_back)?.unwrap_or(false),
            RoundTrip::NotTried => false,
        };
        Ok(is_exact.then_some(text))
    }

    pub fn parse(&mut self, text: &[u8]) -> Result<PlainValue<'static>> {
        let text = c_string(&encoding::made_valid(buffer::copy_of(text)?));
        // SAFETY: an input function only reads its string, and returns a value of its type.
        let value = self.values.run(|| unsafe {
            let text = text.as_ptr().cast_mut();
            self.ty.value(pg_sys::InputFunctionCall(
                &mut *self.input,
                text,
                self.input_parameter,
                -1,
            ))
        });
        self.values.reset();
        value
    }

    /// Takes a superuser's word that these are a value's stored bytes. Wrong ones could crash the
    /// server, as a superuser can in many ways.
    pub fn trust(&self, bytes: Vec<u8>) -> Result<PlainValue<'static>> {
        // SAFETY: an SQL function runs in a transaction.
        if !unsafe { pg_sys::superuser() } {
            return Err(Error::Denied("to restore a value from its stored bytes".into()));
        }
        // SAFETY: the superuser's word. The length is checked below.
        let value = unsafe { PlainValue::new(bytes.into()) };
        self.values.run(|| self.ty.datum(&value)).map(|_| value)
    }
}
