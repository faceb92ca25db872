//! The random choices that every kind of statement makes.

use std::path::Path;

use super::label::Effect;
use super::{Catalog, Column, Oid, Table};
use crate::{Rng, major};

pub(super) struct Statement {
    pub sql: String,
    pub effect: Effect,
    pub tables: Vec<Oid>,
    pub constrains: bool,
}

impl Statement {
    pub fn new(effect: Effect, tables: Vec<Oid>, sql: String) -> Self {
        Self { sql, effect, tables, constrains: false }
    }

    pub fn harmless(sql: String) -> Self {
        Self::new(Effect::Harmless, Vec::new(), sql)
    }

    /// Marks it as adding a constraint that an earlier row may break.
    pub fn constraining(self) -> Self {
        Self { constrains: true, ..self }
    }
}

/// Gives nothing if the schema has no place for the statement.
type Make = fn(&mut Draw) -> Option<Statement>;

pub(super) struct Kind {
    pub name: &'static str,
    pub make: Make,
    weight: usize,
    first_major: u32,
}

impl Kind {
    pub const fn new(weight: usize, name: &'static str, make: Make) -> Self {
        Self { name, make, weight, first_major: 0 }
    }

    pub const fn since(self, first_major: u32) -> Self {
        Self { first_major, ..self }
    }

    pub fn is_available(&self) -> bool {
        major() >= self.first_major
    }
}

pub(super) struct Draw<'a> {
    pub rng: &'a mut Rng,
    pub catalog: &'a Catalog,
    pub counter: &'a mut u32,
    pub lanes: &'a [u32],
    pub focus: Option<Oid>,
    /// A folder that the server may write to.
    pub folder: &'a Path,
}

impl<'a> Draw<'a> {
    pub fn kind<'k>(&mut self, lists: &[&'k [Kind]]) -> &'k Kind {
        let kinds = lists.iter().flat_map(|list| list.iter()).filter(|kind| kind.is_available());
        let lots = Vec::from_iter(kinds.flat_map(|kind| std::iter::repeat_n(kind, kind.weight)));
        self.one_of(&lots)
    }

    pub fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub fn number(&mut self) -> u32 {
        *self.counter += 1;
        *self.counter
    }

    /// A name that has not been used.
    pub fn name(&mut self, prefix: &str) -> String {
        format!("{prefix}_{}", self.number())
    }

    pub fn any_table(&mut self) -> Option<&'a Table> {
        self.table(|_| true)
    }

    /// A table that has a file.
    pub fn stored_table(&mut self) -> Option<&'a Table> {
        self.table(|table| !table.is_partitioned)
    }

    /// A table whose columns are its own to alter.
    pub fn top_table(&mut self) -> Option<&'a Table> {
        self.table(|table| table.parent.is_none())
    }

    /// A table that fits. Most often it is the focus, or else one above or below that.
    pub fn table(&mut self, fits: impl Fn(&Table) -> bool) -> Option<&'a Table> {
        let catalog = self.catalog;
        let fitting = Vec::from_iter(catalog.tables.iter().filter(|table| fits(table)));
        if let Some(focus) = self.focus.filter(|_| !self.one_in(5)) {
            let is_related = |table: &&&Table| {
                catalog.members(table.oid).contains(&focus)
                    || catalog.members(focus).contains(&table.oid)
            };
            let itself = fitting.iter().find(|table| table.oid == focus);
            if let Some(table) = itself.or_else(|| fitting.iter().find(is_related)) {
                return Some(table);
            }
        }
        self.rng.choice(fitting)
    }

    /// A column that fits, other than the key. Half the time it is the first, so that several
    /// statements meet on one column.
    pub fn column(
        &mut self,
        table: &'a Table,
        fits: impl Fn(&Column) -> bool,
    ) -> Option<&'a Column> {
        let fitting = Vec::from_iter(table.columns.iter().filter(|it| !it.is_key() && fits(it)));
        if self.rng.bool() { fitting.first().copied() } else { self.rng.choice(fitting) }
    }

    /// A statement that reaches a table and all below it.
    pub fn on(&self, table: &Table, effect: Effect, sql: String) -> Statement {
        Statement::new(effect, self.catalog.members(table.oid), sql)
    }

    pub fn alter(&self, table: &Table, effect: Effect, action: &str) -> Statement {
        self.on(table, effect, format!("ALTER TABLE {} {action}", table.name))
    }
}
