//! A page of any file of this database, with no lock on its relation.
//!
//! A reader cannot wait for such a lock: its holder may be a prepared transaction, or a commit that waits
//! for this very reader. Without one, no page may be loaded into a shared buffer, since the file may be
//! dropped or cut meanwhile. So a page comes from its buffer if it has one, and otherwise from the file.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;

use pgrx::pg_sys::{self, ForkNumber::MAIN_FORKNUM};
use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::model::RelFileNode;

use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::worker;
use crate::pg::catalog::Catalog;
use crate::pg::datum::kept_file::locator;

const PAGE: usize = pg_sys::BLCKSZ as usize;
const MOST_OPEN_FILES: usize = 4;

/// The segments that were last read.
#[derive(Default)]
pub struct Files(FxHashMap<(RelFileNode, u32), File>);

impl Files {
    /// `None` if there is no such file, or it has no such block.
    pub fn page(&mut self, _: Catalog, file: RelFileNode, block: u32) -> Result<Option<Vec<u8>>> {
        loop {
            check_for_interrupts();
            if let Some(page) = buffered(file, block) {
                return Ok(Some(page));
            }
            // A read is not atomic, and another process may write the page meanwhile.
            let Some(page) = self.on_disk(file, block)? else { return Ok(None) };
            if self.on_disk(file, block)?.as_ref() == Some(&page) {
                return Ok(Some(page));
            }
        }
    }

    fn on_disk(&mut self, file: RelFileNode, block: u32) -> Result<Option<Vec<u8>>> {
        let key @ (_, segment) = (file, block / pg_sys::RELSEG_SIZE);
        let mut read = || {
            if !self.0.contains_key(&key) {
                let opened = File::open(path(file, segment))?;
                if self.0.len() >= MOST_OPEN_FILES {
                    self.0.clear();
                }
                self.0.insert(key, opened);
            }
            let mut page = vec![0; PAGE];
            let position = u64::from(block % pg_sys::RELSEG_SIZE) * PAGE as u64;
            self.0[&key].read_exact_at(&mut page, position).map(|()| page)
        };
        match read() {
            Ok(page) => Ok(Some(page)),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) =>
            {
                Ok(None)
            }
            Err(source) => Err(Error::File { action: "read", path: path(file, segment), source }),
        }
    }
}

fn path(file: RelFileNode, segment: u32) -> String {
    // SAFETY: the function returns a string of its own.
    let folder = unsafe {
        let raw = pg_sys::GetDatabasePath(worker::this_database().into(), file.tablespace.into());
        let folder = std::ffi::CStr::from_ptr(raw).to_string_lossy().into_owned();
        pg_sys::pfree(raw.cast());
        folder
    };
    match segment {
        0 => format!("{folder}/{}", file.number),
        _ => format!("{folder}/{}.{segment}", file.number),
    }
}

/// A transaction must be open, whose abort would release the locks and the pin.
fn buffered(file: RelFileNode, block: u32) -> Option<Vec<u8>> {
    // The fields of a `BufferTag` have the same order on every major, but not the same names.
    let mut tag = [file.tablespace, worker::this_database(), file.number, MAIN_FORKNUM as _, block];
    const _: () = assert!(size_of::<pg_sys::BufferTag>() == size_of::<[u32; 5]>());
    // SAFETY: this is the look-up of `PrefetchSharedBuffer`, under the lock of the tag's partition.
    // `ReadRecentBuffer` pins the buffer only if that still has the page, which is copied under its lock.
    unsafe {
        let hash = pg_sys::BufTableHashCode(tag.as_mut_ptr().cast());
        let partition = pg_sys::BUFFER_MAPPING_LWLOCK_OFFSET + hash % pg_sys::NUM_BUFFER_PARTITIONS;
        let lock = &raw mut (*pg_sys::MainLWLockArray.add(partition as usize)).lock;
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_SHARED);
        let buffer = pg_sys::BufTableLookup(tag.as_mut_ptr().cast(), hash) + 1;
        pg_sys::LWLockRelease(lock);
        (buffer > 0 && pg_sys::ReadRecentBuffer(locator(file), MAIN_FORKNUM, block, buffer)).then(
            || {
                pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
                let page =
                    std::slice::from_raw_parts(pg_sys::BufferGetPage(buffer).cast(), PAGE).to_vec();
                pg_sys::UnlockReleaseBuffer(buffer);
                page
            },
        )
    }
}
