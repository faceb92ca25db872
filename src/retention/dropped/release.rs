//! Removes kept files. Their entry goes in the same commit, which standbys replay like any drop.

use std::collections::BTreeMap;
use std::time::Duration;

use walgate_core::error::Result;
use walgate_core::model::{Oid, Xid};
use walgate_core::retention::dropped::{Entry, Loss};

use super::review::{Review, Verdict};
use super::{databases, ledger};
use crate::pg::backend::worker::{self, Task, Worker};
use crate::pg::backend::{latch, report};
use crate::pg::catalog::Catalog;
use crate::pg::storage::{files, pins};

/// Removes this database's files that are due, apart from those that someone is reading.
pub fn release_due(catalog: Catalog) -> Result<()> {
    let entries = Review::now(catalog)?.entries.into_iter();
    let due = entries.filter(|(entry, verdict)| {
        *verdict != Verdict::Stays
            && entry.database == worker::this_database()
            && pins::try_exclude_readers(catalog, entry.xid as Xid)
    });
    let loss = |verdict| if let Verdict::Early(loss) = verdict { Some(loss) } else { None };
    release(catalog, &due.map(|(entry, verdict)| (entry.xid, loss(verdict))).collect())?;
    databases::forget_dropped(catalog);
    Ok(())
}

/// Removes all the files of this database's transactions that have one in the tablespace.
pub fn evict(catalog: Catalog, tablespace: Oid) -> Result<()> {
    let mut due = BTreeMap::new();
    for stored in ledger::read(catalog, |it| it.database == worker::this_database())? {
        if stored.entry.on_disk().any(|file| file.tablespace == tablespace) {
            pins::exclude_readers(catalog, stored.entry.xid as Xid);
            due.insert(stored.entry.xid, Some(Loss::Tablespace));
        }
    }
    release(catalog, &due)
}

/// The ledger is read again, as a rescue may have taken files before its readers were excluded.
fn release(catalog: Catalog, due: &BTreeMap<u64, Option<Loss>>) -> Result<()> {
    let database = worker::this_database();
    let is_due = |it: &Entry| it.database == database && due.contains_key(&it.xid);
    let (mut early, mut last_loss) = (0, None);
    for mut stored in ledger::read(catalog, is_due)? {
        for file in stored.entry.on_disk().map(files::resolved) {
            if files::size(database, file).is_some() && !files::is_in_use(catalog, file) {
                files::remove_at_commit(catalog, file);
            }
        }
        let loss = due.get(&stored.entry.xid).copied().flatten();
        if loss.is_some() {
            (early, last_loss) = (early + stored.entry.bytes(), loss);
        }
        (stored.entry.loss, stored.entry.files) = (loss, vec![]);
        stored.save(catalog)?;
    }
    if let Some(loss) = last_loss {
        let (megabytes, cause) = (early.div_ceil(1 << 20), loss.cause());
        report::warning(
            &format!(
                "walgate is letting {megabytes} MB of dropped files go early, because of {cause}"
            ),
            Some(loss.remedy()),
        );
    }
    Ok(())
}

/// Removes what is due in all databases. A worker commits it, whatever becomes of the caller.
pub fn tend(catalog: Catalog) -> Result<()> {
    for database in Review::now(catalog)?.due() {
        run_worker(Task::Files, database);
    }
    Ok(())
}

/// Waits a while for a place, and then until the worker has ended.
pub(super) fn run_worker(task: Task, database: Oid) {
    const NAP: Duration = Duration::from_millis(10);
    let try_start = |_| {
        Worker::start(task, database).or_else(|| {
            latch::sleep(NAP);
            None
        })
    };
    let Some(worker) = (0..200).find_map(try_start) else {
        return report::warning(
            "walgate could not start a worker to remove dropped files",
            Some("Increase max_worker_processes."),
        );
    };
    while !worker.has_ended() {
        latch::sleep(NAP);
    }
}
