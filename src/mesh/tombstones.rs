//! The keys that have been deleted. A tombstone has the version of the transaction that wrote it.
//!
//! Users' transactions only add rows, so they never wait for each other here.

use walgate_core::error::Result;
use walgate_core::mesh;
use walgate_core::model::Xid;

use crate::pg::catalog::Catalog;
use crate::pg::datum::relation::Relation;
use crate::pg::mesh::key::Key;
use crate::pg::mesh::own_table::{OwnTable, OwnValue, StoredRow};

const HASH: usize = 0;
const RELATION: usize = 1;
const KEY: usize = 2;

/// Whether `pg_repack` is copying the table. Its copy of a row does not keep the row's transaction, so
/// meanwhile every write leaves a tombstone, even one that does not delete.
#[inline]
pub fn is_being_repacked(relation: Relation) -> bool {
    relation.has_trigger(c"repack_trigger")
}

pub struct Tombstones<'a>(OwnTable<'a>);

impl<'a> Tombstones<'a> {
    pub fn open(catalog: Catalog<'a>) -> Result<Self> {
        OwnTable::open(catalog, mesh::TOMBSTONES).map(Self)
    }

    pub fn open_for_reading(catalog: Catalog<'a>) -> Result<Self> {
        OwnTable::open_for_reading(catalog, mesh::TOMBSTONES).map(Self)
    }

    pub fn add(&self, key: &Key) -> Result<()> {
        self.0.insert(&[
            OwnValue::Word(key.hash()),
            OwnValue::Word(key.table().into()),
            OwnValue::Bytes(&key.stored_form()),
        ])
    }

    /// As [`Self::add`], in place of the key's earlier ones. Only for the subscription whose turn it is.
    pub fn replace(&self, key: &Key) -> Result<()> {
        self.each(key, |row| row.delete())?;
        self.add(key)
    }

    /// The transactions that have deleted the key.
    #[inline]
    pub fn writers(&self, key: &Key) -> Result<Vec<Xid>> {
        let mut writers = vec![];
        self.each(key, |row| writers.push(row.writer()))?;
        Ok(writers)
    }

    fn each(&self, key: &Key, mut visit: impl FnMut(StoredRow)) -> Result<()> {
        for hash in [key.hash()].into_iter().chain(key.former_hash()) {
            self.0.scan(Some(("tombstones_hash", HASH, hash)), |row| {
                if row.word(RELATION) == Some(key.table().into())
                    && row.bytes(KEY).is_some_and(|it| key.matches(&it))
                {
                    visit(row);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
