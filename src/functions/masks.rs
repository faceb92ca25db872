//! `mask`, `expose`, and the rows behind the view `walgate.exposure`.

use walgate_core::error::{Error, Result};
use walgate_core::filter::copies::{NamedCopy, Rulings};
use walgate_core::filter::tables::{ColumnList, ColumnPattern, TableFilter};
use walgate_core::model::TableName;
use walgate_core::options::{Literals, Options};
use walgate_core::store::held_copy::HeldCopy;
use walgate_core::store::state::State;
use walgate_core::{mesh, user_text};

use super::arguments::slot_argument;
use super::stored;
use crate::decoder::pins;
use crate::pg::backend::report;
use crate::pg::call::{Call, Field};
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::Slot;
use crate::rows::survey::Survey;
use crate::rows::{Renames, Verdict};
use crate::tending;

pub fn mask(call: &Call) -> Result<()> {
    rule(call, true)
}

pub fn expose(call: &Call) -> Result<()> {
    rule(call, false)
}

fn rule(call: &Call, masks: bool) -> Result<()> {
    let slot = slot_argument(call)?;
    slot.require_this_database()?;
    let text = call.text(1, "columns")?;
    let invalid =
        |value: &str, hint| Error::InvalidArgument { name: "columns", value: value.into(), hint };
    let entries = ColumnList::parse(&user_text::to_bytes(&text), &|name| {
        ServerLiterals.identifier_length(name)
    });
    let entries = entries.map_err(|_| {
        invalid(
            &text,
            "Give a comma-separated list of [schema.]table.column, in which * is a wildcard.",
        )
    })?;
    let state = State::read(slot.directory())?;
    let (open, settled) = copies(call.catalog(), &slot, state)?;
    let mut chosen: Vec<&NamedCopy> = vec![];
    for entry in &entries.0 {
        let found = choose(entry, &open, &settled);
        if found.is_empty() {
            return Err(invalid(
                &entry.text,
                "It matches no copy of a masked column. The view walgate.exposure shows those that are held. \
                 For any other column, change the slot's options.",
            ));
        }
        chosen.extend(found);
    }
    if masks {
        slot.require_recordable_masks(call.catalog())?;
    }
    stored::update(&slot, |state| {
        let rule = if masks { Rulings::mask } else { Rulings::expose };
        chosen.iter().for_each(|it| rule(&mut state.rulings, &it.copy));
        Ok(())
    })?;
    slot.record_options(call.catalog())?;
    let names = std::collections::BTreeSet::from_iter(chosen.iter().map(|it| it.entry()));
    let deed = if masks { "masks" } else { "sends in clear" };
    let names = user_text::on_one_line(&Vec::from_iter(names).join(", "));
    report::notice(&format!("slot \"{}\" now {deed}: {names}", slot.name()), None);
    Ok(())
}

/// A wildcard rules only on what is open, so that it cannot uncover a column by accident.
fn choose<'a>(
    entry: &ColumnPattern,
    open: &'a [NamedCopy],
    settled: &'a [NamedCopy],
) -> Vec<&'a NamedCopy> {
    let open = open.iter().filter(|it| it.is_matched_by(entry));
    open.chain(settled.iter().filter(|it| it.is_named_by(entry))).collect()
}

/// The suspects that await a ruling, and all other copies.
fn copies(catalog: Catalog, slot: &Slot, state: State) -> Result<(Vec<NamedCopy>, Vec<NamedCopy>)> {
    let in_force = slot.options_in_force()?;
    let filter = Options::parse(in_force.settings(), &ServerLiterals)?.filter.tables;
    let held = HeldCopy::read(slot.directory()).filter(|it| slot.is_pending(it.lsn));
    let (mut suspects, mut settled) = (held.map_or(vec![], |it| it.suspects), vec![]);
    // What has been exposed is looked for again, since that can be taken back.
    let rulings = Rulings { exposed: Default::default(), ..state.rulings.clone() };
    let journal = pins::at_end(catalog, slot, in_force.settings())?;
    let renames = Renames::new(state.pins, rulings, Some(journal), vec![]);
    Survey::new(catalog, &filter, renames, pins::end(slot))?.for_each(|verdict| {
        suspects.extend(verdict.suspects);
        settled.extend(verdict.followed);
        Ok(())
    })?;
    settled.extend(suspects.extract_if(.., |it| state.rulings.covers(&it.copy)));
    Ok((suspects, settled))
}

/// One column that a slot sends.
struct Exposure {
    table: TableName,
    column: Vec<u8>,
    treatment: &'static str,
}

const CLEAR: &str = "clear";

pub fn exposure_states(call: &Call) -> Result<()> {
    let mut rows = call.rows()?;
    let mut found = vec![];
    tending::each_slot("examine", |slot| {
        if slot.is_logical() && slot.require_this_database().is_ok() {
            found.push((slot.name().to_owned(), exposure(call.catalog(), slot)?));
        }
        Ok(())
    })?;
    for (slot, columns) in found {
        for Exposure { table, column, treatment } in columns {
            rows.push(&[
                Field::Literal(slot.as_bytes()),
                Field::Table(&table),
                Field::Literal(&column),
                Field::Boolean(treatment == CLEAR),
                Field::Bytes(treatment.as_bytes()),
            ])?;
        }
    }
    Ok(())
}

fn exposure(catalog: Catalog, slot: &Slot) -> Result<Vec<Exposure>> {
    let in_force = slot.options_in_force()?;
    if in_force.has_keep() {
        return Ok(vec![]);
    }
    let mut options = Options::parse(in_force.settings(), &ServerLiterals)?;
    options.format.into_iter().for_each(|format| options.fit_filter_to(format));
    // Another plugin knows of no filter.
    let filter = if slot.is_served() { options.filter.tables } else { TableFilter::default() };
    let State { pins, rulings, .. } = State::read(slot.directory())?;
    let journal = pins::at_end(catalog, slot, in_force.settings())?;
    let renames = Renames::new(pins, rulings, Some(journal), vec![]);
    let mut found = vec![];
    Survey::new(catalog, &filter, renames, pins::end(slot))?.for_each(|verdict| {
        let table = &verdict.lineage[0];
        let has_rows = catalog.class(table.oid).is_some_and(|class| {
            class.is_logged()
                && class.file.is_some()
                && !(class.is_materialized_view() && options.filter.drops_materialized_views)
        });
        if verdict.is_kept && has_rows && !mesh::is_own_table(&table.name) {
            let sent = table.columns.iter().filter(|it| !verdict.left_out.contains(&it.1));
            found.extend(sent.map(|(_, name)| Exposure {
                table: table.name.clone(),
                column: name.clone(),
                treatment: treatment(&verdict, name),
            }));
        }
        Ok(())
    })?;
    Ok(found)
}

fn treatment(verdict: &Verdict, column: &[u8]) -> &'static str {
    if verdict.suspects.iter().any(|it| it.column.as_ref().is_none_or(|name| name == column)) {
        "held"
    } else if verdict.formulas.replacement(column).is_some() {
        "replaced"
    } else {
        CLEAR
    }
}
