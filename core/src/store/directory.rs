//! A slot's own directory, and the ways in which walgate reads and writes files there.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::rc::Rc;

use rustix::fs::{self, AtFlags, Mode, OFlags};

use super::envelope;
use crate::error::{Error, Result};

/// The directory of one slot. It is held open and never reached by its path again, because that
/// leads to another slot once this one has been dropped and its name reused.
#[derive(Clone)]
pub struct SlotDirectory {
    slot: Rc<str>,
    handle: Rc<File>,
}

/// A lock on a slot's directory, released when dropped or when the process ends.
pub struct Lock(Rc<File>);

impl Drop for Lock {
    fn drop(&mut self) {
        // It fails only for a descriptor that is not open.
        self.0.unlock().ok();
    }
}

/// Relative to the data directory, which is a backend's working directory.
fn path_of(slot: &str) -> String {
    format!("pg_replslot/{slot}")
}

/// The names of the slots' directories, in order. Some may be those of unfinished or dropped slots.
pub fn names() -> Result<Vec<String>> {
    let name =
        |entry: io::Result<std::fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    let names = std::fs::read_dir(path_of("")).and_then(|entries| entries.map(name).collect());
    let mut names: Vec<String> =
        names.map_err(|source| Error::File { action: "read", path: path_of(""), source })?;
    names.sort_unstable();
    Ok(names)
}

impl SlotDirectory {
    /// `slot` must be a name that the server has given a slot, and so is safe as a path.
    pub fn open(slot: &str) -> Result<Self> {
        let path = path_of(slot);
        match if_found(File::open(&path)) {
            Ok(Some(handle)) => Ok(Self { slot: slot.into(), handle: Rc::new(handle) }),
            Ok(None) => Err(Error::SlotDropped(slot.into())),
            Err(source) => Err(Error::File { action: "open", path, source }),
        }
    }

    pub fn slot(&self) -> &str {
        &self.slot
    }

    /// Fails once the slot has been dropped, which starts by renaming its directory.
    pub fn require_not_dropped(&self) -> Result<()> {
        let now = if_found(fs::stat(path_of(&self.slot)).map_err(Into::into));
        let own =
            fs::fstat(&*self.handle).map_err(|error| self.error("open", ".", error.into()))?;
        match now.map_err(|source| self.error("open", ".", source))? {
            Some(now) if (now.st_dev, now.st_ino) == (own.st_dev, own.st_ino) => Ok(()),
            _ => Err(Error::SlotDropped(self.slot().into())),
        }
    }

    /// A handle whose lock is apart from those of all others.
    pub(super) fn open_for_locking(&self) -> Result<Rc<File>> {
        let handle = self.open_file(".", OFlags::RDONLY);
        handle.map(Rc::new).map_err(|source| self.error("open", ".", source))
    }

    /// `handle` comes from [`Self::open_for_locking`], and has one lock at a time.
    pub(super) fn try_lock(
        &self,
        handle: &Rc<File>,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Option<Lock>> {
        match lock(handle) {
            Ok(()) => Ok(Some(Lock(Rc::clone(handle)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(source)) => Err(self.error("lock", ".", source)),
        }
    }

    pub(super) fn open_file(&self, name: &str, flags: OFlags) -> io::Result<File> {
        // The server's umask takes away what it must.
        Ok(fs::openat(&*self.handle, name, flags | OFlags::CLOEXEC, Mode::from(0o666))?.into())
    }

    pub(super) fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        let file = self.open_file(name, OFlags::RDONLY);
        let read = if_found(file.and_then(|mut file| file.read_to_end(&mut bytes)));
        if read.map_err(|source| self.error("read", name, source))?.is_some() {
            return Ok(Some(bytes));
        }
        // A dropped slot has no files either, and must not pass for one with no gate.
        self.require_not_dropped().map(|()| None)
    }

    /// The names and sizes of the files whose names start with `prefix`.
    pub(super) fn list(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        let entries = fs::Dir::read_from(&*self.handle)
            .map_err(|error| self.error("read", ".", error.into()))?;
        let names =
            entries.filter_map(|entry| Some(entry.ok()?.file_name().to_str().ok()?.to_owned()));
        let with_size = |name: String| {
            let size = fs::statat(&*self.handle, &name, AtFlags::empty()).ok()?.st_size;
            Some((name, size.unsigned_abs()))
        };
        Ok(names.filter(|name| name.starts_with(prefix)).filter_map(with_size).collect())
    }

    /// Writes a file in place, without a sync.
    pub(super) fn write(&self, name: &str, bytes: &[u8]) -> Result<File> {
        self.create(name, bytes).map_err(|source| self.error("write", name, source))
    }

    fn create(&self, name: &str, bytes: &[u8]) -> io::Result<File> {
        let mut file = self.open_file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
        file.write_all(bytes).map(|()| file)
    }

    /// Replaces a file atomically and durably. Returns it, open at its end.
    pub(super) fn replace(&self, name: &str, bytes: &[u8]) -> Result<File> {
        self.replace_by(name, bytes, |file, draft| self.install(file, draft, name))
    }

    /// As [`Self::replace`], but a power failure may leave anything there.
    pub(super) fn replace_unflushed(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let rename =
            |_: &File, draft: &str| Ok(fs::renameat(&*self.handle, draft, &*self.handle, name)?);
        self.replace_by(name, bytes, rename).map(drop)
    }

    fn replace_by(
        &self,
        name: &str,
        bytes: &[u8],
        install: impl FnOnce(&File, &str) -> io::Result<()>,
    ) -> Result<File> {
        let draft = format!("{name}.new");
        self.require_not_dropped()?;
        let written =
            self.create(&draft, bytes).and_then(|file| install(&file, &draft).map(|()| file));
        // A file that appeared while the server was emptying the directory would keep that there.
        let outcome = self.require_not_dropped().inspect_err(|_| self.remove(name));
        // On a full disk the draft's space is worth having back.
        let outcome = outcome.and(written.map_err(|source| self.error("write", name, source)));
        outcome.inspect_err(|_| self.remove(&draft))
    }

    /// Makes `file`, which is called `from`, the durable file called `to`.
    pub(super) fn install(&self, file: &File, from: &str, to: &str) -> io::Result<()> {
        file.sync_all()?;
        fs::renameat(&*self.handle, from, &*self.handle, to)?;
        self.handle.sync_all()
    }

    /// Makes `file` and its name in this directory durable.
    pub(super) fn sync_with(&self, file: &File) -> io::Result<()> {
        file.sync_all()?;
        self.handle.sync_all()
    }

    pub(super) fn remove(&self, name: &str) {
        fs::unlinkat(&*self.handle, name, AtFlags::empty()).ok();
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", path_of(&self.slot))
    }

    pub(super) fn error(&self, action: &'static str, name: &str, source: io::Error) -> Error {
        Error::File { action, path: self.path(name), source }
    }

    pub(super) fn damaged(&self, name: &str, reason: impl ToString) -> Error {
        let slot = self.slot().into();
        let path = self.path(name);
        Error::DamagedState { slot, path, reason: reason.to_string() }
    }

    pub(super) fn unreadable(&self, name: &str, fault: envelope::Fault) -> Error {
        match fault {
            envelope::Fault::Newer(version) => {
                Error::NewerState { slot: self.slot().into(), version }
            }
            envelope::Fault::Damaged(reason) => self.damaged(name, reason),
        }
    }
}

pub(super) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Removes what the server leaves when it fails to write a new slot, and would keep until a restart.
pub fn remove_unfinished_directory(slot: &str) {
    std::fs::remove_dir_all(path_of(slot) + ".tmp").ok();
}
