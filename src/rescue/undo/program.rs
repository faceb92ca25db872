//! The statements of an undo: the fixed program around the plan's data.

use std::collections::BTreeSet;

use walgate_core::error::{Error, Result};
use walgate_core::model::{Counts, Lsn, Xid};
use walgate_core::user_text;

use super::effect::OnConflict;
use super::plan::Plan;
use super::statements::Emit;
use crate::pg::backend::{setting, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::slot::wal_reader::WalReader;
use crate::pg::slot::{Slot, wal};
use crate::rescue::past::{Scope, survey};

/// The checks must see what was committed while the script waited for its locks.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE;";
const NOTE_CALLER: &str = "CREATE TEMP TABLE undo_caller ON COMMIT DROP AS SELECT pg_catalog.current_schemas(false) AS schemas;";
const TABLES: &str = include_str!("sql/begin.sql");
const LOCKS: &str = include_str!("sql/locks.sql");
const FUNCTIONS: [&str; 10] = [
    LOCKS,
    include_str!("sql/catalog.sql"),
    include_str!("sql/execute.sql"),
    include_str!("sql/tables.sql"),
    include_str!("sql/copies.sql"),
    include_str!("sql/plan.sql"),
    include_str!("sql/conflicts.sql"),
    include_str!("sql/write.sql"),
    include_str!("sql/constraints.sql"),
    include_str!("sql/run.sql"),
];
const STORED_VALUES: &str = "CREATE OR REPLACE FUNCTION pg_temp.undo_stored(bytea, anyelement) RETURNS anyelement \
                             LANGUAGE c AS '$libdir/walgate', 'walgate_stored_value';";
const CLEANUP: &str = include_str!("sql/end.sql");
/// Oids and column numbers mean the same only in this database and its physical copies.
const DATABASE: &str = "SELECT pg_catalog.concat_ws('/', system_identifier, d.oid) FROM pg_catalog.pg_control_system(), \
                        pg_catalog.pg_database d WHERE datname OPERATOR(pg_catalog.=) pg_catalog.current_database()";

/// The text of `relation`, `inserted`, `updated`, `deleted` and `conflicts`.
pub type Outcome = Vec<Vec<u8>>;

pub struct Undo {
    xids: BTreeSet<Xid>,
    on_conflict: OnConflict,
    database: String,
    plan: Plan,
    /// The plan knows of every commit before this position.
    planned_at: Lsn,
}

impl Undo {
    /// Changes nothing. Fails unless all of the transactions can be undone exactly.
    pub fn new(
        catalog: Catalog,
        slot: &Slot,
        xids: BTreeSet<Xid>,
        on_conflict: OnConflict,
    ) -> Result<Self> {
        let (mut plan, planned_at) = (None, wal::next_record());
        survey(catalog, slot, Scope::Transactions(xids.clone()), |past| {
            plan = Some(catalog.with_portable_settings(|| Plan::new(past, on_conflict))?);
            Ok(())
        })?;
        let database =
            user_text::from_bytes(&catalog.execute(DATABASE.as_bytes())?.concat().concat());
        Ok(Self { xids, on_conflict, database, planned_at, plan: plan.ok_or(Error::NoStream)? })
    }

    /// Emits the script, a statement at a time.
    pub fn write(mut self, emit: Emit) -> Result<()> {
        self.plan.warn();
        let Counts { inserts, updates, deletes, .. } = self.plan.counts;
        let xids = Vec::from_iter(self.xids.iter().map(Xid::to_string)).join(", ");
        let plural = if self.xids.len() > 1 { "s" } else { "" };
        let opening = [
            &format!(
                "/* Undoes transaction{plural} {xids} (inserts: {inserts}, updates: {updates}, deletes: {deletes}) */ {BEGIN}"
            ),
            "SET LOCAL statement_timeout = 0;",
            "SET LOCAL session_replication_role = replica;",
            NOTE_CALLER,
            "SET LOCAL search_path = pg_catalog, pg_temp;",
        ];
        opening.into_iter().try_for_each(|statement| emit(statement.as_bytes()))?;
        let conflicts = if self.on_conflict == OnConflict::Fail { "" } else { ", conflicts" };
        let call = self.load(emit)?;
        emit(
            format!(
                "SELECT undo_xid, relation, inserted, updated, deleted{conflicts} FROM {call};"
            )
            .as_bytes(),
        )?;
        self.cleanup()
            .chain(["COMMIT;".into()])
            .try_for_each(|statement| emit(statement.as_bytes()))
    }

    /// Runs the same in the caller's transaction, and leaves its settings as they were.
    pub fn run(mut self, catalog: Catalog, slot: &Slot) -> Result<Vec<Outcome>> {
        let run = &mut |statement: &[u8]| catalog.execute(statement).map(drop);
        setting::with(&[(c"session_replication_role", c"replica")], || {
            run(NOTE_CALLER.as_bytes())?;
            setting::with(&[(c"search_path", c"pg_catalog, pg_temp")], || {
                // Writers go on while the WAL is read, unless their writes would look like conflicts.
                if self.plan.goes_by_whole_rows {
                    let tables =
                        Vec::from_iter(self.plan.tables.iter().map(u32::to_string)).join(",");
                    let lock = format!("SELECT pg_temp.undo_lock_all('{{{tables}}}')");
                    statements(LOCKS).chain([lock]).try_for_each(|it| run(it.as_bytes()))?;
                    if has_commit_since(self.planned_at, slot)? {
                        self = Self::new(
                            catalog,
                            slot,
                            std::mem::take(&mut self.xids),
                            self.on_conflict,
                        )?;
                    }
                }
                self.plan.warn();
                let call = self.load(run)?;
                let query =
                    format!("SELECT relation, inserted, updated, deleted, conflicts FROM {call}");
                let outcomes = catalog.execute(query.as_bytes())?;
                self.cleanup()
                    .try_for_each(|statement| run(statement.as_bytes()))
                    .map(|()| outcomes)
            })
        })
    }

    /// Checks, before any work is done, what only [`Self::run`] needs.
    pub fn require_runnable() -> Result<()> {
        setting::with(&[(c"session_replication_role", c"replica")], || ());
        transaction::is_read_committed().then_some(()).ok_or(Error::RescueIsolation)
    }

    fn cleanup(&self) -> impl Iterator<Item = String> {
        let stored = self
            .plan
            .has_stored_values
            .then(|| "DROP FUNCTION IF EXISTS pg_temp.undo_stored;".into());
        statements(CLEANUP).chain(stored)
    }

    /// Emits the data and the program. Returns the call that runs it.
    fn load(&mut self, emit: Emit) -> Result<String> {
        statements(TABLES).try_for_each(|statement| emit(statement.as_bytes()))?;
        let lines =
            self.plan.loads.iter_mut().map(|table| table.emit(emit)).sum::<Result<u64>>()?;
        let stored = self.plan.has_stored_values.then(|| STORED_VALUES.into());
        (FUNCTIONS.into_iter().flat_map(statements).chain(stored))
            .try_for_each(|it| emit(it.as_bytes()))?;
        let (on_conflict, is_several) = (self.on_conflict.as_str(), self.xids.len() > 1);
        Ok(format!("pg_temp.undo_run({lines}, '{on_conflict}', {is_several}, '{}')", self.database))
    }
}

fn has_commit_since(position: Lsn, slot: &Slot) -> Result<bool> {
    wal::flush();
    let mut reader = WalReader::new(position)?;
    while let Some(wal) = reader.read()? {
        if wal.record.ending().is_some_and(|it| it.committed_in == Some(slot.database())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Puts each statement on one line. In these files a comment has a line to itself, and a statement
/// ends at the first line that is not indented and ends with a semicolon.
fn statements(file: &str) -> impl Iterator<Item = String> {
    let is_code = |line: &&str| !(line.is_empty() || line.trim_start().starts_with("--"));
    let mut lines = file.lines().filter(is_code);
    std::iter::from_fn(move || {
        let mut statement = vec![];
        loop {
            let line = lines.next()?;
            statement.push(line.trim());
            if line.ends_with(';') && !line.starts_with(' ') {
                return Some(statement.join(" "));
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_function_is_one_statement_and_is_dropped_again() {
        for statement in FUNCTIONS.into_iter().flat_map(statements) {
            let definition = statement.strip_prefix("CREATE OR REPLACE FUNCTION ").unwrap();
            assert!(CLEANUP.contains(definition.split('(').next().unwrap()), "{statement}");
            assert_eq!(statement.matches("$$").count(), 2, "{statement}");
            assert!(!statement.contains("--") && !statement.contains('\\'), "{statement}");
        }
    }
}
