//! A reader's hold on the stored state.
//!
//! The first commit after a lull waits while the reader looks at the state again, on cold caches.
//! So the directory stays open for locking, and the file is read only when `stat` shows a change.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;

use super::state::{FILE, State};
use super::{Lock, SlotDirectory, file_error, if_found};
use crate::error::Result;

pub struct Follower {
    directory: SlotDirectory,
    handle: Rc<File>,
    path: PathBuf,
    adopted: Option<Version>,
}

struct Version {
    stamp: Stamp,
    /// While this is open no later file can have its inode, however coarse the file system's clock.
    _file: File,
}

/// A writer makes a new inode. The rest shows damage in place.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    length: u64,
    changed_at: (i64, i64),
}

impl Stamp {
    fn of(file: Metadata) -> Self {
        Self {
            inode: file.ino(),
            length: file.len(),
            changed_at: (file.ctime(), file.ctime_nsec()),
        }
    }
}

impl Follower {
    pub fn open(directory: &SlotDirectory) -> Result<Self> {
        Ok(Self {
            directory: directory.clone(),
            handle: directory.open()?,
            path: directory.file(FILE),
            adopted: None,
        })
    }

    /// `None` while a writer is at work.
    pub fn try_lock(&self) -> Result<Option<Lock>> {
        self.directory.try_lock(&self.handle, File::try_lock_shared)
    }

    /// Hands the state to `adopt`, unless it is the one that `adopt` last accepted.
    pub fn follow(&mut self, adopt: impl FnOnce(State) -> Result<()>) -> Result<()> {
        let found = if_found(fs::metadata(&self.path)).map_err(file_error("read", &self.path))?;
        if found.map(Stamp::of) != self.adopted.as_ref().map(|version| version.stamp) {
            let (state, version) = self.read()?;
            adopt(state)?;
            self.adopted = Some(version);
        }
        Ok(())
    }

    #[cold]
    fn read(&self) -> Result<(State, Version)> {
        let mut bytes = Vec::new();
        let version = File::open(&self.path).and_then(|mut file| {
            let stamp = Stamp::of(file.metadata()?);
            file.read_to_end(&mut bytes)?;
            Ok(Version { stamp, _file: file })
        });
        match if_found(version).map_err(file_error("read", &self.path))? {
            Some(version) => Ok((State::parse(&self.directory, &bytes)?, version)),
            None => Err(self.directory.damaged(FILE, "it has disappeared")),
        }
    }
}
