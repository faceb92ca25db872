//! What walgate keeps for a slot: files in the slot's own directory, which the server removes
//! with the slot. A table would not do, as callbacks see tables as of the decoded transaction.

mod envelope;
pub mod follower;
pub mod reader;
pub mod state;
pub mod status;
pub mod withheld;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::error::{Error, Result};

#[derive(Clone)]
pub struct SlotDirectory {
    slot: String,
    path: PathBuf,
}

/// A lock on a slot's directory, released when dropped or when the process ends.
pub struct Lock(Rc<File>);

impl Drop for Lock {
    fn drop(&mut self) {
        // It fails only for a descriptor that is not open.
        self.0.unlock().ok();
    }
}

impl SlotDirectory {
    /// `slot` must be the name of a slot that exists, which the server has found safe as a path.
    pub fn of(slot: &str) -> Self {
        // A backend's working directory is the data directory.
        Self { slot: slot.into(), path: Path::new("pg_replslot").join(slot) }
    }

    pub fn slot(&self) -> &str {
        &self.slot
    }

    fn open(&self) -> Result<Rc<File>> {
        File::open(&self.path).map(Rc::new).map_err(file_error("open", &self.path))
    }

    /// `handle` comes from [`Self::open`], and has one lock at a time.
    fn try_lock(
        &self,
        handle: &Rc<File>,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Option<Lock>> {
        match lock(handle) {
            Ok(()) => Ok(Some(Lock(Rc::clone(handle)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(source)) => Err(file_error("lock", &self.path)(source)),
        }
    }

    /// Gives a copy of the slot all that decides what a reader is sent.
    pub fn copy_to(&self, copy: &Self) -> Result<()> {
        // Read here first, so that damage is reported for this slot.
        state::State::read(self)?;
        withheld::Withheld::open(self)?;
        for name in [state::FILE, withheld::FILE] {
            self.read(name)?.map(|bytes| copy.replace(name, &bytes)).transpose()?;
        }
        Ok(())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.file(name);
        if_found(fs::read(&path)).map_err(file_error("read", &path))
    }

    /// Replaces a file atomically and durably.
    fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let draft = format!("{name}.new");
        let written = File::create(self.file(&draft)).and_then(|mut file| {
            file.write_all(bytes)?;
            file.sync_all()?;
            self.rename(&draft, name)
        });
        if written.is_err() {
            // On a full disk the draft's space is worth having back; the next write replaces it.
            fs::remove_file(self.file(&draft)).ok();
        }
        written.map_err(file_error("write", &self.file(name)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.file(from), self.file(to))?;
        File::open(&self.path)?.sync_all()
    }

    fn damaged(&self, name: &str, reason: impl ToString) -> Error {
        Error::DamagedState {
            slot: self.slot.clone(),
            path: self.file(name).display().to_string(),
            reason: reason.to_string(),
        }
    }

    fn unreadable(&self, name: &str, fault: envelope::Fault) -> Error {
        match fault {
            envelope::Fault::Newer(version) => {
                Error::NewerState { slot: self.slot.clone(), version }
            }
            envelope::Fault::Damaged(reason) => self.damaged(name, reason),
        }
    }
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn file_error(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::File { action, path: path.display().to_string(), source }
}
