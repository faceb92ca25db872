//! The xids in a file that comes back.
//!
//! A kept file does not hold `datfrozenxid` back, and the server may cut `pg_xact` up to the oldest of those.
//! So the database's horizon must go back to the file's, or else the file's rows must be frozen.

use std::collections::BTreeSet;

use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, oldest, precedes};

use super::objects::address;
use super::reversal::Reversal;
use super::storage::{is_empty, loss_of_file};
use super::write::amend;
use crate::past::Past;
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;
use crate::pg::system_catalog::{LockMode, Row, SystemCatalogs, relations};

/// The columns of `pg_class`, each with that of `pg_database`.
const HORIZONS: [(&str, &str); 2] =
    [("relfrozenxid", "datfrozenxid"), ("relminmxid", "datminmxid")];
/// The `datconnlimit` of a database that is being dropped, which holds nothing back.
const INVALID: i32 = -2;

/// For before the catalog is written. Returns the tables that need [`freeze`].
pub fn move_horizons(
    past: &Past,
    catalogs: &SystemCatalogs,
    reversal: &mut Reversal,
) -> Result<BTreeSet<Oid>> {
    let (catalog, own, databases) =
        (past.period.catalog, past.period.database, catalogs.named("pg_database")?);
    let comes_back = |&nth: &usize| {
        let entry = &reversal.entries[nth];
        entry.last.flag("relfrozenxid") && loss_of_file(reversal, entry).is_some()
    };
    let classes = Vec::from_iter((0..reversal.entries.len()).filter(comes_back));
    let mut unfrozen = BTreeSet::new();
    if classes.is_empty() {
        return Ok(unfrozen);
    }
    // This database's horizon stays where it is until the commit shows the restored rows to VACUUM.
    catalog.lock_frozen_ids(own);
    let read =
        |oid| Ok::<_, Error>(catalog.rows_by_numbers(databases, &[oid])?.pop().map(|(_, row)| row));
    let database = read(own)?.ok_or(Error::MismatchedDeclaration)?;
    for (column, horizon) in HORIZONS {
        let mut behind = vec![];
        for &nth in &classes {
            let entry = &mut reversal.entries[nth];
            let Some(class) = entry
                .target
                .as_mut()
                .filter(|it| precedes(it.number(column), database.number(horizon)))
            else {
                continue;
            };
            match is_empty(past, class) {
                true => class.to_mut().set_number(column, database.number(horizon)),
                false => {
                    behind.push((class.number(column), reversal.objects.whole(entry.address).oid))
                }
            }
        }
        let Some(needed) = oldest(behind.iter().map(|(xid, _)| *xid)) else { continue };
        // Another database must keep those xids known until then.
        let holds = |it: &Row| {
            !precedes(needed, it.number(horizon)) && it.number("datconnlimit") as i32 != INVALID
        };
        let holder =
            catalog.rows_by_numbers(databases, &[])?.into_iter().map(|(_, row)| row).find(holds);
        if let Some(holder) = holder.as_ref().map(address) {
            catalog.lock_object(holder, LockMode::AccessShare, None);
            catalog.lock_frozen_ids(holder.oid);
            if read(holder.oid)?.is_some_and(|it| holds(&it)) {
                amend(catalog, databases, own, |row| row.set_number(horizon, needed))?;
                continue;
            }
        }
        unfrozen.extend(behind.into_iter().map(|(_, table)| table));
    }
    Ok(unfrozen)
}

/// Copies the table. That fails if it needs the status of a transaction which the server has forgotten.
pub fn freeze(catalog: Catalog, table: Oid) -> Result<()> {
    let name = catalog.table_name(table).ok_or(Error::NoSuchTable(table))?;
    let rewrite = || {
        relations::rewrite(catalog, table);
        Ok(())
    };
    transaction::attempt(rewrite)?.map_err(|error| Error::Inexact {
        message: format!("cannot bring back table {name}: its rows cannot be frozen"),
        detail: Some(format!(
            "VACUUM has frozen every database past them, and copying them failed: {error}."
        )),
        hint: "Copy the rows back from a backup.".into(),
    })
}
