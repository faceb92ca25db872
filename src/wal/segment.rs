//! What a segment's file says of itself.

use std::fs::File;
use std::os::unix::fs::FileExt;

use walgate_core::wal::page::SegmentHeader;

use crate::pg::xlog::cluster;

pub fn name(timeline: u32, number: u64) -> String {
    let per_4_gb = (1 << 32) / cluster::segment_size();
    format!("{timeline:08X}{:08X}{:08X}", number / per_4_gb, number % per_4_gb)
}

/// The number in a segment's name.
pub fn number_in(name: &str) -> Option<u64> {
    let part = |range| u64::from_str_radix(name.get(range)?, 16).ok();
    let per_4_gb = (1 << 32) / cluster::segment_size();
    (name.len() == 24).then_some(part(8..16)? * per_4_gb + part(16..24)?)
}

/// The timeline and the number of the segment that a file holds, whatever its name. The error completes
/// a sentence about the file.
pub fn identify(file: &File) -> Result<(u32, u64), String> {
    let size = cluster::segment_size();
    let length = file.metadata().map_err(|error| format!("cannot be read: {error}"))?.len();
    if length != size {
        return Err(format!("has {length} bytes instead of {size}"));
    }
    let mut bytes = [0; size_of::<SegmentHeader>()];
    file.read_exact_at(&mut bytes, 0).map_err(|error| format!("cannot be read: {error}"))?;
    let header = SegmentHeader::parse(&bytes).ok_or("is not a WAL segment")?;
    if header.system_identifier != cluster::system_identifier() {
        return Err("is from another database system".into());
    }
    Ok((header.page.timeline, header.page.address / size))
}

pub fn holds(file: &File, number: u64) -> bool {
    identify(file).is_ok_and(|(_, found)| found == number)
}
