//! The data of an undo: its tables, their columns, and a line for each row. `sql/begin.sql` has the fields.

use walgate_core::error::Result;
use walgate_core::model::{Counts, Oid, TableName};
use walgate_core::user_text::quoted_bytes;

use super::copies;
use super::effect::OnConflict;
use super::image::Columns;
use super::lines::Lines;
use super::statements::Constant::{Bool, Integer, Text};
use super::statements::Statements;
use crate::pg::backend::report;
use crate::rescue::past::{Alteration, Lineage, Past, TableHistory, Values};

pub struct Plan {
    pub loads: [Statements; 4],
    /// The net changes that are to be reversed.
    pub counts: Counts,
    pub has_stored_values: bool,
    pub tables: Vec<Oid>,
    /// Whether a write to any column of one of its rows, from now on, would be a conflict.
    pub goes_by_whole_rows: bool,
    pub warnings: Vec<String>,
}

impl Plan {
    /// Fails unless all of it can be undone. Needs the portable settings.
    pub fn new(past: &Past, on_conflict: OnConflict) -> Result<Self> {
        let is_dropped = |table: &TableHistory| table.until.is_some();
        let may_be_left_out = |table: &TableHistory| {
            is_dropped(table) && (table.is_new || on_conflict != OnConflict::Fail)
        };
        past.require_none(|incident| {
            let table = &past.tables[incident.table];
            match incident.alteration {
                _ if may_be_left_out(table) && (table.is_new || !incident.commit.is_subject) => {
                    false
                }
                Alteration::Dropped | Alteration::Converted | Alteration::Reparented => true,
                Alteration::Truncated | Alteration::ColumnDropped => incident.commit.is_subject,
                Alteration::Filled | Alteration::Moved | Alteration::Persistence => false,
            }
        })?;
        if past.subjects.is_none() {
            return Err(past.scope.refuse("it changed no rows of a logged table", None));
        }
        let mut values = Values::new(past)?;
        let mut lineage = Lineage::trace(&mut values)?;
        let is_restored = |table: &TableHistory| table.since.is_some() && !is_dropped(table);
        let tables = past
            .tables
            .iter()
            .map(|table| is_restored(table).then(|| Columns::new(&values, table)));
        let mut lines = Lines::new(past.catalog, tables.collect(), on_conflict);
        for nth in 0..lineage.count() {
            past.progress.note("planning the undo", nth, lineage.count());
            let mut journey = vec![lineage.story(nth)?];
            if !journey[0].has_arrived {
                while let Some(next) = journey.last().and_then(|story| story.successor) {
                    journey.push(lineage.story(next)?);
                }
                lines.add(&mut values, &journey)?;
            }
        }
        drop(lineage);
        let copies = copies::count(&mut values, &mut lines.tables, &lines.mentioned)?;
        let [tables, attributes] = describe(past, &lines.tables)?;
        let columns = || lines.tables.iter().flatten();
        Ok(Self {
            counts: lines.counts,
            has_stored_values: columns().flat_map(|it| &it.all).any(|it| it.has_stored),
            tables: past.tables.iter().filter(|it| is_restored(it)).map(|it| it.oid).collect(),
            goes_by_whole_rows: columns().any(|it| it.is_keyless),
            warnings: warnings(past, &lines.tables),
            loads: [tables, attributes, lines.rows, copies],
        })
    }

    pub fn warn(&self) {
        self.warnings.iter().for_each(|warning| report::warning(warning, None));
    }
}

fn warnings(past: &Past, all: &[Option<Columns>]) -> Vec<String> {
    let mut warnings = vec![];
    for (table, columns) in past.tables.iter().zip(all) {
        let name = &table.definition.name;
        if columns.is_none() && table.since.is_some() && !table.is_new {
            warnings.push(format!(
                "table {name} has been dropped, so the changes to it are not undone"
            ));
        }
        for column in columns.iter().flat_map(|it| &it.all).filter(|it| it.gets_default) {
            let column = quoted_bytes(&table.definition.attributes[column.position].name);
            warnings.push(format!(
                "column {column} was added to table {name} since, and restored rows get its default"
            ));
        }
    }
    warnings
}

fn describe(past: &Past, all: &[Option<Columns>]) -> Result<[Statements; 2]> {
    let [mut tables, mut attributes] =
        ["undo_tables", "undo_attributes"].map(|name| Statements::new(past.catalog, name));
    for (id, (history, columns)) in (1..).zip(past.tables.iter().zip(all)) {
        let Some(columns) = columns else { continue };
        let TableName { schema, table } = &history.definition.name;
        tables.add(&[
            Integer(id),
            Integer(history.oid.into()),
            Text(schema),
            Text(table),
            Bool(columns.is_keyless),
        ])?;
        for (nth, column) in (1..).zip(&columns.all) {
            let attribute = &history.definition.attributes[column.position];
            let (number, ty) =
                (column.position as i64 + 1, past.catalog.declared_name(attribute.ty));
            let flags = [column.is_locator, column.is_checked, column.has_stored].map(Bool);
            attributes.add(
                &[
                    &[Integer(id), Integer(nth), Integer(number), Text(&attribute.name), Text(&ty)],
                    &flags[..],
                ]
                .concat(),
            )?;
        }
    }
    Ok([tables, attributes])
}
