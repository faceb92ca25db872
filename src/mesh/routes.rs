//! Stops a link before it repeats another's changes to a table that is not shared.
//!
//! A link announces such a table once in each period of a first node's commits. The first route to do so has the
//! table from that transaction on, and any other stops there. So none is applied twice, wherever each route began.

use std::cell::RefCell;

use walgate_core::error::{Error, Result};
use walgate_core::mesh::{self, COPIED, Header};
use walgate_core::model::{Lsn, Oid, TableName};
use walgate_core::user_text::quoted;

use super::versions;
use crate::pg::backend::note;
use crate::pg::catalog::Catalog;
use crate::pg::mesh::membership;
use crate::pg::mesh::own_table::{OwnTable, OwnValue};

/// The places of the columns of `arrivals`.
const PERIOD: usize = 0;
const NODE: usize = 1;
const LSN: usize = 2;
const RELATION: usize = 3;
const SENDER: usize = 4;

/// From this commit of a first node on, another route has brought its changes to the table.
struct Overlap {
    node: String,
    from: Lsn,
    table: TableName,
}

thread_local! {
    /// Those that this worker has yet to reach. One that starts again is told of its tables again.
    static OVERLAPS: RefCell<Vec<Overlap>> = const { RefCell::new(vec![]) };
}

/// For a transaction that announces its changes to `table`.
pub fn note_table(
    catalog: Catalog,
    (table, name): (Oid, &TableName),
    header: &Header,
) -> Result<()> {
    let (Some(first), Some(last)) = (header.path.first(), header.path.last()) else {
        return Ok(());
    };
    if first.time == COPIED {
        return Ok(());
    }
    // The table is missing until the extension has been updated.
    let Ok(arrivals) = OwnTable::open(catalog, mesh::ARRIVALS) else { return Ok(()) };
    let (node, sender) = (note::shown(&first.node), note::shown(&last.node));
    let mut brought_from = None;
    if membership::has_several_subscriptions(catalog, table) {
        versions::take_turn(catalog)?;
        arrivals.scan(Some(("arrivals_period", PERIOD, first.period())), |row| {
            if row.word(RELATION) == Some(table.into())
                && row.bytes(NODE).is_some_and(|it| it == node)
                && row.bytes(SENDER).is_some_and(|it| it != sender)
            {
                brought_from = brought_from.into_iter().chain(row.word(LSN)).min();
            }
            Ok(())
        })?;
    }
    // A lone subscription notes it too, since a later one's slot may be older than it is.
    let Some(from) = brought_from.map(|it| Lsn(it.cast_unsigned())) else {
        return arrivals.insert(&[
            OwnValue::Word(first.period()),
            OwnValue::Bytes(&node),
            OwnValue::Word(first.lsn.0.cast_signed()),
            OwnValue::Word(table.into()),
            OwnValue::Bytes(&sender),
        ]);
    };
    let overlap = Overlap { node: first.node.clone(), from, table: name.clone() };
    OVERLAPS.with_borrow_mut(|all| all.push(overlap));
    check(header)
}

/// For each applied transaction.
#[inline]
pub fn check(header: &Header) -> Result<()> {
    let (Some(first), Some(last)) = (header.path.first(), header.path.last()) else {
        return Ok(());
    };
    let is_reached = |it: &&Overlap| it.node == first.node && it.from <= first.lsn;
    let reached = OVERLAPS.with_borrow(|all| Some(all.iter().find(is_reached)?.table.clone()));
    let Some(table) = reached else { return Ok(()) };
    let literal = |text: &str| format!("'{}'", text.replace('\'', "''"));
    Err(Error::mesh(
        format!(
            "the changes of node {} to table {table}, which is not shared, arrive by two routes",
            quoted(&first.node)
        ),
        Some("They would be applied twice.".into()),
        &format!(
            "On node {}, cut this route with SELECT walgate.configure({}, 'exclude-nodes', {}).",
            quoted(&last.node),
            literal(&header.slot),
            literal(&first.node)
        ),
    ))
}
