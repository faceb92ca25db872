//! Copies of segments that the server may recycle while they are still wanted.
//!
//! The folder also has what is fetched from the archive, and the index of all such WAL. A file goes an
//! hour after it was last needed, unless `walgate.preserve` is in force.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use walgate_core::error::{Error, Result};

use super::{folder, segment};
use crate::pg::backend::disk;
use crate::pg::xlog::cluster;

pub(super) const FOLDER: &str = "walgate/wal";
const PRESERVED: &str = "walgate/wal/preserved";
const LIFETIME: Duration = Duration::from_secs(3600);

pub(super) fn open(name: &str, number: u64) -> Option<File> {
    File::open(format!("{FOLDER}/{name}")).ok().filter(|file| segment::holds(file, number))
}

/// Starts a copy's hour again. Returns whether there is one.
pub(super) fn renew(name: &str, number: u64) -> bool {
    open(name, number).inspect(|file| _ = file.set_modified(SystemTime::now())).is_some()
}

/// How many more segments may be put here, so that they take at most half of the room.
pub fn room() -> u64 {
    let used = bytes();
    ((disk::free_bytes(".").unwrap_or(0) + used) / 2).saturating_sub(used) / cluster::segment_size()
}

/// A path for a file that only this process uses.
pub(super) fn private_path(name: &str) -> Result<String> {
    fs::create_dir_all(FOLDER).map_err(|source| failure("create", FOLDER, source))?;
    Ok(format!("{FOLDER}/{name}.{}", std::process::id()))
}

/// Returns false if the server has begun to write over the source.
pub(super) fn copy(mut source: File, name: &str, number: u64) -> Result<bool> {
    let path = private_path(name)?;
    let mut write = || {
        let mut copy = File::create(&path)?;
        io::copy(&mut source, &mut copy)?;
        // A copy is read in place of the original, so a power cut must not leave it torn.
        copy.sync_all()?;
        // The server writes over a recycled segment from its first page on.
        let is_whole = segment::holds(&source, number);
        if is_whole {
            fs::rename(&path, format!("{FOLDER}/{name}")).map(|()| true)
        } else {
            Ok(false)
        }
    };
    let outcome = write().map_err(|source| failure("write", &path, source));
    fs::remove_file(&path).ok();
    outcome
}

/// From now on no copy expires.
pub(super) fn preserve() -> Result<()> {
    let write = || {
        fs::create_dir_all(FOLDER)?;
        File::create(PRESERVED)?;
        [FOLDER, "walgate", "."].iter().try_for_each(|path| File::open(path)?.sync_all())
    };
    write().map_err(|source| failure("write", PRESERVED, source))
}

/// Whether [`preserve`] has been called since [`discard_all`].
pub fn is_preserved() -> bool {
    Path::new(PRESERVED).exists()
}

pub fn discard_all() {
    fs::remove_dir_all(FOLDER).ok();
}

pub fn expire() {
    let is_preserved = is_preserved();
    for (entry, metadata) in folder::files(FOLDER) {
        let is_copy = entry.file_name().to_str().and_then(segment::number_in).is_some();
        let is_held = is_preserved && (is_copy || entry.path() == Path::new(PRESERVED));
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        if !is_held && age.is_some_and(|age| age > LIFETIME) {
            fs::remove_file(entry.path()).ok();
        }
    }
}

pub fn bytes() -> u64 {
    folder::bytes(FOLDER)
}

/// Removes the oldest copies until this many bytes have gone, and returns how many have.
pub fn remove_oldest(bytes: u64) -> u64 {
    let copies = folder::files(FOLDER).filter_map(|(entry, metadata)| {
        Some((segment::number_in(entry.file_name().to_str()?)?, entry.path(), metadata.len()))
    });
    let mut removed = 0;
    for (_, path, size) in BTreeSet::from_iter(copies) {
        if removed < bytes && fs::remove_file(path).is_ok() {
            removed += size;
        }
    }
    removed
}

fn failure(action: &'static str, path: &str, source: io::Error) -> Error {
    Error::File { action, path: path.into(), source }
}
