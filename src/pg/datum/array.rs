//! An array's dimensions and elements, read in place.

use super::types::Type;
use super::value::Value;
use super::varlena::HEADER_SIZE;
use crate::pg::backend::memory::MemoryContext;

#[derive(Clone, Copy)]
pub struct Array<'a> {
    element: &'a Type,
    lengths: &'a [[u8; 4]],
    lower_bounds: &'a [[u8; 4]],
    /// A bit for each element, clear if it is null. Empty if none is.
    present: &'a [u8],
    data: &'a [u8],
    memory: &'a MemoryContext,
}

impl<'a> Array<'a> {
    /// `None` unless the header says that the elements are of type `element`.
    ///
    /// # Safety
    /// `payload` is a valid array less its varlena header, as for [`super::value::Cell::new`].
    pub(super) unsafe fn new(
        payload: &'a [u8],
        element: &'a Type,
        memory: &'a MemoryContext,
    ) -> Option<Self> {
        let (words, _) = payload.as_chunks::<4>();
        let (header, words) = words.split_first_chunk::<3>()?;
        let [dimensions, data_offset, element_oid] = header.map(u32::from_ne_bytes);
        if element_oid != element.oid || element.length < -1 {
            return None;
        }
        let dimensions = dimensions as usize;
        let (lengths, words) = words.split_at_checked(dimensions)?;
        let lower_bounds = words.get(..dimensions)?;
        // The server's offsets count a four-byte varlena header.
        let bounds_end = size_of_val(header) + 2 * size_of_val(lengths);
        let (present, data_start) = match (data_offset as usize).checked_sub(HEADER_SIZE) {
            Some(start) => (payload.get(bounds_end..start)?, start),
            None => (&[][..], bounds_end),
        };
        Some(Self {
            element,
            lengths,
            lower_bounds,
            present,
            data: payload.get(data_start..)?,
            memory,
        })
    }

    pub fn element_type(&self) -> &'a Type {
        self.element
    }

    /// The length of each dimension, outermost first. An empty array has none.
    pub fn lengths(&self) -> impl ExactSizeIterator<Item = u32> + Clone + use<'a> {
        self.lengths.iter().map(|word| u32::from_ne_bytes(*word))
    }

    pub fn starts_at_one(&self) -> bool {
        (self.lower_bounds.iter()).all(|word| i32::from_ne_bytes(*word) == 1)
    }

    pub fn elements(&self) -> Elements<'a> {
        Elements { array: *self, index: 0, offset: 0 }
    }
}

/// A cursor over an array's elements in row-major order.
pub struct Elements<'a> {
    array: Array<'a>,
    index: usize,
    offset: usize,
}

impl<'a> Elements<'a> {
    /// The next element, or `None` if it is null. The array's lengths say how many there are.
    #[inline]
    pub fn take(&mut self) -> Option<Value<'a>> {
        let Array { element, present, data, memory, .. } = self.array;
        let index = self.index;
        self.index += 1;
        if present.get(index / 8).is_some_and(|bits| bits & (1 << (index % 8)) == 0) {
            return None;
        }
        // SAFETY: the bytes are an element of the type that `Array::new` checked.
        let (size, value) = unsafe { Value::stored(data.get(self.offset..)?, element, memory) }?;
        let mask = usize::from(element.alignment) - 1;
        self.offset = (self.offset + size + mask) & !mask;
        Some(value)
    }
}
