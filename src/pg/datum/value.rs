//! A column's value, read where the server put it.

use std::ffi::{CStr, c_char};
use std::ops::Deref;

use pgrx::pg_sys;

use super::types::Type;
use super::varlena;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::settings::Settings;

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    /// A TOASTed value that the change did not touch, and that is therefore not in the WAL.
    Unchanged,
    /// A value that is larger than `max-value-size`.
    Omitted,
    Present(Value<'a>),
}

impl<'a> Cell<'a> {
    /// # Safety
    /// `datum` is a value of `ty` that stays valid for `'a`, and a transaction stays open as long.
    #[inline]
    pub(in crate::pg) unsafe fn new(
        mut datum: pg_sys::Datum,
        ty: &'a Type,
        memory: &'a MemoryContext,
    ) -> Self {
        if ty.length == -1 {
            // SAFETY: a datum of a varlena type points to one.
            unsafe {
                let pointer = varlena::resolve(datum.cast_mut_ptr());
                // The TOAST table may have been vacuumed since, so this is never followed.
                if varlena::is_on_disk(pointer) {
                    return Self::Unchanged;
                }
                datum = pointer.into();
            }
        }
        Self::Present(Value { datum, ty, memory })
    }
}

/// A value that is neither null nor on disk. An element of an array may be unaligned.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub(super) datum: pg_sys::Datum,
    pub(super) ty: &'a Type,
    /// Takes what reading the value allocates, such as its decompressed form.
    pub(super) memory: &'a MemoryContext,
}

// Eight-byte types are read from the datum itself.
const _: () = assert!(size_of::<pg_sys::Datum>() == 8);

impl<'a> Value<'a> {
    #[inline]
    pub fn ty(self) -> &'a Type {
        self.ty
    }

    /// The bytes that the value takes uncompressed, without its header. Nothing is decompressed.
    pub fn size(self) -> usize {
        if self.ty.length != -1 {
            return usize::try_from(self.ty.length).unwrap_or(0);
        }
        // SAFETY: the datum is a varlena. A compressed one records its raw size.
        unsafe {
            match varlena::plain_payload(self.datum.cast_mut_ptr()) {
                Some(payload) => payload.len(),
                None => pg_sys::toast_raw_datum_size(self.datum) - varlena::HEADER_SIZE,
            }
        }
    }

    /// Whether the two are stored alike, once they are decompressed.
    pub fn is_identical(self, other: Self) -> bool {
        unsafe extern "C-unwind" {
            fn datum_image_eq(
                a: pg_sys::Datum,
                b: pg_sys::Datum,
                by_value: bool,
                length: i32,
            ) -> bool;
        }
        // SAFETY: both are values of this type, and neither is on disk.
        let compare = || unsafe {
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                datum_image_eq(self.datum, other.datum, self.ty.by_value, self.ty.length.into())
            })
        };
        self.ty.oid == other.ty.oid && self.memory.run(compare)
    }

    /// Calls the type's output function.
    pub fn output(self, settings: Settings) -> OutputText<'a> {
        let catalog = self.catalog();
        let (function, datum) = (self.ty.output(catalog), self.aligned());
        let call = || {
            // SAFETY: the function is the one for the datum's type. It returns a string in the
            // current memory context, which is borrowed for `'a`.
            OutputText(unsafe { CStr::from_ptr(pg_sys::OutputFunctionCall(function, datum)) })
        };
        self.memory.run(|| settings.apply(self.ty.reads_path_or_locale.then_some(catalog), call))
    }

    pub(super) fn catalog(self) -> Catalog<'a> {
        // SAFETY: `Cell::new` was promised this.
        unsafe { Catalog::assume_open() }
    }

    /// The datum as the server's functions need it. An array with a one-byte header is read in
    /// place, which leaves its elements off their alignment; those are copied.
    pub(in crate::pg) fn aligned(self) -> pg_sys::Datum {
        if self.ty.by_value || self.datum.value().is_multiple_of(self.ty.alignment.into()) {
            return self.datum;
        }
        let pointer = self.datum.cast_mut_ptr::<u8>();
        // SAFETY: the datum points to a value of `size` bytes, and so does the copy.
        unsafe {
            let size = match usize::try_from(self.ty.length) {
                Ok(size) => size,
                Err(_) => match varlena::plain_payload(pointer) {
                    Some(payload) => payload.as_ptr_range().end.offset_from_unsigned(pointer),
                    None => return self.datum,
                },
            };
            let copy = pg_sys::MemoryContextAlloc(self.memory.as_ptr(), size).cast::<u8>();
            copy.copy_from_nonoverlapping(pointer, size);
            copy.into()
        }
    }
}

/// An output function's result. It is freed at once, since an array may need millions.
pub struct OutputText<'a>(&'a CStr);

impl Deref for OutputText<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.to_bytes()
    }
}

impl Drop for OutputText<'_> {
    fn drop(&mut self) {
        // SAFETY: output functions return an allocation of its own, which COPY and the array
        // functions free too.
        unsafe { pg_sys::pfree(self.0.as_ptr().cast::<c_char>().cast_mut().cast()) };
    }
}

impl<'a> Value<'a> {
    /// What stands in for a column in the rows that are older than it. `ty` must be the column's type.
    pub fn missing(
        attribute: &'a walgate_core::schema::Column,
        ty: &'a Type,
        memory: &'a MemoryContext,
        _: Catalog<'a>,
    ) -> Option<Self> {
        let bytes = attribute.missing.as_deref().filter(|_| attribute.ty.oid == ty.oid)?;
        // SAFETY: the catalog has these bytes as a value of this type.
        unsafe { Self::stored(bytes, ty, memory) }.map(|(_, value)| value)
    }

    /// The size and the value of the element or bound that `bytes` starts with.
    ///
    /// # Safety
    /// It is of type `ty`, and as for [`Cell::new`].
    #[inline]
    pub(super) unsafe fn stored(
        bytes: &'a [u8],
        ty: &'a Type,
        memory: &'a MemoryContext,
    ) -> Option<(usize, Self)> {
        let bytes = match ty.length {
            -1 => &bytes[..varlena::split_plain(bytes)?.0],
            length => bytes.get(..usize::try_from(length).ok()?)?,
        };
        let datum = match *bytes {
            _ if !ty.by_value => pg_sys::Datum::from(bytes.as_ptr()),
            [a] => (a as i8).into(),
            [a, b] => i16::from_ne_bytes([a, b]).into(),
            [a, b, c, d] => i32::from_ne_bytes([a, b, c, d]).into(),
            _ => i64::from_ne_bytes(*bytes.first_chunk()?).into(),
        };
        Some((bytes.len(), Self { datum, ty, memory }))
    }
}
