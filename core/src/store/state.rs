//! A slot's stored options, pause and decisions.
//!
//! A reader acts on a copy that it checked under a shared lock at most [`LEASE`] ago. A writer takes
//! the exclusive lock and then waits out the lease. From then on no transaction passes the gate
//! until the writer is done, and every later one is judged by what it wrote.

use std::fs::File;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::directory::{Lock, SlotDirectory};
use super::{envelope, status};
use crate::error::Result;
use crate::filter::copies::Rulings;
use crate::filter::pins::StoredPins;
use crate::model::{Lsn, Timestamp, Xid};
use crate::options::Setting;

pub const LEASE: Duration = Duration::from_millis(10);
/// How soon to try again for a lock that is taken.
pub const LOCK_RETRY: Duration = Duration::from_millis(2);

/// How long a writer lets a waiting reader go first. One that is stopped must not block it.
const LONGEST_YIELD: Duration = Duration::from_millis(200);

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
    /// For each stored list of columns. Since format version 2.
    #[serde(default)]
    pub pins: Vec<StoredPins>,
    #[serde(default, skip_serializing_if = "Rulings::is_empty")]
    pub rulings: Rulings,
    /// Since format version 2.
    #[serde(default)]
    pub rescues: Vec<Rescue>,
    /// When the slot was given the option `keep`, or was first seen to have it declared. Since format version 2.
    #[serde(default)]
    pub kept_since: Option<Timestamp>,
    /// The next 64-bit xid when the slot was last moved without decoding. The slot may have
    /// only a part of an earlier transaction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_before: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed: Option<Passed>,
    /// In the physical slot: whether `walgate.preserve` has made its pause count for all slots with `keep`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pauses_all: bool,
}

/// The commits that walgate has confirmed in a slot with `keep`, only to let dead catalog rows go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passed {
    pub start: Lsn,
    pub through: Lsn,
    /// The slot still holds back the catalog rows that have died since this earlier position.
    pub holds_from: Lsn,
}

impl Passed {
    /// Where those start that a slot at this position still has. It has none before it has been moved,
    /// or once something else has confirmed more.
    pub fn pending_from(self, restart_lsn: Lsn, confirmed: Lsn) -> Option<Lsn> {
        Some(self.start.max(restart_lsn)).filter(|&it| it < confirmed && confirmed <= self.through)
    }
}

/// Approvals that count only once the transaction that called `walgate.rescue` has committed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rescue {
    /// The 64-bit ID of the subtransaction that made the call, which can roll back on its own.
    pub caller: u64,
    /// The transactions that it undid, and the caller's top-level one.
    pub approved: Vec<Xid>,
}

/// A transaction, with the position of its commit or PREPARE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub xid: Xid,
    pub lsn: Lsn,
}

impl Decision {
    /// A crash can make an acknowledged transaction pending again, until `restart_lsn` has passed
    /// it. After that the decision is dropped, since its xid may be reused.
    pub fn still_applies(&self, restart_lsn: Lsn) -> bool {
        self.lsn >= restart_lsn
    }
}

impl State {
    /// Needs no lock, as the file is replaced whole.
    pub fn read(directory: &SlotDirectory) -> Result<Self> {
        directory.read(FILE)?.map_or(Ok(Self::default()), |bytes| Self::parse(directory, &bytes))
    }

    /// Whether a reader that is not walgate would ignore something.
    pub fn asks_for_anything(&self) -> bool {
        self.paused || !self.options.is_empty()
    }

    pub fn has_keep(&self) -> bool {
        self.options.iter().any(|option| option.is_named("keep"))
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
    /// `sleep` waits for at most the time that it is given.
    pub fn lock(
        directory: &'a SlotDirectory,
        sleep: impl FnMut(Duration) -> Result<()>,
    ) -> Result<Self> {
        Self::lock_unless_idle(directory, sleep, || Ok(false))
    }

    /// As [`Self::lock`], but waits for no lease if the slot `is_idle` once the lock is held. A reader
    /// that starts after that moment needs the lock for its first lease.
    pub fn lock_unless_idle(
        directory: &'a SlotDirectory,
        mut sleep: impl FnMut(Duration) -> Result<()>,
        is_idle: impl FnOnce() -> Result<bool>,
    ) -> Result<Self> {
        let handle = directory.open_for_locking()?;
        let start = Instant::now();
        let lock = loop {
            // Writers that follow each other closely would otherwise keep the reader out.
            let yields = start.elapsed() < LONGEST_YIELD && status::is_reader_queued(directory);
            if !yields && let Some(lock) = directory.try_lock(&handle, File::try_lock)? {
                break lock;
            }
            sleep(LOCK_RETRY)?;
        };
        let locked_at = Instant::now();
        let lease = if is_idle()? { Duration::ZERO } else { LEASE };
        while let Some(remaining) =
            lease.checked_sub(locked_at.elapsed()).filter(|it| !it.is_zero())
        {
            sleep(remaining)?;
        }
        Ok(Self { directory, _lock: lock })
    }

    /// Stores `state`, less the decisions that the slot has left behind.
    pub fn write(&self, mut state: State, restart_lsn: Lsn) -> Result<()> {
        state.approved.retain(|decision| decision.still_applies(restart_lsn));
        state.skipped.retain(|decision| decision.still_applies(restart_lsn));
        self.directory.replace(FILE, &envelope::seal(&state)).map(drop)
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
            ..State::default()
        };
        assert_eq!(state, expected);
    }

    #[test]
    fn format_version_2_opens() {
        let state: State = envelope::open(include_bytes!("state_v2.txt")).unwrap();
        let [StoredPins { stored_at: Lsn(900), pins, dropped, renamed, .. }] = &state.pins[..]
        else {
            panic!("{state:?}");
        };
        assert_eq!((&*pins[0].entry, pins[0].table, &*pins[0].columns), ("t.a", 16384, &[2][..]));
        assert_eq!(dropped[0].columns, [3]);
        assert_eq!((&*renamed[0].0.columns, renamed[0].1), (&[4][..], Lsn(900)));
        assert_eq!(state.rescues, [Rescue { caller: 740, approved: vec![731, 739] }]);
        assert_eq!(state.kept_since, Some(Timestamp(5)));
    }
}
