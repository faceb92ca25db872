//! `jsonb`, from its stored form to the text that `jsonb_out` gives.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::escape::{Escapes, JSON, JSON_IN_JSON, JSON_IN_SQL};

use super::numeric::write_numeric;
use crate::pg::datum::varlena;

// From the server's jsonb.h. A container is a header, an entry for each child (an object's keys
// come before all of its values), then the children's bytes.
const COUNT: u32 = 0x0fff_ffff;
pub(super) const IS_SCALAR: u32 = 0x1000_0000;
pub(super) const IS_OBJECT: u32 = 0x2000_0000;

pub(super) const LENGTH_OR_END: u32 = 0x0fff_ffff;
pub(super) const HAS_END: u32 = 0x8000_0000;
pub(super) const TYPE: u32 = 0x7000_0000;
pub(super) const STRING: u32 = 0;
pub(super) const NUMERIC: u32 = 0x1000_0000;
pub(super) const FALSE: u32 = 0x2000_0000;
pub(super) const TRUE: u32 = 0x3000_0000;
pub(super) const NULL: u32 = 0x4000_0000;
pub(super) const CONTAINER: u32 = 0x5000_0000;

/// This many levels take far less than the margin that the server leaves on the stack. Deeper
/// documents go to the output function, which does not recurse.
const MOST_LEVELS: u32 = 64;

/// Where the document's text goes, and so how its strings are escaped.
pub trait Destination {
    const QUOTE: &[u8];
    const ESCAPES: &Escapes;
}

pub struct Bare;
pub struct InJsonString;
pub struct InSqlString;

impl Destination for Bare {
    const QUOTE: &[u8] = b"\"";
    const ESCAPES: &Escapes = &JSON;
}

impl Destination for InJsonString {
    const QUOTE: &[u8] = b"\\\"";
    const ESCAPES: &Escapes = &JSON_IN_JSON;
}

impl Destination for InSqlString {
    const QUOTE: &[u8] = b"\"";
    const ESCAPES: &Escapes = &JSON_IN_SQL;
}

/// `None`, with nothing written, if the stored form is too deep or is not understood.
pub fn write_jsonb<D: Destination>(out: &mut Buffer, stored: &[u8]) -> Option<()> {
    let start = out.len();
    write_container::<D>(out, stored, 1).or_else(|| {
        out.truncate(start);
        None
    })
}

fn write_container<D: Destination>(out: &mut Buffer, stored: &[u8], level: u32) -> Option<()> {
    if level > MOST_LEVELS {
        return None;
    }
    let (header, rest) = stored.split_first_chunk()?;
    let header = u32::from_ne_bytes(*header);
    let count = (header & COUNT) as usize;
    let key_count = if header & IS_OBJECT != 0 { count } else { 0 };
    let (entries, data) = rest.split_at_checked(4 * (key_count + count))?;
    let (keys, values) = entries.as_chunks().0.split_at(key_count);
    let mut key_start = 0;
    let mut value_start = keys.iter().fold(0, end_of);
    if header & IS_SCALAR != 0 {
        return write_child::<D>(out, values.first()?, data, &mut value_start, level);
    }
    let [open, close] = if header & IS_OBJECT != 0 { *b"{}" } else { *b"[]" };
    out.push(open);
    for (index, value) in values.iter().enumerate() {
        if index > 0 {
            out.extend(b", ");
        }
        if let Some(key) = keys.get(index) {
            write_child::<D>(out, key, data, &mut key_start, level)?;
            out.extend(b": ");
        }
        write_child::<D>(out, value, data, &mut value_start, level)?;
    }
    out.push(close);
    Some(())
}

#[inline]
fn end_of(start: usize, entry: &[u8; 4]) -> usize {
    let entry = u32::from_ne_bytes(*entry);
    (entry & LENGTH_OR_END) as usize + if entry & HAS_END != 0 { 0 } else { start }
}

/// Writes the child that is at `*offset` in `data`, and moves the offset past it.
#[inline]
fn write_child<D: Destination>(
    out: &mut Buffer,
    entry: &[u8; 4],
    data: &[u8],
    offset: &mut usize,
    level: u32,
) -> Option<()> {
    let (start, end) = (*offset, end_of(*offset, entry));
    *offset = end;
    let aligned = || data.get(start.next_multiple_of(4)..end);
    match u32::from_ne_bytes(*entry) & TYPE {
        STRING => {
            out.extend(D::QUOTE);
            D::ESCAPES.write(out, data.get(start..end)?);
            out.extend(D::QUOTE);
        }
        NUMERIC => write_numeric(out, varlena::split_plain(aligned()?)?.1)?,
        FALSE => out.extend(b"false"),
        TRUE => out.extend(b"true"),
        NULL => out.extend(b"null"),
        _ => write_container::<D>(out, aligned()?, level + 1)?,
    }
    Some(())
}
