//! The JSON documents of a script. Their text is in the form of `walgate_core::user_text`.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use walgate_core::model::{Action, Oid, Tid, Xid};
use walgate_core::schema::TableSchema;
use walgate_core::wal::mark::Part;

use crate::past::KnownUndos;
use crate::pg::backend::worker;
use crate::pg::catalog::Catalog;
use crate::pg::datum::printer::Printer;
use crate::pg::xlog::cluster;
use crate::undo::plan::Conflict;

/// A script is kept for long, so a change to these documents needs a new number and keeps reading the old.
pub const FORMAT: u32 = 1;

/// The argument of `walgate.run_undo`.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub xids: Vec<Xid>,
    pub on_conflict: String,
    /// Where it was made, as [`this_database`] gives that.
    pub database: String,
    /// How many documents have been loaded.
    pub documents: u64,
    /// `None` if it undoes the transactions whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
    /// If the rows do not show whether it has run before, as a counter does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_undos: Option<KnownUndos>,
}

/// Oids, column numbers and TIDs mean the same only in one database and its physical copies.
pub fn this_database() -> String {
    format!("{}/{}", cluster::system_identifier(), worker::this_database())
}

/// The tables come first, and are numbered from 0.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Document {
    Table(Box<Table>),
    Row(Row),
}

#[derive(Serialize, Deserialize)]
pub struct Table {
    /// For people.
    pub name: String,
    /// Each stored column's type, as SQL names it.
    pub types: BTreeMap<String, String>,
    pub locators: Vec<usize>,
    pub is_keyless: bool,
    pub schema: TableSchema,
}

/// As a line of the plan.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub action: Action,
    pub table: usize,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub before: Values,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub after: Values,
    /// The columns of `after` that need not be as they were left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<String>,
    /// The counters, which lose the difference from `before` to `after`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counted: Vec<String>,
    /// Only the columns that differ from `after`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest: Option<Values>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<(Tid, Xid)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_gone: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_doubtful: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conflict: Option<Conflict>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bystanders: [i64; 2],
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// By the column's name.
pub type Values = BTreeMap<String, Option<Value>>;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Text(String),
    /// In hexadecimal, for a value whose text would not read back exactly.
    Stored {
        stored: String,
    },
}

/// One for each type.
#[derive(Default)]
pub struct Printers(FxHashMap<Oid, Printer>);

impl Printers {
    pub fn of(&mut self, catalog: Catalog, ty: Oid) -> &mut Printer {
        self.0.entry(ty).or_insert_with(|| Printer::new(catalog, ty))
    }
}
