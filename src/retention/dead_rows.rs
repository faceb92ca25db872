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

/// The changes to relations between two positions. A slot holds back the catalog rows of every database.
struct Count {
    start: Lsn,
    end: Lsn,
    changes: usize,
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
        let start = slot.decodes_from();
        let known = self.counts.remove(slot.name()).filter(|count| count.start == start);
        let mut count = known.unwrap_or(Count { start, end: start, changes: 0 });
        count.go_on()?;
        let count = self.counts.entry(slot.name().into()).or_insert(count);
        if count.changes < MOST_CHANGES { Ok(()) } else { pass(slot) }
    }
}

impl Count {
    fn go_on(&mut self) -> Result<()> {
        if self.changes >= MOST_CHANGES || self.end >= wal::end() {
            return Ok(());
        }
        let wal = Wal::open()?;
        let mut scan = wal.scan(self.end..wal.end);
        while self.changes < MOST_CHANGES && scan.next_chunk(|chunk| chunk.has_ddl)? {
            while let Some(it) = scan.read()? {
                if let Record::End(ending) = it.record
                    && !ending.invalidations.is_empty()
                {
                    self.changes +=
                        BTreeSet::from_iter(ending.invalidated_relations()).len().max(1);
                }
            }
        }
        self.end = wal.last_record_end()?;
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

fn pass(slot: &Slot) -> Result<()> {
    wal::list_running_transactions();
    let Some((through, xmin)) = last_safe_point(slot.decodes_from())? else { return Ok(()) };
    // Under the lock, so that the slot cannot lose the option and gain a consumer meanwhile.
    let writer = slot.lock_state()?;
    let slot = slot.refreshed()?;
    if through <= slot.decodes_from() || !may_pass(&slot)? {
        return Ok(());
    }
    let passed = Some(Passed { start: slot.confirmed_lsn(), through });
    writer.write(State { passed, ..State::read(slot.directory())? }, slot.restart_lsn())?;
    placing::pass_logical(&slot, through, xmin)?;
    placing::exempt_from_idle_timeout(&slot)
}

/// A position, and a `catalog_xmin` that is enough for all that commits after it. Those transactions
/// began after some list of running transactions, so they see no row that died before its oldest.
fn last_safe_point(start: Lsn) -> Result<Option<(Lsn, Xid)>> {
    let wal = Wal::open()?;
    let (mut lists, mut found) = (Vec::<RunningXacts>::new(), None);
    let mut scan = wal.scan(start..wal.end);
    while scan.next_chunk(|chunk| chunk.next_xid.is_some())? {
        while let Some(it) = scan.read()? {
            if let Record::RunningXacts(running) = it.record {
                lists.push(running);
                let outlived =
                    lists.extract_if(.., |list| !precedes(running.oldest, list.next_xid));
                found = outlived.last().map(|list| (it.end, list.oldest)).or(found);
            }
        }
    }
    Ok(found)
}
