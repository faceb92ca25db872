//! Which transactions a call is about: its *subjects*.

use std::collections::BTreeSet;

use walgate_core::error::Error;
use walgate_core::model::{TableName, Timestamp, Xid};

use super::commits::Commit;

#[derive(Clone)]
pub enum Scope {
    /// These transactions, in whatever tables they changed.
    Transactions(BTreeSet<Xid>),
    /// Those that changed a table or its descendants: all of the period, or those after a moment.
    Table { name: TableName, after: Option<Timestamp>, is_as_of: bool },
    /// Those that changed any table, likewise.
    Tables { after: Option<Timestamp> },
    /// All of the period.
    Everything,
}

impl Scope {
    pub fn is_subject(&self, commit: Commit) -> bool {
        match self {
            _ if commit.is_own() => false,
            Self::Transactions(xids) => xids.contains(&commit.xid),
            Self::Table { after, .. } | Self::Tables { after } => {
                after.is_none_or(|moment| commit.time > moment)
            }
            Self::Everything => true,
        }
    }

    pub fn refuse(&self, reason: impl AsRef<str>, detail: Option<String>) -> Error {
        let hint = match self {
            Self::Tables { .. } => "Ask for other tables, or for a later time.",
            _ => super::remedy::use_a_copy(),
        };
        self.refuse_with_hint(reason.as_ref(), detail, hint.into())
    }

    pub fn refuse_with_hint(&self, reason: &str, detail: Option<String>, hint: String) -> Error {
        let task = match self {
            Self::Transactions(xids) => match Vec::from_iter(xids)[..] {
                [xid] => format!("undo transaction {xid}"),
                _ => format!("undo {} transactions", xids.len()),
            },
            Self::Table { name, is_as_of: false, .. } => {
                format!("show the history of table {name}")
            }
            Self::Table { name, .. } => format!("show table {name} as it was then"),
            Self::Tables { .. } => "list the changes".into(),
            Self::Everything => "list the transactions".into(),
        };
        Error::Inexact { message: format!("cannot {task}: {reason}"), detail, hint }
    }
}
