//! Which process last read a slot through walgate.
//!
//! A slot whose plugin has another name, such as `wal2json`, may be served by that other plugin.
//! Only this shows that a pause or a limit will reach its reader.

use std::fs;

use super::{SlotDirectory, envelope, file_error};
use crate::error::Result;

const FILE: &str = "walgate.reader";

/// Not flushed to disk: it means nothing once the process has ended.
pub fn claim(directory: &SlotDirectory) -> Result<()> {
    let path = directory.file(FILE);
    fs::write(&path, envelope::seal(&std::process::id())).map_err(file_error("write", &path))
}

pub fn last(directory: &SlotDirectory) -> Option<u32> {
    envelope::open(&directory.read(FILE).ok()??).ok()
}
