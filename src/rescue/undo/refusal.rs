//! Why a transaction cannot be undone.

use walgate_core::error::Error;
use walgate_core::model::{TableName, Xid};

const USE_THE_REPLICA: &str = "Pause the slot with walgate.pause, and copy the rows back from the \
                               delayed replica before it receives the transaction.";

pub enum Refusal<'a> {
    Uncommitted,
    NoRows,
    NoOldRows(&'a TableName),
    IncompleteRow(&'a TableName),
    Truncated(&'a TableName),
    Dropped(&'a TableName),
    Altered(&'a TableName, &'static str),
    /// A table with no primary key lost rows later, and the WAL does not say which.
    Uncountable(&'a TableName),
    RowTooLarge(&'a TableName),
}

impl Refusal<'_> {
    pub fn of(self, xid: Xid) -> Error {
        let hint = match self {
            Self::Uncommitted => "Roll it back instead: with ROLLBACK PREPARED, if it is prepared.",
            _ => USE_THE_REPLICA,
        };
        let (reason, detail) = match self {
            Self::Uncommitted => ("it has not committed".into(), None),
            Self::NoRows => ("it changed no rows of a logged table".into(), None),
            Self::NoOldRows(table) => (
                format!("the old rows of table {table} are not in the WAL"),
                Some("They are logged only under REPLICA IDENTITY FULL."),
            ),
            Self::IncompleteRow(table) => {
                (format!("a row of table {table} is not whole in the WAL"), None)
            }
            Self::Truncated(table) => {
                (format!("it truncated table {table}"), Some("TRUNCATE puts no rows in the WAL."))
            }
            Self::Dropped(table) => (format!("table {table} was dropped in or after it"), None),
            Self::Altered(table, how) => {
                (format!("table {table} was altered in or after it"), Some(how))
            }
            Self::Uncountable(table) => (
                format!("the WAL does not show which rows table {table} has lost since"),
                Some(
                    "It has no primary key, and was later truncated, or changed without REPLICA \
                     IDENTITY FULL.",
                ),
            ),
            Self::RowTooLarge(table) => (
                format!("a row of table {table} is too large for a statement"),
                Some("The text of a statement must be under 1 GB."),
            ),
        };
        Error::CannotUndo { xid, reason, detail: detail.map(Into::into), hint: hint.into() }
    }
}
