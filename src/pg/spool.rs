//! Records that wait: in memory while they are few, then in one of the server's temporary files.

use std::io::{self, BufReader, Read, Write};

use pgrx::pg_sys;

use super::compat;
use crate::buffer::Buffer;
use crate::error::{Error, Result};

const IN_MEMORY: usize = 1 << 20;

#[derive(Default)]
pub struct Spool {
    file: TemporaryFile,
    /// What follows the file's content. In both, each record comes after its length.
    tail: Vec<u8>,
}

impl Spool {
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
        self.file = TemporaryFile::default();
        self.tail.clear();
    }
}

/// Created on the first write. It counts towards `temp_file_limit`, and goes after a crash.
#[derive(Default)]
struct TemporaryFile {
    file: Option<pg_sys::File>,
    length: u64,
    read_at: u64,
}

impl Write for TemporaryFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: a file that outlives transactions has no owner but this value.
        let file = *self.file.get_or_insert_with(|| unsafe { pg_sys::OpenTemporaryFile(true) });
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
