//! `tables`, `columns` and their `exclude-` forms.
//!
//! A table is judged by its lineage: its own name and those of all that it inherits from.

use std::fmt;
use std::rc::Rc;

use super::wal2json::TableChoice;
use crate::model::{Oid, TableName};
use crate::names::{self, Pattern, SyntaxError};
use crate::rules::Formula;

#[derive(Default)]
pub struct TableFilter {
    pub include: Option<TableList>,
    pub exclude: Option<TableList>,
    /// `None` stands for every table, an empty list for none.
    pub add_tables: Option<Vec<TableChoice>>,
    pub filter_tables: Vec<TableChoice>,
    pub include_columns: Option<ColumnList>,
    pub exclude_columns: Option<ColumnList>,
    /// `where` and `replace`. They follow renames as the lists of columns do.
    pub conditions: Option<ColumnList>,
    pub replacements: Option<ColumnList>,
    pub holds_copies: Option<bool>,
    pub partition_root: bool,
}

/// One table of a lineage, in which the table itself comes first and its top-level table last.
#[derive(Clone)]
pub struct Member {
    pub oid: Oid,
    pub name: TableName,
    /// Their numbers and names, if the filter has pins.
    pub columns: Vec<(i16, Vec<u8>)>,
}

/// The options that are lists of tables, in the order of [`TableFilter::lists_matching`].
pub const TABLE_LISTS: [&str; 4] = ["tables", "exclude-tables", "add-tables", "filter-tables"];

impl TableFilter {
    pub fn needs_ancestors(&self) -> bool {
        self.partition_root || self.names_tables()
    }

    /// Whether one of walgate's own lists is given.
    pub fn names_tables(&self) -> bool {
        self.include.is_some() || self.has_pins()
    }

    /// Whether a list follows its tables and columns through renames.
    pub fn has_pins(&self) -> bool {
        self.has_masks() || self.conditions.is_some()
    }

    pub fn has_masks(&self) -> bool {
        self.exclude.is_some()
            || self.include_columns.is_some()
            || self.exclude_columns.is_some()
            || self.replacements.is_some()
    }

    /// Whether a likely copy of what is masked is held.
    pub fn holds_copies(&self) -> bool {
        self.has_masks() && self.holds_copies != Some(false)
    }

    /// Takes the options that go with the masks from `newer`, and keeps its others.
    pub fn take_masks_from(&mut self, newer: Self) {
        self.include = newer.include;
        self.exclude = newer.exclude;
        self.include_columns = newer.include_columns;
        self.exclude_columns = newer.exclude_columns;
        self.replacements = newer.replacements;
        self.holds_copies = newer.holds_copies;
    }

    pub fn has_lists(&self) -> bool {
        self.names_tables() || self.add_tables.is_some() || !self.filter_tables.is_empty()
    }

    /// Which of [`TABLE_LISTS`] match. wal2json's go only by the name that the rows are sent under.
    pub fn lists_matching(&self, lineage: &[Member], sent_as: &TableName) -> [bool; 4] {
        let covers = |list: &TableList| list.0.iter().any(|table| table.covers(lineage));
        let names = |list: &[TableChoice]| list.iter().any(|choice| choice.matches(sent_as));
        [
            self.include.as_ref().is_some_and(covers),
            self.exclude.as_ref().is_some_and(covers),
            self.add_tables.as_deref().is_some_and(names),
            names(&self.filter_tables),
        ]
    }

    /// Takes the result of [`Self::lists_matching`].
    pub fn keeps(&self, [included, excluded, added, filtered]: [bool; 4]) -> bool {
        (included || self.include.is_none())
            && (added || self.add_tables.is_none())
            && !(excluded || filtered)
    }
}

/// With no schema it means that table in every schema: a stream has no dependable `search_path`.
pub struct TablePattern {
    pub schema: Option<Pattern>,
    pub table: Pattern,
}

impl TablePattern {
    fn from_parts(mut parts: Vec<Pattern>) -> Result<Self, SyntaxError> {
        let table = parts.pop().ok_or(SyntaxError::Parts("few"))?;
        let schema = parts.pop();
        if !parts.is_empty() {
            return Err(SyntaxError::Parts("many"));
        }
        Ok(Self { schema, table })
    }

    pub fn matches(&self, name: &TableName) -> bool {
        self.table.matches(&name.table)
            && self.schema.as_ref().is_none_or(|schema| schema.matches(&name.schema))
    }

    pub fn covers(&self, lineage: &[Member]) -> bool {
        lineage.iter().any(|member| self.matches(&member.name))
    }

    /// Whether no rename can take a table out of it.
    pub fn matches_all(&self) -> bool {
        self.table.matches_all() && self.schema.as_ref().is_none_or(Pattern::matches_all)
    }

    pub fn foreign(&self) -> Option<char> {
        self.schema.as_ref().and_then(|schema| schema.foreign).or(self.table.foreign)
    }
}

impl fmt::Display for TablePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        self.table.fmt(f)
    }
}

pub struct TableList(pub Vec<TablePattern>);

impl TableList {
    pub fn parse(text: &[u8], cut: names::Cut) -> Result<Self, SyntaxError> {
        let tables = names::qualified_list(text, cut)?.into_iter().map(TablePattern::from_parts);
        Ok(Self(tables.collect::<Result<_, _>>()?))
    }
}

pub struct ColumnPattern {
    pub table: TablePattern,
    pub column: Pattern,
    /// The entry in one spelling, by which its pins know it.
    pub text: String,
    /// For an entry of `where` or `replace`.
    pub formula: Option<Rc<Formula>>,
}

pub struct ColumnList(pub Vec<ColumnPattern>);

impl ColumnList {
    pub fn parse(text: &[u8], cut: names::Cut) -> Result<Self, SyntaxError> {
        let columns = names::qualified_list(text, cut)?.into_iter().map(|mut parts| {
            let column = parts.pop().ok_or(SyntaxError::Parts("few"))?;
            let table = TablePattern::from_parts(parts)?;
            Ok(ColumnPattern { text: format!("{table}.{column}"), table, column, formula: None })
        });
        Ok(Self(columns.collect::<Result<_, _>>()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_covers_its_descendants_unless_they_are_excluded() {
        let filter = TableFilter {
            include: TableList::parse(b"public.orders", &|_| 63).ok(),
            exclude: TableList::parse(b"*_old", &|_| 63).ok(),
            ..TableFilter::default()
        };
        let keeps = |names: &[(&str, &str)]| {
            let member = |&(schema, table): &(&str, &str)| {
                let name = TableName { schema: schema.into(), table: table.into() };
                Member { oid: 0, name, columns: vec![] }
            };
            let lineage: Vec<_> = names.iter().map(member).collect();
            filter.keeps(filter.lists_matching(&lineage, &lineage[0].name))
        };
        assert!(keeps(&[("parts", "orders_1"), ("public", "orders")]));
        assert!(!keeps(&[("parts", "orders_old"), ("public", "orders")]));
        assert!(!keeps(&[("parts", "orders")]));
    }
}
