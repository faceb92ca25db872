//! Keeps a restored row from referring to a row that has only taken its parent's key.

use std::collections::BTreeSet;

use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, Tid};
use walgate_core::user_text;

use super::constraints::shown;
use crate::past::{Key, Past, ReusedKeys, TableHistory};
use crate::pg::backend::{report, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::executor::key_set::Side;
use crate::undo::decide::foreign_keys::{
    ForeignKey, ForeignKeys, child_key, joined, name_in_sql, read_keys, with_plan,
};
use crate::undo::plan::{OnConflict, TablePlan};

/// The reused keys of the rows that these tables may refer to, each with its foreign key.
pub fn find_new_parents(past: &Past, tables: &[TablePlan]) -> Result<Vec<(Oid, ReusedKeys)>> {
    let catalog = past.period.catalog;
    let written = tables.iter().filter(|it| !(it.inserts.is_empty() && it.updates.is_empty()));
    let families =
        Vec::from_iter(written.map(|table| (table, catalog.with_ancestors(table.schema.oid))));
    let oids = BTreeSet::from_iter(families.iter().flat_map(|(_, family)| family).copied());
    let mut watched = vec![];
    for key in read_keys(catalog, oids.into_iter().filter(|&it| catalog.has_triggers(it)))? {
        let writes_key = |table: &TablePlan| {
            !table.inserts.is_empty()
                || table.updated.iter().any(|at| key.child.has(&table.schema.columns[at].name))
        };
        let children =
            families.iter().filter(|it| it.1.contains(&key.child.oid) && writes_key(it.0));
        let children = BTreeSet::from_iter(children.map(|(table, _)| table.schema.oid));
        let histories = past.tables.iter().filter(|it| children.contains(&it.schema.oid));
        if let Some(since) = histories.filter_map(|it| Some(it.first_change?.0)).min() {
            catalog.lock_for_reading(key.parent.oid);
            let mut parents = vec![key.parent.oid];
            parents.extend(catalog.descendants(key.parent.oid));
            parents.retain(|&it| key.parent.only.is_empty() || it == key.parent.oid);
            watched.push((key, parents, since));
        }
    }
    if watched.is_empty() {
        return Ok(vec![]);
    }
    let parents = BTreeSet::from_iter(watched.iter().flat_map(|it| &it.1).copied());
    let histories = past.other_tables(parents.into_iter())?;
    let (mut constraints, mut keys) = (vec![], vec![]);
    for (key, parents, since) in &watched {
        for table in histories.iter().filter(|it| parents.contains(&it.schema.oid)) {
            constraints.push(key.oid);
            keys.push(Key { table, positions: positions(key, table), since: *since });
        }
    }
    let found = constraints.into_iter().zip(ReusedKeys::find(past, &keys)?);
    Ok(found.filter_map(|(constraint, keys)| Some((constraint, keys?))).collect())
}

/// A partition may have its columns in another order.
fn positions(key: &ForeignKey, parent: &TableHistory) -> Vec<usize> {
    let columns = &parent.schema.columns;
    parent.schema.stored_columns().filter(|&at| key.parent.has(&columns[at].name)).collect()
}

/// For after the rows have been written. With `overwrite` the caller has accepted such a parent.
pub fn check_new_parents(
    catalog: Catalog,
    keys: &ForeignKeys,
    new_parents: &mut [(Oid, ReusedKeys)],
    on_conflict: OnConflict,
) -> Result<()> {
    for (constraint, parents) in new_parents {
        let mut sets =
            keys.sets().filter(|(_, set)| matches!(set.side(), Side::Referencing { .. }));
        let Some((key, set)) = sets.find(|(key, _)| key.oid == *constraint) else { continue };
        let parent = parents.table;
        let found = parents.find_in_rows(catalog, false, |rows| {
            let children = format!("keys AS child({})", key.child.columns.join(", "));
            let (values, rows) = (child_key(key), joined(catalog, key, parent, rows)?);
            let query = format!("SELECT ROW({values}) FROM {children} {rows} LIMIT 1");
            Ok(with_plan(false, || set.query(catalog, &user_text::to_bytes(&query)))?.pop())
        })?;
        let Some(values) = found else { continue };
        let detail = format!(
            "{} refers to a row of table {} that has taken this key since.",
            shown(key, &values.concat()),
            key.parent.name
        );
        let child = &key.child.name;
        if on_conflict != OnConflict::Overwrite {
            return Err(Error::Inexact {
                message: format!("the undo would give a restored row of table {child} another parent"),
                detail: Some(detail),
                hint: "Nothing was changed. Give the new parent another key, and add the transaction that \
                       removed the old one to the array. Or accept the new parent, with 'overwrite' as \
                       on_conflict."
                    .into(),
            });
        }
        report::detailed_warning(
            &format!("a restored row of table {child} has another parent"),
            &detail,
        );
    }
    Ok(())
}

/// The key by which a row of `child` refers to one of these rows of `parent`. Each table is an end of the
/// foreign key, or a partition of that. The caller's own rows count only `with_own`.
pub fn first_child_of(
    catalog: Catalog,
    key: Oid,
    [child, parent]: [Oid; 2],
    rows: &[Tid],
    with_own: bool,
) -> Result<Option<String>> {
    let key = read_keys(catalog, catalog.with_ancestors(child).into_iter())?
        .into_iter()
        .find(|it| it.oid == key);
    let Some(key) = key else { return Ok(None) };
    let query = format!(
        "SELECT child.xmin, pg_catalog.min(ROW({})::pg_catalog.text) FROM ONLY {} child {} GROUP BY child.xmin",
        child_key(&key),
        name_in_sql(catalog, child)?,
        joined(catalog, &key, parent, rows)?
    );
    let is_own =
        |xmin: &[u8]| user_text::from_bytes(xmin).parse().is_ok_and(transaction::is_current);
    let found = catalog.execute(&user_text::to_bytes(&query))?;
    let first = found.into_iter().find(|row| with_own || !is_own(&row[0]));
    Ok(first.map(|row| shown(&key, &row[1])))
}
