//! The files in one of walgate's own folders, which may not exist and may change at any time.

use std::fs::{self, DirEntry, Metadata};

pub fn files(folder: &str) -> impl Iterator<Item = (DirEntry, Metadata)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.metadata().ok().map(|metadata| (entry, metadata)))
}

pub fn bytes(folder: &str) -> u64 {
    files(folder).map(|(_, metadata)| metadata.len()).sum()
}
