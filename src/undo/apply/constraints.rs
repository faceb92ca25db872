//! Foreign keys and deferrable constraints, which the server enforces with triggers. They are checked
//! here instead, once every table has been restored.

use walgate_core::error::{Error, Result, ServerError};
use walgate_core::model::{Oid, Tid, Xid, precedes};
use walgate_core::schema::TableSchema;
use walgate_core::user_text;

use crate::pg::backend::strings::{quote_identifier, sql_name};
use crate::pg::backend::{encoding, report, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::executor::key_set::{KeySet, Side, for_each_row};
use crate::pg::executor::recheck::recheck;
use crate::undo::decide::foreign_keys::{ForeignKey, ForeignKeys, child_key, with_plan};
use crate::undo::decide::{LaterWriters, MOST_NAMED};

const LONGEST_KEY: usize = 500;

/// The undo's own rows have the xids from `first_own` on.
pub fn check_foreign_keys(
    catalog: Catalog,
    keys: &ForeignKeys,
    later: &mut LaterWriters,
    first_own: Xid,
) -> Result<()> {
    keys.sets().try_for_each(|(key, set)| match set.side() {
        Side::Usurped => check_later_children(catalog, key, set, later, first_own),
        _ => check_parents(catalog, key, set),
    })
}

/// The rows that refer to one of the set's keys, with their key and these columns.
fn children_of(key: &ForeignKey, more: &str) -> String {
    let ForeignKey { child, parent, matches, .. } = key;
    let rows = format!("SELECT {}{more} FROM {}{} child", child_key(key), child.only, child.name);
    let keys = format!("keys AS parent({})", parent.columns.join(", "));
    match key.has_child_index {
        true => format!("{keys}, LATERAL ({rows} WHERE {matches} OFFSET 0) child"),
        false => {
            format!("({rows} WHERE EXISTS (SELECT FROM {keys} WHERE {matches}) OFFSET 0) child")
        }
    }
}

pub fn shown(key: &ForeignKey, values: &[u8]) -> String {
    let values = user_text::from_bytes(encoding::clipped(values, LONGEST_KEY));
    format!("Key ({})={}", key.child.columns.join(", "), user_text::on_one_line(&values))
}

/// Looks for a row that the undo leaves without a parent: among those that it has restored, or among
/// the children of those that it has removed.
fn check_parents(catalog: Catalog, key: &ForeignKey, set: &KeySet) -> Result<()> {
    let ForeignKey { child, parent, matches, covers, .. } = key;
    let is_referenced = set.side() == Side::Referenced;
    let children = match is_referenced {
        true => children_of(key, ""),
        false => format!("keys AS child({})", child.columns.join(", ")),
    };
    let query = format!(
        "SELECT ROW({}) FROM {children} \
         WHERE NOT EXISTS (SELECT FROM {}{} parent WHERE {matches} {covers} OFFSET 0) LIMIT 1",
        child_key(key),
        parent.only,
        parent.name
    );
    // The referenced columns always have an index. The referencing ones may not.
    let is_by_index = !is_referenced || key.has_child_index;
    let orphans = with_plan(is_by_index, || set.query(catalog, &user_text::to_bytes(&query)))?;
    let Some(orphan) = orphans.first().and_then(|row| row.first()) else { return Ok(()) };
    let detail = format!("{} has no row in table {}.", shown(key, orphan), parent.name);
    let name = format!("foreign key {} of table {}", key.name, child.name);
    // Under a NOT VALID key, the restored row may never have had a parent.
    if !is_referenced && !key.is_validated {
        report::detailed_warning(&format!("a restored row violates NOT VALID {name}"), &detail);
        return Ok(());
    }
    Err(violation("23503", &name, Some(detail)))
}

/// Looks for a row that was written since, and whose parent's key the undo has given to another row.
fn check_later_children(
    catalog: Catalog,
    key: &ForeignKey,
    set: &KeySet,
    later: &mut LaterWriters,
    first_own: Xid,
) -> Result<()> {
    let query = format!(
        "SELECT child.xmin, pg_catalog.min(ROW({})::pg_catalog.text) FROM {} GROUP BY child.xmin",
        child_key(key),
        children_of(key, ", child.xmin")
    );
    let (mut first, mut writers) = (None, vec![]);
    let note = |row: &[Vec<u8>]| {
        let [xmin, values] = row else { return Err(Error::MismatchedDeclaration) };
        let writer = user_text::from_bytes(xmin).parse().or(Err(Error::MismatchedDeclaration))?;
        let is_own = transaction::is_current(writer) && !precedes(writer, first_own);
        if !is_own && writers.len() < MOST_NAMED && later.of(writer)?.is_some() {
            first.get_or_insert_with(|| values.clone());
            writers.push(writer);
        }
        Ok(())
    };
    with_plan(key.has_child_index, || {
        for_each_row(
            &Snapshot::take(catalog),
            &[(c"keys", set)],
            &user_text::to_bytes(&query),
            note,
        )
    })?;
    let Some(values) = first else { return Ok(()) };
    Err(Error::Inexact {
        message: format!("the undo would give a row of table {} another parent", key.child.name),
        detail: Some(format!(
            "{} was written since, for the row of table {} that the undo replaces.{}",
            shown(key, &values),
            key.parent.name,
            later.sentence(writers)?
        )),
        hint: "Nothing was changed. Undo the later transactions with it, or give that parent \
               another key first."
            .into(),
    })
}

/// `rows` may have a duplicate, each in the index that it comes with.
pub fn check_deferrable(
    catalog: Catalog,
    table: &TableSchema,
    rows: &mut [(Oid, Tid)],
) -> Result<()> {
    rows.sort_unstable();
    for rows in rows.chunk_by(|a, b| a.0 == b.0) {
        let index = rows[0].0;
        let tids = rows.iter().map(|(_, tid)| *tid);
        match transaction::attempt(|| recheck(catalog, table, index, tids))? {
            Err(error) if error.sqlstate().starts_with("23") => {
                let name = catalog.table_name(index).map(|it| quote_identifier(&it.table));
                let name = user_text::from_bytes(&name.unwrap_or_default());
                let name = format!("constraint {name} of table {}", sql_name(&table.name));
                return Err(violation(error.sqlstate(), &name, error.detail()));
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

fn violation(sqlstate: &str, constraint: &str, detail: Option<String>) -> Error {
    Error::Server(Box::new(ServerError {
        sqlstate: sqlstate.into(),
        message: format!("the undo would violate {constraint}"),
        detail,
        hint: Some(
            "Nothing was changed. Unless it has been undone before, a later change must be undone first."
                .into(),
        ),
    }))
}
