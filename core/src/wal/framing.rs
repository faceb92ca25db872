//! Splits a record's bytes into its parts, as the server's reader does. From `access/xlogrecord.h`.

use super::bytes::{u16_at, u32_at};
use super::heap::{Block, HeapRecord};
use crate::model::{Lsn, RelFileNode, Xid};

/// The size of `XLogRecord`, which ends with the checksum.
pub const HEADER: usize = 24;
const CHECKSUM: usize = 20;

const LAST_BLOCK: u8 = 32;
const TOPLEVEL_XID: u8 = 252;
const ORIGIN: u8 = 253;
const LONG_DATA: u8 = 254;
const SHORT_DATA: u8 = 255;

const FORK: u8 = 0x0f;
const HAS_IMAGE: u8 = 0x10;
const SAME_RELATION: u8 = 0x80;
const IMAGE_HAS_HOLE: u8 = 0x01;

/// The flags that mark a page's image as compressed. PostgreSQL 15 changed them.
#[derive(Clone, Copy)]
pub struct Compression(u8);

impl Compression {
    pub const fn of_major(major: u32) -> Self {
        Self(if major < 15 { 0x02 } else { 0x1c })
    }
}

#[derive(Clone, Copy)]
pub struct Framed<'a> {
    pub xid: Xid,
    /// Where the record before it starts.
    pub previous: Lsn,
    pub manager: u8,
    pub info: u8,
    pub has_origin: bool,
    /// A subtransaction's first record names its top-level transaction.
    pub top_xid: Option<Xid>,
    pub data: &'a [u8],
    /// The block with id 0, if that is in a relation's main fork.
    first_block: Option<Block<'a>>,
}

impl<'a> Framed<'a> {
    /// `record` has the length that its header gives. `None` if the parts do not add up to that.
    #[inline(always)]
    pub fn parse(record: &'a [u8], compression: Compression) -> Option<Self> {
        let header: &[u8; HEADER] = record.first_chunk()?;
        let mut framed = Self {
            xid: u32_at(header, 4)?,
            previous: Lsn(u64::from_ne_bytes(*header[8..].first_chunk()?)),
            info: header[16],
            manager: header[17],
            has_origin: false,
            top_xid: None,
            data: &[],
            first_block: None,
        };
        // The parts' headers come first, and then their contents in the same order.
        let (mut at, mut contents, mut data_length) = (HEADER, 0, 0);
        let mut first_data = 0..0;
        while at + contents < record.len() {
            let id = record[at];
            at += 1;
            match id {
                SHORT_DATA => (data_length, at) = (usize::from(*record.get(at)?), at + 1),
                LONG_DATA => (data_length, at) = (u32_at(record, at)? as usize, at + 4),
                ORIGIN => (framed.has_origin, at) = (true, at + 2),
                TOPLEVEL_XID => (framed.top_xid, at) = (Some(u32_at(record, at)?), at + 4),
                0..=LAST_BLOCK => {
                    let flags = *record.get(at)?;
                    let length = usize::from(u16_at(record, at + 1)?);
                    at += 3;
                    if flags & HAS_IMAGE != 0 {
                        contents += usize::from(u16_at(record, at)?);
                        let image = *record.get(at + 4)?;
                        let has_hole_length =
                            image & IMAGE_HAS_HOLE != 0 && image & compression.0 != 0;
                        at += if has_hole_length { 7 } else { 5 };
                    }
                    if id == 0 && flags & (FORK | SAME_RELATION) == 0 {
                        framed.first_block = Some(block(record.get(at..)?.first_chunk()?, flags)?);
                        first_data = contents..contents + length;
                    }
                    at += if flags & SAME_RELATION == 0 { 16 } else { 4 };
                    contents += length;
                }
                _ => return None,
            }
            if id >= LONG_DATA {
                break;
            }
        }
        let (blocks, data) = record.get(at..)?.split_at_checked(contents)?;
        if let Some(block) = &mut framed.first_block {
            block.data = blocks.get(first_data)?;
        }
        (data.len() == data_length).then_some(Self { data, ..framed })
    }

    /// The result does not say on which page an update's old row was.
    #[inline(always)]
    pub fn heap(&self) -> Option<HeapRecord<'a>> {
        HeapRecord::parse(self.manager, self.info, self.data, |id| {
            self.first_block.filter(|_| id == 0)
        })
    }
}

#[inline(always)]
fn block(place: &[u8; 16], flags: u8) -> Option<Block<'static>> {
    Some(Block {
        file: RelFileNode { tablespace: u32_at(place, 0)?, number: u32_at(place, 8)? },
        database: u32_at(place, 4)?,
        number: u32_at(place, 12)?,
        data: &[],
        has_image: flags & HAS_IMAGE != 0,
    })
}

/// The checksum covers the rest of the record first, and then its header.
#[inline]
pub fn is_intact(record: &[u8]) -> bool {
    record.split_at_checked(HEADER).is_some_and(|(header, rest)| {
        Some(crc32c::crc32c_append(crc32c::crc32c(rest), &header[..CHECKSUM]))
            == u32_at(header, CHECKSUM)
    })
}
