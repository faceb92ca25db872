//! The header of a WAL page, from `access/xlog_internal.h`.

use zerocopy::FromBytes;

use crate::model::Lsn;

const FIRST_IS_CONTRECORD: u16 = 0x0001;
const LONG_HEADER: u16 = 0x0002;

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

    /// Where the first record that starts on this page does. `None` if an earlier one fills the page.
    pub fn first_record(&self, page_size: u64) -> Option<Lsn> {
        const LONG_HEADER_EXTRA: u64 = 16;
        let extra = if self.info & LONG_HEADER != 0 { LONG_HEADER_EXTRA } else { 0 };
        let continued = if self.info & FIRST_IS_CONTRECORD != 0 { self.remaining } else { 0 };
        let start = (size_of::<Self>() as u64 + extra + u64::from(continued)).next_multiple_of(8);
        self.address.checked_add(start).filter(|_| start < page_size).map(Lsn)
    }
}
