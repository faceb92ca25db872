//! The options, with wal2json's defaults.

use walgate_core::options::{Options, Wal2jsonOptions, Wal2jsonVersion};

use crate::pg::catalog::Catalog;
use crate::pg::datum::table::{ReplicaIdentity, Table};

pub struct Config {
    pub own: Wal2jsonOptions,
    pub include_xids: bool,
    pub include_timestamp: bool,
    pub include_transaction: bool,
    pub numbers_as_strings: bool,
    pub skips_empty: bool,
}

impl Config {
    pub fn new(options: &Options, skips_empty: bool) -> Self {
        Self {
            own: options.wal2json.clone(),
            include_xids: options.include_xids.unwrap_or(false),
            include_timestamp: options.include_timestamp,
            include_transaction: options.include_transaction.unwrap_or(true),
            numbers_as_strings: options.numbers_as_strings,
            skips_empty,
        }
    }

    /// A deferrable key is left out on every major, as wal2json leaves it out on PostgreSQL 15.
    /// Version 1 shows a key only while it is the replica identity by default. A partition's key is not its
    /// top-level table's unless it decides the partition.
    pub fn shows_primary_key(&self, table: &Table, catalog: Catalog) -> bool {
        let key = table.columns.iter().filter(|it| it.in_primary_key).map(|it| &it.name[..]);
        self.own.include_pk
            && (self.own.version == Wal2jsonVersion::Two
                || table.replica_identity == ReplicaIdentity::Default)
            && catalog.has_immediate_primary_key(table.oid)
            && (table.root.is_none() || catalog.decide_partition(table.oid, &Vec::from_iter(key)))
    }
}
