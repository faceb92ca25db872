//! Takes kept files out of the way of the statements that need a tablespace's folders empty.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::PathBuf;

use walgate_core::error::Result;
use walgate_core::model::Oid;

use super::{ledger, release};
use crate::pg::backend::worker::{self, Task};
use crate::pg::catalog::Catalog;
use crate::pg::storage::files;

pub fn before_drop_tablespace(catalog: Catalog, tablespace: Oid) -> Result<()> {
    let is_allowed = format!(
        "SELECT FROM pg_catalog.pg_tablespace WHERE oid OPERATOR(pg_catalog.=) '{tablespace}' \
         AND pg_catalog.pg_has_role(spcowner, 'USAGE')"
    );
    let databases = Vec::from_iter(catalog.databases().iter().map(|it| it.oid));
    clear(catalog, &databases, tablespace, &is_allowed)
}

pub fn before_move_database(catalog: Catalog, database: Oid, tablespace: Oid) -> Result<()> {
    if database == worker::this_database() {
        return Ok(());
    }
    let is_allowed = format!(
        "SELECT FROM pg_catalog.pg_database WHERE oid OPERATOR(pg_catalog.=) '{database}' \
         AND pg_catalog.pg_has_role(datdba, 'USAGE') \
         AND pg_catalog.has_tablespace_privilege('{tablespace}'::pg_catalog.oid, 'CREATE')"
    );
    clear(catalog, &[database], tablespace, &is_allowed)
}

/// The files stay if the statement will fail anyway, for lack of a right or because of other files.
fn clear(catalog: Catalog, databases: &[Oid], tablespace: Oid, is_allowed: &str) -> Result<()> {
    if tablespace == 0 {
        return Ok(());
    }
    let mut kept = BTreeMap::<Oid, HashSet<Oid>>::new();
    for stored in ledger::read(catalog, |it| databases.contains(&it.database))? {
        for file in stored.entry.on_disk().filter(|file| file.tablespace == tablespace) {
            kept.entry(stored.entry.database).or_default().insert(file.number);
        }
    }
    if kept.is_empty() || catalog.execute(is_allowed.as_bytes())?.is_empty() {
        return Ok(());
    }
    let has_others = || {
        databases.iter().any(|database| {
            let is_kept = |number| kept.get(database).is_some_and(|it| it.contains(&number));
            numbers_in(files::folder(*database, tablespace)).any(|it| !it.is_some_and(is_kept))
        })
    };
    if has_others() {
        files::checkpoint(catalog);
    }
    if !has_others() {
        kept.keys().for_each(|&database| release::run_worker(Task::Eviction(tablespace), database));
    }
    Ok(())
}

/// The number that each file's name starts with.
fn numbers_in(folder: PathBuf) -> impl Iterator<Item = Option<Oid>> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.file_name());
    names.map(|name| name.to_str()?.split(['.', '_']).next()?.parse().ok())
}
