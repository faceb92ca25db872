//! Copies of a change's tuples that have the TOASTed values to which those only point.

use pgrx::pg_sys::{self, Datum};
use walgate_core::error::Result;
use walgate_core::wal::tuple::{self, Layout, POINTER_SIZE, Pointer, Stored, varlena_header};

use super::row::Tuple;
use super::tuple::{PlainValue, allocated};
use super::varlena;

pub struct Filled<'a> {
    /// The old tuple and the new.
    pub tuples: [Option<Tuple<'a>>; 2],
    /// A column whose value was wanted and not found.
    pub lacking: Option<i16>,
}

/// `is_wanted` is given 0 for the old tuple or 1 for the new, and a column's number.
///
/// With `is_unchanged`, each pointer in the new tuple is to the value that the old row had. So an old tuple
/// that the server has logged whole has that value.
pub fn fill<'a>(
    mut tuples: [Option<Tuple<'a>>; 2],
    is_unchanged: bool,
    is_wanted: impl Fn(usize, i16) -> bool,
    mut fetch: impl FnMut(Pointer) -> Result<Option<PlainValue<'static>>>,
) -> Result<Filled<'a>> {
    let logged = tuples[0].filter(|old| is_unchanged && !old.is_recovered());
    let (mut fetched, mut lacking) = (Vec::<(Pointer, Option<*const u8>)>::new(), None);
    for (side, slot) in tuples.iter_mut().enumerate() {
        let Some(tuple) = slot.filter(|it| it.points_to_toast()) else { continue };
        let (mut values, earlier) = (Values::of(tuple), logged.map(Values::of));
        let mut is_changed = false;
        for (index, pointer) in values.pointers() {
            let number = index as i16 + 1;
            if !is_wanted(side, number) {
                continue;
            }
            let mut value = earlier.as_ref().and_then(|it| it.at_hand(index));
            if value.is_none() {
                if fetched.iter().all(|(known, _)| *known != pointer) {
                    fetched.push((pointer, fetch(pointer)?.map(|it| as_varlena(tuple, &it))));
                }
                value = fetched.iter().find(|(known, _)| *known == pointer).and_then(|it| it.1);
            }
            match value {
                Some(value) => (values.datums[index], is_changed) = (indirect(tuple, value), true),
                None => lacking = Some(number),
            }
        }
        if is_changed {
            *slot = Some(values.form());
        }
    }
    Ok(Filled { tuples, lacking })
}

/// The tuple with the values that these chunks make up, as the reorder buffer hands it over.
/// `None` if they are not a whole value.
pub fn reassemble<'a>(tuple: Tuple<'a>, chunks: &[tuple::Chunk]) -> Option<Tuple<'a>> {
    let mut values = Values::of(tuple);
    for (index, pointer) in values.pointers() {
        let parts = chunks.iter().filter(|chunk| chunk.0 == pointer.value).map(|chunk| chunk.2);
        match parts.clone().map(<[u8]>::len).sum() {
            0 => continue,
            size => (size == pointer.size).then_some(())?,
        }
        let header = varlena_header(pointer.size, pointer.is_compressed);
        // SAFETY: the room is for the header and all the parts.
        let value = tuple.memory.run(|| unsafe {
            let value = pg_sys::palloc(header.len() + pointer.size).cast::<u8>();
            [&header[..]].into_iter().chain(parts).fold(value, |end, part| {
                end.copy_from_nonoverlapping(part.as_ptr(), part.len());
                end.add(part.len())
            });
            value
        });
        values.datums[index] = indirect(tuple, value);
    }
    Some(values.form())
}

impl Tuple<'_> {
    /// Whether a value of it may be in a TOAST table.
    #[inline]
    pub fn points_to_toast(self) -> bool {
        // SAFETY: the tuple is valid.
        u32::from(unsafe { (*(*self.raw).t_data).t_infomask }) & pg_sys::HEAP_HASEXTERNAL != 0
    }
}

/// A value for each attribute of a tuple's relation.
struct Values<'a> {
    tuple: Tuple<'a>,
    datums: Vec<Datum>,
    nulls: Vec<bool>,
}

impl<'a> Values<'a> {
    fn of(tuple: Tuple<'a>) -> Self {
        // SAFETY: the vectors have room for every attribute of the descriptor.
        unsafe {
            let descriptor = tuple.relation.descriptor();
            let count = (*descriptor).natts as usize;
            let (mut datums, mut nulls) = (vec![Datum::null(); count], vec![true; count]);
            pg_sys::heap_deform_tuple(
                tuple.raw,
                descriptor,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
            Self { tuple, datums, nulls }
        }
    }

    /// The pointers into a TOAST table, by index, but for those of dropped columns.
    fn pointers(&self) -> Vec<(usize, Pointer)> {
        const VARLENA: Layout = Layout { length: None, alignment: 1 };
        // SAFETY: the relation is open, and a datum of a varlena type points to one.
        unsafe {
            let attributes = pgrx::PgTupleDesc::from_pg_unchecked(self.tuple.relation.descriptor());
            let pointer = |(index, attribute): (usize, &pg_sys::FormData_pg_attribute)| {
                let stored = self.datums[index].cast_mut_ptr::<u8>();
                let is_varlena = attribute.attlen == -1 && !attribute.attisdropped;
                (is_varlena && !self.nulls[index] && varlena::is_on_disk(stored)).then_some(())?;
                match tuple::first_value(std::slice::from_raw_parts(stored, POINTER_SIZE), VARLENA)?
                {
                    (Stored::Toasted(pointer), _) => Some((index, pointer)),
                    _ => None,
                }
            };
            attributes.iter().take(self.datums.len()).enumerate().filter_map(pointer).collect()
        }
    }

    /// For a column of a varlena type.
    fn at_hand(&self, index: usize) -> Option<*const u8> {
        let stored = self.datums[index].cast_mut_ptr::<u8>();
        // SAFETY: a datum of a varlena type points to one.
        unsafe {
            (!self.nulls[index] && !varlena::is_on_disk(stored)).then(|| varlena::resolve(stored))
        }
    }

    fn form(mut self) -> Tuple<'a> {
        let (descriptor, mut tuple) = (self.tuple.relation.descriptor(), self.tuple);
        // SAFETY: there is a value of the right type for each attribute, in the tuple's own memory.
        tuple.raw = tuple.memory.run(|| unsafe {
            pg_sys::heap_form_tuple(descriptor, self.datums.as_mut_ptr(), self.nulls.as_mut_ptr())
        });
        tuple
    }
}

fn as_varlena(owner: Tuple, value: &PlainValue) -> *const u8 {
    owner.memory.run(|| allocated(&varlena_header(value.bytes().len(), false), value.bytes()))
}

/// The form in which the server itself hands over a value that it has put together.
fn indirect(owner: Tuple, value: *const u8) -> Datum {
    let header = [varlena::EXTERNAL, pg_sys::vartag_external::VARTAG_INDIRECT as u8];
    owner.memory.run(|| allocated(&header, &value.expose_provenance().to_ne_bytes())).into()
}
