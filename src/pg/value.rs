//! A column's value, read where the server put it.

use std::ffi::{CStr, c_char};
use std::ops::Deref;
use std::rc::Rc;

use pgrx::pg_sys;

use super::array::Array;
use super::settings::Settings;
use super::types::{Field, Kind, Labels, RowType, Type};
use super::varlena;

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    /// A TOASTed value that the change did not touch, and that is therefore not in the WAL.
    Unchanged,
    Present(Value<'a>),
}

impl<'a> Cell<'a> {
    /// # Safety
    /// Unless null, `datum` is a value of `ty` that stays valid for `'a`. So does the memory
    /// context that is current whenever the value is read.
    #[inline]
    pub(super) unsafe fn new(mut datum: pg_sys::Datum, is_null: bool, ty: &'a Type) -> Self {
        if is_null {
            return Self::Null;
        }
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
        Self::Present(Value { datum, ty })
    }
}

/// A value that is neither null nor on disk. An element of an array may be unaligned.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    datum: pg_sys::Datum,
    ty: &'a Type,
}

/// What a value holds.
pub enum Data<'a> {
    Bool(bool),
    Integer(i64),
    Oid(u32),
    Float4(f32),
    Float8(f64),
    /// The stored form, without its varlena header.
    Numeric(&'a [u8]),
    /// In the currency's smallest unit.
    Money(i64),
    Text(&'a [u8]),
    Char(u8),
    Bytea(&'a [u8]),
    Uuid(&'a [u8; 16]),
    /// An `inet` of IPv4.
    Inet4 {
        address: [u8; 4],
        prefix: u8,
    },
    /// Days since 2000-01-01.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Microseconds since 2000-01-01.
    Timestamp(i64),
    /// Microseconds since 2000-01-01 UTC.
    TimestampTz(i64),
    Interval(Interval),
    /// As it was written. The output function drops or respells the declaration.
    Xml(&'a [u8]),
    Json(&'a [u8]),
    /// The stored form, without its varlena header.
    Jsonb(&'a [u8]),
    Enum(Label<'a>),
    Array(Array<'a>),
    Composite(Composite<'a>),
    Range(Range<'a>),
    /// Only the type's output function can read it.
    Other,
}

/// The server's own layout.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Interval {
    pub microseconds: i64,
    pub days: i32,
    pub months: i32,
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

    /// Each call decompresses a compressed value anew.
    // Inlined so that the caller's match on the result merges with this one.
    #[inline(always)]
    pub fn data(self) -> Data<'a> {
        let word = self.datum.value();
        let pointer = self.datum.cast_mut_ptr::<u8>();
        // SAFETY: the kind says how the datum is stored, and `Cell::new` vouches for `'a`.
        unsafe {
            match &self.ty.kind {
                Kind::Bool => Data::Bool(word as u8 != 0),
                Kind::Int2 => Data::Integer((word as i16).into()),
                Kind::Int4 => Data::Integer((word as i32).into()),
                Kind::Int8 => Data::Integer(word as i64),
                Kind::Oid => Data::Oid(word as u32),
                Kind::Float4 => Data::Float4(f32::from_bits(word as u32)),
                Kind::Float8 => Data::Float8(f64::from_bits(word as u64)),
                Kind::Numeric => Data::Numeric(varlena::payload(pointer)),
                Kind::Money => Data::Money(word as i64),
                Kind::Text => Data::Text(varlena::payload(pointer)),
                Kind::Char => Data::Char(word as u8),
                Kind::Bytea => Data::Bytea(varlena::payload(pointer)),
                Kind::Uuid => Data::Uuid(&*pointer.cast()),
                Kind::Inet => match *varlena::payload(pointer) {
                    [_family, prefix, a, b, c, d] => Data::Inet4 { address: [a, b, c, d], prefix },
                    _ => Data::Other,
                },
                Kind::Date => Data::Date(word as i32),
                Kind::Time => Data::Time(word as i64),
                Kind::Timestamp => Data::Timestamp(word as i64),
                Kind::TimestampTz => Data::TimestampTz(word as i64),
                Kind::Interval => Data::Interval(pointer.cast::<Interval>().read_unaligned()),
                Kind::Xml => Data::Xml(varlena::payload(pointer)),
                Kind::Json => Data::Json(varlena::payload(pointer)),
                Kind::Jsonb => Data::Jsonb(varlena::payload(pointer)),
                Kind::Enum(labels) => Data::Enum(Label { value: self, labels }),
                Kind::Array(element) => {
                    Array::new(varlena::payload(pointer), element).map_or(Data::Other, Data::Array)
                }
                Kind::Composite(row) => {
                    let row = row.get_or_init(|| self.ty.load_row_type());
                    Data::Composite(Composite { value: self, row })
                }
                Kind::Range(subtype) => {
                    Range::new(varlena::payload(pointer), subtype).map_or(Data::Other, Data::Range)
                }
                Kind::Bit | Kind::Other => Data::Other,
            }
        }
    }

    /// Calls the type's output function.
    pub fn output(self, settings: Settings) -> OutputText<'a> {
        settings.apply(self.ty.reads_path_or_locale, || {
            // SAFETY: the function is the one for the datum's type. It returns a string in the
            // current memory context.
            OutputText(unsafe {
                CStr::from_ptr(pg_sys::OutputFunctionCall(self.ty.output(), self.aligned()))
            })
        })
    }

    /// The datum as the server's functions need it. An array with a one-byte header is read in
    /// place, which leaves its elements off their alignment; those are copied.
    fn aligned(self) -> pg_sys::Datum {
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
            let copy = pg_sys::palloc(size).cast::<u8>();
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

pub struct Label<'a> {
    value: Value<'a>,
    labels: &'a Labels,
}

impl Label<'_> {
    pub fn text(&self) -> Rc<[u8]> {
        let oid = self.value.datum.value() as u32;
        let mut labels = self.labels.0.borrow_mut();
        let look_up = || Rc::from(&*self.value.output(Settings::Session));
        Rc::clone(labels.entry(oid).or_insert_with(look_up))
    }
}

pub struct Composite<'a> {
    value: Value<'a>,
    row: &'a RowType,
}

impl<'a> Composite<'a> {
    /// The fields that have not been dropped, each with its value unless that is null.
    pub fn fields(&self) -> impl Iterator<Item = (&'a Field, Option<Value<'a>>)> + use<'a> {
        let count = self.row.fields.len();
        let mut datums = vec![pg_sys::Datum::null(); count];
        let mut nulls = vec![true; count];
        // SAFETY: a composite datum is a tuple of its type's descriptor, for each of whose
        // attributes the vectors have room. Attributes added since it was stored read as null.
        unsafe {
            let header = pg_sys::pg_detoast_datum(self.value.aligned().cast_mut_ptr());
            let mut tuple = pg_sys::HeapTupleData {
                t_len: pgrx::varsize_4b(header) as u32,
                t_data: header.cast(),
                ..Default::default()
            };
            pg_sys::heap_deform_tuple(
                &mut tuple,
                self.row.descriptor,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
        }
        let cells = datums.into_iter().zip(nulls);
        (self.row.fields.iter().zip(cells)).filter_map(|(field, (datum, is_null))| {
            let field = field.as_ref()?;
            // The server flattens TOAST pointers before it nests a value.
            Some((field, (!is_null).then_some(Value { datum, ty: &field.ty })))
        })
    }
}

pub struct Range<'a> {
    /// The lower and the upper; `None` for an empty range.
    pub bounds: Option<[Bound<'a>; 2]>,
}

pub struct Bound<'a> {
    /// `None` if the range is unbounded on this side.
    pub value: Option<Value<'a>>,
    pub is_inclusive: bool,
}

impl<'a> Range<'a> {
    /// # Safety
    /// `payload` is a valid range of `subtype` less its varlena header, as for [`Cell::new`].
    unsafe fn new(payload: &'a [u8], subtype: &'a Type) -> Option<Self> {
        // The type's oid, the bounds that there are, and a byte of flags.
        let (&flags, data) = payload.get(size_of::<pg_sys::Oid>()..)?.split_last()?;
        let has = |flag: u32| u32::from(flags) & flag != 0;
        if has(pg_sys::RANGE_EMPTY) {
            return Some(Self { bounds: None });
        }
        let mut offset = 0_usize;
        let mut bound = |infinite, inclusive| {
            let mut value = None;
            if !has(infinite) {
                // Padding is zero, and a value with a one-byte header has none before it.
                if subtype.length != -1 || *data.get(offset)? == 0 {
                    offset = offset.next_multiple_of(subtype.alignment.into());
                }
                // SAFETY: a bound starts here.
                let (size, stored) = unsafe { Value::stored(data.get(offset..)?, subtype) }?;
                offset += size;
                value = Some(stored);
            }
            Some(Bound { value, is_inclusive: has(inclusive) })
        };
        let lower = bound(pg_sys::RANGE_LB_INF, pg_sys::RANGE_LB_INC)?;
        Some(Self { bounds: Some([lower, bound(pg_sys::RANGE_UB_INF, pg_sys::RANGE_UB_INC)?]) })
    }
}

impl<'a> Value<'a> {
    /// The size and the value of the element or bound that `bytes` starts with.
    ///
    /// # Safety
    /// It is of type `ty`, and as for [`Cell::new`].
    #[inline]
    pub(super) unsafe fn stored(bytes: &'a [u8], ty: &'a Type) -> Option<(usize, Self)> {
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
        Some((bytes.len(), Self { datum, ty }))
    }
}
