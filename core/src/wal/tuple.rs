//! Tuples and the values in them, from `access/htup_details.h` and `varatt.h`.
//!
//! A tuple is kept as the WAL has it: without the first 18 bytes of its header, which only say who
//! wrote it and where it is.

use serde::{Deserialize, Serialize};

use super::bytes::{u16_at, u32_at};
use crate::buffer;
use crate::error::Result;
use crate::model::{Lsn, Oid, Xid};

/// The bytes of a stored tuple's header that the WAL leaves out.
pub const UNLOGGED: usize = 18;
/// `t_infomask2`, `t_infomask` and `t_hoff`.
pub(super) const HEADER: usize = 5;

const ATTRIBUTE_COUNT: u16 = 0x07ff;
const HAS_NULL: u16 = 0x0001;
const HAS_EXTERNAL: u16 = 0x0004;
const XMAX_LOCK_ONLY: u16 = 0x0080;
const XMIN_FROZEN: u16 = 0x0300;
const XMAX_IS_MULTI: u16 = 0x1000;

/// `FrozenTransactionId`.
pub const FROZEN: Xid = 2;

const PAGE_HEADER: usize = 24;
const LINE_POINTER_NORMAL: u32 = 1;

const LITTLE_ENDIAN: bool = cfg!(target_endian = "little");
const SHORT: u8 = if LITTLE_ENDIAN { 0x01 } else { 0x80 };
const COMPRESSED: u8 = if LITTLE_ENDIAN { 0x02 } else { 0x40 };
const ON_DISK: u8 = 18;
pub const POINTER_SIZE: usize = 18;
const SIZE_BITS: u32 = 0x3fff_ffff;

/// `attlen` and `attalign`, which a dropped column keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// `None` for a varlena.
    pub length: Option<usize>,
    pub alignment: usize,
}

/// A value as a tuple has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored<'a> {
    /// The value's own bytes, without a varlena's header.
    Plain(&'a [u8]),
    /// What follows the header of a compressed varlena.
    Compressed(&'a [u8]),
    Toasted(Pointer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub relation: Oid,
    pub value: Oid,
    /// Of all its chunks together.
    pub size: usize,
    pub is_compressed: bool,
}

/// The state of the line pointer at `offset` of a page, and all the bytes that it points to.
pub(super) fn item(page: &[u8], offset: u16) -> Option<(u32, &[u8])> {
    let word = u32_at(page, PAGE_HEADER + 4 * usize::from(offset.checked_sub(1)?))?;
    let (start, state, length) = match LITTLE_ENDIAN {
        true => (word & 0x7fff, word >> 15 & 3, word >> 17),
        false => (word >> 17, word >> 15 & 3, word & 0x7fff),
    };
    let bytes = page.get(start as usize..(start + length) as usize)?;
    (offset <= last_offset(page)).then_some((state, bytes))
}

/// The tuple at `offset` of a page, if there is one.
pub fn in_page(page: &[u8], offset: u16) -> Option<&[u8]> {
    item(page, offset).filter(|(state, _)| *state == LINE_POINTER_NORMAL)?.1.get(UNLOGGED..)
}

/// The transaction that wrote that tuple, or [`FROZEN`], and the one that deleted it. The second is 0 if
/// there is none, or if a multixact stands for it.
pub fn writers_in_page(page: &[u8], offset: u16) -> Option<[Xid; 2]> {
    let (_, bytes) = item(page, offset).filter(|(state, _)| *state == LINE_POINTER_NORMAL)?;
    let mask = u16_at(bytes, UNLOGGED + 2)?;
    let xmin = if mask & XMIN_FROZEN == XMIN_FROZEN { FROZEN } else { u32_at(bytes, 0)? };
    Some([xmin, if mask & (XMAX_LOCK_ONLY | XMAX_IS_MULTI) == 0 { u32_at(bytes, 4)? } else { 0 }])
}

/// The end of the last record that changed a page.
pub fn page_lsn(page: &[u8]) -> Option<Lsn> {
    Some(Lsn(u64::from(u32_at(page, 0)?) << 32 | u64::from(u32_at(page, 4)?)))
}

pub fn last_offset(page: &[u8]) -> u16 {
    u16_at(page, 12).map_or(0, |lower| lower.saturating_sub(PAGE_HEADER as u16) / 4)
}

pub fn has_toasted_value(tuple: &[u8]) -> bool {
    u16_at(tuple, 2).is_some_and(|mask| mask & HAS_EXTERNAL != 0)
}

pub fn attribute_count(tuple: &[u8]) -> Option<usize> {
    Some(usize::from(u16_at(tuple, 0)? & ATTRIBUTE_COUNT))
}

/// Its header with its bitmap of nulls, and its data.
#[inline]
pub fn split(tuple: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = usize::from(*tuple.get(4)?).checked_sub(UNLOGGED).filter(|&it| it >= HEADER)?;
    tuple.split_at_checked(length)
}

/// A tuple with these values, none of them compressed or TOASTed. Each must have its layout's length.
pub fn form(layouts: &[Layout], values: &[Option<&[u8]>]) -> Result<Vec<u8>> {
    let header = (UNLOGGED + HEADER + values.len().div_ceil(8)).next_multiple_of(8);
    let start = header - UNLOGGED;
    let sizes = values.iter().flatten().map(|value| value.len() + 12);
    let mut tuple = buffer::with_room(start + sizes.sum::<usize>())?;
    tuple.extend((values.len() as u16).to_ne_bytes());
    tuple.extend(HAS_NULL.to_ne_bytes());
    tuple.push(header as u8);
    tuple.resize(start, 0);
    for (nth, (value, layout)) in values.iter().zip(layouts).enumerate() {
        let Some(value) = value else { continue };
        tuple[HEADER + nth / 8] |= 1 << (nth % 8);
        tuple.resize(start + (tuple.len() - start).next_multiple_of(layout.alignment), 0);
        if layout.length.is_none() {
            tuple.extend(varlena_header(value.len(), false));
        }
        tuple.extend_from_slice(value);
    }
    Ok(tuple)
}

/// The tuple's values, with `None` for a null. It lacks the columns that were added after it was
/// written. The result is `None` if the tuple does not fit the layouts.
pub fn values<'a>(tuple: &'a [u8], layouts: &[Layout]) -> Option<Vec<Option<Stored<'a>>>> {
    let count = attribute_count(tuple)?;
    let has_null = u16_at(tuple, 2)? & HAS_NULL != 0;
    let (_, data) = split(tuple)?;
    let mut values = Vec::with_capacity(layouts.len());
    let mut at = 0_usize;
    for (nth, layout) in layouts.get(..count)?.iter().enumerate() {
        if has_null && tuple.get(HEADER + nth / 8)? >> (nth % 8) & 1 == 0 {
            values.push(None);
            continue;
        }
        // Padding is zero, and a varlena with a one-byte header is not aligned.
        if layout.length.is_some() || *data.get(at)? == 0 {
            at = (at + layout.alignment - 1) & !(layout.alignment - 1);
        }
        let (value, size) = first_value(data.get(at..)?, *layout)?;
        values.push(Some(value));
        at += size;
    }
    Some(values)
}

/// The value that `bytes` starts with, and its size there.
pub fn first_value(bytes: &[u8], layout: Layout) -> Option<(Stored<'_>, usize)> {
    if let Some(length) = layout.length {
        return Some((Stored::Plain(bytes.get(..length)?), length));
    }
    let first = *bytes.first()?;
    if first == SHORT {
        let (whole, size) = (u32_at(bytes, 2)? as usize, (u32_at(bytes, 6)? & SIZE_BITS) as usize);
        let (value, relation) = (u32_at(bytes, 10)?, u32_at(bytes, 14)?);
        let pointer = Pointer { relation, value, size, is_compressed: size + 4 < whole };
        (bytes[1] == ON_DISK).then_some((Stored::Toasted(pointer), POINTER_SIZE))
    } else if first & SHORT != 0 {
        let size = usize::from(if LITTLE_ENDIAN { first >> 1 } else { first & 0x7f });
        Some((Stored::Plain(bytes.get(1..size)?), size))
    } else {
        let word = u32_at(bytes, 0)?;
        let size = (if LITTLE_ENDIAN { word >> 2 } else { word & SIZE_BITS }) as usize;
        let form = if first & COMPRESSED != 0 { Stored::Compressed } else { Stored::Plain };
        Some((form(bytes.get(4..size)?), size))
    }
}

/// The four bytes that start a varlena with `length` more.
pub fn varlena_header(length: usize, is_compressed: bool) -> [u8; 4] {
    let size = (length as u32 + 4) & SIZE_BITS;
    let mut header = (if LITTLE_ENDIAN { size << 2 } else { size }).to_ne_bytes();
    header[0] |= if is_compressed { COMPRESSED } else { 0 };
    header
}

/// A row of a TOAST table: the value that it is part of, its number in that, and its bytes.
pub type Chunk<'a> = (Oid, u32, &'a [u8]);

pub fn chunk(tuple: &[u8]) -> Option<Chunk<'_>> {
    let (integer, bytes) =
        (Layout { length: Some(4), alignment: 4 }, Layout { length: None, alignment: 4 });
    match values(tuple, &[integer, integer, bytes])?[..] {
        [Some(Stored::Plain(value)), Some(Stored::Plain(number)), Some(Stored::Plain(data))] => {
            Some((u32_at(value, 0)?, u32_at(number, 0)?, data))
        }
        _ => None,
    }
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    /// `(true, NULL, 'hi', 7::int8)`.
    const TUPLE: &[u8] = b"\x04\0\x03\0\x18\x0d\x01\x07hi\0\0\0\0\x07\0\0\0\0\0\0\0";

    fn layouts() -> [Layout; 5] {
        [(Some(1), 1), (Some(4), 4), (None, 4), (Some(8), 8), (None, 4)]
            .map(|(length, alignment)| Layout { length, alignment })
    }

    #[test]
    fn a_tuple_is_read_past_nulls_and_padding_and_lacks_later_columns() {
        let expected = [Some(&b"\x01"[..]), None, Some(b"hi"), Some(&7_u64.to_ne_bytes())];
        assert_eq!(values(TUPLE, &layouts()).unwrap(), expected.map(|it| it.map(Stored::Plain)));
    }

    #[test]
    fn a_formed_tuple_reads_back() {
        let given = [Some(&b"\x01"[..]), None, Some(&[7; 60]), Some(&[9; 8]), Some(b"")];
        let tuple = form(&layouts(), &given).unwrap();
        assert_eq!(values(&tuple, &layouts()).unwrap(), given.map(|it| it.map(Stored::Plain)));
    }

    #[test]
    fn a_tuple_that_is_cut_short_or_has_too_many_columns_is_refused() {
        assert!((0..TUPLE.len()).all(|length| values(&TUPLE[..length], &layouts()).is_none()));
        assert_eq!(values(TUPLE, &layouts()[..3]), None);
    }
}
