//! Foreign keys and deferrable constraints, which the server enforces with triggers. They are checked
//! here instead, once every table has been restored.

use std::collections::BTreeSet;
use std::ffi::CStr;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use walgate_core::error::{Error, Result, ServerError};
use walgate_core::model::{Oid, Tid};
use walgate_core::schema::TableSchema;
use walgate_core::user_text;

use crate::pg::backend::strings::{quote_identifier, sql_name};
use crate::pg::backend::{encoding, report, setting, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::executor::key_set::{KeySet, Side};
use crate::pg::executor::recheck::recheck;
use crate::undo::plan::TablePlan;

const FOREIGN_KEYS: &str = include_str!("foreign_keys.sql");
const LONGEST_KEY: usize = 500;

/// As `foreign_keys.sql` gives it. The strings are pieces of SQL.
#[derive(Deserialize)]
struct ForeignKey {
    name: String,
    child: End,
    parent: End,
    /// The condition under which the rows `parent` and `child` belong together.
    matches: String,
    covers: String,
    is_validated: bool,
    matches_full: bool,
    has_child_index: bool,
    /// Whether such changes cascade into an unlogged table.
    loses_deletes: bool,
    loses_updates: bool,
}

#[derive(Deserialize)]
struct End {
    oid: Oid,
    name: String,
    only: String,
    numbers: Vec<i16>,
    columns: Vec<String>,
}

pub struct ForeignKeys {
    keys: Vec<ForeignKey>,
    /// Each end that is being restored, as its key's number, its side and what it has collected.
    ends: Vec<(usize, Side, Option<KeySet>)>,
    /// The ends that each of the plan's tables is part of.
    by_table: Vec<Vec<usize>>,
}

impl ForeignKeys {
    pub fn read(catalog: Catalog, tables: &[TablePlan]) -> Result<Self> {
        let with_ancestors = |table: &TablePlan| match table.schema.is_partition {
            true => [vec![table.schema.oid], catalog.ancestors(table.schema.oid)].concat(),
            false => vec![table.schema.oid],
        };
        let families = Vec::from_iter(tables.iter().map(with_ancestors));
        let oids = BTreeSet::from_iter(families.iter().flatten().copied());
        let keys = read_keys(catalog, oids.iter().copied().filter(|&it| catalog.has_triggers(it)))?;
        let mut ends = vec![];
        let mut by_oid: FxHashMap<Oid, Vec<usize>> = FxHashMap::default();
        for (number, key) in keys.iter().enumerate() {
            let referencing = Side::Referencing { matches_full: key.matches_full };
            for (end, side) in [(&key.child, referencing), (&key.parent, Side::Referenced)] {
                if oids.contains(&end.oid) {
                    let table = catalog.table_schema(end.oid).ok_or(Error::NoSuchTable(end.oid))?;
                    by_oid.entry(end.oid).or_default().push(ends.len());
                    ends.push((
                        number,
                        side,
                        Some(KeySet::new(catalog, &table, &end.numbers, side)),
                    ));
                }
            }
        }
        let ends_of = |family: &Vec<Oid>| {
            family.iter().filter_map(|oid| by_oid.get(oid)).flatten().copied().collect()
        };
        Ok(Self { keys, ends, by_table: families.iter().map(ends_of).collect() })
    }

    /// Lends the sets that collect the keys of one of the plan's tables.
    pub fn with_sets<R>(&mut self, place: usize, f: impl FnOnce(&mut [KeySet]) -> R) -> R {
        let ends = &self.by_table[place];
        let mut sets = Vec::from_iter(ends.iter().filter_map(|&end| self.ends[end].2.take()));
        let result = f(&mut sets);
        ends.iter().zip(sets).for_each(|(&end, set)| self.ends[end].2 = Some(set));
        result
    }

    /// What a cascade did to an unlogged table is not in the WAL.
    pub fn warn_of_unlogged(&self, place: usize, table: &TablePlan) {
        let as_parent = self.by_table[place].iter().map(|&end| &self.ends[end]);
        for (number, ..) in as_parent.filter(|(_, side, _)| *side == Side::Referenced) {
            let key = &self.keys[*number];
            let is_in_key = |position: usize| {
                let name = quote_identifier(&table.schema.columns[position].name);
                key.parent.columns.contains(&user_text::from_bytes(&name))
            };
            if (key.loses_deletes && !table.inserts.is_empty())
                || (key.loses_updates && table.updated.iter().any(is_in_key))
            {
                report::detailed_warning(
                    &format!(
                        "what cascaded from table {} into unlogged table {} is not undone",
                        sql_name(&table.schema.name),
                        key.child.name
                    ),
                    "Its changes are not in the WAL, so any rows that it lost stay lost.",
                );
            }
        }
    }

    pub fn check(self, catalog: Catalog) -> Result<()> {
        for (number, side, set) in self.ends {
            let Some(set) = set else { continue };
            if !set.is_empty() {
                self.keys[number].check(catalog, side, &set)?;
            }
            set.close();
        }
        Ok(())
    }
}

fn read_keys(catalog: Catalog, tables: impl Iterator<Item = Oid>) -> Result<Vec<ForeignKey>> {
    let list = Vec::from_iter(tables.map(|oid| oid.to_string())).join(",");
    if list.is_empty() {
        return Ok(vec![]);
    }
    let query = FOREIGN_KEYS.replace("$TABLES", &format!("'{{{list}}}'::oid[]"));
    let settings = [
        (c"search_path", c"pg_catalog, pg_temp"),
        (c"quote_all_identifiers", c"off"),
        (c"jit", c"off"),
    ];
    let rows = setting::with(&settings, || catalog.execute(query.as_bytes()))?;
    let parse =
        |row: Vec<Vec<u8>>| serde_json::from_str(&user_text::from_bytes(&row.concat())).ok();
    rows.into_iter().map(parse).collect::<Option<_>>().ok_or(Error::MismatchedDeclaration)
}

impl ForeignKey {
    /// Looks for a row that the undo leaves without a parent: among those that it has restored, or among
    /// the children of those that it has removed.
    fn check(&self, catalog: Catalog, side: Side, set: &KeySet) -> Result<()> {
        let Self { child, parent, matches, covers, .. } = self;
        let child_columns = child.columns.join(", ");
        let child_key =
            Vec::from_iter(child.columns.iter().map(|it| format!("child.{it}"))).join(", ");
        let table = format!("{}{} child", child.only, child.name);
        let removed = format!("keys AS parent({})", parent.columns.join(", "));
        // The referenced columns always have an index. The referencing ones may not.
        let is_by_index = side != Side::Referenced || self.has_child_index;
        let children = match side {
            Side::Referencing { .. } => format!("keys AS child({child_columns})"),
            Side::Referenced if is_by_index => format!(
                "{removed}, LATERAL (SELECT {child_key} FROM {table} WHERE {matches} OFFSET 0) child"
            ),
            Side::Referenced => format!(
                "(SELECT {child_key} FROM {table} WHERE EXISTS (SELECT FROM {removed} WHERE {matches}) OFFSET 0) child"
            ),
        };
        let query = format!(
            "SELECT ROW({child_key}) FROM {children} \
             WHERE NOT EXISTS (SELECT FROM {}{} parent WHERE {matches} {covers} OFFSET 0) LIMIT 1",
            parent.only, parent.name
        );
        // By the statistics of a table that was just emptied or filled, the planner might scan it for each row.
        let nested_loops: &CStr = if is_by_index { c"on" } else { c"off" };
        let settings = [
            (c"row_security", c"off"),
            (c"jit", c"off"),
            (c"enable_seqscan", c"off"),
            (c"enable_indexscan", c"on"),
            (c"enable_hashjoin", c"on"),
            (c"enable_nestloop", nested_loops),
        ];
        let orphans =
            setting::with(&settings, || set.query(catalog, &user_text::to_bytes(&query)))?;
        let Some(orphan) = orphans.first().and_then(|row| row.first()) else { return Ok(()) };
        let orphan =
            user_text::on_one_line(&user_text::from_bytes(encoding::clipped(orphan, LONGEST_KEY)));
        let detail = format!("Key ({child_columns})={orphan} has no row in table {}.", parent.name);
        let name = format!("foreign key {} of table {}", self.name, child.name);
        // Under a NOT VALID key, the restored row may never have had a parent.
        if side != Side::Referenced && !self.is_validated {
            report::detailed_warning(&format!("a restored row violates NOT VALID {name}"), &detail);
            return Ok(());
        }
        Err(violation("23503", &name, Some(detail)))
    }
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
