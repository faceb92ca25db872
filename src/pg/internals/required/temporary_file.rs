//! One of the server's temporary files, in `temp_tablespaces`, that outlives a transaction.

use std::io::{self, Read, Write};

use pgrx::pg_sys;
use walgate_core::scratch::Disk;

use crate::pg::catalog::Catalog;

/// Created on the first write. It counts towards `temp_file_limit`, and goes after a crash.
pub struct TemporaryFile {
    /// Invalid for the database's own.
    tablespace: pg_sys::Oid,
    file: Option<pg_sys::File>,
    length: u64,
    read_at: u64,
}

impl TemporaryFile {
    /// Chooses one of `temp_tablespaces`, for which the catalog must be the present one.
    pub fn new(_: Catalog) -> Self {
        // SAFETY: a transaction is open.
        let tablespace = unsafe {
            pg_sys::PrepareTempTablespaces();
            pg_sys::GetNextTempTableSpace()
        };
        Self { tablespace, file: None, length: 0, read_at: 0 }
    }

    /// An empty one in the same tablespace.
    pub fn another(&self) -> Self {
        Self { tablespace: self.tablespace, file: None, length: 0, read_at: 0 }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Removes the file. The next write creates another.
    pub fn clear(&mut self) {
        *self = self.another();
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
        let written = transferred(write_file(file, bytes, self.length))?;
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
        let read = transferred(read_file(file, bytes, self.read_at))?;
        self.read_at += read as u64;
        Ok(read)
    }
}

impl Disk for TemporaryFile {
    fn read_at(&mut self, position: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut done = 0;
        while let Some(file) = self.file.filter(|_| done < bytes.len()) {
            match transferred(read_file(file, &mut bytes[done..], position + done as u64))? {
                0 => break,
                read => done += read,
            }
        }
        bytes[done..].fill(0);
        Ok(())
    }

    fn write_at(&mut self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.length = position;
        self.write_all(bytes)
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

/// The count of bytes written, or -1 with `errno` set.
fn write_file(file: pg_sys::File, bytes: &[u8], offset: u64) -> isize {
    let (start, length) = (bytes.as_ptr().cast_mut(), bytes.len().min(1 << 30));
    // SAFETY: the server only reads the bytes.
    unsafe {
        cfg_select! {
            any(feature = "pg14", feature = "pg15", feature = "pg16") => {
                pg_sys::FileWrite(file, start.cast(), length as _, offset as _, pg_sys::PG_WAIT_EXTENSION) as isize
            }
            _ => {
                pg_sys::FileWriteV(file, &pg_sys::iovec { iov_base: start.cast(), iov_len: length }, 1, offset as _, pg_sys::PG_WAIT_EXTENSION)
            }
        }
    }
}

/// The count of bytes read, or -1 with `errno` set.
fn read_file(file: pg_sys::File, bytes: &mut [u8], offset: u64) -> isize {
    let (start, length) = (bytes.as_mut_ptr(), bytes.len().min(1 << 30));
    // SAFETY: the server writes at most `length` bytes.
    unsafe {
        cfg_select! {
            any(feature = "pg14", feature = "pg15", feature = "pg16") => {
                pg_sys::FileRead(file, start.cast(), length as _, offset as _, pg_sys::PG_WAIT_EXTENSION) as isize
            }
            _ => {
                pg_sys::FileReadV(file, &pg_sys::iovec { iov_base: start.cast(), iov_len: length }, 1, offset as _, pg_sys::PG_WAIT_EXTENSION)
            }
        }
    }
}
