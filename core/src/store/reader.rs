//! Which process last read a slot through walgate.
//!
//! A slot whose plugin has another name, such as `wal2json`, may be served by that other plugin.
//! Only this shows that a pause or a limit will reach its reader.

use super::directory::SlotDirectory;
use super::envelope;
use crate::error::Result;

const FILE: &str = "walgate.reader";

/// Not flushed to disk: it means nothing once the process has ended.
pub fn claim(directory: &SlotDirectory) -> Result<()> {
    directory.write(FILE, &envelope::seal(&std::process::id())).map(drop)
}

pub fn last(directory: &SlotDirectory) -> Option<u32> {
    envelope::open(&directory.read(FILE).ok()??).ok()
}
