//! Takes from a commit the files that an undo could want.

use walgate_core::error::Result;
use walgate_core::model::RelFileNode;
use walgate_core::retention::dropped::{Entry, File, Loss};

use super::{ledger, room};
use crate::pg::backend::{report, time, transaction, worker};
use crate::pg::catalog::Catalog;
use crate::pg::slot::{Slot, settings, wal};
use crate::pg::storage::drops::{self, Cause};
use crate::pg::storage::files;
use crate::pg::xlog::cluster;
use crate::retention::keep;

const QUERY_CANCELED: &str = "57014";

/// The commit drops the file and keeps it like a dropped table's, even if it is an index or is new.
pub fn drop_and_keep(catalog: Catalog, file: RelFileNode) {
    drops::drop_undone(catalog, file);
}

/// For the last moment before a commit or `PREPARE TRANSACTION`. Only a cancel makes it fail.
pub fn keep_at_commit(is_prepared: bool) -> Result<()> {
    let removed = files::removed_by_commit();
    if removed.is_empty() {
        return Ok(());
    }
    Catalog::open(|catalog| {
        let mut wanted = drops::wanted(catalog, removed);
        // With no hooks from the start of the session, the causes of other files are not certain.
        wanted.retain(|(_, cause)| worker::has_launcher() || *cause == Cause::Undone);
        if wanted.is_empty() {
            return Ok(());
        }
        match transaction::attempt(|| record(catalog, &wanted, is_prepared)).flatten() {
            Ok(kept) => kept.into_iter().for_each(files::preserve),
            Err(error) if error.sqlstate() == QUERY_CANCELED => return Err(error),
            Err(error) => report::warning(
                &format!("walgate could not keep the files that this transaction drops: {error}"),
                error.hint().as_deref(),
            ),
        }
        Ok(())
    })
}

/// Whether something keeps this database's past, and so will let a kept file go again.
pub fn is_protected() -> Result<bool> {
    let protects = |slot: Slot| {
        slot.is_physical() || slot.database() == worker::this_database() && keep::is_kept(&slot)
    };
    Ok(!cluster::is_minimal()
        && (settings::keep().is_some() || Slot::all()?.flatten().any(protects)))
}

/// Writes the transaction's entry, and returns the files that must now stay.
fn record(
    catalog: Catalog,
    wanted: &[(RelFileNode, Cause)],
    was_prepared: bool,
) -> Result<Vec<RelFileNode>> {
    let (Some(xid), true) = (transaction::own_xid(), is_protected()?) else { return Ok(vec![]) };
    let database = worker::this_database();
    let measured = wanted.iter().filter_map(|&(node, cause)| {
        let size = files::size(database, node)?;
        let is_empty = cause == Cause::Truncated && size.pages == 0;
        Some(File { node: files::as_stored(node), bytes: if is_empty { 0 } else { size.bytes } })
    });
    let mut entry = Entry {
        database,
        xid: transaction::widen(xid),
        time: time::now(),
        lsn: wal::next_record(),
        was_prepared,
        loss: None,
        files: measured.collect(),
    };
    if let Err(bound) = room::admit_alone(catalog, &entry)? {
        let loss = Loss::Cap(bound);
        let cause = loss.cause();
        let message = format!(
            "walgate does not keep the files that this transaction drops, because of {cause}"
        );
        report::warning(&message, Some(loss.remedy()));
        (entry.loss, entry.files) = (Some(loss), vec![]);
    }
    ledger::add(catalog, &entry)?;
    Ok(entry.on_disk().map(files::resolved).collect())
}
