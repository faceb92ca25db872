//! What the mesh remembers during a transaction, and does before its commit.
//!
//! A write that replaces another must have the later version, or the other nodes would keep the
//! replaced one. So an applied transaction waits until this server's clock has passed its time.

use std::cell::RefCell;
use std::time::Duration;

use walgate_core::error::{Error, Result};
use walgate_core::mesh::{COPIED, WriteVersion};
use walgate_core::model::{Oid, Timestamp};
use walgate_core::user_text::{self, quoted};

use super::stops;
use super::versions::{Horizon, Provenance};
use crate::pg::backend::{latch, node, time, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::mesh::{commit, subscription};

/// An apply worker answers no keepalive meanwhile. Beyond this it fails, and so tries again later.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Current {
    /// `Some` once the inbox has stored it.
    pub provenance: Option<Provenance>,
    /// `Some` once it is this transaction's turn to resolve conflicts.
    pub horizon: Option<Horizon>,
    /// The tables for which it has written a note.
    pub noted: Vec<Oid>,
    /// Whether it has written to a shared table by any other way than the inbox.
    pub has_written: bool,
    /// The last of the writes that those have replaced, and its table.
    replaced: Option<(WriteVersion, Oid)>,
}

thread_local! {
    static CURRENT: RefCell<Option<Current>> = const { RefCell::new(None) };
}

/// `f` must not run users' code, which could come here again.
pub fn with<R>(f: impl FnOnce(&mut Current) -> R) -> R {
    commit::install(commit::Hooks { before_commit, after_end: || CURRENT.set(None) });
    CURRENT.with_borrow_mut(|current| f(current.get_or_insert_default()))
}

impl Current {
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

fn before_commit() -> Result<()> {
    let Some(current) = CURRENT.take() else { return Ok(()) };
    Catalog::open(|catalog| {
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
                Err(unresolved(catalog, table, &own, &replaced))
            }
            (_, Some((own, time))) if current.has_written => wait_for_clock(time, &own.node),
            // This waits only if the clock has been set back.
            (Some((replaced, _)), None) => wait_for_clock(replaced.time, &replaced.node),
            _ => Ok(()),
        }
    })
    .inspect(|()| stops::end_applying())
}

fn unresolved(catalog: Catalog, table: Oid, own: &Provenance, replaced: &WriteVersion) -> Error {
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
        "Share the table on every node that writes it, and store relay-to for each link. To go on, skip the transaction, with walgate.skip on the sender or ALTER SUBSCRIPTION ... SKIP here.",
    )
}
