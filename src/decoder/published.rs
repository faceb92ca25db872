//! Stops a pgoutput stream before its client would drop or misread a change with no word.
//!
//! A subscription drops the changes to a table that its last refresh did not list. Debezium looks up a
//! table's key in the present catalog. A stream stops with an error, as a subscriber that waited inside a
//! transaction would keep its locks. A slot that has never had an option is left as pgoutput would serve it.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::{Error, Result};
use walgate_core::filter::tables::Member;
use walgate_core::limits::Lineage;
use walgate_core::model::{Lsn, Oid, Timestamp, Xid};
use walgate_core::options::Options;
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::roster::{Need, Roster, Stop};
use walgate_core::store::state::State;

use super::writer::local_time;
use crate::gate::Gate;
use crate::pg::backend::{latch, report, time, worker};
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

const PRELOAD: &str = "With walgate in shared_preload_libraries, a refresh keeps such a table.";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Client {
    /// A subscription whose refreshes walgate sees. Each row must be of a table in the roster.
    Followed,
    /// Any other subscription. A late row must be of a table that is still published.
    Unfollowed,
    /// A late row must be of a table whose name and key are still the same.
    Debezium,
}

/// The publications of a stream in format `pgoutput`.
pub struct Published {
    pub publications: Publications,
    watch: Option<Watch>,
}

struct Watch {
    client: Client,
    directory: SlotDirectory,
    has_options: bool,
    /// The table of the last row.
    last: Oid,
    /// The tables of the current transaction that are checked once it has passed the gate.
    written: FxHashMap<Oid, Lineage>,
    /// The tables that have passed, and the roster's, until `lease_ends`.
    cleared: FxHashSet<Oid>,
    lease_ends: Duration,
    awaited_refresh: Option<(u32, Timestamp)>,
    /// The publications that the subscription has left, each with the WAL's end at that time.
    left: Vec<(Vec<u8>, Lsn)>,
    /// The tables of the current transaction whose unsent rows have been checked.
    unsent: FxHashSet<Oid>,
    /// The transaction at which an earlier reader stopped.
    stopped_at: Option<Xid>,
}

impl Published {
    /// `has_options` says that the slot has stored or declared ones.
    pub fn open(
        (context, catalog): (Context, Catalog),
        directory: &SlotDirectory,
        options: &Options,
        has_options: bool,
    ) -> Result<Self> {
        let names = options.pgoutput.iter().find(|(name, _)| *name == "publication_names");
        let publications = Publications::parse(names.map_or("", |(_, value)| value));
        let client = if !context.is_replication_stream() || is_for_a_copy(directory.slot()) {
            None
        } else if peer::is_subscription() {
            let client = enrol((context, catalog), directory, &publications)?;
            // The mesh's inbox checks its own subscription.
            options.filter.nodes.relay_to.is_none().then_some(client)
        } else {
            peer::is_debezium().then_some(Client::Debezium)
        };
        let roster = if client.is_some() { Roster::read(directory)? } else { None };
        let Roster { left, stop, .. } = roster.unwrap_or_default();
        let watch = client.map(|client| Watch {
            client,
            directory: directory.clone(),
            has_options,
            last: 0,
            written: FxHashMap::default(),
            cleared: FxHashSet::default(),
            lease_ends: Duration::ZERO,
            awaited_refresh: None,
            left,
            unsent: FxHashSet::default(),
            stopped_at: stop.map(|stop| stop.xid),
        });
        Ok(Self { publications, watch })
    }

    /// For the start of a transaction or a streamed block.
    #[inline]
    pub fn start(&mut self) {
        if let Some(watch) = &mut self.watch {
            watch.last = 0;
            watch.written.clear();
            watch.unsent.clear();
        }
    }

    /// For a row that has been written. An error here keeps its transaction from being committed.
    #[inline]
    pub fn note_row(
        &mut self,
        (context, txn): (Context, Txn),
        gate: Option<&Gate>,
        lineage: &Lineage,
        is_spooled: bool,
    ) -> Result<()> {
        let (Some(watch), Some(table)) = (&mut self.watch, lineage.first()) else { return Ok(()) };
        if std::mem::replace(&mut watch.last, table.oid) == table.oid {
            Ok(())
        } else if watch.client == Client::Followed && !is_spooled {
            watch.check((context, txn), gate, &self.publications, lineage)
        } else {
            watch.written.entry(table.oid).or_insert_with(|| lineage.clone());
            Ok(())
        }
    }

    /// For a row that the publications leave out.
    #[inline]
    pub fn note_unsent_row(
        &mut self,
        (context, txn): (Context, Txn),
        gate: Option<&Gate>,
        lineage: &Lineage,
    ) -> Result<()> {
        let (Some(watch), Some(table)) = (&mut self.watch, lineage.first()) else { return Ok(()) };
        if watch.left.is_empty() || !watch.unsent.insert(table.oid) {
            return Ok(());
        }
        watch.check_unsent((context, txn), gate, &self.publications, table)
    }

    /// For a transaction that has passed the gate, before the rest of it is sent.
    #[inline]
    pub fn close(&mut self, (context, txn): (Context, Txn), gate: Option<&Gate>) -> Result<()> {
        let Some(watch) = &mut self.watch else { return Ok(()) };
        if !watch.written.is_empty()
            && (watch.client == Client::Followed || age(local_time(context, txn)) >= LEASE)
        {
            for lineage in std::mem::take(&mut watch.written).values() {
                watch.check((context, txn), gate, &self.publications, lineage)?;
            }
        }
        if watch.stopped_at.take_if(|xid| *xid == txn.xid()).is_some() {
            watch.store_stop(None);
        }
        Ok(())
    }
}

impl Watch {
    fn check(
        &mut self,
        (context, txn): (Context, Txn),
        gate: Option<&Gate>,
        publications: &Publications,
        lineage: &Lineage,
    ) -> Result<()> {
        if time::coarse_uptime() >= self.lease_ends {
            self.cleared.clear();
            self.load_roster()?;
            self.lease_ends = time::coarse_uptime() + LEASE;
        }
        let own = &lineage[0];
        if self.cleared.contains(&own.oid) {
            return Ok(());
        }
        historic::with_catalog(context, |catalog| {
            let sent_as = publications.send_as(catalog, None, own.oid);
            let table = lineage.iter().find(|it| Some(it.oid) == sent_as).unwrap_or(own);
            if self.client == Client::Followed && !self.cleared.contains(&table.oid) {
                self.load_roster()?;
            }
            if self.cleared.contains(&table.oid) {
                return Ok(());
            }
            let present = Snapshot::of_present_catalog(catalog);
            let is_published =
                || publications.send_as(catalog, Some(&present), table.oid) == Some(table.oid);
            let is_fine = match self.client {
                Client::Followed => false,
                Client::Unfollowed => is_published(),
                Client::Debezium => has_same_key(&present, table),
            };
            if is_fine || !self.is_guarded()? {
                Ok(())
            } else if self.client == Client::Followed && is_published() {
                self.note_stop((context, txn), Need::Refresh);
                Err(self.needs_refresh(table))
            } else if self.accepts((context, txn), gate, table.oid)? {
                Ok(())
            } else {
                self.note_stop((context, txn), Need::Approval);
                Err(self.needs_approval(txn, table))
            }
        })?;
        self.cleared.insert(own.oid);
        Ok(())
    }

    /// Publications count as they were at each change. So a subscription that moves to one which had
    /// no such table then, or did not exist, would keep the table and miss its pending changes.
    fn check_unsent(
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
        let slot = self.directory.slot();
        Err(Error::refusal(
            "55000",
            format!(
                "slot \"{slot}\" has changes to table {} that are only in a publication that its subscription has left",
                table.name
            ),
            &format!(
                "On the subscriber, run ALTER SUBSCRIPTION ... ADD PUBLICATION for the old one, and keep it until the delay has passed. \
                 To do without these changes, run here: SELECT walgate.approve('{slot}', {});",
                txn.xid()
            ),
        ))
    }

    fn note_stop(&self, (context, txn): (Context, Txn), need: Need) {
        let (lsn, time) = (context.record_lsn(), local_time(context, txn));
        self.store_stop(Some(Stop { need, xid: txn.xid(), lsn, time }));
    }

    /// Only `walgate.slots` reads it, so a failure must not change what the stream does.
    fn store_stop(&self, stop: Option<Stop>) {
        let stored = Roster::update(&self.directory, latch::sleep, |roster| {
            roster.stop = stop;
            Ok(())
        });
        if let Err(error) = stored {
            report::log(&error.to_string(), None);
        }
    }

    fn load_roster(&mut self) -> Result<()> {
        if self.client != Client::Followed {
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
        self.cleared.extend(roster.tables.iter().map(|it| it.oid));
        Ok(())
    }

    fn is_guarded(&mut self) -> Result<bool> {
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

    fn needs_refresh(&self, table: &Member) -> Error {
        Error::refusal(
            "55000",
            format!(
                "the subscription of slot \"{}\" does not have table {}, and would drop its changes",
                self.directory.slot(),
                table.name
            ),
            "On the subscriber, create the table if need be, and run ALTER SUBSCRIPTION ... REFRESH PUBLICATION.",
        )
    }

    fn needs_approval(&self, txn: Txn, Member { name, .. }: &Member) -> Error {
        let slot = self.directory.slot();
        let approve = format!("Then run here: SELECT walgate.approve('{slot}', {});", txn.xid());
        if self.client == Client::Debezium {
            return Error::refusal(
                "55000",
                format!(
                    "Debezium would give no key to the changes to table {name} in slot \"{slot}\", since the table or its key has been renamed or dropped"
                ),
                &format!(
                    "Name the old table and key in the connector's message.key.columns. {approve}"
                ),
            );
        }
        let advice = if self.client == Client::Unfollowed { PRELOAD } else { "" };
        let hint = format!(
            "On the subscriber, see that pg_subscription_rel has a row for the table, or insert one with the state 'r'. {approve} {advice}"
        );
        Error::refusal(
            "55000",
            format!(
                "table {name} is no longer published, so the subscription of slot \"{slot}\" may drop its changes"
            ),
            hint.trim_end(),
        )
    }
}

/// Lets the subscription's refreshes find the slot. If none has been seen, it is taken to have
/// the published tables.
fn enrol(
    (context, catalog): (Context, Catalog),
    directory: &SlotDirectory,
    publications: &Publications,
) -> Result<Client> {
    // A refresh has a connection of its own, which has only the libraries that the server preloads.
    let peer = worker::has_launcher().then(peer::current);
    let client = if peer.is_some() { Client::Followed } else { Client::Unfollowed };
    // A refresh names the client's own publications, even if a stored option overrides them.
    let given = context.options();
    let asked = given.iter().find(|setting| setting.name == "publication_names");
    let asked = Publications::parse(asked.and_then(|it| it.value.as_deref()).unwrap_or(""));
    Roster::update(directory, latch::sleep, |roster| {
        roster.left.retain(|&(_, until)| until >= context.restart_lsn());
        let are_new = roster.note_publications(&asked.0, wal::end());
        match (&roster.peer, &peer) {
            (None, Some(peer)) => {
                let told = roster.take_answer(peer);
                roster.tables = told.map_or_else(|| publications.tables(catalog), Ok)?;
            }
            (Some(_), Some(peer)) if are_new => {
                if let Some(told) = roster.take_answer(peer) {
                    roster.tables = told;
                }
            }
            (_, None) => roster.tables.clear(),
            _ => {}
        }
        roster.peer = peer;
        Ok(client)
    })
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
