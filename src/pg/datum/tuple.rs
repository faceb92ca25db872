//! Tuples and values as this server has stored them.
//!
//! The server's functions trust such bytes as they trust a page. So these types can be made only from
//! the WAL, from a table, from a datum, or from each other, and never from any bytes.

use std::borrow::Cow;

use pgrx::pg_sys;
use walgate_core::buffer;
use walgate_core::error::Result;
use walgate_core::model::Oid;
use walgate_core::schema::Column;
use walgate_core::store::backfill::Part;
use walgate_core::wal::tuple::{self, Layout, Pointer, Stored, UNLOGGED, varlena_header};

/// In the form that `walgate_core::wal::tuple` reads.
#[derive(Clone, Copy)]
pub struct StoredTuple<'a>(&'a [u8]);

#[derive(Clone, Default)]
pub struct OwnedTuple(Vec<u8>);

/// One of a tuple's values. It may be compressed, or be only a pointer into a TOAST table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StoredValue<'a>(Stored<'a>);

/// A value's own bytes, without a varlena's header.
#[derive(Clone, PartialEq, Eq)]
pub struct PlainValue<'a>(Cow<'a, [u8]>);

pub enum Unpacked<'a> {
    Value(PlainValue<'a>),
    Toasted(Pointer),
}

impl<'a> StoredTuple<'a> {
    /// # Safety
    /// This server has written the bytes as a tuple.
    #[inline]
    pub(in crate::pg) unsafe fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// # Safety
    /// The tuple is valid, and stays in place while it is borrowed.
    #[inline]
    pub(in crate::pg) unsafe fn of(tuple: &'a pg_sys::HeapTupleData) -> Self {
        // SAFETY: a tuple has `t_len` bytes, which include its header. Other processes change only the
        // part of the header that is left out here, and hint bits.
        let whole =
            unsafe { std::slice::from_raw_parts(tuple.t_data.cast(), tuple.t_len as usize) };
        Self(&whole[UNLOGGED..])
    }

    /// The rows of a backfill's part, each with its table. Only a checked file gives such a part, and
    /// the tuples were copied there from the table.
    pub fn in_part(part: &'a Part) -> impl Iterator<Item = (Oid, Self)> {
        part.rows().filter_map(|(table, whole)| Some((table, Self(whole.get(UNLOGGED..)?))))
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// A copy that the server can read, in the current memory context.
    pub(in crate::pg) fn to_heap_tuple(self) -> pg_sys::HeapTupleData {
        let length = UNLOGGED + self.0.len();
        // SAFETY: the server refuses a gigabyte, and otherwise gives aligned room for both parts.
        unsafe {
            let data = pg_sys::palloc0(length.next_multiple_of(8)).cast::<u8>();
            data.add(UNLOGGED).copy_from(self.0.as_ptr(), self.0.len());
            pg_sys::HeapTupleData {
                t_len: length as u32,
                t_data: data.cast(),
                ..Default::default()
            }
        }
    }

    /// As [`tuple::values`].
    #[inline]
    pub fn values(self, layouts: &[Layout]) -> Option<Vec<Option<StoredValue<'a>>>> {
        let values = tuple::values(self.0, layouts)?;
        Some(values.into_iter().map(|value| value.map(StoredValue)).collect())
    }

    /// Whether the two differ at most in their headers, where hint bits come and go.
    pub fn has_same_data(self, other: StoredTuple) -> bool {
        tuple::split(self.0).map(|(_, data)| data) == tuple::split(other.0).map(|(_, data)| data)
    }

    /// For a row of a TOAST table: the value that it is part of, and its number in that.
    pub fn chunk_id(self) -> Option<(Oid, u32)> {
        tuple::chunk(self.0).map(|(value, number, _)| (value, number))
    }
}

impl From<StoredTuple<'_>> for OwnedTuple {
    fn from(tuple: StoredTuple) -> Self {
        Self(tuple.0.into())
    }
}

impl OwnedTuple {
    /// Each value is of the type that its layout is for.
    pub fn form(layouts: &[Layout], values: &[Option<&PlainValue>]) -> Result<Self> {
        let bytes = Vec::from_iter(values.iter().map(|it| it.map(PlainValue::bytes)));
        tuple::form(layouts, &bytes).map(Self)
    }

    #[inline]
    pub fn as_stored(&self) -> StoredTuple<'_> {
        StoredTuple(&self.0)
    }

    #[inline]
    pub fn set(&mut self, tuple: StoredTuple) {
        self.0.clear();
        self.0.extend_from_slice(tuple.0);
    }

    /// # Safety
    /// Only a tuple that this server has written is left there.
    #[inline]
    pub(in crate::pg) unsafe fn bytes_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl<'a> StoredValue<'a> {
    /// The column's value in the rows that are older than the column. It was read from the catalog.
    pub fn missing(column: &'a Column) -> Option<Self> {
        tuple::first_value(column.missing.as_ref()?, column.layout).map(|(value, _)| Self(value))
    }

    /// Where it is, unless it is in the tuple itself.
    pub fn pointer(self) -> Option<Pointer> {
        if let Stored::Toasted(pointer) = self.0 { Some(pointer) } else { None }
    }

    #[inline]
    pub fn unpack(self) -> Result<Unpacked<'a>> {
        Ok(match self.0 {
            Stored::Plain(bytes) => Unpacked::Value(PlainValue(bytes.into())),
            Stored::Compressed(bytes) => Unpacked::Value(decompress(bytes)?),
            Stored::Toasted(pointer) => Unpacked::Toasted(pointer),
        })
    }
}

impl<'a> PlainValue<'a> {
    /// # Safety
    /// The bytes are those of a valid datum.
    pub(in crate::pg) unsafe fn new(bytes: Cow<'a, [u8]>) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_owned(self) -> PlainValue<'static> {
        PlainValue(self.0.into_owned().into())
    }
}

/// Puts a TOASTed value together from its chunks.
pub struct Detoaster {
    pointer: Pointer,
    next: u32,
    bytes: Vec<u8>,
}

impl Detoaster {
    pub fn new(pointer: Pointer) -> Self {
        Self { pointer, next: 0, bytes: vec![] }
    }

    /// Takes the row of a TOAST table if it is the value's next chunk.
    pub fn offer(&mut self, row: StoredTuple) -> Result<()> {
        if let Some((value, number, data)) = tuple::chunk(row.0)
            && (value, number) == (self.pointer.value, self.next)
            && self.bytes.len() + data.len() <= self.pointer.size
        {
            if number == 0 {
                self.bytes = buffer::with_room(self.pointer.size)?;
            }
            self.bytes.extend_from_slice(data);
            self.next += 1;
        }
        Ok(())
    }

    /// `None` if a chunk is lacking.
    pub fn finish(self) -> Result<Option<PlainValue<'static>>> {
        match self.pointer.is_compressed {
            _ if self.bytes.len() != self.pointer.size => Ok(None),
            true => decompress(&self.bytes).map(Some),
            false => Ok(Some(PlainValue(self.bytes.into()))),
        }
    }
}

/// `bytes` is what follows the header of a compressed varlena.
fn decompress(bytes: &[u8]) -> Result<PlainValue<'static>> {
    // SAFETY: the copy has a compressed value's header. The server checks the rest as it reads it.
    unsafe {
        let compressed = allocated(&varlena_header(bytes.len(), true), bytes);
        let plain = pg_sys::pg_detoast_datum(compressed.cast());
        let result = buffer::copy_of(pgrx::varlena_to_byte_slice(plain));
        pg_sys::pfree(plain.cast());
        pg_sys::pfree(compressed.cast());
        result.map(|bytes| PlainValue(bytes.into()))
    }
}

/// Both parts, in the current memory context.
#[inline]
pub(super) fn allocated(header: &[u8], bytes: &[u8]) -> *mut u8 {
    // SAFETY: the server refuses a gigabyte, and otherwise gives aligned room for both parts.
    unsafe {
        let copy = pg_sys::palloc(header.len() + bytes.len()).cast::<u8>();
        copy.copy_from(header.as_ptr(), header.len());
        copy.add(header.len()).copy_from(bytes.as_ptr(), bytes.len());
        copy
    }
}
