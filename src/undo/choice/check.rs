//! Every name must match something, and every condition must compile. No table is locked for that.

use std::collections::BTreeSet;
use std::rc::Rc;

use walgate_core::error::{Error, Result};
use walgate_core::filter::tables::{ColumnList, ColumnPattern, TablePattern};
use walgate_core::model::{Oid, TableName, Xid};
use walgate_core::options::Choice;
use walgate_core::schema::Declared;
use walgate_core::user_text::quoted_bytes;

use super::subqueries;
use super::tables::compile;
use crate::past;
use crate::pg::catalog::Catalog;
use crate::pg::datum::counter::Counter;
use crate::pg::slot::Slot;

const NAMES: &str = "Names are quoted as in SQL, and * is a wildcard. Nothing was changed.";

/// Also gives the condition the values of its subqueries.
pub fn check(
    catalog: Catalog,
    slot: Option<&Slot>,
    xids: &BTreeSet<Xid>,
    choice: &mut Choice,
) -> Result<()> {
    if choice.is_whole() {
        return Ok(());
    }
    let tables = catalog.tables();
    let lists = [
        ("columns", &choice.columns),
        ("exclude_columns", &choice.exclude_columns),
        ("counters", &choice.counters),
    ];
    for (argument, list) in lists {
        for entry in list.iter().flat_map(|it| &it.0) {
            if columns(catalog, &tables, entry).next().is_none() {
                let detail = format!("No column matches {}.", entry.text);
                return Err(Choice::invalid(argument, Some(detail), NAMES.into()));
            }
        }
    }
    choice.counters.iter().try_for_each(|list| check_counters(catalog, &tables, list))?;
    if let Some(rules) = choice.condition.as_mut().and_then(Rc::get_mut) {
        subqueries::replace(catalog, rules)?;
        for (pattern, formula) in &rules.rules {
            let named = Vec::from_iter(tables.iter().filter(|(_, name)| pattern.matches(name)));
            if named.is_empty() {
                return Err(no_table("condition", pattern));
            }
            named
                .into_iter()
                .try_for_each(|it| compile(catalog, formula, it.0, &it.1).map(drop))?;
        }
    }
    let patterns = choice.tables.iter().flat_map(|it| &it.0);
    let absent =
        Vec::from_iter(patterns.filter(|it| !tables.iter().any(|(_, name)| it.matches(name))));
    if absent.is_empty() {
        return Ok(());
    }
    let past_names = past::names_of_relations(catalog, slot, xids)?;
    let unknown = absent.into_iter().find(|it| !past_names.iter().any(|name| it.matches(name)));
    unknown.map_or(Ok(()), |pattern| Err(no_table("tables", pattern)))
}

fn no_table(argument: &str, pattern: &TablePattern) -> Error {
    Choice::invalid(argument, Some(format!("No table matches {pattern}.")), NAMES.into())
}

/// Each with its table, its number and its name.
fn columns<'t>(
    catalog: Catalog,
    tables: &'t [(Oid, TableName)],
    entry: &ColumnPattern,
) -> impl Iterator<Item = (&'t (Oid, TableName), i16, Vec<u8>)> {
    let tables = tables.iter().filter(|(_, name)| entry.table.matches(name));
    tables.flat_map(move |table| {
        let named = catalog.columns(table.0).into_iter().filter(|it| entry.column.matches(&it.1));
        named.map(move |(number, name)| (table, number, name))
    })
}

fn check_counters(catalog: Catalog, tables: &[(Oid, TableName)], list: &ColumnList) -> Result<()> {
    for ((oid, table), number, name) in list.0.iter().flat_map(|it| columns(catalog, tables, it)) {
        let types = catalog.column_types(*oid).into_iter().filter(|it| it.0 == number);
        if types
            .map(|(_, oid)| Declared { oid, typmod: -1 })
            .any(|it| Counter::of(catalog, it).is_none())
        {
            let column = quoted_bytes(&name);
            return Err(Choice::invalid(
                "counters",
                Some(format!("Column {column} of table {table} has no exact differences.")),
                format!("A counter must be of type {}.", Counter::TYPES),
            ));
        }
    }
    Ok(())
}
