//! The header of a WAL page, from `access/xlog_internal.h`.

use zerocopy::FromBytes;

use super::bytes::u32_at;
use crate::model::Lsn;

const FIRST_IS_CONTRECORD: u16 = 0x0001;
const LONG_HEADER: u16 = 0x0002;
const FIRST_IS_OVERWRITE_CONTRECORD: u16 = 0x0008;

/// `XLogPageHeaderData`.
#[derive(FromBytes)]
#[repr(C)]
pub struct PageHeader {
    _magic: u16,
    info: u16,
    pub timeline: u32,
    /// Where the page belongs. A recycled segment keeps its old pages under a new name.
    pub address: u64,
    remaining: u32,
}

/// The start of `XLogLongPageHeaderData`, which a segment's first page has.
#[derive(FromBytes)]
#[repr(C)]
pub struct SegmentHeader {
    pub page: PageHeader,
    pub system_identifier: u64,
}

impl SegmentHeader {
    pub fn parse(page: &[u8]) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(page).ok()?;
        (header.page.info & LONG_HEADER != 0).then_some(header)
    }
}

impl PageHeader {
    pub fn parse(page: &[u8]) -> Option<Self> {
        Self::read_from_prefix(page).ok().map(|(header, _)| header)
    }

    /// Whether the page before it ends with a part of a record, whose rest a crash has lost.
    pub fn follows_torn_record(&self) -> bool {
        self.info & FIRST_IS_OVERWRITE_CONTRECORD != 0
    }

    /// Where the first record that starts on this page does. `None` if an earlier one fills the page.
    pub fn first_record(&self, page_size: u64) -> Option<Lsn> {
        const LONG_HEADER_EXTRA: u64 = 16;
        let extra = if self.info & LONG_HEADER != 0 { LONG_HEADER_EXTRA } else { 0 };
        let continued = if self.info & FIRST_IS_CONTRECORD != 0 { self.remaining } else { 0 };
        let start = (size_of::<Self>() as u64 + extra + u64::from(continued)).next_multiple_of(8);
        self.address.checked_add(start).filter(|_| start < page_size).map(Lsn)
    }
}

/// The redo points of the checkpoints whose records lie wholly in a page, of which `page` is what has been
/// written. One that goes on in the next page is missed.
pub fn redo_points(page: &[u8]) -> impl Iterator<Item = Lsn> {
    const RECORD_HEADER: usize = 24;
    const RM_XLOG: u8 = 0;
    const CHECKPOINTS: [u8; 2] = [0x00, 0x10];
    const SHORT_DATA: u8 = 255;
    let first = PageHeader::parse(page)
        .and_then(|header| Some(header.first_record(page.len() as u64)?.0 - header.address));
    let mut rest = first.and_then(|first| page.get(first as usize..)).unwrap_or_default();
    let records = std::iter::from_fn(move || {
        let length = Some(u32_at(rest, 0)? as usize).filter(|&length| length >= RECORD_HEADER)?;
        let record = rest.get(..length)?;
        rest = rest.get(length.next_multiple_of(8)..).unwrap_or_default();
        Some(record)
    });
    // The header has its `xl_info` at 16, and then its resource manager. A `CheckPoint` starts with `redo`.
    let checkpoints =
        records.filter(|it| it[17] == RM_XLOG && CHECKPOINTS.contains(&(it[16] & 0xf0)));
    checkpoints.filter_map(|record| match &record[RECORD_HEADER..] {
        [SHORT_DATA, _, data @ ..] => data.first_chunk().map(|&redo| Lsn(u64::from_ne_bytes(redo))),
        _ => None,
    })
}
