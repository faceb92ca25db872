//! Keeps the ledger true when a database is created or dropped.

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode};
use walgate_core::retention::dropped::{COPIES, Entry};

use super::{ledger, room};
use crate::pg::backend::{report, time, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::storage::files;

/// The files went with their database. Another process may be at it too, and the launcher sees to
/// what is left.
pub fn forget_dropped(catalog: Catalog) {
    let forget = || {
        let (all, databases) = (ledger::read(catalog, |_| true)?, room::defaults(catalog));
        let mut gone = all.into_iter().filter(|it| !databases.contains_key(&it.entry.database));
        gone.try_for_each(|stored| stored.delete(catalog))
    };
    transaction::attempt(forget).ok();
}

/// Enters the kept files that were copied from the template, so that they are removed.
pub fn after_create_database(catalog: Catalog, database: Oid, template: Oid) {
    if let Err(error) = transaction::attempt(|| enter_copies(catalog, database, template)).flatten()
    {
        let message =
            format!("walgate could not look for dropped files in the new database: {error}");
        report::warning(&message, error.hint().as_deref());
    }
}

fn enter_copies(catalog: Catalog, database: Oid, template: Oid) -> Result<()> {
    let Some(&default) = room::defaults(catalog).get(&database) else { return Ok(()) };
    let is_copied = |file: RelFileNode| {
        let tablespace = if file.tablespace == 0 { default } else { file.tablespace };
        files::size(database, RelFileNode { tablespace, ..file }).is_some()
    };
    let mut files = vec![];
    for stored in ledger::read(catalog, |it| [database, template].contains(&it.database))? {
        // An earlier database had the same oid.
        if stored.entry.database == database {
            stored.delete(catalog)?;
        } else {
            files.extend(
                stored.entry.files.iter().filter(|it| it.is_on_disk() && is_copied(it.node)),
            );
        }
    }
    if files.is_empty() {
        return Ok(());
    }
    let (xid, time, lsn) = (COPIES, time::now(), Lsn(0));
    ledger::add(
        catalog,
        &Entry { database, xid, time, lsn, was_prepared: false, loss: None, files },
    )
}
