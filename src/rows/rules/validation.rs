//! Refuses a bad rule before any row meets it.

use std::rc::Rc;

use walgate_core::error::{Error, Result};
use walgate_core::filter::pins::Pins;
use walgate_core::filter::tables::{TableFilter, TablePattern};
use walgate_core::names::Pattern;
use walgate_core::options::Options;
use walgate_core::rules::Formula;
use walgate_core::user_text;

use super::compiled::{self, Compiled};
use super::keys::{lost_key, unsteady_key};
use crate::pg::catalog::Catalog;
use crate::pg::datum::heap::Heap;
use crate::pg::datum::types::Types;
use crate::pg::expression::{self, Mistake};
use crate::rows::table_lookup;

/// Each with its tables and, for `replace`, its columns.
pub(super) fn rules(
    options: &Options,
) -> impl Iterator<Item = (&Rc<Formula>, &TablePattern, Option<&Pattern>)> {
    let filters = options.filter.tables.column_entries().filter_map(|(_, entry)| {
        let formula = entry.formula.as_ref()?;
        Some((formula, &entry.table, (formula.option == "replace").then_some(&entry.column)))
    });
    let holds = options.gate.limits.conditions.iter().flat_map(|it| &it.rules);
    filters.chain(holds.map(|(table, formula)| (formula, table, None)))
}

/// For a reader's own options. Its rows may be older than the catalog, so no name is looked up.
pub fn check_syntax(catalog: Catalog, options: &Options) -> Result<()> {
    rules(options).try_for_each(|(formula, ..)| {
        expression::check_syntax(catalog, &user_text::to_bytes(&formula.text))
            .map_err(|mistake| refusal(formula, "", mistake))
    })
}

/// Compiles each rule for each present table that it names and that `lists` keep.
pub fn check(catalog: Catalog, options: &Options, lists: &TableFilter) -> Result<()> {
    check_syntax(catalog, options)?;
    let tables = std::cell::LazyCell::new(|| catalog.tables());
    for (formula, pattern, columns) in rules(options) {
        for (oid, name) in tables.iter().filter(|(_, name)| pattern.matches(name)) {
            let lineage = table_lookup::names_in_lineage(catalog, *oid, name.clone());
            if !lists.keeps(lists.lists_matching(&lineage, name)) || !catalog.is_streamed(*oid) {
                continue;
            }
            let place = format!(" That is for table {name}.");
            let compile = |column| {
                Compiled::new(catalog, formula, (*oid, &lineage), column)
                    .map_err(|it| refusal(formula, &place, it))
            };
            let Some(columns) = columns else {
                compile(None)?;
                continue;
            };
            // It waits for no lock, since a DBA may be in a hurry. The stream checks the key again.
            if !catalog.try_lock_for_reading(*oid) {
                continue;
            }
            let heap = Heap::open(catalog, *oid)?;
            let mut table = heap.relation().describe();
            heap.relation().add_columns(&mut table, &mut Types::new(false), &[]);
            for column in table.columns.iter().filter(|it| columns.matches(&it.name)) {
                let compiled = Compiled::new(
                    catalog,
                    formula,
                    (*oid, &lineage),
                    Some((&column.name, column.declared().oid)),
                );
                if let Some(reason) = unsteady_key(
                    &table,
                    column,
                    &compiled.map_err(|it| refusal(formula, &place, it))?,
                ) {
                    return Err(invalid(
                        formula,
                        reason + &place,
                        "Read only columns of the key, or set REPLICA IDENTITY FULL.".into(),
                    ));
                }
            }
            let named = table_lookup::lineage(catalog, &options.filter.tables, *oid);
            let verdict = Pins::default().judge(lists, &named);
            let mut key = vec![];
            for column in table
                .columns
                .iter()
                .filter(|it| table.is_key(it) && !verdict.left_out.contains(&it.name))
            {
                let Some(formula) = verdict.formulas.replacement(&column.name) else { continue };
                let replaced = Some((&column.name[..], column.declared().oid));
                let compiled = Compiled::new(catalog, formula, (*oid, &lineage), replaced);
                key.push((column, compiled.map_err(|it| refusal(formula, &place, it))?));
            }
            if let Some(reason) =
                lost_key(&table, &Vec::from_iter(key.iter().map(|it| (it.0, &it.1))))
                && key.iter().any(|it| columns.matches(&it.0.name))
            {
                let hint = "Give a value that differs for each key, such as a hash, or use exclude-columns.";
                return Err(invalid(formula, reason + &place, hint.into()));
            }
        }
    }
    Ok(())
}

pub(super) fn refusal(formula: &Formula, place: &str, mistake: Mistake) -> Error {
    if !compiled::is_about_the_rule(&mistake.error) {
        return *mistake.error;
    }
    let hint = || {
        "Give one SQL expression over the row's columns. It may call immutable functions, such as your own.".into()
    };
    invalid(
        formula,
        compiled::explain(formula, &mistake) + place,
        mistake.error.hint().unwrap_or_else(hint),
    )
}

fn invalid(formula: &Formula, detail: String, hint: String) -> Error {
    Error::InvalidOption {
        name: formula.option.into(),
        value: formula.text.to_string(),
        detail: Some(detail),
        hint,
    }
}
