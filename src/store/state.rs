//! A slot's stored options, pause and decisions.
//!
//! A reader acts on a copy that it checked under a shared lock at most [`LEASE`] ago. A writer takes
//! the exclusive lock and then waits out the lease. From then on no transaction passes the gate
//! until the writer is done, and every later one is judged by what it wrote.

use std::fs::File;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Lock, SlotDirectory, envelope};
use crate::error::Result;
use crate::model::{Lsn, Xid};
use crate::options::Setting;
use crate::pg::wait;

pub const LEASE: Duration = Duration::from_millis(10);
/// How soon to try again for a lock that is taken.
pub const LOCK_RETRY: Duration = Duration::from_millis(2);

pub(super) const FILE: &str = "walgate.state";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct State {
    pub options: Vec<Setting>,
    /// Whether `configure` or `reset` has run for the slot on this server.
    pub configured: bool,
    pub paused: bool,
    pub approved: Vec<Decision>,
    pub skipped: Vec<Decision>,
    /// In-progress streaming stays off for a reader that starts at or before this commit.
    pub unstreamed_through: Lsn,
}

/// A transaction, with the position of its commit or PREPARE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub xid: Xid,
    pub lsn: Lsn,
}

impl Decision {
    /// An acknowledged transaction can be pending again after a restart, until `restart_lsn` has
    /// passed it. By then its xid may not be trusted either.
    pub fn still_applies(&self, restart_lsn: Lsn) -> bool {
        self.lsn >= restart_lsn
    }
}

impl State {
    /// Needs no lock, as the file is replaced whole.
    pub fn read(directory: &SlotDirectory) -> Result<Self> {
        directory.read(FILE)?.map_or(Ok(Self::default()), |bytes| Self::parse(directory, &bytes))
    }

    pub fn parse(directory: &SlotDirectory, bytes: &[u8]) -> Result<Self> {
        envelope::open(bytes).map_err(|fault| directory.unreadable(FILE, fault))
    }
}

/// The right to change a slot's state. While it lives, the slot's gate admits nothing.
pub struct Writer<'a> {
    directory: &'a SlotDirectory,
    _lock: Lock,
}

impl<'a> Writer<'a> {
    pub fn lock(directory: &'a SlotDirectory) -> Result<Self> {
        let handle = directory.open()?;
        let lock = loop {
            match directory.try_lock(&handle, File::try_lock)? {
                Some(lock) => break lock,
                None => wait::sleep(LOCK_RETRY),
            }
        };
        let locked_at = Instant::now();
        while let Some(remaining) = LEASE.checked_sub(locked_at.elapsed()) {
            wait::sleep(remaining);
        }
        Ok(Self { directory, _lock: lock })
    }

    /// Stores `state`, less the decisions that the slot has left behind.
    pub fn write(&self, mut state: State, restart_lsn: Lsn) -> Result<()> {
        state.approved.retain(|decision| decision.still_applies(restart_lsn));
        state.skipped.retain(|decision| decision.still_applies(restart_lsn));
        self.directory.replace(FILE, &envelope::seal(&state))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_version_1_opens() {
        let stored = include_bytes!("state_v1.txt");
        let state: State = envelope::open(stored).unwrap();
        let delay = Setting { name: "delay".into(), value: Some("1 hour".into()) };
        let expected = State {
            options: vec![delay],
            configured: true,
            paused: true,
            approved: vec![Decision { xid: 731, lsn: Lsn(1000) }],
            skipped: vec![Decision { xid: 732, lsn: Lsn(2000) }],
            unstreamed_through: Lsn(500),
        };
        assert_eq!(state, expected);
    }
}
