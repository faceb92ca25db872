//! What a value holds, read from its stored form.

use std::cell::RefCell;
use std::rc::Rc;

use pgrx::pg_sys;

use super::array::Array;
use super::types::{CompositeField, Kind, Labels, RowType, Type};
use super::value::Value;
use super::varlena;
use super::zone::Offsets;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::catalog::settings::Settings;

pub enum Data<'a> {
    Bool(bool),
    Integer(i64),
    Oid(u32),
    Float4(f32),
    Float8(f64),
    /// The stored form, without its varlena header.
    Numeric(&'a [u8]),
    /// In the currency's smallest unit.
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
    /// Microseconds since 2000-01-01 UTC, and the session time zone's offsets.
    TimestampTz(i64, &'a RefCell<Offsets>),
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

impl<'a> Value<'a> {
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
                Kind::Numeric | Kind::Jsonb | Kind::Inet | Kind::Range(_)
                    if !self.ty.reads_private_forms =>
                {
                    Data::Other
                }
                Kind::Numeric => Data::Numeric(varlena::payload(pointer, self.memory)),
                Kind::Text => Data::Text(varlena::payload(pointer, self.memory)),
                Kind::Char => Data::Char(word as u8),
                Kind::Bytea => Data::Bytea(varlena::payload(pointer, self.memory)),
                Kind::Uuid => Data::Uuid(&*pointer.cast()),
                Kind::Inet => match *varlena::payload(pointer, self.memory) {
                    [_family, prefix, a, b, c, d] => Data::Inet4 { address: [a, b, c, d], prefix },
                    _ => Data::Other,
                },
                Kind::Date => Data::Date(word as i32),
                Kind::Time => Data::Time(word as i64),
                Kind::Timestamp => Data::Timestamp(word as i64),
                Kind::TimestampTz(offsets) => Data::TimestampTz(word as i64, offsets),
                Kind::Interval => Data::Interval(pointer.cast::<Interval>().read_unaligned()),
                Kind::Xml => Data::Xml(varlena::payload(pointer, self.memory)),
                Kind::Json => Data::Json(varlena::payload(pointer, self.memory)),
                Kind::Jsonb => Data::Jsonb(varlena::payload(pointer, self.memory)),
                Kind::Enum(labels) => Data::Enum(Label { value: self, labels }),
                Kind::Array(element) => {
                    Array::new(varlena::payload(pointer, self.memory), element, self.memory)
                        .map_or(Data::Other, Data::Array)
                }
                Kind::Composite(row) => {
                    let row = row.get_or_init(|| self.ty.load_row_type(self.catalog()));
                    Data::Composite(Composite { value: self, row })
                }
                Kind::Range(subtype) => {
                    Range::new(varlena::payload(pointer, self.memory), subtype, self.memory)
                        .map_or(Data::Other, Data::Range)
                }
                Kind::Bit | Kind::Money | Kind::Other => Data::Other,
            }
        }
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
    pub fn fields(
        &self,
    ) -> impl Iterator<Item = (&'a CompositeField, Option<Value<'a>>)> + use<'a> {
        let count = self.row.fields.len();
        let memory = self.value.memory;
        let mut datums = vec![pg_sys::Datum::null(); count];
        let mut nulls = vec![true; count];
        // SAFETY: a composite datum is a tuple of its type's descriptor, for each of whose
        // attributes the vectors have room. Attributes added since it was stored read as null.
        unsafe {
            let header =
                memory.run(|| pg_sys::pg_detoast_datum(self.value.aligned().cast_mut_ptr()));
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
        (self.row.fields.iter().zip(cells)).filter_map(move |(field, (datum, is_null))| {
            let field = field.as_ref()?;
            // The server flattens TOAST pointers before it nests a value.
            Some((field, (!is_null).then_some(Value { datum, ty: &field.ty, memory })))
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
    /// `payload` is a valid range of `subtype` less its varlena header, as for [`super::value::Cell::new`].
    unsafe fn new(payload: &'a [u8], subtype: &'a Type, memory: &'a MemoryContext) -> Option<Self> {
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
                let (size, stored) =
                    unsafe { Value::stored(data.get(offset..)?, subtype, memory) }?;
                offset += size;
                value = Some(stored);
            }
            Some(Bound { value, is_inclusive: has(inclusive) })
        };
        let lower = bound(pg_sys::RANGE_LB_INF, pg_sys::RANGE_LB_INC)?;
        Some(Self { bounds: Some([lower, bound(pg_sys::RANGE_UB_INF, pg_sys::RANGE_UB_INC)?]) })
    }
}
