//! What the mesh remembers during a transaction, and does before its commit.
//!
//! A write that replaces another must have the later version, or the other nodes would keep the
//! replaced one. So an applied transaction waits until this server's clock has passed its time.

use std::cell::RefCell;
use std::time::Duration;

use walgate_core::error::{Error, Result, ServerError};
use walgate_core::mesh::{COPIED, WriteVersion};
use walgate_core::model::{Oid, Timestamp, Xid};
use walgate_core::user_text::{self, quoted};

use super::tombstones::Tombstones;
use super::unshared::Updates;
use super::versions::{self, Horizon, Provenance};
use super::{continuity, stops};
use crate::pg::backend::{guard, latch, node, time, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::mesh::constraints::Checks;
use crate::pg::mesh::{commit, key, subscription};

/// An apply worker answers no keepalive meanwhile. Beyond this it fails, and so tries again later.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Current {
    /// `Some` once the inbox has stored it.
    pub provenance: Option<Provenance>,
    /// What the sender calls the transaction, if it has come through the inbox.
    pub sender_xid: Option<Xid>,
    /// `Some` once it is this transaction's turn to resolve conflicts.
    pub horizon: Option<Horizon>,
    /// The tables for which it has written a note.
    pub noted: Vec<Oid>,
    pub updates: Updates,
    /// Whether it has written to a shared table by any other way than the inbox.
    pub has_written: bool,
    pub has_restated: bool,
    /// Whether it copies a peer's rows, under a borrowed origin.
    pub is_mend: bool,
    /// Whether it has brought a mended row that this node does not have.
    pub has_doubt: bool,
    /// The transaction and subtransactions that have written to a shared table with no origin.
    writers: Vec<Xid>,
    /// Whether it has written tables with no trigger firing, in any of its subtransactions.
    has_undone: bool,
    checks: Checks,
    /// The last of the writes that it has replaced by any other way than the inbox, and its table.
    replaced: Option<(WriteVersion, Oid)>,
}

thread_local! {
    static CURRENT: RefCell<Option<Current>> = const { RefCell::new(None) };
}

/// `f` must not run users' code, which could come here again.
pub fn with<R>(f: impl FnOnce(&mut Current) -> R) -> R {
    commit::install(commit::Hooks { before_commit, after_end });
    CURRENT.with_borrow_mut(|current| f(current.get_or_insert_default()))
}

/// Lends the rows whose constraints are checked before the commit.
pub fn with_checks(f: impl FnOnce(&mut Checks)) {
    let mut checks = with(|current| std::mem::take(&mut current.checks));
    f(&mut checks);
    with(|current| current.checks = checks);
}

/// An undo fires no trigger, but is a write like any other, and must not be taken for a restore.
pub fn note_undo() {
    with(|current| current.has_undone = true);
    key::watch_undo(|catalog, key| Tombstones::open(catalog)?.add(key));
}

impl Current {
    pub fn note_writer(&mut self) {
        let xid = transaction::assign_ids().0 as Xid;
        if self.writers.last() != Some(&xid) {
            self.writers.push(xid);
        }
    }

    pub fn note_replaced(&mut self, version: &WriteVersion, table: Oid) {
        if self.replaced.as_ref().is_none_or(|(known, _)| known.time.0 < version.time.0) {
            self.replaced = Some((version.clone(), table));
        }
    }
}

/// Waits until this server's clock has passed a time that `node`'s gave.
pub fn wait_for_clock(moment: Timestamp, node: &str) -> Result<()> {
    while time::now().0 <= moment.0 {
        let ahead = time::until(moment);
        if ahead > LONGEST_WAIT {
            let message = format!(
                "a write from node {} is {} seconds ahead of this server's clock",
                quoted(node),
                ahead.as_secs()
            );
            return Err(Error::mesh(
                message,
                None,
                "Synchronize the servers' clocks. Once this one has passed that time, all goes on.",
            ));
        }
        latch::sleep(ahead);
    }
    Ok(())
}

fn after_end() {
    if CURRENT.take().is_some_and(|current| current.is_mend) {
        commit::return_origin();
    }
}

fn before_commit() -> Result<()> {
    let Some(current) = CURRENT.take() else { return Ok(()) };
    CURRENT.set(current.is_mend.then(|| Current { is_mend: true, ..Current::default() }));
    Catalog::open(|catalog| {
        if let Some(path) = current.provenance.as_ref().and_then(|it| it.path.as_ref()) {
            current.updates.check(catalog, path)?;
        }
        if current.has_undone {
            continuity::note_undo(catalog)?;
        }
        if !current.checks.is_empty() {
            check_constraints(catalog, current.checks, current.provenance.as_ref())?;
        }
        let mut writers = current.writers;
        if current.has_undone && commit::session_origin().0 == 0 {
            writers.extend(transaction::own_xid().into_iter().chain(commit::subtransactions()));
        }
        versions::record_local_writes(catalog, writers)?;
        let (origin, lsn, mut given_time) = commit::session_origin();
        let mut xids = if origin == 0 { vec![] } else { commit::subtransactions() };
        let provenance = match current.provenance {
            Some(provenance) => Some(provenance),
            None if origin == 0 || !current.has_written => None,
            None => {
                xids.push(transaction::assign_ids().1);
                let subscription =
                    subscription::name(catalog).map(|name| user_text::from_bytes(&name));
                // The server gives every commit of such a writer the time of its first.
                if subscription.is_none() && lsn.0 == 0 {
                    current
                        .replaced
                        .iter()
                        .try_for_each(|(it, _)| wait_for_clock(it.time, &it.node))?;
                    given_time = time::now();
                    commit::set_origin_time(given_time);
                }
                // Only a table's first copy is committed with no position.
                let time = (subscription.is_some() && lsn.0 == 0).then_some(COPIED);
                Some(Provenance {
                    node: subscription.map_or_else(node::name, Ok)?,
                    lsn,
                    time,
                    path: None,
                })
            }
        };
        for xid in xids {
            provenance.iter().try_for_each(|it| it.store(catalog, xid))?;
        }
        let own_time =
            provenance.as_ref().and_then(|it| it.time.or(Some(given_time).filter(|it| it.0 != 0)));
        match (current.replaced, provenance.zip(own_time)) {
            (_, Some((_, COPIED))) => Ok(()),
            (Some((replaced, table)), Some((own, time))) if replaced.time.0 >= time.0 => {
                Err(unresolved(catalog, table, (&own, current.sender_xid), &replaced))
            }
            (_, Some((own, time))) if current.has_written => wait_for_clock(time, &own.node),
            // This waits only if the clock has been set back.
            (Some((replaced, _)), None) => wait_for_clock(replaced.time, &replaced.node),
            _ => Ok(()),
        }
    })
    .inspect(|()| stops::end_applying())
}

fn check_constraints(catalog: Catalog, checks: Checks, from: Option<&Provenance>) -> Result<()> {
    let subscription = commit::session_subscription(catalog);
    let checked = guard::catch(|| {
        checks.run(catalog, subscription);
        Ok(())
    });
    let error = match checked {
        Err(error) if error.sqlstate().starts_with("23") => error,
        other => return other,
    };
    let node = from.map(|it| quoted(&it.node)).unwrap_or_default();
    Err(Error::Mesh(Box::new(ServerError {
        sqlstate: error.sqlstate().into(),
        message: format!("could not apply the changes of node {node}: {error}"),
        detail: error.detail(),
        hint: Some(continuity::how_to_evict(catalog)),
    })))
}

fn unresolved(
    catalog: Catalog,
    table: Oid,
    (own, sender_xid): (&Provenance, Option<Xid>),
    replaced: &WriteVersion,
) -> Error {
    let hint = match sender_xid {
        Some(xid) => format!("Share the table on every node that writes it, and run {}.", continuity::skip_call(catalog, xid)),
        None => "Share the table on every node that writes it, and give each link's slot its relay-to, with walgate.configure on the sender.".into(),
    };
    let table = catalog.table_name(table).map(|it| it.to_string()).unwrap_or_default();
    Error::mesh(
        format!(
            "a change from {} would replace a later write by node {} in shared table {table}",
            quoted(&own.node),
            quoted(&replaced.node)
        ),
        Some(
            "It did not come through walgate_mesh.inbox, so the conflict cannot be resolved."
                .into(),
        ),
        &hint,
    )
}
