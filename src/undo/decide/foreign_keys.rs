//! The foreign keys of the plan's tables, with the sets that collect the values at their ends.

use std::collections::BTreeSet;
use std::ffi::CStr;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, Tid};
use walgate_core::user_text;

use crate::pg::backend::strings::{quote_identifier, sql_name};
use crate::pg::backend::{report, setting};
use crate::pg::catalog::Catalog;
use crate::pg::executor::key_set::{KeySet, Side};
use crate::undo::plan::TablePlan;

const FOREIGN_KEYS: &str = include_str!("foreign_keys.sql");

/// As `foreign_keys.sql` gives it. The strings are pieces of SQL.
#[derive(Clone, Deserialize)]
pub struct ForeignKey {
    pub oid: Oid,
    pub name: String,
    pub child: End,
    pub parent: End,
    /// The condition under which the rows `parent` and `child` belong together.
    pub matches: String,
    pub covers: String,
    pub is_validated: bool,
    pub matches_full: bool,
    pub has_child_index: bool,
    /// Whether such changes cascade into an unlogged table.
    pub loses_deletes: bool,
    pub loses_updates: bool,
}

#[derive(Clone, Deserialize)]
pub struct End {
    pub oid: Oid,
    pub name: String,
    pub only: String,
    pub numbers: Vec<i16>,
    pub columns: Vec<String>,
}

impl End {
    pub fn has(&self, column: &[u8]) -> bool {
        self.columns.contains(&user_text::from_bytes(&quote_identifier(column)))
    }
}

pub struct ForeignKeys {
    keys: Vec<ForeignKey>,
    /// The ends, each as its key's number, its side and what it has collected.
    ends: Vec<(usize, Side, Option<KeySet>)>,
    /// The ends that each of the plan's tables is part of.
    by_table: Vec<Vec<usize>>,
    /// Each of the plan's tables, with those that it is a partition of.
    families: Vec<Vec<Oid>>,
}

impl ForeignKeys {
    /// The sets are for the writes, and for the checks that follow them.
    pub fn read(catalog: Catalog, tables: &[TablePlan]) -> Result<Self> {
        let family = |table: &TablePlan| match table.schema.is_partition {
            true => catalog.with_ancestors(table.schema.oid),
            false => vec![table.schema.oid],
        };
        let families = Vec::from_iter(tables.iter().map(family));
        let oids = BTreeSet::from_iter(families.iter().flatten().copied());
        let keys = read_keys(catalog, oids.iter().copied().filter(|&it| catalog.has_triggers(it)))?;
        Self::with_ends(catalog, keys, families, |key| {
            let referencing = Side::Referencing { matches_full: key.matches_full };
            let sides = [
                (&key.child, referencing),
                (&key.parent, Side::Referenced),
                (&key.parent, Side::Usurped),
            ];
            sides.into_iter().filter(|(end, _)| oids.contains(&end.oid)).map(|it| it.1).collect()
        })
    }

    /// Other sets, for deciding which lines can be applied.
    pub fn for_verdicts(&self, catalog: Catalog) -> Result<Self> {
        let sides = |_: &ForeignKey| vec![Side::Child, Side::Parent, Side::Freed];
        Self::with_ends(catalog, self.keys.clone(), self.families.clone(), sides)
    }

    fn with_ends(
        catalog: Catalog,
        keys: Vec<ForeignKey>,
        families: Vec<Vec<Oid>>,
        sides: impl Fn(&ForeignKey) -> Vec<Side>,
    ) -> Result<Self> {
        let mut ends = vec![];
        let mut by_oid: FxHashMap<Oid, Vec<usize>> = FxHashMap::default();
        for (number, key) in keys.iter().enumerate() {
            for side in sides(key) {
                let is_child = matches!(side, Side::Referencing { .. } | Side::Child);
                let end = if is_child { &key.child } else { &key.parent };
                let table = catalog.table_schema(end.oid).ok_or(Error::NoSuchTable(end.oid))?;
                by_oid.entry(end.oid).or_default().push(ends.len());
                let set = KeySet::new(catalog, key.oid, &table, &end.numbers, side);
                ends.push((number, side, Some(set)));
            }
        }
        let ends_of = |family: &Vec<Oid>| {
            family.iter().filter_map(|oid| by_oid.get(oid)).flatten().copied().collect()
        };
        Ok(Self { keys, ends, by_table: families.iter().map(ends_of).collect(), families })
    }

    /// Whether a foreign key refers to one of the plan's tables.
    pub fn is_parent(&self, place: usize) -> bool {
        self.by_table[place].iter().any(|&end| self.ends[end].1 == Side::Referenced)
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
            let is_in_key = |position: usize| key.parent.has(&table.schema.columns[position].name);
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

    /// Each set that has collected something, with its key.
    pub fn sets(&self) -> impl Iterator<Item = (&ForeignKey, &KeySet)> {
        let ends = self.ends.iter();
        let sets = ends.filter_map(|(number, _, set)| Some((&self.keys[*number], set.as_ref()?)));
        sets.filter(|(_, set)| !set.is_empty())
    }

    /// Each key with its three sets.
    pub fn by_key(&self) -> impl Iterator<Item = (&ForeignKey, [&KeySet; 3])> {
        self.keys.iter().zip(self.ends.as_chunks().0).filter_map(|(key, [a, b, c])| {
            Some((key, [a.2.as_ref()?, b.2.as_ref()?, c.2.as_ref()?]))
        })
    }

    pub fn close(self) {
        self.ends.into_iter().filter_map(|(.., set)| set).for_each(KeySet::close);
    }
}

pub fn read_keys(catalog: Catalog, tables: impl Iterator<Item = Oid>) -> Result<Vec<ForeignKey>> {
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

pub fn child_key(key: &ForeignKey) -> String {
    Vec::from_iter(key.child.columns.iter().map(|it| format!("child.{it}"))).join(", ")
}

/// By the statistics of a table that was just emptied or filled, the planner might scan it for each row.
pub fn with_plan<R>(is_by_index: bool, f: impl FnOnce() -> R) -> R {
    let nested_loops: &CStr = if is_by_index { c"on" } else { c"off" };
    let settings = [
        (c"row_security", c"off"),
        (c"jit", c"off"),
        (c"enable_seqscan", c"off"),
        (c"enable_indexscan", c"on"),
        (c"enable_hashjoin", c"on"),
        (c"enable_nestloop", nested_loops),
    ];
    setting::with(&settings, f)
}

pub fn name_in_sql(catalog: Catalog, table: Oid) -> Result<String> {
    catalog.table_name(table).map(|it| sql_name(&it)).ok_or(Error::NoSuchTable(table))
}

/// What follows `FROM child`, to keep the children of these rows.
pub fn joined(catalog: Catalog, key: &ForeignKey, parent: Oid, rows: &[Tid]) -> Result<String> {
    let tids = Vec::from_iter(rows.iter().map(|it| format!("\"({},{})\"", it.block, it.offset)));
    Ok(format!(
        "JOIN ONLY {} parent ON {} WHERE parent.ctid OPERATOR(pg_catalog.=) ANY ('{{{}}}'::pg_catalog.tid[])",
        name_in_sql(catalog, parent)?,
        key.matches,
        tids.join(",")
    ))
}
