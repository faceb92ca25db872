//! The prepared transactions whose PREPARE was left out, so that their outcome is left out too.
//!
//! The outcome can come after a restart, to a reader that never saw the PREPARE. Only the process
//! that has the slot writes this journal, and each line is durable before the stream goes on.

use std::fs::OpenOptions;
use std::io::Write;

use rustc_hash::FxHashMap;

use super::envelope::{self, Fault};
use super::state::Decision;
use super::{SlotDirectory, file_error};
use crate::error::Result;
use crate::model::{Lsn, Xid};

pub(super) const FILE: &str = "walgate.withheld";
/// The journal is rewritten without its dead lines after at least this many were added.
const SMALLEST_GROWTH: usize = 256;

pub struct Withheld {
    directory: SlotDirectory,
    prepares: FxHashMap<Xid, Lsn>,
    /// Lines to append before the next rewrite. None at first: a crash may have torn the last.
    appends_left: usize,
}

impl Withheld {
    pub fn open(directory: &SlotDirectory) -> Result<Self> {
        let journal = directory.read(FILE)?.unwrap_or_default();
        let prepares = parse(&journal).map_err(|fault| directory.unreadable(FILE, fault))?;
        Ok(Self { directory: directory.clone(), prepares, appends_left: 0 })
    }

    /// Empties the journal if it cannot be read, and tells whether it did.
    pub fn discard_if_damaged(directory: &SlotDirectory) -> Result<bool> {
        match parse(&directory.read(FILE)?.unwrap_or_default()) {
            Err(Fault::Damaged(_)) => directory.replace(FILE, b"").map(|()| true),
            _ => Ok(false),
        }
    }

    /// `restart_lsn` stays behind a PREPARE until its outcome has been acknowledged.
    pub fn contains(&self, xid: Xid, restart_lsn: Lsn) -> bool {
        self.prepares.get(&xid).is_some_and(|&lsn| Decision { xid, lsn }.still_applies(restart_lsn))
    }

    pub fn add(&mut self, prepare: Decision, restart_lsn: Lsn) -> Result<()> {
        if self.prepares.insert(prepare.xid, prepare.lsn) == Some(prepare.lsn) {
            return Ok(());
        }
        if self.appends_left == 0 {
            return self.rewrite(restart_lsn);
        }
        self.appends_left -= 1;
        let path = self.directory.file(FILE);
        let appended = OpenOptions::new().append(true).open(&path).and_then(|mut file| {
            file.write_all(&envelope::seal(&prepare))?;
            file.sync_data()
        });
        appended.map_err(file_error("write", &path))
    }

    /// For a PREPARE that is decoded again, under other options, and sent this time.
    pub fn remove(&mut self, xid: Xid, restart_lsn: Lsn) -> Result<()> {
        match self.prepares.remove(&xid) {
            Some(_) => self.rewrite(restart_lsn),
            None => Ok(()),
        }
    }

    fn rewrite(&mut self, restart_lsn: Lsn) -> Result<()> {
        self.prepares.retain(|&xid, &mut lsn| Decision { xid, lsn }.still_applies(restart_lsn));
        let lines = self.prepares.iter().map(|(&xid, &lsn)| envelope::seal(&Decision { xid, lsn }));
        self.directory.replace(FILE, &lines.flatten().collect::<Vec<_>>())?;
        self.appends_left = self.prepares.len().max(SMALLEST_GROWTH);
        Ok(())
    }
}

fn parse(journal: &[u8]) -> Result<FxHashMap<Xid, Lsn>, Fault> {
    let mut lines = journal.split(|&byte| byte == b'\n');
    // What follows the last line break is a torn append, whose PREPARE will be decoded again.
    let torn = lines.next_back().unwrap_or_default();
    if torn.len() == journal.len() && !journal.is_empty() {
        return Err(Fault::Damaged("it has no whole line".into()));
    }
    lines.map(|line| envelope::open(line).map(|Decision { xid, lsn }| (xid, lsn))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_last_line_is_passed_over_but_a_damaged_one_is_not() {
        let line = envelope::seal(&Decision { xid: 7, lsn: Lsn(9) });
        let torn = parse(&[&line[..], &line[..20]].concat()).unwrap();
        assert_eq!(torn.into_iter().collect::<Vec<_>>(), [(7, Lsn(9))]);
        assert!(parse(&[&line[..20], &line[..]].concat()).is_err());
    }
}
