//! A file of lines that only the process which has the slot writes.

use std::fs::File;
use std::io::Write;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::directory::SlotDirectory;
use super::envelope::{self, Fault};
use crate::error::Result;

/// A journal is rewritten without its dead lines after at least this many were added.
const SMALLEST_GROWTH: usize = 256;

pub struct Journal {
    directory: SlotDirectory,
    name: &'static str,
    /// Where lines wait, unsynced, for [`Self::settle`].
    tentative_name: Option<String>,
    /// `None` until the first rewrite, as a crash may have torn the last line.
    file: Option<File>,
    appends_left: usize,
}

impl Journal {
    /// Returns the lines too.
    pub fn open<T: DeserializeOwned>(
        directory: &SlotDirectory,
        name: &'static str,
    ) -> Result<(Self, Vec<T>)> {
        let bytes = directory.read(name)?.unwrap_or_default();
        let lines = parse(&bytes).map_err(|fault| directory.unreadable(name, fault))?;
        let directory = directory.clone();
        let journal = Self { directory, name, tentative_name: None, file: None, appends_left: 0 };
        Ok((journal, lines))
    }

    /// From here on, changes count only once they are settled.
    pub fn make_tentative(&mut self) {
        self.tentative_name = Some(format!("{}.tentative", self.name));
    }

    /// Makes tentative changes count.
    pub fn settle(&self) -> Result<()> {
        let (Some(file), Some(from)) = (&self.file, &self.tentative_name) else { return Ok(()) };
        let installed = self.directory.install(file, from, self.name);
        installed.map_err(|source| self.directory.error("write", self.name, source))
    }

    /// Returns false, having written nothing, if the caller must rewrite the journal instead.
    pub fn append(&mut self, lines: &[impl Serialize]) -> Result<bool> {
        self.append_if_room(lines, self.tentative_name.is_none())
    }

    /// As [`Self::append`], and flushes the file to disk only if asked to.
    pub fn append_if_room(&mut self, lines: &[impl Serialize], flushes: bool) -> Result<bool> {
        let bytes = seal(lines);
        let Some(file) = self.file.as_mut().filter(|_| self.appends_left >= lines.len()) else {
            return Ok(false);
        };
        self.appends_left -= lines.len();

        let written =
            file.write_all(&bytes).and_then(|()| if flushes { file.sync_data() } else { Ok(()) });
        written.map(|()| true).map_err(|source| self.directory.error("write", self.name, source))
    }

    pub fn rewrite(&mut self, lines: &[impl Serialize]) -> Result<()> {
        let bytes = seal(lines);
        self.file = Some(match &self.tentative_name {
            Some(name) => self.directory.write(name, &bytes)?,
            None => self.directory.replace(self.name, &bytes)?,
        });
        self.appends_left = lines.len().max(SMALLEST_GROWTH);
        Ok(())
    }
}

fn seal(lines: &[impl Serialize]) -> Vec<u8> {
    lines.iter().flat_map(envelope::seal).collect()
}

pub(super) fn parse<T: DeserializeOwned>(journal: &[u8]) -> Result<Vec<T>, Fault> {
    let mut lines = journal.split(|&byte| byte == b'\n');
    // What follows the last line break is a torn append, whose WAL will be decoded again.
    let torn = lines.next_back().unwrap_or_default();
    if torn.len() == journal.len() && !journal.is_empty() {
        return Err(Fault::Damaged("it has no whole line".into()));
    }
    lines.map(envelope::open).collect()
}
