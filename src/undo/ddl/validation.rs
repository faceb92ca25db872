//! Rebuilds the indexes and checks the constraints that have come back to tables which went on without them.

use std::collections::BTreeSet;
use std::rc::Rc;

use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::user_text;

use super::objects::{self, relation};
use super::reversal::{Entry, Reversal};
use super::storage::is_undisturbed;
use super::write::amend;
use crate::past::Past;
use crate::pg::backend::{setting, transaction};
use crate::pg::catalog::{Catalog, oids};
use crate::pg::system_catalog::{LockMode, Row, SystemCatalog, SystemCatalogs, relations};

const CONSTRAINTS: &str = include_str!("constraints.sql");
const COLUMNS_AND_BOUNDS: &str = include_str!("columns_and_bounds.sql");
/// The classes of error that a row can cause, and that may go once the rows have been restored.
const ROW_ERRORS: [&str; 3] = ["22", "23", "P0"];

#[derive(Default)]
pub struct Validation {
    indexes: Vec<Oid>,
    constraints: Vec<Oid>,
    /// Each as its table's oid and its number.
    not_null: Vec<String>,
    retyped: Vec<String>,
    /// Those that are live again, and whose type may be a domain that rejects a later row's null.
    revived: Vec<String>,
    /// The restored partitions whose own rows may have left their bounds, and all of them.
    moved_partitions: Vec<Oid>,
    partitions: Vec<Oid>,
    login_triggers: Vec<Oid>,
}

fn array<T: ToString>(items: &[T]) -> String {
    format!("'{{{}}}'", Vec::from_iter(items.iter().map(T::to_string)).join(","))
}

/// Runs SQL that names nothing but by its schema, and whose plans trust none of the constraints in doubt.
fn execute(catalog: Catalog, sql: &[u8]) -> Result<Vec<Vec<Vec<u8>>>> {
    let settings = [
        (c"search_path", c"pg_catalog, pg_temp"),
        (c"session_replication_role", c"replica"),
        (c"constraint_exclusion", c"off"),
        (c"enable_partition_pruning", c"off"),
        (c"row_security", c"off"),
        (c"jit", c"off"),
    ];
    catalog.with_portable_settings(|| setting::with(&settings, || catalog.execute(sql)))
}

fn oid_of(text: &[u8]) -> Result<Oid> {
    str::from_utf8(text).ok().and_then(|it| it.parse().ok()).ok_or(Error::MismatchedDeclaration)
}

impl Validation {
    pub fn plan(past: &Past, reversal: &Reversal) -> Self {
        let mut found = Self::default();
        for entry in reversal.changed() {
            let Some(row) = entry.target.as_deref() else { continue };
            let (oid, write) = (entry.address.oid, entry.last_write());
            let is_doubtful = |table| !is_undisturbed(past, reversal, table, write);
            match row.of.name.as_str() {
                "pg_attribute" if reversal.objects.kind(oid) == b'r' => {
                    found.add_column(reversal, entry, row)
                }
                "pg_constraint"
                    if row.flag("convalidated")
                        && !(entry.exists && entry.last.flag("convalidated")) =>
                {
                    let tables = ["conrelid", "confrelid"].map(|it| row.number(it));
                    let domain = reversal.entry(objects::ty(row.number("contypid")));
                    let is_whole = domain
                        .is_some_and(|it| !it.exists && it.last_write().commit == write.commit);
                    if (row.flag("contypid") && !is_whole)
                        || tables.into_iter().any(|it| it != 0 && is_doubtful(it))
                    {
                        found.constraints.push(oid);
                    }
                }
                "pg_inherits" if b"rpf".contains(&reversal.objects.kind(oid)) => {
                    let parent = reversal.entry(relation(row.number("inhparent")));
                    let went_together = parent
                        .is_some_and(|it| !it.exists && it.last_write().commit == write.commit);
                    found.partitions.extend((!went_together).then_some(oid));
                    found.moved_partitions.extend(is_doubtful(oid).then_some(oid));
                }
                "pg_event_trigger" if row.name("evtevent") == b"login" => {
                    found.login_triggers.push(oid)
                }
                _ => {}
            }
        }
        found
    }

    fn add_column(&mut self, reversal: &Reversal, entry: &Entry, row: &Row) {
        let key = format!("{}.{}", entry.address.oid, entry.address.column);
        let versions = || entry.chain.iter().filter_map(|it| it.new.as_ref());
        if row.flag("attnotnull") && versions().any(|it| !it.flag("attnotnull")) {
            self.not_null.push(key.clone());
        }
        if entry.last.flag("attisdropped")
            && !row.flag("attisdropped")
            && row.number("atttypid") >= oids::FirstNormalObjectId
        {
            self.revived.push(key.clone());
        }
        let has_other_type = |it: &Row| {
            ["atttypid", "atttypmod"].iter().any(|column| it.get(column) != row.get(column))
        };
        let returned_at = reversal.returns.get(&entry.address.oid);
        // An older file has only the rows from before the rewrite, whose own changes to the columns precede it.
        let earlier = entry.chain.iter().filter(|it| returned_at.is_none_or(|&lsn| it.lsn < lsn));
        if !row.flag("attisdropped")
            && earlier
                .filter_map(|it| it.new.as_ref())
                .any(|it| !it.flag("attisdropped") && has_other_type(it))
        {
            self.retyped.push(key);
        }
    }

    /// For after the catalog has been written. An index that the present rows break waits for [`Self::finish`].
    pub fn build_indexes(
        &mut self,
        catalog: Catalog,
        catalogs: &SystemCatalogs,
        reversal: &Reversal,
        stale: &BTreeSet<Oid>,
    ) -> Result<()> {
        let mut indexes = stale.clone();
        let returning =
            Vec::from_iter(reversal.returns.keys().filter(|&&it| reversal.outlasts(relation(it))));
        if !returning.is_empty() {
            let query = format!(
                "SELECT indexrelid FROM pg_index WHERE indrelid = ANY ({}::oid[])",
                array(&returning)
            );
            for row in execute(catalog, query.as_bytes())? {
                indexes.insert(oid_of(&row.concat())?);
            }
        }
        let revalidated = |it: &&Entry| {
            it.altered().is_some_and(|row| row.flag("indisvalid")) && !it.last.flag("indisvalid")
        };
        let revalidated = reversal.changed().filter(revalidated).map(|it| it.address.oid);
        indexes.extend(revalidated.filter(|&it| reversal.objects.kind(it) == b'i'));
        let mut wanted = vec![];
        for index in indexes {
            amend(catalog, catalogs.named("pg_index")?, index, |row| {
                // DROP INDEX CONCURRENTLY has retired it in earlier transactions. Another invalid one stays so.
                wanted.extend((row.flag("indisvalid") || !row.flag("indislive")).then_some(index));
                row.set_number("indisvalid", 0);
                row.set_number("indisready", 0);
            })?;
        }
        for index in wanted {
            let build = || {
                relations::reindex(catalog, index);
                Ok(())
            };
            match transaction::attempt(build)? {
                Err(error) if ROW_ERRORS.iter().any(|it| error.sqlstate().starts_with(it)) => {
                    self.indexes.push(index)
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// For after the rows have been restored.
    pub fn finish(self, catalog: Catalog, constraints: &Rc<SystemCatalog>) -> Result<()> {
        transaction::attempt(|| self.check(catalog, constraints))?.map_err(|error| match error {
            Error::Server(mut error) if error.sqlstate.starts_with("23") => {
                error.message = format!("the undo would bring back what later rows violate: {}", error.message);
                error.hint = Some("Nothing was changed. Mend or remove those rows, or add their transactions to the array.".into());
                Error::Server(error)
            }
            other => other,
        })
    }

    fn check(&self, catalog: Catalog, constraints: &Rc<SystemCatalog>) -> Result<()> {
        self.indexes.iter().for_each(|&index| relations::reindex(catalog, index));
        if !(self.constraints.is_empty() && self.login_triggers.is_empty()) {
            let query = CONSTRAINTS
                .replace("$CONSTRAINTS", &array(&self.constraints))
                .replace("$TRIGGERS", &array(&self.login_triggers));
            for row in execute(catalog, query.as_bytes())? {
                let [oid, statement] = &row[..] else { return Err(Error::MismatchedDeclaration) };
                // The server validates only what it does not take to be valid.
                amend(catalog, constraints, oid_of(oid)?, |row| row.set_number("convalidated", 0))?;
                execute(catalog, statement)?;
            }
        }
        if self.not_null.len()
            + self.retyped.len()
            + self.revived.len()
            + self.partitions.len()
            + self.moved_partitions.len()
            == 0
        {
            return Ok(());
        }
        let query = COLUMNS_AND_BOUNDS
            .replace("$NOT_NULL", &array(&self.not_null))
            .replace("$RETYPED", &array(&self.retyped))
            .replace("$REVIVED", &array(&self.revived))
            .replace("$MOVED", &array(&self.moved_partitions))
            .replace("$PARTITIONS", &array(&self.partitions));
        for row in execute(catalog, query.as_bytes())? {
            let [table, query, sqlstate, message] = &row[..] else {
                return Err(Error::MismatchedDeclaration);
            };
            catalog.lock_object(relation(oid_of(table)?), LockMode::AccessExclusive, None);
            if !execute(catalog, query)?.is_empty() {
                let message = user_text::on_one_line(&user_text::from_bytes(message));
                return Err(Error::refusal(&user_text::from_bytes(sqlstate), message, ""));
            }
        }
        Ok(())
    }
}
