//! Records that wait: in memory while they are few, then in one of the server's temporary files.

use std::io::{self, BufReader, Read, Write};

use walgate_core::buffer::Buffer;
use walgate_core::error::{Error, Result};

use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::catalog::Catalog;
use crate::pg::internals::required::temporary_file::TemporaryFile;

const IN_MEMORY: usize = 1 << 20;

pub struct Spool {
    file: TemporaryFile,
    /// What follows the file's content. In both, each record comes after its length.
    tail: Vec<u8>,
}

impl Spool {
    /// The catalog must be the present one.
    pub fn new(catalog: Catalog) -> Self {
        Self { file: TemporaryFile::new(catalog), tail: Vec::new() }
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
        let on_disk = self.file.length();
        let mut left = on_disk + self.tail.len() as u64;
        let file = BufReader::with_capacity(IN_MEMORY.min(on_disk as usize), &mut self.file);
        let mut spooled = file.take(on_disk).chain(&self.tail[..]);
        let mut room = Buffer::default();
        while left > 0 {
            check_for_interrupts();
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
        self.file.clear();
        self.tail.clear();
    }
}
