//! The table `versions`: the version of a key whose row or tombstone does not tell it, as after a mend or `pg_repack`,
//! or on a node that only reads the table.

use walgate_core::error::Result;
use walgate_core::mesh::{self, WriteVersion};
use walgate_core::model::{Lsn, Timestamp};
use walgate_core::user_text;

use crate::pg::catalog::Catalog;
use crate::pg::mesh::key::Key;
use crate::pg::mesh::own_table::{OwnTable, OwnValue, StoredRow};

const HASH: usize = 0;
const RELATION: usize = 1;
const KEY: usize = 2;
const NODE: usize = 3;
const LSN: usize = 4;
const TIME: usize = 5;

/// The latest that has been saved for the key.
pub fn version_of(catalog: Catalog, key: &Key) -> Result<Option<WriteVersion>> {
    // The table is missing until the extension has been updated.
    let Ok(table) = OwnTable::open_for_reading(catalog, mesh::VERSIONS) else { return Ok(None) };
    let mut found = vec![];
    each(&table, key, |row| {
        found.push(WriteVersion {
            node: user_text::from_bytes(&row.bytes(NODE).unwrap_or_default()),
            lsn: Lsn(row.word(LSN).unwrap_or(0).cast_unsigned()),
            time: row.word(TIME).map_or(mesh::COPIED, Timestamp),
        });
    })?;
    Ok(found.into_iter().max_by(WriteVersion::compare))
}

fn each(table: &OwnTable, key: &Key, mut visit: impl FnMut(StoredRow)) -> Result<()> {
    table.scan(Some(("versions_hash", HASH, key.hash())), |row| {
        if row.word(RELATION) == Some(key.table().into())
            && row.bytes(KEY).is_some_and(|it| key.matches(&it))
        {
            visit(row);
        }
        Ok(())
    })
}

/// As [`save`], in place of the key's earlier ones. Only for the subscription whose turn it is.
pub fn replace(catalog: Catalog, key: &Key, version: &WriteVersion) -> Result<()> {
    let Ok(table) = OwnTable::open(catalog, mesh::VERSIONS) else { return Ok(()) };
    each(&table, key, |row| {
        if row.word(TIME).is_some_and(|time| time < version.time.0) {
            row.delete();
        }
    })?;
    save(catalog, key, version)
}

pub fn save(catalog: Catalog, key: &Key, version: &WriteVersion) -> Result<()> {
    let is_known = version_of(catalog, key)?.is_some_and(|it| it.compare(version).is_ge());
    if is_known || version.time == mesh::COPIED {
        return Ok(());
    }
    OwnTable::open(catalog, mesh::VERSIONS)?.insert(&[
        OwnValue::Word(key.hash()),
        OwnValue::Word(key.table().into()),
        OwnValue::Bytes(&key.stored_form()),
        OwnValue::Bytes(&user_text::to_bytes(&version.node)),
        OwnValue::Word(version.lsn.0.cast_signed()),
        OwnValue::Word(version.time.0),
    ])
}
