//! Exact arithmetic on the stored values of a column.

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::schema::Declared;

use super::stored::StoredType;
use super::tuple::PlainValue;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::catalog::Catalog;

/// The oids of `numeric_add`, `numeric_sub` and the cast to a precision.
const NUMERIC_ADD: u32 = 1724;
const NUMERIC_SUBTRACT: u32 = 1725;
const NUMERIC_FIT: u32 = 1703;
/// The bits that a numeric's header has if it is NaN or infinite.
const NUMERIC_SPECIAL: u16 = 0xC000;

#[derive(Clone, Copy)]
pub enum Counter {
    /// Of this many bytes.
    Integer(usize),
    Numeric {
        ty: StoredType,
        typmod: i32,
    },
}

impl Counter {
    pub const TYPES: &str = "smallint, integer, bigint, numeric or money";

    /// `None` unless the type, or a domain's base type, is one of [`Self::TYPES`].
    pub fn of(catalog: Catalog, declared: Declared) -> Option<Self> {
        let mut typmod = declared.typmod;
        // SAFETY: a lookup by oid.
        match unsafe { pg_sys::getBaseTypeAndTypmod(declared.oid.into(), &mut typmod) } {
            pg_sys::INT2OID => Some(Self::Integer(2)),
            pg_sys::INT4OID => Some(Self::Integer(4)),
            pg_sys::INT8OID | pg_sys::MONEYOID => Some(Self::Integer(8)),
            pg_sys::NUMERICOID => {
                Some(Self::Numeric { ty: StoredType::new(catalog, declared.oid), typmod })
            }
            _ => None,
        }
    }

    /// Whether a difference can be taken with this value, which is one of the column's.
    pub fn is_finite(self, value: &PlainValue) -> bool {
        let header = value.bytes().first_chunk().map(|it| u16::from_ne_bytes(*it));
        matches!(self, Self::Integer(_))
            || header.is_some_and(|it| it & NUMERIC_SPECIAL != NUMERIC_SPECIAL)
    }

    /// `value - from + to`, of three of the column's values. `None` if one is null or is not finite.
    pub fn shift(self, values: [Option<&PlainValue>; 3]) -> Result<Option<PlainValue<'static>>> {
        let [Some(value), Some(from), Some(to)] =
            values.map(|it| it.filter(|it| self.is_finite(it)))
        else {
            return Ok(None);
        };
        match self {
            _ if value == from => Ok(Some(to.clone().into_owned())),
            Self::Integer(width) => {
                let [value, from, to] = [value, from, to].map(|it| i128::from(integer(it)));
                let sum = value - from + to;
                let bytes = match width {
                    2 => i16::try_from(sum).map(|it| it.to_ne_bytes().to_vec()),
                    4 => i32::try_from(sum).map(|it| it.to_ne_bytes().to_vec()),
                    _ => i64::try_from(sum).map(|it| it.to_ne_bytes().to_vec()),
                };
                let message = "a counter would be out of its type's range".into();
                let bytes =
                    bytes.or(Err(Error::refusal("22003", message, "Nothing was changed.")))?;
                // SAFETY: any bytes of this length are an integer.
                Ok(Some(unsafe { PlainValue::new(bytes.into()) }))
            }
            // SAFETY: each function takes and returns numerics, and the cast also takes a typmod.
            Self::Numeric { ty, typmod } => MemoryContext::new(c"walgate counter").run(|| unsafe {
                let call = |function: u32, a, b| {
                    pg_sys::OidFunctionCall2Coll(function.into(), pg_sys::InvalidOid, a, b)
                };
                let rest = call(NUMERIC_SUBTRACT, ty.datum(value)?, ty.datum(from)?);
                let sum = call(NUMERIC_ADD, rest, ty.datum(to)?);
                ty.value(call(NUMERIC_FIT, sum, typmod.into())).map(Some)
            }),
        }
    }
}

/// Of a `smallint`, an `integer` or a `bigint`.
pub fn integer(value: &PlainValue) -> i64 {
    match *value.bytes() {
        [a, b] => i16::from_ne_bytes([a, b]).into(),
        [a, b, c, d] => i32::from_ne_bytes([a, b, c, d]).into(),
        ref bytes => i64::from_ne_bytes(bytes.first_chunk().copied().unwrap_or_default()),
    }
}
