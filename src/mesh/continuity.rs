//! The table `continuity`: whether a subscription still goes on from where its node last was in step.
//!
//! A promoted standby can lack what its primary had confirmed or sent, and nothing in a stream shows
//! that. So a new timeline at either end stops the link until a mend has compared the nodes.

use std::cell::Cell;

use walgate_core::error::{Error, Result};
use walgate_core::mesh::{self, Header};
use walgate_core::model::Lsn;
use walgate_core::user_text::{self, quoted};

use crate::pg::catalog::Catalog;
use crate::pg::mesh::own_table::{OwnTable, OwnValue, StoredRow};
use crate::pg::mesh::{commit, subscription};
use crate::pg::xlog::cluster;

const SUBSCRIPTION: usize = 0;
const TIMELINE: usize = 1;
const SENDER_TIMELINE: usize = 2;
const MENDED_THROUGH: usize = 3;

/// The timeline of a subscription on a node that has been restored from its own dump.
const RESTORED: i64 = 0;

thread_local! {
    /// The sender's timeline that this worker has checked. The worker ends at any error.
    static CHECKED: Cell<Option<Option<u32>>> = const { Cell::new(None) };
}

/// For each applied transaction, after its path has been stored.
#[inline]
pub fn check(catalog: Catalog, header: &Header) -> Result<()> {
    if CHECKED.get() == Some(header.timeline) || open(catalog).is_none() {
        return Ok(());
    }
    CHECKED.set(Some(header.timeline));
    let own = i64::from(cluster::timeline());
    let sender = header.timeline.map(i64::from);
    let mut known = vec![];
    for_each_row(catalog, |row| known.push((row.word(TIMELINE), row.word(SENDER_TIMELINE))))?;
    for (timeline, sender_timeline) in &known {
        let cause = match (*timeline, sender_timeline.zip(sender)) {
            (Some(RESTORED), _) => "this node has been restored from a dump".into(),
            (Some(timeline), _) if timeline != own => "this node has failed over".into(),
            (_, Some((before, now))) if before != now => {
                let sender = header.path.last().map(|hop| quoted(&hop.node)).unwrap_or_default();
                format!("node {sender} has failed over")
            }
            _ => continue,
        };
        return Err(Error::mesh(
            format!("{cause}, and the nodes have not been compared since"),
            Some("This node may lack rows that the subscription will never bring.".into()),
            &format!("Run {}.", mend_call(catalog, "")),
        ));
    }
    if known.iter().any(|it| it.0.is_some() && (it.1.is_some() || sender.is_none())) {
        return Ok(());
    }
    let sender = sender.map_or(OwnValue::Null, OwnValue::Word);
    add_row(catalog, [OwnValue::Word(own), sender, OwnValue::Null, OwnValue::Null])
}

/// Whether a mend has brought all that the sender had committed at this position.
pub fn is_mended_through(catalog: Catalog, commit: Lsn) -> Result<bool> {
    let mut is_mended = false;
    for_each_row(catalog, |row| {
        is_mended |= row.word(MENDED_THROUGH).is_some_and(|it| commit.0 < it.cast_unsigned());
    })?;
    Ok(is_mended)
}

/// Notes that the sender has been mended at this position, and now has a row that this node does not.
pub fn note_doubt(catalog: Catalog, commit: Lsn) -> Result<()> {
    if is_mended_through(catalog, commit)? {
        return Ok(());
    }
    let position = OwnValue::Word(commit.0.cast_signed());
    add_row(catalog, [OwnValue::Null, OwnValue::Null, OwnValue::Null, position])
}

/// The statement that mends this node from the current subscription's sender. `more` has further arguments.
pub fn mend_call(catalog: Catalog, more: &str) -> String {
    let name = user_text::from_bytes(&subscription::name(catalog).unwrap_or_default());
    format!("CALL walgate_mesh.mend('{}'{more})", name.replace('\'', "''"))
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

fn for_each_row(catalog: Catalog, mut visit: impl FnMut(&StoredRow)) -> Result<()> {
    let Some((table, subscription)) = open(catalog) else { return Ok(()) };
    table.scan(None, |row| {
        if row.word(SUBSCRIPTION) == Some(subscription) {
            visit(&row);
        }
        Ok(())
    })
}

fn add_row(catalog: Catalog, fields: [OwnValue; 4]) -> Result<()> {
    let Some((table, subscription)) = open(catalog) else { return Ok(()) };
    table.insert(&[&[OwnValue::Word(subscription)], &fields[..]].concat())
}
