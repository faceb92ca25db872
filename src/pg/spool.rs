//! Records that wait: in memory while they are few, then in one of the server's temporary files.

use std::io::{self, BufReader, Read, Write};

use pgrx::pg_sys;

use super::compat;
use crate::buffer::Buffer;
use crate::error::{Error, Result};

const IN_MEMORY: usize = 1 << 20;

pub struct Spool {
    file: TemporaryFile,
    /// What follows the file's content. In both, each record comes after its length.
    tail: Vec<u8>,
}

impl Spool {
    /// Needs a transaction, and the present catalog, to choose among `temp_tablespaces`.
    pub fn new() -> Self {
        // SAFETY: the functions have no other preconditions.
        let tablespace = unsafe {
            pg_sys::PrepareTempTablespaces();
            pg_sys::GetNextTempTableSpace()
        };
        Self { file: TemporaryFile::new(tablespace), tail: Vec::new() }
    }

    /// `record` is no longer than a [`Buffer`] can be.
    pub fn push(&mut self, record: &[u8]) -> Result<()> {
        self.append(&(record.len() as u32).to_ne_bytes())?;
        self.append(record)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if self.tail.len() + bytes.len() <= IN_MEMORY {
            self.tail.extend_from_slice(bytes);
            return Ok(());
        }
        let written = self.file.write_all(&self.tail).and_then(|()| self.file.write_all(bytes));
        self.tail.clear();
        written.map_err(|source| Error::Spool { action: "write", source })
    }

    /// Hands over each record in turn, and leaves the spool empty.
    pub fn drain(&mut self, mut take: impl FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
        let unreadable = |source| Error::Spool { action: "read", source };
        let on_disk = self.file.length;
        let mut left = on_disk + self.tail.len() as u64;
        let file = BufReader::with_capacity(IN_MEMORY.min(on_disk as usize), &mut self.file);
        let mut spooled = file.take(on_disk).chain(&self.tail[..]);
        let mut room = Buffer::default();
        while left > 0 {
            pg_sys::check_for_interrupts!();
            let mut length = [0; size_of::<u32>()];
            spooled.read_exact(&mut length).map_err(unreadable)?;
            room.clear();
            let record = room.fill(0, u32::from_ne_bytes(length) as usize);
            let record = record.ok_or_else(|| unreadable(io::ErrorKind::OutOfMemory.into()))?;
            spooled.read_exact(record).map_err(unreadable)?;
            left -= (length.len() + record.len()) as u64;
            take(record)?;
        }
        self.clear();
        Ok(())
    }

    pub fn clear(&mut self) {
        self.file = TemporaryFile::new(self.file.tablespace);
        self.tail.clear();
    }
}

/// Created on the first write. It counts towards `temp_file_limit`, and goes after a crash.
struct TemporaryFile {
    /// Invalid for the database's own.
    tablespace: pg_sys::Oid,
    file: Option<pg_sys::File>,
    length: u64,
    read_at: u64,
}

impl TemporaryFile {
    fn new(tablespace: pg_sys::Oid) -> Self {
        Self { tablespace, file: None, length: 0, read_at: 0 }
    }
}

/// The file must outlive the transaction that the server decodes in, which a concurrent abort ends
/// early. The server puts every such file in the database's tablespace, so that is swapped.
fn create_in(tablespace: pg_sys::Oid) -> pg_sys::File {
    struct Restore(pg_sys::Oid);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: a backend has one thread.
            unsafe { pg_sys::MyDatabaseTableSpace = self.0 };
        }
    }
    // SAFETY: the call opens no relation, whose path the variable would decide. A file that
    // outlives transactions has no owner but the caller.
    unsafe {
        let _restore = (tablespace != pg_sys::InvalidOid)
            .then(|| Restore((&raw mut pg_sys::MyDatabaseTableSpace).replace(tablespace)));
        pg_sys::OpenTemporaryFile(true)
    }
}

impl Write for TemporaryFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = *self.file.get_or_insert_with(|| create_in(self.tablespace));
        let written = transferred(compat::write_file(file, bytes, self.length))?;
        self.length += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for TemporaryFile {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Some(file) = self.file else { return Ok(0) };
        let read = transferred(compat::read_file(file, bytes, self.read_at))?;
        self.read_at += read as u64;
        Ok(read)
    }
}

fn transferred(count: isize) -> io::Result<usize> {
    count.try_into().map_err(|_| io::Error::last_os_error())
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        // SAFETY: only an exiting process closes such a file itself, and it does so first.
        unsafe {
            if let Some(file) = self.file.filter(|_| !pg_sys::proc_exit_inprogress) {
                pg_sys::FileClose(file);
            }
        }
    }
}
