//! A backfill's files. The WAL has only a logical message for each part, so no other slot is given its rows.
//!
//! A part's file is named by the LSN of its message. The file is finished only after the message has
//! committed, so a reader that decodes the message earlier waits for as long as the draft is locked.

use std::fs::File;
use std::io::Write;
use std::rc::Rc;

use rustix::fs::OFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::directory::{Lock, SlotDirectory};
use super::envelope;
use crate::error::{Error, Result};
use crate::model::{Lsn, Oid};

const PART: &str = "walgate.part.";

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PartKind {
    Start,
    /// The start for partitions that have come since.
    Join,
    Rows,
    End,
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub kind: PartKind,
    /// The position of the backfill's start, and how many of its parts came before this one.
    pub run: Lsn,
    pub number: u64,
    /// The table that was asked for, and those that store the rows concerned.
    pub table: Oid,
    pub leaves: Vec<Oid>,
    /// Whether some rows are in no part so far, because the stream has a later version of them.
    #[serde(default)]
    pub relies_on_changes: bool,
}

/// What comes before each tuple in a part's body.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RowHeader {
    table: U32,
    length: U32,
}

pub struct Part {
    pub header: Header,
    /// For each row, a [`RowHeader`] and its tuple.
    body: Vec<u8>,
}

impl Part {
    pub fn rows(&self) -> impl Iterator<Item = (Oid, &[u8])> {
        let mut rest = &self.body[..];
        std::iter::from_fn(move || {
            let (header, after) = RowHeader::read_from_prefix(rest).ok()?;
            rest = after;
            let tuple = rest.split_off(..header.length.get() as usize)?;
            Some((header.table.get(), tuple))
        })
    }
}

pub enum Lookup {
    Found(Part),
    /// Its writer is still at work.
    NotYet,
    /// The message is another slot's, or its writer gave up and the rows come in a later part.
    Absent,
}

fn name_of(message: Lsn) -> String {
    format!("{PART}{:016X}", message.0)
}

pub fn look_up(directory: &SlotDirectory, message: Lsn) -> Result<Lookup> {
    let name = name_of(message);
    let draft = directory.open_file(&format!("{name}.new"), OFlags::RDONLY);
    if draft.is_ok_and(|draft| draft.try_lock_shared().is_err()) {
        return Ok(Lookup::NotYet);
    }
    let Some(mut bytes) = directory.read(&name)? else { return Ok(Lookup::Absent) };
    let start = memchr::memchr(b'\n', &bytes).map_or(0, |end| end + 1);
    let (header, checksum): (Header, u32) =
        envelope::open(&bytes[..start]).map_err(|fault| directory.unreadable(&name, fault))?;
    bytes.drain(..start);
    match crc32fast::hash(&bytes) == checksum {
        true => Ok(Lookup::Found(Part { header, body: bytes })),
        false => Err(directory.damaged(&name, "its checksum is wrong")),
    }
}

/// Removes the parts that no reader can come to any more. Returns the size of those that are unconfirmed.
pub fn prune(directory: &SlotDirectory, restart_lsn: Lsn, confirmed: Lsn) -> Result<u64> {
    let mut waiting = 0;
    for (name, size) in directory.list(PART)? {
        match name[PART.len()..]
            .get(..16)
            .and_then(|hex| u64::from_str_radix(hex, 16).ok())
            .map(Lsn)
        {
            Some(message) if message < restart_lsn => directory.remove(&name),
            Some(message) if message > confirmed => waiting += size,
            _ => {}
        }
    }
    Ok(waiting)
}

/// A part whose message has been written, and has yet to commit.
pub struct Draft {
    directory: SlotDirectory,
    name: String,
    file: File,
}

impl Draft {
    pub fn create(directory: &SlotDirectory, message: Lsn) -> Result<Self> {
        let name = format!("{}.new", name_of(message));
        directory.require_not_dropped()?;
        let file = directory.write(&name, b"")?;
        file.lock().map_err(|source| directory.error("lock", &name, source))?;
        Ok(Self { directory: directory.clone(), name, file })
    }

    /// The message's commit must have been flushed.
    pub fn finish<'a>(
        self,
        header: &Header,
        rows: impl Iterator<Item = (Oid, &'a [u8])> + Clone,
    ) -> Result<()> {
        let pieces = |take: &mut dyn FnMut(&[u8])| {
            for (table, tuple) in rows.clone() {
                let header = RowHeader { table: table.into(), length: (tuple.len() as u32).into() };
                take(header.as_bytes());
                take(tuple);
            }
        };
        let mut checksum = crc32fast::Hasher::new();
        pieces(&mut |piece| checksum.update(piece));
        let mut out = std::io::BufWriter::with_capacity(1 << 16, &self.file);
        let mut written = out.write_all(&envelope::seal(&(header, checksum.finalize())));
        pieces(&mut |piece| {
            if written.is_ok() {
                written = out.write_all(piece);
            }
        });
        let finished = self.name.trim_end_matches(".new");
        let installed = written
            .and_then(|()| out.flush())
            .and_then(|()| self.directory.install(&self.file, &self.name, finished));
        installed.map_err(|source| self.directory.error("write", &self.name, source))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.directory.remove(&self.name);
    }
}

/// Where one table's backfill stands. One call at a time has it.
pub struct ProgressFile {
    directory: SlotDirectory,
    name: String,
    _lock: Lock,
}

impl ProgressFile {
    pub fn open(directory: &SlotDirectory, table: Oid) -> Result<Self> {
        let name = format!("walgate.backfill.{table}");
        let file = Rc::new(directory.write(&format!("{name}.lock"), b"")?);
        let lock = directory
            .try_lock(&file, File::try_lock)?
            .ok_or_else(|| Error::BackfillRunning(directory.slot().into()))?;
        Ok(Self { directory: directory.clone(), name, _lock: lock })
    }

    /// `None` if the backfill must start from the beginning.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        Ok(self.directory.read(&self.name)?.and_then(|bytes| envelope::open(&bytes).ok()).flatten())
    }

    pub fn write(&self, progress: Option<&impl Serialize>) -> Result<()> {
        self.directory.replace(&self.name, &envelope::seal(&progress)).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_rows_are_a_little_endian_table_and_length_and_then_the_tuple() {
        let header = Header {
            kind: PartKind::Rows,
            run: Lsn(1),
            number: 0,
            table: 1,
            leaves: vec![],
            relies_on_changes: false,
        };
        let body = b"\x01\x40\0\0\x02\0\0\0ab\x02\x40\0\0\x01\0\0\0c".to_vec();
        let part = Part { header, body };
        assert_eq!(Vec::from_iter(part.rows()), [(0x4001, &b"ab"[..]), (0x4002, b"c")]);
    }
}
