//! Restating rows: all of a table's after a migration, and one that the inbox has had to complete.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use walgate_core::buffer::Buffer;
use walgate_core::error::{Error, Result};
use walgate_core::mesh::{COPIED, Restatement, WriteVersion};
use walgate_core::model::{Oid, Xid};
use walgate_core::protocol::Reader;

use super::last::LastWrites;
use super::restatements;
use super::transaction::{self, Current};
use crate::pg::backend::time;
use crate::pg::call::Call;
use crate::pg::catalog::Catalog;
use crate::pg::mesh::key::Key;
use crate::pg::mesh::target::{Row, Target};
use crate::pg::mesh::whole_table::WholeTable;

thread_local! {
    /// For each table that is being rewritten, the transactions that wrote its rows, in their order.
    static WRITERS: RefCell<FxHashMap<Oid, Buffer>> = RefCell::default();
}

/// `remember_writers(table)`, just before a rewrite.
pub fn remember_writers(call: &Call) -> Result<()> {
    let oid = call.table(0, "table")?;
    let Some(table) = WholeTable::open(call.catalog(), oid)? else { return Ok(()) };
    let mut writers = Buffer::default();
    table.each_writer(|writer| writers.extend(&writer.to_be_bytes()));
    if writers.overflowed() {
        return Err(Error::mesh(
            format!("shared table {} has too many rows to be rewritten", table.relation().name()),
            None,
            "Stop its writers on every node and let the links catch up. Then unshare, alter and share it on each.",
        ));
    }
    WRITERS.with_borrow_mut(|all| all.insert(oid, writers));
    Ok(())
}

/// `restate_rows(table, which)`, where that is `one`, `all`, or `rewritten` for all after a rewrite.
pub fn restate_rows(call: &Call) -> Result<()> {
    let catalog = call.catalog();
    let oid = call.table(0, "table")?;
    let which = call.text(1, "which")?;
    let remembered = WRITERS.with_borrow_mut(|all| all.remove(&oid));
    let Some(table) = WholeTable::open(catalog, oid)? else { return Ok(()) };
    let remembered = remembered.unwrap_or_default();
    let mut remembered = (which == "rewritten").then(|| Reader(remembered.as_slice()));
    let miscounted = || Error::server("XX000", "a rewrite has changed the number of rows".into());
    let applied = applied_version();
    let mut last_writes = LastWrites::default();
    let now = time::now();
    table.write_again(if which == "one" { 1 } else { u64::MAX }, |writer, key| {
        let writer = match &mut remembered {
            Some(writers) => writers.array().map(Xid::from_be_bytes).ok_or_else(miscounted)?,
            None => writer,
        };
        let last = last_writes.of_row(table.relation(), writer, COPIED, || Ok(key.clone()))?;
        take_own(catalog, key)?;
        match last.version().or(applied.as_ref()) {
            Some(last) => add(catalog, key, &Restatement::of(oid, last, now, applied.is_some())),
            // This transaction has written the row, so it may as well write it again.
            None => Ok(()),
        }
    })?;
    if applied.is_none() {
        transaction::with(Current::note_writer);
    }
    if remembered.is_some_and(|it| !it.0.is_empty()) { Err(miscounted()) } else { Ok(()) }
}

/// That of the transaction which a subscription is applying in this process.
fn applied_version() -> Option<WriteVersion> {
    transaction::with(|current| current.provenance.as_ref()?.path.as_ref()?.first().cloned())
}

/// Completes the row that the inbox is about to write with `version`. If that gives it a value which
/// its writer will not have, the row is restated, and so goes back there too.
#[inline]
pub fn before_write(target: &mut Target, version: &WriteVersion, returns: bool) -> Result<()> {
    let is_completed = target.fill_gaps();
    if !is_completed && !version.is_restated() && !transaction::with(|it| it.has_restated) {
        return Ok(());
    }
    let relation = target.relation();
    let key = target.key(Row::New)?;
    // Once a write's row has gone back, so must the rest of what its transaction does to the key.
    let returned = take_own(relation.catalog(), &key)?
        .filter(|own| own.returns && own.version.is_same_write(version))
        .map(|own| own.version)
        .filter(|own| own.compare(version).is_ge());
    let restatement = match &returned {
        Some(own) => Restatement::of(relation.oid(), own, time::now(), true),
        None if is_completed => Restatement::of(relation.oid(), version, time::now(), true),
        None if version.is_restated() => {
            Restatement { table: relation.oid(), version: version.clone(), returns }
        }
        None => return Ok(()),
    };
    add(relation.catalog(), &key, &restatement)
}

/// For any write to a key that the current transaction may have restated.
#[inline]
pub fn take_own(catalog: Catalog, key: &Key) -> Result<Option<Restatement>> {
    match transaction::with(|current| current.has_restated) {
        true => restatements::take_own(catalog, key),
        false => Ok(None),
    }
}

fn add(catalog: Catalog, key: &Key, restatement: &Restatement) -> Result<()> {
    transaction::with(|current| current.has_restated = true);
    restatements::add(catalog, key, restatement)
}
