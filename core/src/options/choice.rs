//! The arguments that choose what an undo takes back. They are written as the options are.

use std::rc::Rc;

use super::expressions;
use super::input::{Input, Literals};
use crate::error::{Error, Result, ServerError};
use crate::filter::tables::{ColumnList, TableList};
use crate::limits::HoldRules;

/// The default chooses everything.
#[derive(Default)]
pub struct Choice {
    pub tables: Option<TableList>,
    pub columns: Option<ColumnList>,
    pub exclude_columns: Option<ColumnList>,
    pub condition: Option<Rc<HoldRules>>,
    pub counters: Option<ColumnList>,
}

impl Choice {
    pub const ARGUMENTS: [&str; 5] =
        ["tables", "columns", "exclude_columns", "condition", "counters"];

    /// `values` are those of [`Self::ARGUMENTS`].
    pub fn parse(values: &[Option<String>; 5], literals: &dyn Literals) -> Result<Self> {
        let [tables, columns, exclude_columns, condition, counters] = std::array::from_fn(|nth| {
            let value = Some(values[nth].as_deref()?);
            Some(Input { name: Self::ARGUMENTS[nth], value, literals })
        });
        let cut = |name: &[u8]| literals.identifier_length(name);
        let table_list = |input: Input| {
            input.list("a list such as orders, sales.order_*", |it| TableList::parse(it, &cut))
        };
        let column_list = |input: Input| {
            input.list("a list such as users.email, *.updated_at", |it| ColumnList::parse(it, &cut))
        };
        let parse = || {
            Ok(Self {
                tables: tables.map(table_list).transpose()?,
                columns: columns.map(column_list).transpose()?,
                exclude_columns: exclude_columns.map(column_list).transpose()?,
                condition: condition.map(|it| expressions::holds(&it)).transpose()?,
                counters: counters.map(column_list).transpose()?,
            })
        };
        parse().map_err(|error| match error {
            Error::InvalidOption { name, detail, hint, .. } => Self::invalid(&name, detail, hint),
            other => other,
        })
    }

    /// The error for one of the arguments.
    pub fn invalid(argument: &str, detail: Option<String>, hint: String) -> Error {
        Error::Server(Box::new(ServerError {
            sqlstate: "22023".into(),
            message: format!("invalid value for argument \"{argument}\""),
            detail,
            hint: Some(hint),
        }))
    }

    /// Whether no argument is given.
    pub fn is_whole(&self) -> bool {
        !self.is_partial() && self.counters.is_none()
    }

    /// Whether it may leave out something that the transactions did.
    pub fn is_partial(&self) -> bool {
        self.tables.is_some() || self.exclude_columns.is_some() || self.is_of_rows()
    }

    /// Whether it is about rows alone, and so leaves all DDL as it is.
    pub fn is_of_rows(&self) -> bool {
        self.condition.is_some() || self.columns.is_some()
    }

    /// Whether it leaves alone all but the tables that it names.
    pub fn names_its_tables(&self) -> bool {
        self.tables.is_some() || self.condition.is_some()
    }
}
