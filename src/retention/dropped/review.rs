//! Which entries of the ledger are due to go. A process with no database can tell.

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, Timestamp, Xid};
use walgate_core::retention::cap::Footprint;
use walgate_core::retention::dropped::{COPIES, Entry, Loss};
use walgate_core::retention::settings::parse_keep;
use walgate_core::store::state::State;

use super::ledger;
use super::room::{self, Defaults, Room, WalBytes};
use crate::pg::backend::time;
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::{Slot, settings, wal};
use crate::retention::{keep, server};

const FOR_EVER: Timestamp = Timestamp(i64::MIN);

/// A reason to keep what has been dropped.
struct Hold {
    /// `None` for all.
    database: Option<Oid>,
    cutoff: Timestamp,
    restart_lsn: Option<Lsn>,
}

impl Hold {
    /// A state or a duration that cannot be read holds everything, as it does the WAL.
    fn all() -> Result<Vec<Self>> {
        let physical = server::slot()?;
        let cutoff = match physical.as_ref().is_some_and(server::is_paused) {
            true => Some(FOR_EVER),
            false => settings::keep().map(|text| {
                parse_keep(&text, &ServerLiterals)
                    .map_or(FOR_EVER, |(_, keep)| time::subtract(time::now(), keep))
            }),
        };
        let restart_lsn = physical.map(|slot| slot.restart_lsn());
        let mut all =
            Vec::from_iter(cutoff.map(|cutoff| Self { database: None, cutoff, restart_lsn }));
        for slot in Slot::all()?.flatten().filter(|slot| slot.is_logical() && keep::is_kept(slot)) {
            let is_paused = State::read(slot.directory()).map_or(true, |state| state.paused);
            let cutoff = keep::cutoff(&slot).unwrap_or_default().filter(|_| !is_paused);
            all.push(Self {
                database: Some(slot.database()),
                cutoff: cutoff.unwrap_or(FOR_EVER),
                restart_lsn: Some(slot.restart_lsn()),
            });
        }
        Ok(all)
    }

    /// The entry does not say when a prepared transaction committed, but no slot passes it too soon.
    fn covers(&self, entry: &Entry) -> bool {
        self.database.is_none_or(|it| it == entry.database)
            && (entry.time >= self.cutoff
                || entry.was_prepared && self.restart_lsn.is_some_and(|it| it <= entry.lsn))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Stays,
    Expired,
    Early(Loss),
}

#[derive(Default)]
pub struct Review {
    /// The newest is first.
    pub(super) entries: Vec<(Entry, Verdict)>,
    defaults: Defaults,
    pub footprint: Footprint,
}

impl Review {
    pub fn now(catalog: Catalog) -> Result<Self> {
        let stored = ledger::read(catalog, |_| true)?;
        if stored.is_empty() {
            return Ok(Self::default());
        }
        // The databases are read second, so a new one's entry never seems to have none.
        let (defaults, holds) = (room::defaults(catalog), Hold::all()?);
        let mut room = Room::new(stored.iter().map(|it| &it.entry), &defaults, WalBytes::now()?);
        let mut entries = vec![];
        for entry in stored.into_iter().rev().map(|stored| stored.entry) {
            let is_held = entry.xid != COPIES
                && defaults.contains_key(&entry.database)
                && holds.iter().any(|hold| hold.covers(&entry));
            let verdict = match is_held.then(|| room.admit(&entry)) {
                Some(Ok(())) => Verdict::Stays,
                Some(Err(bound)) => Verdict::Early(Loss::Cap(bound)),
                None => Verdict::Expired,
            };
            entries.push((entry, verdict));
        }
        let mut footprint = room.footprint();
        // Only the primary can remove a file.
        if wal::is_standby() {
            footprint.leaving = 0;
        }
        Ok(Self { entries, defaults, footprint })
    }

    /// The databases in which a worker has something to do. Any can forget those that are gone.
    pub fn due(&self) -> BTreeSet<Oid> {
        let due = self.entries.iter().filter(|it| it.1 != Verdict::Stays && !wal::is_standby());
        let host = |database| match self.defaults.contains_key(&database) {
            true => Some(database),
            false => self.defaults.keys().next_back().copied(),
        };
        due.filter_map(|(entry, _)| host(entry.database)).collect()
    }

    /// Of all the files that are on the disk now.
    pub fn bytes(&self) -> u64 {
        let present = self.entries.iter().filter(|it| self.defaults.contains_key(&it.0.database));
        present.map(|(entry, _)| entry.bytes()).sum()
    }

    /// The problem and its remedy, if a database lacks files that it should still have.
    pub fn loss_in(&self, database: Oid) -> Option<(String, &'static str)> {
        let held = self.entries.iter().filter(|it| it.0.database == database);
        let held = held.filter(|(_, verdict)| *verdict == Verdict::Stays);
        let mut lost = held.filter_map(|(entry, _)| Some((entry.xid as Xid, entry.loss?)));
        let (xid, loss) = lost.next()?;
        let others = match lost.count() {
            0 => String::new(),
            count => format!(" and {count} before it"),
        };
        let cause = loss.cause();
        let problem = format!(
            "the files dropped by transaction {xid}{others} are not kept, because of {cause}"
        );
        Some((problem, loss.remedy()))
    }
}

/// A ledger that cannot be read now must not stop the cap on the WAL.
pub fn footprint(catalog: Catalog) -> Footprint {
    Review::now(catalog).map_or(Footprint::default(), |review| review.footprint)
}
