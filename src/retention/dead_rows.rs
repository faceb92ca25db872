//! Lets `VACUUM` have the catalog rows that pile up behind a logical slot with `keep`.
//!
//! Only decoding needs those rows. So the slot is confirmed as if a consumer had read it, while it retains
//! its WAL and its transactions stay pending for walgate. That is a state that the server knows: neither
//! a copy of the slot nor another plugin is sent what was confirmed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Xid, precedes};
use walgate_core::store::consumer;
use walgate_core::store::state::{Passed, State};
use walgate_core::wal::record::{Record, RunningXacts};

use super::{keep, server};
use crate::pg::backend::library;
use crate::pg::slot::{Slot, placing, wal};
use crate::wal::Wal;

/// The dead rows of this many changes to relations begin to slow DDL.
const MOST_CHANGES: usize = 1000;

const PERIOD: Duration = Duration::from_secs(1);

/// What has been counted for each slot, so that no WAL is read twice.
#[derive(Default)]
pub struct DeadRows {
    counts: BTreeMap<String, Count>,
    /// When all the slots were last looked at, and where the WAL ended.
    looked: Option<(Instant, Lsn)>,
}

/// The changes to relations from `start` on, until they are too many. A slot holds back the catalog
/// rows of every database.
#[derive(Default)]
struct Count {
    start: Lsn,
    /// How far the WAL has been read.
    end: Lsn,
    changes: usize,
    /// The lists of running transactions since there were too many, while some of those may still run.
    lists: Vec<(Lsn, RunningXacts)>,
    safe_point: Option<SafePoint>,
}

/// Whatever commits after `through` began after the list that ends at `listed_at`. So it sees no
/// catalog row that died before `catalog_xmin`, the oldest transaction in that list.
#[derive(Clone, Copy)]
struct SafePoint {
    through: Lsn,
    listed_at: Lsn,
    catalog_xmin: Xid,
}

impl DeadRows {
    /// Does nothing until a period has passed and the WAL has grown. One slot's failure stops no other.
    pub fn limit_all<'a>(&mut self, slots: impl Iterator<Item = &'a str>) -> Result<()> {
        if self.looked.is_some_and(|(time, end)| time.elapsed() < PERIOD || end == wal::end()) {
            return Ok(());
        }
        self.looked = Some((Instant::now(), wal::end()));
        let slots = slots.filter_map(|name| Slot::of_any_plugin(name).ok());
        slots.map(|slot| self.limit(&slot)).fold(Ok(()), Result::and)
    }

    /// For a slot of any database.
    pub fn limit(&mut self, slot: &Slot) -> Result<()> {
        if !slot.is_logical() || slot.require_valid().is_err() || !may_pass(slot)? {
            return Ok(());
        }
        let passed = State::read(slot.directory())?.passed;
        let passed = passed.filter(|it| it.through == slot.decodes_from());
        let start = passed.map_or(slot.decodes_from(), |it| it.holds_from.max(slot.restart_lsn()));
        let count = self.counts.entry(slot.name().into()).or_default();
        if count.start != start {
            *count = Count { start, end: start, ..Count::default() };
        }
        if count.changes < MOST_CHANGES && count.end < wal::end() {
            count.add_changes()?;
        }
        if count.changes >= MOST_CHANGES {
            wal::list_running_transactions();
            count.add_lists()?;
        }
        count.safe_point.map_or(Ok(()), |point| pass(slot, point))
    }
}

impl Count {
    fn add_changes(&mut self) -> Result<()> {
        let wal = Wal::open()?;
        let mut scan = wal.scan(self.end..wal.end);
        while scan.next_chunk(|chunk| chunk.has_ddl)? {
            while let Some(it) = scan.read()? {
                if let Record::End(ending) = it.record
                    && !ending.invalidations.is_empty()
                {
                    self.changes +=
                        BTreeSet::from_iter(ending.invalidated_relations()).len().max(1);
                    self.end = it.end;
                    if self.changes >= MOST_CHANGES {
                        return Ok(());
                    }
                }
            }
        }
        self.end = self.end.max(wal.last_record_end()?);
        Ok(())
    }

    fn add_lists(&mut self) -> Result<()> {
        let wal = Wal::open()?;
        let mut scan = wal.scan(self.end..wal.end);
        while scan.next_chunk(|chunk| chunk.next_xid.is_some())? {
            while let Some(it) = scan.read()? {
                let Record::RunningXacts(running) = it.record else { continue };
                self.lists.push((it.end, running));
                let ended =
                    self.lists.extract_if(.., |(_, it)| !precedes(running.oldest, it.next_xid));
                if let Some((listed_at, list)) = ended.last() {
                    self.safe_point =
                        Some(SafePoint { through: it.end, listed_at, catalog_xmin: list.oldest });
                }
                self.end = it.end;
            }
        }
        Ok(())
    }
}

/// A consumer that was only disconnected when `keep` was set has that long to complain.
fn may_pass(slot: &Slot) -> Result<bool> {
    let state = State::read(slot.directory())?;
    let Some(since) = state.kept_since else { return Ok(false) };
    let Some(cutoff) = keep::cutoff(slot)? else { return Ok(false) };
    let may_have_consumer =
        consumer::is_marked(slot.directory()) || slot.plugin() != library::OWN_NAME;
    Ok((since <= cutoff || !may_have_consumer)
        && slot.is_served()
        && slot.reader().is_none()
        && !state.paused
        && !server::is_preserved()?)
}

fn pass(slot: &Slot, SafePoint { through, listed_at, catalog_xmin }: SafePoint) -> Result<()> {
    // Under the lock, so that the slot cannot lose the option and gain a consumer meanwhile.
    let writer = slot.lock_state()?;
    let slot = slot.refreshed()?;
    if through <= slot.decodes_from() || !may_pass(&slot)? {
        return Ok(());
    }
    let passed = Some(Passed { start: slot.confirmed_lsn(), through, holds_from: listed_at });
    writer.write(State { passed, ..State::read(slot.directory())? }, slot.restart_lsn())?;
    placing::pass_logical(&slot, through, catalog_xmin)?;
    placing::exempt_from_idle_timeout(&slot)
}
