//! A slot's alerts as they stand now, from what the last check has stored.

use walgate_core::alerts::{Listed, Lookahead};
use walgate_core::error::Result;
use walgate_core::model::{Oid, TableName, Timestamp, Xid};
use walgate_core::note::Author;
use walgate_core::options::{Declared, OptionsInForce};
use walgate_core::policy::Reason;
use walgate_core::store::held_copy::HeldCopy;
use walgate_core::store::state::State;
use walgate_core::store::unflushed::ALERTS;

use crate::gate::decisions;
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::{Slot, declared};

pub struct Row {
    /// The first transaction that is, or will be, held.
    pub xid: Xid,
    pub time: Timestamp,
    pub reason: Reason,
    pub relation: Option<TableName>,
    pub rows: Option<u64>,
    pub author: Option<Author>,
    /// All those of its run that are still to be decided.
    pub xids: Vec<Xid>,
    pub database: Oid,
}

/// For a slot of any database. The physical slot has those of every database.
pub fn list(slot: &Slot, state: &State) -> Result<Vec<Row>> {
    if !slot.is_physical() {
        let rows = list_one(slot, state, None, &slot.options_in_force()?)?;
        return Ok(held_copy(slot, state).into_iter().chain(rows).collect());
    }
    let mut rows = vec![];
    for database in ALERTS.databases(slot.directory())? {
        // `ALTER DATABASE` can give each its own limits.
        let declared = Catalog::open(|catalog| {
            catalog.database_name(database).map(|_| declared::of_database(catalog, database))
        });
        let Some(declared) = declared else {
            ALERTS.of(Some(database)).remove(slot.directory());
            continue;
        };
        // One database's mistyped setting is reported there, and hides no other's alerts.
        let Ok(declared) = Declared::for_slot(&declared, slot.name(), &ServerLiterals) else {
            continue;
        };
        let options = OptionsInForce::merge(&[], &declared, &state.options);
        rows.extend(list_one(slot, state, Some(database), &options)?);
    }
    rows.sort_by_key(|row| row.time);
    Ok(rows)
}

/// Only a reader finds this, so it is listed from when one has held at it until it is decided.
fn held_copy(slot: &Slot, state: &State) -> Option<Row> {
    let HeldCopy { xid, lsn, time, suspects } = HeldCopy::read(slot.directory())?;
    let suspect = suspects.into_iter().find(|it| !state.rulings.covers(&it.copy))?;
    (slot.is_pending(lsn) && state.skipped.iter().all(|it| it.xid != xid)).then(|| Row {
        xid,
        time,
        reason: Reason::HoldCopies,
        relation: Some(suspect.table),
        rows: None,
        author: None,
        xids: vec![xid],
        database: slot.database(),
    })
}

fn list_one(
    slot: &Slot,
    state: &State,
    database: Option<Oid>,
    options: &OptionsInForce,
) -> Result<Vec<Row>> {
    let settings = options.limit_settings();
    if !options.limits(&ServerLiterals)?.are_active() || slot.require_valid().is_err() {
        return Ok(vec![]);
    }
    let decided = decisions::in_force(state, slot.restart_lsn(), slot.catalog_xmin());
    let is_undecided = |xid| !decided.iter().any(|xids| xids.contains(&xid));
    let status = slot.reader_status();
    let file = ALERTS.of(database);
    let database = database.unwrap_or(slot.database());
    let is_open = |it: &Listed| {
        slot.is_pending(it.lsn)
            && status.is_none_or(|status| status.lsn <= it.lsn)
            && is_undecided(it.xid)
    };
    let lookahead: Lookahead = file.read(slot.directory());
    let mut rows = vec![];
    for mut alert in lookahead.alerts.all.into_iter().filter(|_| lookahead.limits == settings) {
        alert.transactions.retain(is_open);
        if let Some(first) = alert.transactions.iter().find(|it| it.is_held) {
            rows.push(Row {
                xid: first.xid,
                time: first.time,
                reason: alert.limit().into(),
                rows: Some(alert.transactions.iter().map(|it| it.rows).sum()),
                xids: alert.transactions.iter().map(|it| it.xid).collect(),
                relation: alert.relation,
                author: alert.author,
                database,
            });
        }
    }
    // The gate can hold what the WAL alone does not show: a PREPARE, or an update that a
    // publication's row filter turns into a delete.
    if let Some(((xid, time), limit)) = status.and_then(|it| it.transaction.zip(it.reason?.limit()))
        && is_undecided(xid)
        && !rows.iter().any(|row| row.xids.contains(&xid))
    {
        rows.insert(
            0,
            Row {
                xid,
                time,
                reason: limit.into(),
                relation: None,
                rows: None,
                author: None,
                xids: vec![xid],
                database,
            },
        );
    }
    Ok(rows)
}
