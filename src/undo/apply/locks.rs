//! Who may apply an undo, and the locks that it takes.

use std::time::{Duration, Instant};

use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::schema::TableSchema;

use crate::pg::backend::{setting, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::executor::locks::{deadlock_timeout, require_writable};
use crate::undo::plan::Plan;

const LOCK_NOT_AVAILABLE: &str = "55P03";
const ROUNDS: u32 = 10;

/// For before any work is done.
pub fn require_permitted() -> Result<()> {
    // Writing past the triggers is what this setting allows, so it takes the right to set that.
    setting::with(&[(c"session_replication_role", c"replica")], || ());
    require_writable();
    transaction::is_read_committed().then_some(()).ok_or(Error::RescueIsolation)
}

/// Locks the plan's tables and sequences.
pub fn lock_plan(catalog: Catalog, plan: &Plan) -> Result<()> {
    plan.tables.iter().try_for_each(|table| catalog.require_full_access(&table.schema))?;
    let tables = plan.tables.iter().map(|table| table.schema.oid);
    lock_all(catalog, tables.chain(plan.sequences.iter().map(|(oid, _)| *oid)).collect())
}

pub fn lock<'t>(catalog: Catalog, tables: impl Iterator<Item = &'t TableSchema>) -> Result<()> {
    let oids = tables.map(|table| catalog.require_full_access(table).map(|()| table.oid));
    lock_all(catalog, oids.collect::<Result<_>>()?)
}

fn lock_all(catalog: Catalog, oids: Vec<Oid>) -> Result<()> {
    lock_in_rounds(oids, |table, patience| catalog.lock_out_writers(table, patience))
}

/// Locks several things without deadlocking with sessions that take them in another order.
///
/// It waits freely for one only while it holds no other. If the rest do not follow well within
/// `deadlock_timeout`, it lets all go and starts with the one that it could not get. The last round waits.
pub fn lock_in_rounds<T: Copy>(mut all: Vec<T>, lock: impl Fn(T, Option<Duration>)) -> Result<()> {
    let rounds = if all.len() > 1 { ROUNDS } else { 1 };
    for _ in 1..rounds {
        let mut locked = 0;
        let round = transaction::attempt(|| {
            lock(all[0], None);
            let deadline = Instant::now() + deadlock_timeout() / 2;
            for &next in &all[1..] {
                locked += 1;
                lock(next, Some(deadline.saturating_duration_since(Instant::now())));
            }
            Ok(())
        })?;
        match round {
            Err(error) if error.sqlstate() == LOCK_NOT_AVAILABLE && locked > 0 => {
                all[..=locked].rotate_right(1);
            }
            outcome => return outcome,
        }
    }
    all.into_iter().for_each(|it| lock(it, None));
    Ok(())
}
