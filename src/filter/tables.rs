//! `tables`, `columns` and their `exclude-` forms.
//!
//! A table is judged by its lineage: its own name and those of all that it inherits from.

use crate::model::TableName;
use crate::options::names::{self, Pattern, SyntaxError};

#[derive(Default)]
pub struct TableFilter {
    pub include: Option<TableList>,
    pub exclude: Option<TableList>,
    pub include_columns: Option<ColumnList>,
    pub exclude_columns: Option<ColumnList>,
    pub partition_root: bool,
}

impl TableFilter {
    pub fn needs_lineage(&self) -> bool {
        self.partition_root || self.names_tables()
    }

    pub fn names_tables(&self) -> bool {
        self.include.is_some()
            || self.exclude.is_some()
            || self.include_columns.is_some()
            || self.exclude_columns.is_some()
    }

    pub fn keeps(&self, lineage: &[TableName]) -> bool {
        let covers = |list: &TableList| list.0.iter().any(|table| table.covers(lineage));
        !self.exclude.as_ref().is_some_and(covers) && self.include.as_ref().is_none_or(covers)
    }

    /// Tells, by name, which columns of a table are kept.
    pub fn column_test(&self, lineage: &[TableName]) -> impl Fn(&[u8]) -> bool {
        let included = columns_of(&self.include_columns, lineage);
        let excluded = columns_of(&self.exclude_columns, lineage);
        move |name| {
            let is_in = |list: &[&Pattern]| list.iter().any(|column| column.matches(name));
            !is_in(&excluded) && (included.is_empty() || is_in(&included))
        }
    }
}

fn columns_of<'a>(list: &'a Option<ColumnList>, lineage: &[TableName]) -> Vec<&'a Pattern> {
    let entries = list.iter().flat_map(|list| &list.0);
    entries.filter(|(table, _)| table.covers(lineage)).map(|(_, column)| column).collect()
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

    fn covers(&self, lineage: &[TableName]) -> bool {
        lineage.iter().any(|name| {
            self.table.matches(&name.table)
                && self.schema.as_ref().is_none_or(|schema| schema.matches(&name.schema))
        })
    }
}

pub struct TableList(pub Vec<TablePattern>);

impl TableList {
    pub fn parse(text: &[u8], cut: names::Cut) -> Result<Self, SyntaxError> {
        let tables = names::qualified_list(text, cut)?.into_iter().map(TablePattern::from_parts);
        Ok(Self(tables.collect::<Result<_, _>>()?))
    }
}

pub struct ColumnList(pub Vec<(TablePattern, Pattern)>);

impl ColumnList {
    pub fn parse(text: &[u8], cut: names::Cut) -> Result<Self, SyntaxError> {
        let columns = names::qualified_list(text, cut)?.into_iter().map(|mut parts| {
            let column = parts.pop().ok_or(SyntaxError::Parts("few"))?;
            Ok((TablePattern::from_parts(parts)?, column))
        });
        Ok(Self(columns.collect::<Result<_, _>>()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lineage(names: &[(&str, &str)]) -> Vec<TableName> {
        let name = |&(schema, table): &(&str, &str)| TableName {
            schema: schema.into(),
            table: table.into(),
        };
        names.iter().map(name).collect()
    }

    #[test]
    fn a_table_covers_its_descendants_unless_they_are_excluded() {
        let filter = TableFilter {
            include: TableList::parse(b"public.orders", &|_| 63).ok(),
            exclude: TableList::parse(b"*_old", &|_| 63).ok(),
            ..TableFilter::default()
        };
        assert!(filter.keeps(&lineage(&[("parts", "orders_1"), ("public", "orders")])));
        assert!(!filter.keeps(&lineage(&[("parts", "orders_old"), ("public", "orders")])));
        assert!(!filter.keeps(&lineage(&[("parts", "orders")])));
    }

    #[test]
    fn columns_restricts_only_the_tables_that_it_names() {
        let filter = TableFilter {
            include_columns: ColumnList::parse(b"t.a", &|_| 63).ok(),
            ..Default::default()
        };
        assert!(!filter.column_test(&lineage(&[("public", "t")]))(b"b"));
        assert!(filter.column_test(&lineage(&[("public", "u")]))(b"b"));
    }
}
