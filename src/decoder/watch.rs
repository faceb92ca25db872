//! Stops a pgoutput stream before its client would drop or misread a change with no word.
//!
//! A subscription drops the changes to a table that its last refresh did not list, and is not sent the values
//! that DDL computes. Debezium looks up a table's key in the present catalog. A stream stops with an error, as
//! a subscriber that waited inside a transaction would keep its locks. A slot that has never had an option is left
//! as pgoutput would serve it.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::filter::tables::Member;
use walgate_core::limits::Lineage;
use walgate_core::model::{Lsn, Oid, Timestamp, Xid};
use walgate_core::options::Options;
use walgate_core::policy::Reason;
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::roster::{Delivery, Need, Roster, Stop};
use walgate_core::store::state::State;

use super::enrolment;
use super::migrations::{self, Unsent, What};
use super::stops::StopAt;
use super::writer::local_time;
use crate::gate::Gate;
use crate::pg::backend::{latch, report, time};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::publications::Publications;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::historic;
use crate::pg::peer;
use crate::pg::slot::wal;

/// How long a table's verdict is used. A transaction that is younger than this is not late.
const LEASE: Duration = Duration::from_secs(1);
/// A refresh commits just after it has closed its connection, which it does within the longer time.
const REFRESH_COMMITS: Duration = Duration::from_millis(500);
const LONGEST_REFRESH: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Client {
    /// A subscription whose refreshes walgate sees. Each row must be of a table in the roster.
    Followed,
    /// Any other subscription. Likewise, and a late row must be of a table that is still published.
    Unfollowed,
    /// A late row must be of a table whose name and key are still the same.
    Debezium,
}

pub struct Watch {
    client: Client,
    directory: SlotDirectory,
    has_options: bool,
    /// The tables that have passed, until `lease_ends`.
    cleared: FxHashSet<Oid>,
    /// The roster's tables as it was last read, each with whether it is on trial.
    listed: FxHashMap<Oid, bool>,
    /// Whether the roster has yet to be settled after a failover.
    is_assumed: bool,
    has_gap: bool,
    /// Whether this reader has sent a transaction with a row.
    has_sent: bool,
    lease_ends: Duration,
    awaited_refresh: Option<(u32, Timestamp)>,
    /// The publications that the subscription has left, each with the WAL's end at that time.
    left: Vec<(Vec<u8>, Lsn)>,
    /// The transaction at which an earlier reader stopped.
    stopped_at: Option<Xid>,
}

impl Watch {
    /// `None` for a client that needs no checks.
    pub fn open(
        (context, catalog): (Context, Catalog),
        directory: &SlotDirectory,
        options: &Options,
        publications: &Publications,
        has_options: bool,
    ) -> Result<Option<Self>> {
        let client = if !context.is_replication_stream() || is_for_a_copy(directory.slot()) {
            None
        } else if peer::is_subscription() {
            let is_followed = enrolment::enrol((context, catalog), directory, publications)?;
            let client = if is_followed { Client::Followed } else { Client::Unfollowed };
            // The mesh's inbox checks its own subscription.
            options.filter.nodes.relay_to.is_none().then_some(client)
        } else {
            peer::is_debezium().then_some(Client::Debezium)
        };
        let roster = if client.is_some() { Roster::read(directory)? } else { None };
        let Roster { left, stop, is_assumed, has_gap, .. } = roster.unwrap_or_default();
        Ok(client.map(|client| Watch {
            client,
            directory: directory.clone(),
            has_options,
            cleared: FxHashSet::default(),
            listed: FxHashMap::default(),
            is_assumed,
            has_gap,
            has_sent: false,
            lease_ends: Duration::ZERO,
            awaited_refresh: None,
            left,
            stopped_at: stop.map(|stop| stop.xid),
        }))
    }

    #[inline]
    pub fn is_debezium(&self) -> bool {
        self.client == Client::Debezium
    }

    #[inline]
    pub fn has_options(&self) -> bool {
        self.has_options
    }

    #[inline]
    pub fn has_left_publications(&self) -> bool {
        !self.left.is_empty()
    }

    /// Debezium misreads only a transaction that is late.
    #[inline]
    pub fn may_refuse(&self, (context, txn): (Context, Txn)) -> bool {
        !self.is_debezium() || age(local_time(context, txn)) >= LEASE
    }

    /// For a transaction that has passed every check.
    #[inline]
    pub fn note_passed(&mut self, xid: Xid, has_rows: bool) {
        self.has_sent |= has_rows;
        if self.stopped_at.take_if(|it| *it == xid).is_some() {
            self.store(|roster| roster.stop = None);
        }
    }

    pub fn check(
        &mut self,
        (context, txn): (Context, Txn),
        gate: Option<&Gate>,
        publications: &Publications,
        lineage: &Lineage,
    ) -> Result<()> {
        if time::coarse_uptime() >= self.lease_ends {
            self.cleared.clear();
            self.check_gap((context, txn), gate)?;
            self.settle((context, txn), publications)?;
            self.load_roster()?;
            self.lease_ends = time::coarse_uptime() + LEASE;
        }
        let own = &lineage[0];
        if self.cleared.contains(&own.oid) {
            return Ok(());
        } else if !self.is_proven(own.oid) {
            historic::with_catalog(context, |catalog| {
                let sent_as = publications.send_as(catalog, None, own.oid);
                let table = lineage.iter().find(|it| Some(it.oid) == sent_as).unwrap_or(own);
                self.check_table((context, txn, catalog), gate, publications, table)
            })?;
        }
        self.cleared.insert(own.oid);
        Ok(())
    }

    fn is_proven(&self, table: Oid) -> bool {
        self.client == Client::Followed && self.listed.get(&table) == Some(&false)
    }

    /// `table` is the one that a change is sent as.
    fn check_table(
        &mut self,
        (context, txn, catalog): (Context, Txn, Catalog),
        gate: Option<&Gate>,
        publications: &Publications,
        table: &Member,
    ) -> Result<()> {
        if self.is_proven(table.oid) || !self.is_guarded()? && self.client != Client::Unfollowed {
            return Ok(());
        } else if !self.listed.contains_key(&table.oid) {
            self.load_roster()?;
        }
        if self.client == Client::Followed && self.listed.get(&table.oid) == Some(&true) {
            self.note_delivery((context, txn), table.oid)?;
        }
        let is_listed = self.listed.contains_key(&table.oid);
        if is_listed && (self.client == Client::Followed || age(local_time(context, txn)) < LEASE) {
            return Ok(());
        }
        let present = Snapshot::of_present_catalog(catalog);
        let is_published =
            || publications.send_as(catalog, Some(&present), table.oid) == Some(table.oid);
        let slot = self.directory.slot().to_owned();
        let at = StopAt { slot: &slot, xid: txn.xid() };
        let (need, error) = match self.client {
            Client::Debezium if has_same_key(&present, table) => return Ok(()),
            Client::Followed if is_published() => (Need::Refresh, at.unknown_table(&table.name)),
            Client::Unfollowed if is_published() => {
                if is_listed {
                    return Ok(());
                } else if !self.has_options || gate.is_some_and(|it| it.approves(txn.xid())) {
                    enrolment::add_published(&present, &self.directory, publications)?;
                    return self.load_roster();
                }
                (Need::Approval, at.unseen_refresh(&table.name))
            }
            _ if !self.has_options || self.accepts((context, txn), gate, table.oid)? => {
                return Ok(());
            }
            Client::Debezium => (Need::Approval, at.lost_key(&table.name)),
            client => {
                (Need::Approval, at.unpublished_table(&table.name, client == Client::Followed))
            }
        };
        self.note_stop((context, txn), need);
        Err(error)
    }

    /// For the first change that is sent.
    fn check_gap(&mut self, (context, txn): (Context, Txn), gate: Option<&Gate>) -> Result<()> {
        if !std::mem::take(&mut self.has_gap) {
            return Ok(());
        } else if self.is_guarded()? && !gate.is_some_and(|it| it.approves(txn.xid())) {
            self.note_stop((context, txn), Need::Approval);
            return Err(StopAt { slot: self.directory.slot(), xid: txn.xid() }.gap());
        }
        self.store(|roster| roster.has_gap = false);
        Ok(())
    }

    #[cold]
    pub fn check_migration(
        &mut self,
        (context, txn): (Context, Txn),
        gate: Option<&Gate>,
        mut all: Vec<Unsent>,
    ) -> Result<()> {
        let Some(gate) = gate.filter(|it| !it.skips(txn.xid())) else { return Ok(()) };
        // A person has stopped the stream at this very point, in order to convert the subscriber's rows.
        if gate.has_held(context.record_lsn(), Reason::HoldAfter) {
            all.retain(|it| !matches!(it.what, What::Conversion(_)));
        }
        let at = StopAt { slot: self.directory.slot(), xid: txn.xid() };
        if all.is_empty() {
            return Ok(());
        } else if !gate.approves(txn.xid()) {
            self.note_stop((context, txn), Need::Values);
            return Err(at.migration(&all));
        } else if self.stopped_at != Some(txn.xid()) {
            // The approval may have been meant for a limit.
            report::warning(&at.describe(&all), Some("It is sent, since it has been approved."));
        }
        Ok(())
    }

    /// For a transaction that has DDL. No refresh copies a table that is published again, unless an earlier
    /// one has made the subscription forget it.
    pub fn follow_lapses(
        &self,
        (context, txn): (Context, Txn),
        publications: &Publications,
    ) -> Result<Vec<Unsent>> {
        let (left, mut joined) = migrations::moves((context, txn), publications);
        if !left.is_empty() || !joined.is_empty() {
            Roster::update(&self.directory, latch::sleep, |roster| {
                roster.note_lapses(&left);
                joined.retain(|it| roster.has_kept_lapsed(it.0, context.record_lsn()));
                Ok(())
            })?;
        }
        Ok(joined.into_iter().map(|(_, table)| Unsent { table, what: What::Lapse }).collect())
    }

    /// Publications count as they were at each change. So a subscription that moves to one which had
    /// no such table then, or did not exist, would keep the table and miss its pending changes.
    pub fn check_unsent(
        &mut self,
        (context, txn): (Context, Txn),
        gate: Option<&Gate>,
        publications: &Publications,
        table: &Member,
    ) -> Result<()> {
        // Until then, a transaction that began before the move can still come.
        self.left.retain(|&(_, until)| until >= context.restart_lsn());
        let left = Publications(self.left.iter().map(|(name, _)| name.clone()).collect());
        let is_missed = historic::with_catalog(context, |catalog| -> Result<bool> {
            if left.send_as(catalog, None, table.oid).is_none()
                || publications.send_as(catalog, None, table.oid).is_some()
            {
                return Ok(false);
            }
            let present = Snapshot::of_present_catalog(catalog);
            Ok(publications.send_as(catalog, Some(&present), table.oid).is_some())
        })?;
        if !is_missed || !self.is_guarded()? || self.accepts((context, txn), gate, table.oid)? {
            return Ok(());
        }
        self.note_stop((context, txn), Need::Publication);
        Err(StopAt { slot: self.directory.slot(), xid: txn.xid() }.left_publication(&table.name))
    }

    fn note_stop(&self, (context, txn): (Context, Txn), need: Need) {
        let (lsn, time) = (context.record_lsn(), local_time(context, txn));
        let stop = Stop { need, xid: txn.xid(), lsn, time };
        self.store(|roster| roster.note_stop(stop, |lsn| is_pending(context, lsn)));
    }

    /// For what the stream can do without, so a failure must not change what it does.
    fn store(&self, change: impl FnOnce(&mut Roster)) {
        let stored = Roster::update(&self.directory, latch::sleep, |roster| {
            change(roster);
            Ok(())
        });
        if let Err(error) = stored {
            report::log(&error.to_string(), None);
        }
    }

    fn note_delivery(&mut self, (context, txn): (Context, Txn), table: Oid) -> Result<()> {
        let delivery = Delivery {
            xid: txn.xid(),
            lsn: context.record_lsn(),
            reader: std::process::id(),
            server_start: time::server_start(),
        };
        let is_first = !self.has_sent;
        self.store(|it| {
            it.note_delivery(table, delivery, is_first, |lsn| is_pending(context, lsn))
        });
        self.load_roster()
    }

    pub fn settle(&mut self, moment: (Context, Txn), publications: &Publications) -> Result<()> {
        if std::mem::take(&mut self.is_assumed) && self.client != Client::Debezium {
            enrolment::settle(moment, &self.directory, publications)?;
        }
        Ok(())
    }

    fn load_roster(&mut self) -> Result<()> {
        if self.client == Client::Debezium {
            return Ok(());
        }
        let roster = Roster::read(&self.directory)?.unwrap_or_default();
        if std::mem::replace(&mut self.awaited_refresh, roster.refresh) != roster.refresh
            && let Some((pid, began)) = roster.refresh.filter(|it| age(it.1) < LONGEST_REFRESH)
        {
            while peer::is_connected(pid) && age(began) < LONGEST_REFRESH {
                latch::sleep(REFRESH_COMMITS / 10);
            }
            let ends = time::coarse_uptime() + REFRESH_COMMITS;
            while time::coarse_uptime() < ends {
                latch::sleep(REFRESH_COMMITS / 10);
            }
        }
        self.listed = roster.tables.iter().map(|it| (it.oid, false)).collect();
        for trial in roster.trials {
            self.listed.entry(trial.table).and_modify(|is_on_trial| *is_on_trial = true);
        }
        Ok(())
    }

    pub fn is_guarded(&mut self) -> Result<bool> {
        if !self.has_options {
            let state = State::read(&self.directory)?;
            self.has_options = state.configured || state.paused;
        }
        Ok(self.has_options)
    }

    /// One approval stands for all the changes that the table has had so far.
    fn accepts(
        &self,
        (context, txn): (Context, Txn),
        gate: Option<&Gate>,
        table: Oid,
    ) -> Result<bool> {
        Roster::update(&self.directory, latch::sleep, |roster| {
            roster.accepted.retain(|&(_, through)| through >= context.restart_lsn());
            if !roster.accepts(table, context.record_lsn())
                && gate.is_some_and(|gate| gate.approves(txn.xid()))
            {
                roster.accepted.push((table, wal::end()));
            }
            Ok(roster.accepts(table, context.record_lsn()))
        })
    }
}

/// Whether the client has yet to confirm what was sent for the record at `lsn`.
fn is_pending(context: Context, lsn: Lsn) -> bool {
    lsn >= context.confirmed_lsn() && !context.starts_beyond(lsn)
}

/// The slot of a table's first copy is named `pg_SUBSCRIPTION_sync_TABLE_SYSTEM`.
fn is_for_a_copy(slot: &str) -> bool {
    matches!(Vec::from_iter(slot.split('_'))[..], ["pg", _, "sync", _, _])
}

/// Whether a lookup by the table's name still finds the columns of its primary key, if it had one.
fn has_same_key(present: &Snapshot, table: &Member) -> bool {
    let Some(then) = present.catalog.table_schema(table.oid) else { return false };
    let Some(key) = &then.primary_key else { return true };
    let has_name = present.class(table.oid).is_some_and(|class| {
        class.name == table.name.table
            && present.namespace_name(class.namespace).as_ref() == Some(&table.name.schema)
    });
    let columns = present.columns(table.oid);
    let is_kept = |&at: &usize| columns.contains(&(at as i16 + 1, then.columns[at].name.clone()));
    has_name && key.positions.iter().all(is_kept)
}

fn age(moment: Timestamp) -> Duration {
    Duration::from_micros(time::now().0.saturating_sub(moment.0).try_into().unwrap_or(0))
}
