//! Between a datum and its stored bytes.

use std::borrow::Cow;
use std::slice;

use pgrx::pg_sys::{self, Datum};
use walgate_core::buffer;
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::wal::tuple::varlena_header;

use super::tuple::{PlainValue, allocated};
use crate::pg::catalog::Catalog;

/// How a type's values are passed.
#[derive(Clone, Copy)]
pub struct StoredType {
    length: i16,
    is_by_value: bool,
}

impl StoredType {
    pub fn new(_: Catalog, ty: Oid) -> Self {
        let mut found = Self { length: 0, is_by_value: false };
        // SAFETY: a lookup by oid.
        unsafe { pg_sys::get_typlenbyval(ty.into(), &mut found.length, &mut found.is_by_value) };
        found
    }

    pub(in crate::pg) fn of(attribute: &pg_sys::FormData_pg_attribute) -> Self {
        Self { length: attribute.attlen, is_by_value: attribute.attbyval }
    }

    /// The value in the current memory context. The caller has read it from a column of this type.
    #[inline]
    pub(in crate::pg) fn datum(self, value: &PlainValue) -> Result<Datum> {
        let bytes = value.bytes();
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

    /// Runs `f` on the datum's own bytes. It may leave a copy in the current memory context.
    ///
    /// # Safety
    /// `datum` has this type.
    #[inline]
    pub(in crate::pg) unsafe fn with_bytes<R>(self, datum: Datum, f: impl FnOnce(&[u8]) -> R) -> R {
        let word = datum.value();
        // SAFETY: the caller's promise. A varlena's header gives its size.
        unsafe {
            match (self.is_by_value, self.length) {
                (true, 1) => f(&[word as u8]),
                (true, 2) => f(&(word as u16).to_ne_bytes()),
                (true, 4) => f(&(word as u32).to_ne_bytes()),
                (true, _) => f(&word.to_ne_bytes()),
                (false, 0..) => {
                    f(slice::from_raw_parts(datum.cast_mut_ptr(), self.length as usize))
                }
                _ => {
                    let plain = pg_sys::pg_detoast_datum_packed(datum.cast_mut_ptr());
                    f(pgrx::varlena_to_byte_slice(plain))
                }
            }
        }
    }

    /// # Safety
    /// `datum` has this type.
    pub(in crate::pg) unsafe fn value(self, datum: Datum) -> Result<PlainValue<'static>> {
        // SAFETY: the caller's promise.
        unsafe { Ok(PlainValue::new(Cow::Owned(self.with_bytes(datum, buffer::copy_of)?))) }
    }
}
