//! What a transaction's DDL comes to for one relation, by its differences.

use super::diff::Difference;

/// Of several things that one transaction does to a relation, the greatest stands for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ddl {
    Alter,
    Rewrite,
    DropColumn,
    Truncate,
    Create,
    Drop,
}

impl Ddl {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Alter => "alter",
            Self::Rewrite => "rewrite",
            Self::DropColumn => "drop column",
            Self::Truncate => "truncate",
            Self::Create => "create",
            Self::Drop => "drop",
        }
    }
}

/// A table as a transaction found it.
#[derive(Clone, Copy)]
pub struct Former {
    pub is_partition: bool,
    /// With the dropped ones.
    pub columns: usize,
}

impl Former {
    pub fn ddl(self, difference: Difference) -> Ddl {
        match difference {
            Difference::Dropped => Ddl::Drop,
            Difference::Truncated => Ddl::Truncate,
            Difference::ColumnDropped(position) if position < self.columns => Ddl::DropColumn,
            // Each new file is one of these, unless it is empty.
            Difference::Copied | Difference::Rewritten => Ddl::Rewrite,
            _ => Ddl::Alter,
        }
    }

    /// Whether it may have destroyed values, or taken them out of the stream, with no change to a row
    /// that shows it. It is asked only of a table that was logged.
    pub fn is_drop(self, difference: Difference) -> bool {
        match difference {
            Difference::ColumnDropped(position) | Difference::Converted(position) => {
                position < self.columns
            }
            Difference::Reparented => self.is_partition,
            // A TRUNCATE has a limit of its own.
            Difference::Truncated | Difference::ColumnFilled(_) => false,
            other => !other.keeps_rows(),
        }
    }
}
