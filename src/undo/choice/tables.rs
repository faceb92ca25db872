//! What is chosen of each of the past's tables.

use walgate_core::error::{Error, Result};
use walgate_core::filter::tables::ColumnList;
use walgate_core::model::{Action, Oid, TableName};
use walgate_core::options::Choice;
use walgate_core::rules::Formula;
use walgate_core::user_text;

use super::names::Names;
use crate::past::{Chooser, Past, Row, TableHistory, Values, unless_lost};
use crate::pg::catalog::Catalog;
use crate::pg::datum::counter::Counter;
use crate::pg::datum::lender::Lender;
use crate::pg::datum::value::Cell;
use crate::pg::expression::{Expression, Scope, Side, Wanted};
use crate::undo::plan::ColumnSet;

/// Which of an update's columns are restored, and how.
#[derive(Clone, Default)]
pub struct ChosenColumns {
    pub left_alone: ColumnSet,
    pub counters: Vec<(usize, Counter)>,
}

#[derive(Default)]
struct ChosenTable {
    is_chosen: bool,
    has_only_updates: bool,
    columns: ChosenColumns,
    /// If there are any, one must be true of a change.
    conditions: Vec<Expression>,
    /// The positions of the columns that they read, in order.
    inputs: Vec<usize>,
}

/// A table goes by its place in the past.
pub struct Chosen<'a> {
    tables: Vec<ChosenTable>,
    lender: Lender<'a>,
}

impl<'a> Chosen<'a> {
    pub fn new(catalog: Catalog<'a>, past: &Past, choice: &Choice, names: &Names) -> Result<Self> {
        let tables = past.tables.iter().map(|table| ChosenTable::new(past, table, choice, names));
        Ok(Self { tables: tables.collect::<Result<_>>()?, lender: Lender::new(catalog) })
    }

    pub fn has(&self, table: usize) -> bool {
        self.tables[table].is_chosen
    }

    /// Whether the argument `columns` names the table.
    pub fn is_narrowed(&self, table: usize) -> bool {
        self.tables[table].has_only_updates
    }

    pub fn leave_alone(&mut self, table: usize) {
        self.tables[table].is_chosen = false;
    }

    pub fn columns(&self, table: usize) -> &ChosenColumns {
        &self.tables[table].columns
    }
}

impl ChosenTable {
    fn new(past: &Past, table: &TableHistory, choice: &Choice, names: &Names) -> Result<Self> {
        let (catalog, schema) = (past.period.catalog, &table.schema);
        if choice.is_whole() {
            return Ok(Self { is_chosen: true, ..Self::default() });
        }
        let [lineage, regained] = names.lineages(past, table);
        let is_named = |list: &ColumnList| list.0.iter().any(|it| it.table.covers(&lineage));
        let has = |list: &Option<ColumnList>, position: usize| {
            // A column that has come back had no name to the caller.
            let known = lineage[0].columns.iter().find(|it| it.0 as usize == position + 1);
            let name = known.map_or(&schema.columns[position].name, |it| &it.1);
            let mut entries = list.iter().flat_map(|it| &it.0);
            entries.any(|it| it.table.covers(&lineage) && it.column.matches(name))
        };
        let rules = Vec::from_iter(choice.condition.iter().flat_map(|it| it.of(&lineage)));
        let is_listed = choice
            .tables
            .as_ref()
            .is_none_or(|list| list.0.iter().any(|it| it.covers(&lineage) || it.covers(&regained)));
        if !is_listed || (choice.condition.is_some() && rules.is_empty()) {
            return Ok(Self::default());
        }
        let has_only_updates = choice.columns.as_ref().is_some_and(is_named);
        let is_left_alone = |&at: &usize| {
            (has_only_updates && !has(&choice.columns, at)) || has(&choice.exclude_columns, at)
        };
        let mut left_alone = ColumnSet::from_iter(schema.stored_columns().filter(is_left_alone));
        let (generated, given): (Vec<_>, Vec<_>) =
            schema.stored_columns().partition(|&at| schema.columns[at].is_generated);
        let mut counters = vec![];
        for position in
            given.into_iter().filter(|&at| !table.is_dropped && has(&choice.counters, at))
        {
            counters
                .extend(Counter::of(catalog, schema.columns[position].ty).map(|it| (position, it)));
        }
        // A generated column's old value goes with the old values of all the others.
        if !left_alone.is_empty() {
            generated.into_iter().for_each(|position| left_alone.insert(position));
        }
        let rules = rules.into_iter().filter(|_| !table.is_dropped);
        let conditions = rules.map(|it| compile(catalog, it, schema.oid, &schema.name));
        let conditions = conditions.collect::<Result<Vec<_>>>()?;
        let read = conditions.iter().flat_map(Expression::columns).map(|it| it as usize - 1);
        let inputs = ColumnSet::from_iter(read).iter().collect();
        let columns = ChosenColumns { left_alone, counters };
        Ok(Self { is_chosen: true, has_only_updates, columns, conditions, inputs })
    }
}

pub fn compile(
    catalog: Catalog,
    formula: &Formula,
    table: Oid,
    name: &TableName,
) -> Result<Expression> {
    let scope = Scope { table, row_names: vec![], has_sides: true, alias: None };
    let text = user_text::to_bytes(&formula.text);
    Expression::compile(catalog, &text, &scope, Wanted::CallersCondition).map_err(|mistake| {
        let usual = match mistake.error.sqlstate() {
            "42P17" => "Put what reads no row in a subquery, as in old.at > (SELECT now() - interval '1 day').",
            "0A000" => "A subquery can be IN (SELECT ...) or (SELECT one value).",
            _ => "Give one SQL expression over op, old and new, as in hold-where.",
        };
        let hint = mistake.error.hint().unwrap_or_else(|| usual.into());
        failure(*mistake.error, &format!("The condition for table {name} is wrong"), hint)
    })
}

/// A cancel or a lack of resources is no fault of the condition's.
fn failure(error: Error, what: &str, hint: String) -> Error {
    match ["40", "53", "57"].iter().any(|class| error.sqlstate().starts_with(class)) {
        true => error,
        false => Choice::invalid("condition", Some(format!("{what}: {error}.")), hint),
    }
}

impl Chooser for Chosen<'_> {
    fn may_choose(&self, table: usize, action: Action) -> bool {
        let table = &self.tables[table];
        table.is_chosen && (action == Action::Update || !table.has_only_updates)
    }

    fn reads_rows(&self, table: usize) -> bool {
        !self.tables[table].conditions.is_empty()
    }

    fn chooses(
        &mut self,
        values: &mut Values,
        table: usize,
        action: Action,
        rows: [Option<Row>; 2],
    ) -> Result<bool> {
        let (past, ChosenTable { conditions, inputs, .. }) = (values.past, &self.tables[table]);
        let schema = &past.tables[table].schema;
        let (mut given, mut unknown) = (Vec::with_capacity(2 * inputs.len()), vec![]);
        for row in &rows {
            for &position in inputs {
                let value = row.as_ref().map_or(Ok(None), |row| values.get(row, position));
                let value = unless_lost(value)?;
                unknown.extend(value.is_none().then_some(given.len()));
                given.push((schema.columns[position].ty.oid, value.flatten()));
            }
        }
        let verdict = self.lender.with_cells(&given, |memory, cells| {
            let cell = |side, number: i16| {
                let nth = inputs.binary_search(&(number as usize - 1)).ok();
                let nth = nth.map(|nth| if side == Side::Old { nth } else { nth + inputs.len() });
                nth.filter(|it| !unknown.contains(it)).map_or(Cell::Unchanged, |nth| cells[nth])
            };
            let mut verdict = Some(false);
            for condition in conditions {
                match condition.is_true(memory, action, cell)? {
                    Some(true) => return Ok(Some(true)),
                    outcome => verdict = verdict.and(outcome),
                }
            }
            Ok(verdict)
        });
        let name = &schema.name;
        let verdict = verdict.map_err(|error| {
            failure(
                error,
                &format!("It failed on a row of table {name}"),
                "Nothing was changed.".into(),
            )
        })?;
        verdict.ok_or_else(|| {
            past.period.scope.refuse_with_hint(
                &format!("the condition reads a value of table {name} that is not in the WAL"),
                None,
                "Give a condition on other columns.".into(),
            )
        })
    }
}
