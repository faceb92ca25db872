//! The prepared transactions whose PREPARE was not sent, and what is to become of their outcome.
//!
//! The outcome can come after a restart, to a reader with other options that never saw the PREPARE.
//! Only the process that has the slot writes this journal, and each line is durable before the
//! stream goes on.

use std::fs::OpenOptions;
use std::io::Write;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::envelope::{self, Fault};
use super::state::Decision;
use super::{SlotDirectory, file_error};
use crate::error::Result;
use crate::model::{Lsn, Xid};

pub(super) const FILE: &str = "walgate.withheld";
/// What the journal will be if an SQL function consumes what it has read.
const TENTATIVE_FILE: &str = "walgate.withheld.tentative";
/// The journal is rewritten without its dead lines after at least this many were added.
const SMALLEST_GROWTH: usize = 256;

/// Why a PREPARE was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unsent {
    /// It was skipped or filtered, so its outcome is too.
    Dropped,
    /// The reader's format has no record for it, so the transaction is sent whole at its commit.
    Deferred,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    prepare: Decision,
    unsent: Unsent,
}

pub struct Withheld {
    directory: SlotDirectory,
    entries: FxHashMap<Xid, Entry>,
    file: &'static str,
    /// Lines to append before the next rewrite. None at first: a crash may have torn the last.
    appends_left: usize,
    /// The last PREPARE that changed the journal.
    changed_at: Option<Lsn>,
}

impl Withheld {
    pub fn open(directory: &SlotDirectory) -> Result<Self> {
        let journal = directory.read(FILE)?.unwrap_or_default();
        let entries = parse(&journal).map_err(|fault| directory.unreadable(FILE, fault))?;
        let directory = directory.clone();
        Ok(Self { directory, entries, file: FILE, appends_left: 0, changed_at: None })
    }

    /// For a reader that may only be peeking: its changes wait in another file for [`Self::settle`].
    pub fn tentative(self) -> Self {
        Self { file: TENTATIVE_FILE, ..self }
    }

    /// Makes tentative changes count if the slot has confirmed them. All that needs disk space was
    /// done before, while an error could still leave the slot where it was.
    pub fn settle(&self, confirmed: Lsn) -> Result<()> {
        match self.changed_at {
            Some(lsn) if self.file != FILE && lsn < confirmed => {
                let renamed = self.directory.rename(self.file, FILE);
                renamed.map_err(file_error("write", &self.directory.file(FILE)))
            }
            _ => Ok(()),
        }
    }

    /// Empties the journal if it cannot be read, and tells whether it did.
    pub fn discard_if_damaged(directory: &SlotDirectory) -> Result<bool> {
        match parse(&directory.read(FILE)?.unwrap_or_default()) {
            Err(Fault::Damaged(_)) => directory.replace(FILE, b"").map(|()| true),
            _ => Ok(false),
        }
    }

    /// `restart_lsn` stays behind a PREPARE until its outcome has been acknowledged.
    pub fn get(&self, xid: Xid, restart_lsn: Lsn) -> Option<Unsent> {
        let entry = self.entries.get(&xid)?;
        entry.prepare.still_applies(restart_lsn).then_some(entry.unsent)
    }

    /// Notes what became of a PREPARE; `None` if it was sent. It may have been decoded before,
    /// under other options.
    pub fn set(
        &mut self,
        prepare: Decision,
        unsent: Option<Unsent>,
        restart_lsn: Lsn,
    ) -> Result<()> {
        let entry = unsent.map(|unsent| Entry { prepare, unsent });
        let earlier = match entry {
            Some(entry) => self.entries.insert(prepare.xid, entry),
            None => self.entries.remove(&prepare.xid),
        };
        if earlier == entry {
            return Ok(());
        }
        self.changed_at = Some(prepare.lsn);
        match entry {
            Some(entry) if self.appends_left > 0 => self.append(entry),
            _ => self.rewrite(restart_lsn),
        }
    }

    fn append(&mut self, entry: Entry) -> Result<()> {
        self.appends_left -= 1;
        let path = self.directory.file(self.file);
        let appended = OpenOptions::new().append(true).open(&path).and_then(|mut file| {
            file.write_all(&envelope::seal(&entry))?;
            file.sync_data()
        });
        appended.map_err(file_error("write", &path))
    }

    fn rewrite(&mut self, restart_lsn: Lsn) -> Result<()> {
        self.entries.retain(|_, entry| entry.prepare.still_applies(restart_lsn));
        let lines: Vec<_> = self.entries.values().flat_map(envelope::seal).collect();
        self.directory.replace(self.file, &lines)?;
        self.appends_left = self.entries.len().max(SMALLEST_GROWTH);
        Ok(())
    }
}

/// A later line for a transaction replaces an earlier one.
fn parse(journal: &[u8]) -> Result<FxHashMap<Xid, Entry>, Fault> {
    let mut lines = journal.split(|&byte| byte == b'\n');
    // What follows the last line break is a torn append, whose PREPARE will be decoded again.
    let torn = lines.next_back().unwrap_or_default();
    if torn.len() == journal.len() && !journal.is_empty() {
        return Err(Fault::Damaged("it has no whole line".into()));
    }
    lines.map(|line| envelope::open(line).map(|entry: Entry| (entry.prepare.xid, entry))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &[u8] = include_bytes!("withheld_v1.txt");

    #[test]
    fn format_version_1_opens() {
        let entries = parse(VERSION_1).unwrap();
        let entry = |xid, lsn, unsent| Entry { prepare: Decision { xid, lsn: Lsn(lsn) }, unsent };
        assert_eq!(entries[&7], entry(7, 900, Unsent::Dropped));
        assert_eq!(entries[&8], entry(8, 1000, Unsent::Deferred));
    }

    #[test]
    fn a_torn_last_line_is_passed_over_but_a_damaged_one_is_not() {
        let torn = &VERSION_1[..20];
        assert_eq!(parse(&[VERSION_1, torn].concat()).unwrap().len(), 2);
        assert!(parse(&[torn, VERSION_1].concat()).is_err());
    }
}
