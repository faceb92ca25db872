//! Writes the script of an undo, a statement at a time.

use serde::Serialize;
use walgate_core::buffer::Buffer;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Xid};
use walgate_core::user_text;

use super::document::{self, Document, Header, Printers, Row, Table, Value, Values};
use super::statements::{Emit, Statements, write_string};
use crate::past::{self, Scope};
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::report;
use crate::pg::backend::strings::sql_name;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::datum::tuple_store::TupleStore;
use crate::undo::cascade;
use crate::undo::choice::Names;
use crate::undo::plan::{Image, Line, OnConflict, Plan, TablePlan};
use crate::undo::planner::{self, Ddl, Planned};
use crate::undo::request::{Purpose, Request};

/// The checks must see what was committed while the script waited for its locks.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE;";
const PREAMBLE: [&str; 3] = [
    "SET LOCAL statement_timeout = 0;",
    // The script's own table is no business of the users' event triggers.
    "SET LOCAL session_replication_role = replica;",
    "CREATE TEMP TABLE undo_plan (line bigint PRIMARY KEY, document pg_catalog.text) ON COMMIT DROP;",
];
const LONGEST_DOCUMENT: usize = 1 << 30;

pub fn write(catalog: Catalog, mut request: Request, emit: Emit) -> Result<()> {
    let snapshot = Snapshot::take(catalog);
    cascade::widen_as_of(&snapshot, &mut request)?;
    let Request { slot, ref xids, on_conflict, choice, .. } = request;
    let accident = past::of_transactions_at(snapshot, slot, xids)?;
    let ddl = if choice.is_of_rows() { Ddl::Stays } else { Ddl::LeftOut };
    let Planned { mut plan, known_undos, .. } =
        planner::plan(accident, &request, Purpose::Script, &ddl, &Names::default())?;
    plan.warnings.iter().for_each(|warning| report::warning(warning, None));
    emit(format!("/* {} */ {BEGIN}", title(&plan)).as_bytes())?;
    PREAMBLE.into_iter().try_for_each(|statement| emit(statement.as_bytes()))?;
    let documents = catalog.with_portable_settings(|| write_documents(catalog, &mut plan, emit))?;
    // A row that is put together from several versions has no known content, if it has a generated column.
    let is_mixed =
        choice.is_partial() || choice.counters.is_some() || on_conflict == OnConflict::Merge;
    let hides_a_run = |table: &TablePlan| {
        let has_generated = table.locators.iter().any(|&at| table.schema.columns[at].is_generated);
        !table.counted.is_empty() || (is_mixed && table.is_keyless && has_generated)
    };
    let header = Header {
        format: document::FORMAT,
        xids: xids.iter().copied().collect(),
        on_conflict: on_conflict.as_str().into(),
        database: document::this_database(),
        documents,
        part: plan.part,
        known_undos: plan.tables.iter().any(hides_a_run).then_some(known_undos),
    };
    let mut call = Buffer::default();
    call.extend(b"SELECT undo_xid, relation, inserted, updated, deleted");
    call.extend(if on_conflict == OnConflict::Fail { b"" } else { b", conflicts" });
    call.extend(b" FROM walgate.run_undo(");
    write_string(&mut call, &json(&header));
    call.extend(b");");
    [call.as_slice(), b"DROP TABLE pg_temp.undo_plan;", b"COMMIT;"].into_iter().try_for_each(emit)
}

/// It counts what the transactions did, which is the opposite of what the lines do.
fn title(plan: &Plan) -> String {
    let [inserts, updates, deletes] =
        [0, 1, 2].map(|nth| plan.tables.iter().map(|it| it.lists()[nth].1.len()).sum::<u64>());
    let xids = Vec::from_iter(plan.xids.iter().map(Xid::to_string)).join(", ");
    let plural = if plan.xids.len() > 1 { "s" } else { "" };
    format!(
        "Undoes transaction{plural} {xids} (inserts: {inserts}, updates: {updates}, deletes: {deletes})"
    )
}

fn json(document: &impl Serialize) -> Vec<u8> {
    // These documents hold only strings and numbers, which always serialize.
    user_text::to_bytes(&serde_json::to_string(document).unwrap_or_default())
}

/// Returns how many there are.
fn write_documents(catalog: Catalog, plan: &mut Plan, emit: Emit) -> Result<u64> {
    let mut statements = Statements::default();
    for table in &plan.tables {
        statements.add(&json(&Document::Table(describe(catalog, table).into())), emit)?;
    }
    statements.flush(emit)?;
    let mut printer =
        RowPrinter { catalog, printers: Printers::default(), tuples: &mut plan.store.tuples };
    for (place, table) in plan.tables.iter().enumerate() {
        for (action, list) in table.lists() {
            let mut cursor = list.cursor();
            while let Some(line) = cursor.next(&mut plan.store.lines)? {
                check_for_interrupts();
                let document = json(&Document::Row(printer.row(table, place, action, line)?));
                if document.len() >= LONGEST_DOCUMENT || !statements.add(&document, emit)? {
                    let reason =
                        format!("a row of table {} is too large for a script", table.schema.name);
                    let detail = "The text of a statement must be under 1 GB. walgate.rescue has no such limit.";
                    return Err(
                        Scope::Transactions(plan.xids.clone()).refuse(reason, Some(detail.into()))
                    );
                }
            }
        }
    }
    statements.flush(emit)?.then_some(statements.count).ok_or(Error::OutOfMemory)
}

fn describe(catalog: Catalog, table: &TablePlan) -> Table {
    let mut schema = table.schema.clone();
    // Nothing reads these back, and they can be long.
    for column in &mut schema.columns {
        column.default.take_if(|_| !column.is_virtual);
        column.missing = None;
    }
    let columns = schema.stored_columns().map(|position| &schema.columns[position]);
    let types = columns.map(|it| [it.name.clone(), catalog.declared_name(it.ty)]);
    Table {
        name: sql_name(&schema.name),
        types: types.map(|pair| pair.map(|it| user_text::from_bytes(&it)).into()).collect(),
        locators: table.locators.clone(),
        is_keyless: table.is_keyless,
        schema,
    }
}

struct RowPrinter<'p> {
    catalog: Catalog<'p>,
    printers: Printers,
    tuples: &'p mut TupleStore,
}

impl RowPrinter<'_> {
    fn row(&mut self, table: &TablePlan, place: usize, action: Action, line: Line) -> Result<Row> {
        let after = self.values(table, &line.after)?;
        let mut latest = line.latest.as_ref().map(|it| self.values(table, it)).transpose()?;
        latest.iter_mut().for_each(|it| it.retain(|name, value| after.get(name) != Some(value)));
        let unchecked =
            line.after.columns.iter().filter(|&position| !line.checked.contains(position));
        let name = |position: usize| user_text::from_bytes(&table.schema.columns[position].name);
        Ok(Row {
            action,
            table: place,
            before: self.values(table, &line.before)?,
            unchecked: unchecked.map(name).collect(),
            counted: line.counted.iter().filter(|_| action == Action::Update).map(name).collect(),
            after,
            latest,
            location: line.location,
            is_gone: line.is_gone && action != Action::Insert,
            is_doubtful: line.is_doubtful && action != Action::Insert,
            conflict: line.conflict,
            home: line.home,
            bystanders: line.bystanders,
        })
    }

    fn values(&mut self, table: &TablePlan, image: &Image) -> Result<Values> {
        let mut buffer = OwnedTuple::default();
        let row = table.load(self.tuples, image, &mut buffer)?;
        let mut values = Values::new();
        for position in image.columns.iter() {
            let printer = self.printers.of(self.catalog, table.schema.columns[position].parts.base);
            let print = |value| {
                Ok::<_, Error>(match printer.exact_text(value)? {
                    Some(text) => Value::Text(user_text::from_bytes(&text)),
                    None => Value::Stored { stored: hex::encode(value.bytes()) },
                })
            };
            let name = user_text::from_bytes(&table.schema.columns[position].name);
            values.insert(name, row.values[position].as_ref().map(print).transpose()?);
        }
        Ok(values)
    }
}
