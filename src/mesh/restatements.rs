//! The table `restatements`: the version of a row that was restated.
//!
//! An entry is written just before its row, by the same transaction, and counts only for that one's row.
//! A relay decodes the entry, and sends its version along with the row.

use walgate_core::error::Result;
use walgate_core::mesh::{self, Restatement};
use walgate_core::model::Xid;

use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;
use crate::pg::mesh::key::Key;
use crate::pg::mesh::own_table::{OwnTable, OwnValue, StoredRow};

const HASH: usize = 0;
const RELATION: usize = 1;
const KEY: usize = 2;
const VERSION: usize = 3;

/// The table is missing until the extension has been updated.
pub fn may_have_any(catalog: Catalog) -> bool {
    OwnTable::open_for_reading(catalog, mesh::RESTATEMENTS).is_ok_and(|it| it.has_pages())
}

pub fn add(catalog: Catalog, key: &Key, restatement: &Restatement) -> Result<()> {
    OwnTable::open(catalog, mesh::RESTATEMENTS)?.insert(&[
        OwnValue::Word(key.hash()),
        OwnValue::Word(key.table().into()),
        OwnValue::Bytes(&key.stored_form()),
        OwnValue::Bytes(&restatement.encode()),
    ])
}

/// For a key whose row `writer` wrote.
pub fn of_row(catalog: Catalog, key: &Key, writer: Xid) -> Result<Option<Restatement>> {
    let mut found = None;
    each(&OwnTable::open_for_reading(catalog, mesh::RESTATEMENTS)?, key, |row| {
        if row.writer() == writer {
            found = Some(parse(&row)?);
        }
        Ok(())
    })?;
    Ok(found)
}

/// Removes and returns the current transaction's entry, before that writes the key again.
pub fn take_own(catalog: Catalog, key: &Key) -> Result<Option<Restatement>> {
    let mut found = None;
    each(&OwnTable::open(catalog, mesh::RESTATEMENTS)?, key, |row| {
        if transaction::is_current(row.writer()) {
            found = Some(parse(&row)?);
            row.delete();
        }
        Ok(())
    })?;
    Ok(found)
}

fn parse(row: &StoredRow) -> Result<Restatement> {
    Restatement::parse(&row.bytes(VERSION).unwrap_or_default())
}

fn each(table: &OwnTable, key: &Key, mut visit: impl FnMut(StoredRow) -> Result<()>) -> Result<()> {
    table.scan(Some(("restatements_hash", HASH, key.hash())), |row| {
        let is_match = row.word(RELATION) == Some(key.table().into())
            && row.bytes(KEY).is_some_and(|it| key.matches(&it));
        if is_match { visit(row) } else { Ok(()) }
    })
}
