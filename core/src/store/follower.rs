//! Keeps a reader's copy of the stored state up to date.
//!
//! A busy reader checks a hundred times a second, so the file is read only when `stat` shows a change.

use std::fs::File;
use std::io::Read;
use std::rc::Rc;

use rustix::fs::{self, AtFlags, OFlags, Stat};

use super::directory::{Lock, SlotDirectory, if_found};
use super::state::{FILE, State};
use crate::error::Result;

pub struct Follower {
    directory: SlotDirectory,
    handle: Rc<File>,
    adopted: Option<AdoptedFile>,
}

struct AdoptedFile {
    stamp: Stamp,
    /// While this is open no later file can have its inode, however coarse the file system's clock.
    _file: File,
}

/// A writer makes a new inode. The rest shows damage in place.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    length: i64,
    changed_at: (i64, u64),
}

impl Stamp {
    fn of(file: Stat) -> Self {
        let changed_at = (file.st_ctime, file.st_ctime_nsec);
        Self { inode: file.st_ino, length: file.st_size, changed_at }
    }
}

impl Follower {
    pub fn open(directory: &SlotDirectory) -> Result<Self> {
        let handle = directory.open_for_locking()?;
        Ok(Self { directory: directory.clone(), handle, adopted: None })
    }

    /// `None` while a writer is at work.
    pub fn try_lock(&self) -> Result<Option<Lock>> {
        self.directory.try_lock(&self.handle, File::try_lock_shared)
    }

    /// Hands the state to `adopt`, unless it is the one that `adopt` last accepted.
    pub fn follow(&mut self, adopt: impl FnOnce(State) -> Result<()>) -> Result<()> {
        let found = if_found(fs::statat(&*self.handle, FILE, AtFlags::empty()).map_err(Into::into));
        let found = found.map_err(|source| self.directory.error("read", FILE, source))?;
        if found.map(Stamp::of) != self.adopted.as_ref().map(|adopted| adopted.stamp) {
            let (state, adopted) = self.read()?;
            adopt(state)?;
            self.adopted = Some(adopted);
        }
        Ok(())
    }

    #[cold]
    fn read(&self) -> Result<(State, AdoptedFile)> {
        let mut bytes = Vec::new();
        let adopted = self.directory.open_file(FILE, OFlags::RDONLY).and_then(|mut file| {
            let stamp = Stamp::of(fs::fstat(&file)?);
            file.read_to_end(&mut bytes)?;
            Ok(AdoptedFile { stamp, _file: file })
        });
        match if_found(adopted).map_err(|source| self.directory.error("read", FILE, source))? {
            Some(adopted) => Ok((State::parse(&self.directory, &bytes)?, adopted)),
            None => Err(self.directory.damaged(FILE, "it has disappeared")),
        }
    }
}
