//! The prepared transactions whose PREPARE was not sent, and what is to become of their outcome.
//!
//! The outcome can come after a restart, to a reader with other options that never saw the PREPARE.
//! So each line is durable before a replication stream goes on.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::directory::SlotDirectory;
use super::journal::Journal;
use super::state::Decision;
use crate::error::Result;
use crate::model::{Lsn, Xid};

pub(super) const FILE: &str = "walgate.withheld";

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
    journal: Journal,
    entries: FxHashMap<Xid, Entry>,
    /// The last PREPARE that changed the journal.
    changed_at: Option<Lsn>,
}

impl Withheld {
    pub fn open(directory: &SlotDirectory) -> Result<Self> {
        let (journal, lines) = Journal::open::<Entry>(directory, FILE)?;
        // A later line for a transaction replaces an earlier one.
        let entries = lines.into_iter().map(|entry| (entry.prepare.xid, entry)).collect();
        Ok(Self { journal, entries, changed_at: None })
    }

    /// For a reader that may only be peeking: its changes wait in another file for [`Self::settle`].
    pub fn tentative(mut self) -> Self {
        self.journal.make_tentative();
        self
    }

    /// Makes tentative changes count if the slot has confirmed them. They were written before,
    /// while a full disk could still leave the slot where it was.
    pub fn settle(&self, confirmed: Lsn) -> Result<()> {
        match self.changed_at {
            Some(lsn) if lsn < confirmed => self.journal.settle(),
            _ => Ok(()),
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
        if let Some(entry) = entry
            && self.journal.append(&[entry])?
        {
            return Ok(());
        }
        self.entries.retain(|_, entry| entry.prepare.still_applies(restart_lsn));
        self.journal.rewrite(&self.entries.values().collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::journal::parse;

    const VERSION_1: &[u8] = include_bytes!("withheld_v1.txt");

    #[test]
    fn format_version_1_opens() {
        let entries = parse::<Entry>(VERSION_1).unwrap();
        let entry = |xid, lsn, unsent| Entry { prepare: Decision { xid, lsn: Lsn(lsn) }, unsent };
        assert_eq!(entries[0], entry(7, 900, Unsent::Dropped));
        assert_eq!(entries[1], entry(8, 1000, Unsent::Deferred));
    }

    #[test]
    fn a_torn_last_line_is_passed_over_but_a_damaged_one_is_not() {
        let torn = &VERSION_1[..20];
        assert_eq!(parse::<Entry>(&[VERSION_1, torn].concat()).unwrap().len(), 2);
        assert!(parse::<Entry>(&[torn, VERSION_1].concat()).is_err());
    }
}
