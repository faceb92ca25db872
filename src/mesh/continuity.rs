//! The table `continuity`: whether a subscription still goes on from where its node last was in step.
//!
//! A promoted standby can lack what its primary had confirmed or sent, and nothing in a stream shows
//! that. So a new timeline at either end stops the link until a mend has compared the nodes.
//!
//! A subscription learns its sender's timeline from its first transaction. That must not have begun
//! since the subscription was made, nor differ from what an earlier subscription had of the same node.

use std::cell::Cell;

use walgate_core::error::{Error, Result};
use walgate_core::mesh::{self, Header};
use walgate_core::model::{Lsn, Xid};
use walgate_core::user_text::{self, quoted};

use crate::pg::backend::{note, time};
use crate::pg::catalog::Catalog;
use crate::pg::mesh::own_table::{OwnTable, OwnValue};
use crate::pg::mesh::{commit, subscription};
use crate::pg::xlog::cluster;

const SUBSCRIPTION: usize = 0;
const TIMELINE: usize = 1;
const SENDER_TIMELINE: usize = 2;
const MENDED_THROUGH: usize = 3;
const SENDER: usize = 5;
const SINCE: usize = 6;

/// The timeline of a subscription on a node that has been restored from its own dump.
const RESTORED: i64 = 0;

thread_local! {
    /// The sender's timeline that this worker has checked. The worker ends at any error.
    static CHECKED: Cell<Option<Option<u32>>> = const { Cell::new(None) };
}

/// A row that has timelines.
struct Known {
    timeline: i64,
    sender_timeline: Option<i64>,
    since: i64,
}

/// For each applied transaction, after its path has been stored.
#[inline]
pub fn check(catalog: Catalog, header: &Header) -> Result<()> {
    if CHECKED.get() == Some(header.timeline) || open(catalog).is_none() {
        return Ok(());
    }
    CHECKED.set(Some(header.timeline));
    let own = i64::from(cluster::timeline());
    let timeline = header.timeline.map(i64::from);
    let sender = header.path.last().map_or("", |hop| &hop.node);
    let stored_name = note::shown(sender);
    let (known, earlier) = read(catalog, &stored_name)?;
    let is_first = known.iter().all(|it| it.sender_timeline.is_none());
    // pg_upgrade starts again at the first timeline, and gives each subscription another oid.
    let earlier =
        earlier.filter(|_| is_first).map(|it| Known { timeline: it.timeline.min(own), ..it });
    let is_promoted_since = |it: &Known| header.promoted_at.is_some_and(|at| at.0 > it.since);
    for it in known.iter().chain(&earlier) {
        let has_failed_over = match it.sender_timeline {
            Some(before) => timeline.is_some_and(|now| now != before),
            None => is_first && is_promoted_since(it),
        };
        let cause = match it.timeline {
            RESTORED => "this node has been restored from a dump".into(),
            before if before != own => "this node has failed over".into(),
            _ if has_failed_over => format!("node {} has failed over", quoted(sender)),
            _ => continue,
        };
        return Err(Error::mesh(
            format!("{cause}, and the nodes have not been compared since"),
            Some("This node may lack rows that the subscription will never bring.".into()),
            &format!("Run {}.", mend_call(catalog, "")),
        ));
    }
    if !is_first || (timeline.is_none() && !known.is_empty()) {
        return Ok(());
    }
    add_row(
        catalog,
        [
            OwnValue::Word(own),
            timeline.map_or(OwnValue::Null, OwnValue::Word),
            OwnValue::Null,
            OwnValue::Null,
            timeline.map_or(OwnValue::Null, |_| OwnValue::Bytes(&stored_name)),
        ],
    )
}

/// The current subscription's rows, and the latest that any other has of this sender.
fn read(catalog: Catalog, sender: &[u8]) -> Result<(Vec<Known>, Option<Known>)> {
    let (mut own, mut others) = (vec![], vec![]);
    let Some((table, subscription)) = open(catalog) else { return Ok((own, None)) };
    table.scan(None, |row| {
        let known = row.word(TIMELINE).map(|timeline| Known {
            timeline,
            sender_timeline: row.word(SENDER_TIMELINE),
            since: row.word(SINCE).unwrap_or(0),
        });
        if row.word(SUBSCRIPTION) == Some(subscription) {
            own.extend(known);
        } else if row.bytes(SENDER).is_some_and(|it| it.eq_ignore_ascii_case(sender)) {
            others.extend(known);
        }
        Ok(())
    })?;
    Ok((own, others.into_iter().max_by_key(|it| it.since)))
}

/// Whether a mend has brought all that the sender had committed at this position.
pub fn is_mended_through(catalog: Catalog, commit: Lsn) -> Result<bool> {
    let Some((table, subscription)) = open(catalog) else { return Ok(false) };
    let mut is_mended = false;
    table.scan(None, |row| {
        is_mended |= row.word(SUBSCRIPTION) == Some(subscription)
            && row.word(MENDED_THROUGH).is_some_and(|it| commit.0 < it.cast_unsigned());
        Ok(())
    })?;
    Ok(is_mended)
}

/// Notes that the sender has been mended at this position, and now has a row that this node does not.
pub fn note_doubt(catalog: Catalog, commit: Lsn) -> Result<()> {
    if is_mended_through(catalog, commit)? {
        return Ok(());
    }
    let position = OwnValue::Word(commit.0.cast_signed());
    add_row(catalog, [OwnValue::Null, OwnValue::Null, OwnValue::Null, position, OwnValue::Null])
}

/// For the commit of an undo, which may have brought back a column whose values the links have left out.
pub fn note_undo(catalog: Catalog) -> Result<()> {
    if catalog.has_schema(mesh::SCHEMA) && OwnTable::open(catalog, mesh::CONTINUITY).is_ok() {
        catalog.execute(b"SELECT walgate_mesh.note_undo()")?;
    }
    Ok(())
}

/// The statement that mends this node from the current subscription's sender. `more` has further arguments.
pub fn mend_call(catalog: Catalog, more: &str) -> String {
    let name = user_text::from_bytes(&subscription::name(catalog).unwrap_or_default());
    format!("CALL walgate_mesh.mend('{}'{more})", name.replace('\'', "''"))
}

/// The mend that also leaves the sender's transaction out.
pub fn skip_call(catalog: Catalog, xid: Xid) -> String {
    mend_call(catalog, &format!(", skip => {xid}"))
}

/// The hint for rows that break a constraint together with this node's.
pub fn how_to_evict(catalog: Catalog) -> String {
    let call = match commit::session_subscription(catalog) {
        Some(_) => mend_call(catalog, ", evict => true"),
        None => "the mend with evict => true".into(),
    };
    format!(
        "Change the rows here so that they fit. Or run {call}, which deletes those that do not, on every node."
    )
}

/// The table is missing until the extension has been updated.
fn open(catalog: Catalog<'_>) -> Option<(OwnTable<'_>, i64)> {
    let subscription = commit::session_subscription(catalog)?;
    Some((OwnTable::open(catalog, mesh::CONTINUITY).ok()?, subscription.into()))
}

fn add_row(catalog: Catalog, fields: [OwnValue; 5]) -> Result<()> {
    let Some((table, subscription)) = open(catalog) else { return Ok(()) };
    let since = OwnValue::Word(time::now().0);
    table.insert(&[&[OwnValue::Word(subscription)], &fields[..], &[since]].concat())
}
