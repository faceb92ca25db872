//! The shape of a shared table: its columns, and the migrations that have led to them.
//!
//! Event triggers keep it as JSON, in the first argument of the table's trigger `walgate_mesh_shape`.
//! So it is in the catalog, where a decoder finds it as it was, and a parcel carries it to the subscriber.

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::user_text;

/// Names and values are in the form of [`user_text`].
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Shape {
    /// When the table was shared, in microseconds since 1970. Earlier migrations are not listed.
    pub since: i64,
    /// Whether it was shared as it was created.
    pub is_born: bool,
    /// How many shared tables of this name had been dropped by then.
    pub predecessors: u32,
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    /// The remainder and the modulus of the keys that this node draws from a split sequence.
    pub draws: Option<[i64; 2]>,
    pub migrations: Vec<Migration>,
    /// How many migrations have been taken off the start of the list, and the time of the last.
    #[serde(default)]
    pub pruned: usize,
    #[serde(default)]
    pub pruned_through: i64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Column {
    pub name: String,
    /// `None` if that is not known.
    #[serde(rename = "type")]
    pub ty: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Migration {
    pub at: i64,
    #[serde(flatten)]
    pub step: Step,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum Step {
    Add {
        column: String,
        /// The value that the rows of that time got. `None` for a null.
        initial: Option<String>,
        /// Whether the nodes may have given them other values, and so restate their rows.
        varies: bool,
    },
    Drop {
        column: String,
    },
    Rename {
        column: String,
        to: String,
    },
    /// A change of a type, or of the values within one.
    Convert {
        /// Unless the type was only widened.
        restates: bool,
    },
}

impl Step {
    /// Whether two nodes have run the same statement, whatever its default gave.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Add { column: a, .. }, Self::Add { column: b, .. })
            | (Self::Drop { column: a }, Self::Drop { column: b }) => a == b,
            (Self::Rename { column: a, to: x }, Self::Rename { column: b, to: y }) => {
                a == b && x == y
            }
            (Self::Convert { .. }, Self::Convert { .. }) => true,
            _ => false,
        }
    }
}

impl Column {
    pub(super) fn is_generated(&self) -> bool {
        self.ty.as_ref().is_some_and(|ty| ty.ends_with(" generated"))
    }
}

impl Shape {
    pub fn parse(json: &[u8]) -> Result<Self> {
        serde_json::from_str(&user_text::from_bytes(json)).map_err(|_| Error::UnreadableParcel)
    }

    /// For a sender that keeps none: a node that only reads the table, or one of an earlier release.
    pub fn of_names(names: &[String]) -> Self {
        let columns = names.iter().map(|name| Column { name: name.clone(), ty: None }).collect();
        Self { since: i64::MAX, columns, ..Self::default() }
    }

    /// The names that the columns had before the migration at `start`, sorted.
    pub(super) fn names_before(&self, start: usize) -> Vec<&str> {
        let mut names = Vec::from_iter(self.columns.iter().map(|it| &*it.name));
        for migration in self.migrations[start..].iter().rev() {
            match &migration.step {
                Step::Add { column, .. } => names.retain(|name| name != column),
                Step::Drop { column } => names.push(column),
                Step::Rename { column, to } => {
                    names.iter_mut().filter(|name| *name == to).for_each(|name| *name = column)
                }
                Step::Convert { .. } => {}
            }
        }
        names.sort_unstable();
        names
    }
}
