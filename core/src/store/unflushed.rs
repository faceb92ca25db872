//! Files whose loss does no harm: they are worked out again, or a warning says what to repeat. So none
//! is flushed to disk.

use std::fs::File;
use std::rc::Rc;
use std::time::Duration;

use rustix::fs::OFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::directory::{Lock, SlotDirectory};
use super::envelope;
use super::state::LOCK_RETRY;
use crate::error::Result;
use crate::model::Oid;

#[derive(Clone, Copy)]
pub struct UnflushedFile<Name = &'static str>(Name);

/// The look-ahead's position and what it has found.
pub const ALERTS: UnflushedFile = UnflushedFile("walgate.alerts");
/// The options that the slot's last consumer gave.
pub const CLIENT_OPTIONS: UnflushedFile = UnflushedFile("walgate.client");

/// The id of a process, and the options that `walgate.slot_options` gave the slot in that process.
pub const DECLARED_OPTIONS: UnflushedFile = UnflushedFile("walgate.declared");
/// The databases in which the physical slot has a limit.
pub const LIMITED_DATABASES: UnflushedFile = UnflushedFile("walgate.limited");
/// When and why a slot with `keep` last let WAL go early.
pub const SHORTENED: UnflushedFile = UnflushedFile("walgate.shortened");
/// What the last peek would add to the window.
pub(super) const PEEKED: UnflushedFile = UnflushedFile("walgate.peeked");
/// How far each backfill has been sent with no gap.
pub const BACKFILLS_SENT: UnflushedFile = UnflushedFile("walgate.backfilled");
/// The likely copy of a masked column at which the reader last held.
pub(super) const HELD_COPY: UnflushedFile = UnflushedFile("walgate.copy");
/// Whether a reader has needed more than the records of changes have. Later ones then hold the slot back.
pub const NEEDS_OLD_ROWS: UnflushedFile = UnflushedFile("walgate.whole");
/// Up to where the changes can need old rows, as far as the options and the catalog have shown that.
pub const OLD_ROWS_UNTIL: UnflushedFile = UnflushedFile("walgate.foreseen");
/// Only for its name and its lock: the roster is flushed.
pub(super) const ROSTER: UnflushedFile = UnflushedFile("walgate.roster");
/// In a copy of a slot, the name of the original.
pub const ORIGINAL: UnflushedFile = UnflushedFile("walgate.original");

impl UnflushedFile {
    pub(super) fn name(self) -> &'static str {
        self.0
    }

    /// With a database, the file that a slot of all databases has for that one.
    pub fn of(self, database: Option<Oid>) -> UnflushedFile<String> {
        UnflushedFile(database.map_or(self.0.into(), |database| format!("{}.{database}", self.0)))
    }

    /// The databases that have such a file.
    pub fn databases(self, directory: &SlotDirectory) -> Result<Vec<Oid>> {
        let prefix = format!("{}.", self.0);
        let names = directory.list(&prefix)?.into_iter();
        Ok(names.filter_map(|(name, _)| name[prefix.len()..].parse().ok()).collect())
    }
}

impl<Name: AsRef<str>> UnflushedFile<Name> {
    pub fn remove(&self, directory: &SlotDirectory) {
        directory.remove(self.0.as_ref());
        directory.remove(&self.lock_name());
    }

    fn lock_name(&self) -> String {
        format!("{}.lock", self.0.as_ref())
    }

    pub fn read<T: DeserializeOwned + Default>(&self, directory: &SlotDirectory) -> T {
        let bytes = directory.read(self.0.as_ref()).ok().flatten();
        bytes.and_then(|bytes| envelope::open(&bytes).ok()).unwrap_or_default()
    }

    pub fn write(&self, directory: &SlotDirectory, content: &impl Serialize) -> Result<()> {
        directory.replace_unflushed(self.0.as_ref(), &envelope::seal(content))
    }

    /// Makes the processes that update the file take turns. It has no effect on the gate.
    pub fn lock(&self, directory: &SlotDirectory, sleep: impl Fn(Duration)) -> Result<Lock> {
        let name = self.lock_name();
        directory.require_not_dropped()?;
        let file = directory.open_file(&name, OFlags::WRONLY | OFlags::CREATE);
        let file = Rc::new(file.map_err(|source| directory.error("open", &name, source))?);
        loop {
            match directory.try_lock(&file, File::try_lock)? {
                Some(lock) => return Ok(lock),
                None => sleep(LOCK_RETRY),
            }
        }
    }
}
