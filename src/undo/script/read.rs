//! Reads back the plan that a script has loaded, under the tables as they are now, and applies it.

use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result, ServerError};
use walgate_core::model::{Action, Oid};
use walgate_core::schema::{Difference, NewFile, TableKind, TableSchema, diff};
use walgate_core::user_text;

use super::document::{self, Document, Header, Printers, Row, Table, Value, Values};
use crate::past::scratch;
use crate::pg::backend::strings::sql_name;
use crate::pg::catalog::{Catalog, oids};
use crate::pg::datum::tuple::{PlainValue, StoredValue, Unpacked};
use crate::pg::datum::tuple_store::TupleStore;
use crate::pg::executor::NewValue;
use crate::undo::apply::{self, Outcome};
use crate::undo::plan::{Image, Line, OnConflict, Plan, Store, TablePlan};

const DOCUMENTS: &std::ffi::CStr = c"SELECT document FROM pg_temp.undo_plan ORDER BY line";

pub fn run(catalog: Catalog, header: &str) -> Result<Vec<Outcome>> {
    apply::require_permitted()?;
    let header: Header = serde_json::from_str(header).map_err(|_| incomplete())?;
    let is_named = |it: &OnConflict| it.as_str() == header.on_conflict;
    let on_conflict = OnConflict::ALL.into_iter().find(is_named);
    let on_conflict =
        on_conflict.filter(|_| header.format == document::FORMAT).ok_or_else(|| {
            Error::Inexact {
                message: "the undo script was made by a later release of walgate".into(),
                detail: None,
                hint: "Run it with that release.".into(),
            }
        })?;
    let count = catalog.execute(b"SELECT pg_catalog.count(*) FROM pg_temp.undo_plan")?;
    if count.concat().concat() != header.documents.to_string().as_bytes() {
        return Err(incomplete());
    }
    let is_same_database = header.database == document::this_database();
    let mut reader = Reader {
        catalog,
        is_same_database,
        printers: Printers::default(),
        tables: vec![],
        plan: Plan {
            xids: header.xids.into_iter().filter(|_| is_same_database).collect(),
            part: header.part,
            on_conflict,
            is_script: true,
            first_commit: None,
            tables: vec![],
            sequences: vec![],
            new_parents: vec![],
            store: Store { tuples: TupleStore::new(scratch(catalog)), lines: scratch(catalog) },
            warnings: vec![],
        },
    };
    // Values are read under the settings that they were printed with. Rows are written under the caller's,
    // which the tables' own checks and indexes may count on.
    catalog.with_portable_settings(|| {
        catalog.for_each_row(DOCUMENTS, |row| {
            match serde_json::from_str(&user_text::from_bytes(&row.concat()))
                .map_err(|_| incomplete())?
            {
                Document::Table(table) => reader.add_table(&table),
                Document::Row(row) => reader.add_row(row),
            }
        })
    })?;
    apply::lock(catalog, reader.plan.tables.iter().map(|table| &table.schema))?;
    if let Some(known) = header.known_undos {
        let verdict = if is_same_database { known.are_outdated(&reader.plan.xids)? } else { None };
        require_first_run(verdict)?;
    }
    apply::apply(catalog, &mut reader.plan)
}

/// A counter does not show whether a difference has been subtracted from it, so only the WAL can.
fn require_first_run(has_been_undone: Option<bool>) -> Result<()> {
    let detail = match has_been_undone {
        Some(false) => return Ok(()),
        Some(true) => "The transactions have been undone since it was made, in whole or in part.",
        None => {
            "This database's WAL does not reach back to when it was made, so it may have run before."
        }
    };
    Err(Error::Inexact {
        message: "the undo script could take effect twice".into(),
        detail: Some(detail.into()),
        hint: "Nothing was changed. Make the script again, or use walgate.rescue.".into(),
    })
}

fn incomplete() -> Error {
    Error::Server(Box::new(ServerError {
        sqlstate: "22000".into(),
        message: "the undo script is incomplete".into(),
        detail: None,
        hint: Some(
            "Nothing was changed. Look for an earlier error, or save the script again.".into(),
        ),
    }))
}

struct Reader<'a> {
    catalog: Catalog<'a>,
    is_same_database: bool,
    printers: Printers,
    tables: Vec<Mapping>,
    plan: Plan,
}

/// How a table of the script fits the one that there is now.
struct Mapping {
    /// By its name in the script, each column's position. `None` if it has been dropped since.
    positions: FxHashMap<String, Option<usize>>,
    /// By position, the type that each column's values were printed as.
    printed_as: Vec<Oid>,
    /// The columns that have been added since, each with the value that it gave the rows that were there.
    added: Vec<(usize, Option<PlainValue<'static>>)>,
    /// Whether the script's TIDs still mean the same.
    has_same_file: bool,
}

impl Reader<'_> {
    /// In the database where the script was made, a table goes by its oid and a column by its number. So
    /// either may have been renamed.
    fn add_table(&mut self, table: &Table) -> Result<()> {
        let catalog = self.catalog;
        let then = &table.schema;
        let oid = match self.is_same_database {
            true => Some(then.oid),
            false => catalog.tables_named(Some(&then.name.schema), &then.name.table).pop(),
        };
        let present = oid.and_then(|oid| catalog.table_schema(oid));
        let present = present
            .filter(|it| it.kind == TableKind::Ordinary)
            .ok_or_else(|| altered(table, None))?;
        // It is locked only once the caller is known to have the right, and must then be read again.
        catalog.require_full_access(&present)?;
        catalog.lock_for_reading(present.oid);
        let now = catalog.table_schema(present.oid).ok_or_else(|| altered(table, None))?;
        let mut positions = FxHashMap::default();
        let mut by_position = vec![None; then.columns.len()];
        for position in then.stored_columns() {
            let column = &then.columns[position];
            let name = user_text::from_bytes(&column.name);
            let has_type = |&at: &usize| {
                let ty = user_text::from_bytes(&catalog.declared_name(now.columns[at].ty));
                table.types.get(&name) == Some(&ty)
            };
            by_position[position] = match self.is_same_database {
                true => now.columns.get(position).filter(|it| it.is_stored()).map(|_| position),
                false => Some(
                    now.position_of(&column.name)
                        .filter(has_type)
                        .ok_or_else(|| altered(table, Some(&now)))?,
                ),
            };
            positions.insert(name, by_position[position]);
        }
        let locators = table.locators.iter().map(|&it| by_position.get(it).copied().flatten());
        let locators: Option<Vec<_>> = locators.collect();
        let has_key = |locators: &Vec<usize>| {
            now.primary_key.as_ref().is_some_and(|it| it.positions == *locators)
        };
        let locators = locators.filter(|it| table.is_keyless || has_key(it));
        let locators = locators.filter(|_| !self.is_same_database || has_same_values(then, &now));
        let locators = locators.ok_or_else(|| altered(table, Some(&now)))?;
        // A column that has been given another type with no rewrite has the bytes that it had.
        let printed_as = now.columns.iter().enumerate().map(|(position, column)| {
            let earlier = then.columns.get(position).filter(|_| self.is_same_database);
            earlier.unwrap_or(column).parts.base
        });
        let has_same_file = self.is_same_database && then.file == now.file;
        let mut added = vec![];
        for position in now.stored_columns().filter(|&at| has_same_file && at >= then.columns.len())
        {
            let column = &now.columns[position];
            match StoredValue::missing(column).map(StoredValue::unpack).transpose()? {
                Some(Unpacked::Value(value)) => added.push((position, Some(value.into_owned()))),
                None if !column.is_not_null && !column.is_generated => added.push((position, None)),
                _ => {}
            }
        }
        self.tables.push(Mapping {
            positions,
            added,
            printed_as: printed_as.collect(),
            has_same_file,
        });
        self.plan.tables.push(TablePlan::new(now, locators, table.is_keyless));
        Ok(())
    }

    fn add_row(&mut self, row: Row) -> Result<()> {
        let count = self.plan.tables.len();
        if row.table >= count || row.home.is_some_and(|home| home >= count) {
            return Err(incomplete());
        }
        let root = |place: usize| self.plan.tables[place].schema.root;
        if row.home.is_some_and(|home| root(home) != root(row.table)) {
            return Err(incomplete());
        }
        let after = self.image(row.table, &[&row.after], false)?;
        let mapping = &self.tables[row.table];
        let checked = row.after.keys().filter(|name| !row.unchecked.contains(name));
        let line = Line {
            checked: checked.filter_map(|name| *mapping.positions.get(name)?).collect(),
            counted: row.counted.iter().filter_map(|name| *mapping.positions.get(name)?).collect(),
            location: row.location.filter(|_| mapping.has_same_file),
            before: self.image(row.table, &[&row.before], row.action == Action::Insert)?,
            latest: row
                .latest
                .as_ref()
                .map(|it| self.image(row.table, &[&row.after, it], false))
                .transpose()?,
            after,
            is_gone: row.is_gone,
            is_doubtful: row.is_doubtful,
            conflict: row.conflict,
            home: row.home,
            bystanders: row.bystanders,
            ..Line::default()
        };
        self.plan.tables[row.table].push(&mut self.plan.store.lines, row.action, &line)
    }

    /// A later layer's value replaces an earlier one's.
    fn image(&mut self, place: usize, layers: &[&Values], has_added: bool) -> Result<Image> {
        let table = &self.plan.tables[place];
        if layers.iter().all(|layer| layer.is_empty()) {
            return Ok(Image::default());
        }
        let mut values = vec![None; table.layouts.len()];
        for (position, value) in self.tables[place].added.iter().filter(|_| has_added) {
            values[*position] = Some(value.clone());
        }
        for (name, value) in layers.iter().copied().flatten() {
            let position = *self.tables[place].positions.get(name).ok_or_else(incomplete)?;
            let Some(position) = position else { continue };
            let printer = self.printers.of(self.catalog, self.tables[place].printed_as[position]);
            values[position] = Some(match value {
                None => None,
                Some(Value::Text(text)) => Some(printer.parse(&user_text::to_bytes(text))?),
                // Such bytes can hold oids, which another database would misread.
                Some(Value::Stored { .. }) if !self.is_same_database && !printer.is_built_in() => {
                    return Err(Error::Inexact {
                        message: "the undo script has the stored bytes of a value of another database's type".into(),
                        detail: None,
                        hint: "Run it in the database where it was made.".into(),
                    });
                }
                Some(Value::Stored { stored }) => {
                    Some(printer.trust(hex::decode(stored).map_err(|_| incomplete())?)?)
                }
            });
        }
        let row = |at: usize| {
            values[at].as_ref().map_or(NewValue::Unspecified, |it| NewValue::Given(it.as_ref()))
        };
        table.image(&mut self.plan.store.tuples, row)
    }
}

/// Without the WAL, a rewrite may have converted any column whose row in the catalog has been written.
fn has_same_values(then: &TableSchema, now: &TableSchema) -> bool {
    let is_written = |&at: &usize| {
        now.columns.get(at).is_none_or(|it| it.xmin != then.columns[at].xmin && !it.is_dropped)
    };
    let rewrite = || NewFile::Rewrite {
        retyped: then.stored_columns().filter(is_written).collect(),
        computed: vec![],
    };
    // Any other type may have been altered or dropped, and the text of its values is all that there is.
    let is_built_in = |at: usize| then.columns[at].parts.base < oids::FirstNormalObjectId;
    diff(then, Some(now), rewrite).into_iter().all(|difference| {
        matches!(
            difference,
            Difference::Copied
                | Difference::Rewritten
                | Difference::ColumnAdded(_)
                | Difference::ColumnDropped(_)
                | Difference::KeyChanged
                | Difference::Persistence
        ) || matches!(difference, Difference::Relabelled(at) if is_built_in(at))
    })
}

fn altered(table: &Table, now: Option<&TableSchema>) -> Error {
    let (name, deed) = match now {
        Some(now) => (sql_name(&now.name), "altered"),
        None => (sql_name(&table.schema.name), "dropped"),
    };
    let columns = Vec::from_iter(
        table.types.iter().map(|(name, ty)| format!("{} {ty}", user_text::quoted(name))),
    );
    let key = if table.is_keyless { "" } else { " and a primary key" };
    Error::Inexact {
        message: format!("table {name} has been {deed} since the script was made"),
        detail: Some(format!("It had columns ({}){key}.", columns.join(", "))),
        hint:
            "Nothing was changed. Make the script again, or copy the rows back from a backup or a \
               delayed replica."
                .into(),
    }
}
