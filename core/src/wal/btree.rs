//! The pages of a TOAST table's index, from `access/nbtree.h`.
//!
//! The search holds no lock, and its pages may even be of different moments. So it can miss an entry or
//! give a wrong one, and the caller checks each chunk that it is led to.

use super::bytes::{u16_at, u32_at};
use super::tuple;
use crate::error::Result;
use crate::model::{Oid, Tid};

const MAGIC: u32 = 0x05_3162;
/// Where the first page has its magic number, and the root.
const MAGIC_AT: usize = 24;
const ROOT_AT: usize = 32;

const LEAF: u16 = 1 << 0;
const DELETED: u16 = 1 << 2;
const HALF_DEAD: u16 = 1 << 4;

/// A value of a gigabyte fills about 1,500 pages of the index.
const MOST_STEPS: usize = 20_000;

/// Where the chunks of `value` are, in their order. `read` gives a page of the index, if there is one.
pub fn chunks_of<P: AsRef<[u8]>>(
    value: Oid,
    mut read: impl FnMut(u32) -> Result<Option<P>>,
) -> Result<Vec<Tid>> {
    let mut found = vec![];
    let meta = read(0)?.filter(|page| u32_at(page.as_ref(), MAGIC_AT) == Some(MAGIC));
    let mut next = meta.and_then(|page| u32_at(page.as_ref(), ROOT_AT));
    for _ in 0..MOST_STEPS {
        let Some(block) = next.filter(|&block| block != 0) else { break };
        next = read(block)?.and_then(|page| step(page.as_ref(), value, &mut found));
    }
    Ok(found)
}

/// Takes a leaf's entries for the value, and returns the page to go on with.
fn step(page: &[u8], value: Oid, found: &mut Vec<Tid>) -> Option<u32> {
    let special = page.get(u16_at(page, 16)?.into()..)?;
    let (right, flags) = (u32_at(special, 4)?, u16_at(special, 12)?);
    if flags & (DELETED | HALF_DEAD) != 0 {
        return Some(right);
    }
    // Every page but the rightmost starts with an upper bound for its keys.
    let high_key = if right == 0 { None } else { Some(entry(page, 1)?.1?) };
    let (first, end) = (if right == 0 { 1 } else { 2 }, tuple::last_offset(page) + 1);
    if flags & LEAF != 0 {
        let entries = (first_from(page, first..end, value)?..end).map_while(|it| entry(page, it));
        found.extend(entries.take_while(|(_, key)| *key == Some(value)).map(|(tid, _)| tid));
        high_key.filter(|&key| key <= value).map(|_| right)
    } else if high_key.is_some_and(|key| key < value) {
        Some(right)
    } else {
        // The first entry has no key, and stands for all that is lower than the second.
        entry(page, first_from(page, first + 1..end, value)? - 1).map(|(child, _)| child.block)
    }
}

/// The first of the offsets whose key is at least `value`, or else their end.
fn first_from(page: &[u8], mut offsets: std::ops::Range<u16>, value: Oid) -> Option<u16> {
    while !offsets.is_empty() {
        let middle = offsets.start.midpoint(offsets.end);
        match entry(page, middle)?.1? < value {
            true => offsets.start = middle + 1,
            false => offsets.end = middle,
        }
    }
    Some(offsets.start)
}

/// What an entry points to, and its `chunk_id`.
fn entry(page: &[u8], offset: u16) -> Option<(Tid, Option<Oid>)> {
    let (_, bytes) = tuple::item(page, offset)?;
    let block = u32::from(u16_at(bytes, 0)?) << 16 | u32::from(u16_at(bytes, 2)?);
    Some((Tid::new(block, u16_at(bytes, 4)?), u32_at(bytes, 8)))
}
