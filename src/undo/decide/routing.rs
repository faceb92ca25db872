//! A default partition gives up part of its range to each new partition. A deleted row that belongs to
//! one of those now is handed to that table.

use walgate_core::error::Result;
use walgate_core::schema::{TableKind, TableSchema};
use walgate_core::scratch::List;

use crate::pg::catalog::Catalog;
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::executor::{NewValue, TableWriter};
use crate::undo::plan::{Line, Plan, Store, TablePlan};

/// `admit` is shown each partition that is to take rows.
pub fn route(
    catalog: Catalog,
    plan: &mut Plan,
    admit: impl Fn(&TableSchema) -> Result<()>,
) -> Result<()> {
    for place in 0..plan.tables.len() {
        let table = &mut plan.tables[place];
        if table.inserts.is_empty() || !catalog.is_in_default_partition(table.schema.oid) {
            continue;
        }
        let inserts = std::mem::take(&mut table.inserts);
        let [own, mut strays] = split(catalog, &mut plan.store, table, table, &inserts)?;
        table.inserts = own;
        for sibling in catalog.descendants(table.schema.root) {
            let table = &plan.tables[place];
            if strays.is_empty() {
                break;
            } else if sibling == table.schema.oid {
                continue;
            }
            catalog.lock_for_reading(sibling);
            let Some(schema) =
                catalog.table_schema(sibling).filter(|it| it.kind == TableKind::Ordinary)
            else {
                continue;
            };
            let by_name =
                |&position: &usize| schema.position_of(&table.schema.columns[position].name);
            let locators = table.locators.iter().filter_map(by_name).collect();
            let is_keyless = table.is_keyless || schema.primary_key.is_none();
            let target = TablePlan::new(schema, locators, is_keyless);
            let taken;
            [taken, strays] = split(catalog, &mut plan.store, table, &target, &strays)?;
            if !taken.is_empty() {
                admit(&target.schema)?;
                let known = plan.tables.iter().position(|it| it.schema.oid == sibling);
                let other = known.unwrap_or_else(|| {
                    plan.tables.push(target);
                    plan.tables.len() - 1
                });
                plan.tables[other].has_conflicts |= plan.tables[place].has_conflicts;
                append(&mut plan.store, &taken, &mut plan.tables[other].inserts)?;
            }
        }
        // The server itself says what is wrong with a row that no partition takes.
        append(&mut plan.store, &strays, &mut plan.tables[place].inserts)?;
    }
    Ok(())
}

/// The lines of `source` that `target` takes, under its own columns, and the others.
fn split(
    catalog: Catalog,
    store: &mut Store,
    source: &TablePlan,
    target: &TablePlan,
    lines: &List<Line>,
) -> Result<[List<Line>; 2]> {
    let [mut taken, mut others] = <[List<Line>; 2]>::default();
    let mut buffer = OwnedTuple::default();
    let columns = target.schema.columns.iter();
    let positions = Vec::from_iter(columns.map(|column| source.schema.position_of(&column.name)));
    TableWriter::with(catalog, &target.schema, None, |writer| {
        let mut cursor = lines.cursor();
        while let Some(mut line) = cursor.next(&mut store.lines)? {
            let row = source.load(&mut store.tuples, &line.before, &mut buffer)?;
            let by_name = |at: usize| positions[at].map_or(NewValue::Unspecified, |it| row.get(it));
            if !writer.fits(by_name)? {
                others.push(&mut store.lines, &line)?;
                continue;
            } else if source.schema.oid != target.schema.oid {
                line.before = target.image(&mut store.tuples, by_name)?;
            }
            taken.push(&mut store.lines, &line)?;
        }
        Ok(())
    })?;
    Ok([taken, others])
}

fn append(store: &mut Store, lines: &List<Line>, to: &mut List<Line>) -> Result<()> {
    let mut cursor = lines.cursor();
    while let Some(line) = cursor.next(&mut store.lines)? {
        to.push(&mut store.lines, &line)?;
    }
    Ok(())
}
