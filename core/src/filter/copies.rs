//! Columns that have, or may have, the values of a masked one.
//!
//! The catalog shows some, such as a generated column. Others are only *suspects*: they are newer than
//! the masks and are named like a masked column, so a person has to rule on them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::pins::{ColumnOption, Mask};
use super::tables::{ColumnPattern, Member};
use crate::model::{Oid, TableName};
use crate::rules::Formula;
use crate::user_text;

/// A shorter name is a part of too many words, so it counts only as a word of its own.
const SHORTEST_WITHIN_A_WORD: usize = 5;

/// A column that a mask applies to, for as long as the mask's entry is in force.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Copied {
    pub table: Oid,
    pub column: i16,
    pub mask: Mask,
    /// Whether a rule of `replace` fits its values. Otherwise it is left out.
    pub takes_rule: bool,
}

/// A copy, with the names that it had when it was found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedCopy {
    pub copy: Copied,
    pub table: TableName,
    /// `None` for the whole table.
    pub column: Option<Vec<u8>>,
}

impl NamedCopy {
    /// As an entry of a list of columns.
    pub fn entry(&self) -> String {
        let column = self.column.as_deref().map_or("*".into(), spelled);
        format!("{}.{}.{column}", spelled(&self.table.schema), spelled(&self.table.table))
    }

    pub fn is_matched_by(&self, entry: &ColumnPattern) -> bool {
        entry.table.matches(&self.table)
            && self
                .column
                .as_ref()
                .map_or(entry.column.matches_all(), |it| entry.column.matches(it))
    }

    /// Whether the entry matches it, and could match no other copy in its schema.
    pub fn is_named_by(&self, entry: &ColumnPattern) -> bool {
        self.is_matched_by(entry)
            && entry.table.table.plain().is_some()
            && (self.column.is_none() || entry.column.plain().is_some())
    }
}

fn spelled(name: &[u8]) -> String {
    let text = user_text::from_bytes(name);
    match name.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
        true => text,
        false => format!("\"{}\"", text.replace('"', "\"\"")),
    }
}

/// Each table that is older than the masks, with the number of its last column that is.
pub type Older = BTreeMap<Oid, i16>;

/// What has been settled about a slot's copies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rulings {
    /// `None` until a mask has been stored.
    pub older: Option<Older>,
    /// The masks that have been reset and not stored again. Meanwhile nothing becomes older, since their
    /// suspects cannot be told.
    pub awaited: Vec<ColumnOption>,
    /// By `walgate.mask`. They outlast a reset, for the list that follows it.
    pub masked: Vec<Copied>,
    /// By `walgate.expose`.
    pub exposed: BTreeSet<(Oid, i16)>,
}

impl Rulings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn covers(&self, copy: &Copied) -> bool {
        self.exposed.contains(&(copy.table, copy.column)) || self.masked.contains(copy)
    }

    pub fn mask(&mut self, copy: &Copied) {
        self.exposed.remove(&(copy.table, copy.column));
        self.masked.extend((!self.masked.contains(copy)).then(|| copy.clone()));
    }

    pub fn expose(&mut self, copy: &Copied) {
        self.masked.retain(|it| (it.table, it.column) != (copy.table, copy.column));
        self.exposed.insert((copy.table, copy.column));
    }
}

/// A masked column.
pub struct Original {
    pub mask: Mask,
    /// `None` if it is not known.
    pub ty: Option<Oid>,
    /// The other columns that its rule reads. `None` if it has no rule.
    pub inputs: Option<Vec<Vec<u8>>>,
}

/// The masked columns and tables that a suspect could be a copy of.
#[derive(Default)]
pub struct Originals {
    /// By name.
    columns: BTreeMap<Vec<u8>, Original>,
    /// By the names of their columns.
    tables: BTreeMap<BTreeSet<Vec<u8>>, Mask>,
}

impl Originals {
    /// It only grows.
    pub fn count(&self) -> usize {
        self.columns.len() + self.tables.len()
    }

    pub fn add_column(&mut self, name: &[u8], original: Original) {
        if self.columns.get(name).is_none_or(|known| known.ty.is_none()) {
            self.columns.insert(name.into(), original);
        }
    }

    /// One column is too little to know a table by.
    pub fn add_table(&mut self, columns: BTreeSet<Vec<u8>>, mask: &Mask) {
        if columns.len() > 1 {
            self.tables.entry(columns).or_insert_with(|| mask.clone());
        }
    }

    /// The mask of a column whose name is in this one's, and whether its rule would fit in `table`.
    pub fn of_column(&self, table: &Member, name: &[u8], ty: Option<Oid>) -> Option<(&Mask, bool)> {
        let found = self.columns.iter().filter(|(original, _)| has_name_in_it(name, original));
        let (known_name, original) =
            found.max_by_key(|(original, _)| (original.len(), *original == name))?;
        let has_type = original.ty.map_or(known_name == name, |known| Some(known) == ty);
        let has_inputs = original.inputs.as_ref().is_some_and(|it| has_columns(table, it));
        Some((&original.mask, has_type && has_inputs))
    }

    /// The mask of an excluded table whose columns are all among these, or which has all of these. Or of one
    /// that has most of its columns here, if not only such as any table has.
    pub fn of_table(&self, columns: &BTreeSet<Vec<u8>>) -> Option<&Mask> {
        let is_like = |original: &BTreeSet<Vec<u8>>| {
            let shared = Vec::from_iter(original.intersection(columns));
            let has_most = shared.len() * 2 > original.len();
            shared.len() == original.len()
                || (columns.len() > 1 && shared.len() == columns.len())
                || (has_most && shared.iter().any(|name| !is_commonplace(name)))
        };
        self.tables.iter().find(|(original, _)| is_like(original)).map(|(_, mask)| mask)
    }
}

/// Whether unrelated tables often have a column of this name.
fn is_commonplace(name: &[u8]) -> bool {
    const WORDS: [&str; 9] =
        ["id", "name", "title", "description", "type", "status", "created", "updated", "modified"];
    let name = String::from_utf8_lossy(name);
    WORDS.iter().any(|word| name.eq_ignore_ascii_case(word))
        || ["_id", "_at", "Id", "At"].iter().any(|ending| name.ends_with(ending))
}

pub fn has_columns(table: &Member, names: &[Vec<u8>]) -> bool {
    names.iter().all(|name| table.columns.iter().any(|it| it.1 == *name))
}

/// The other columns of `table` that the rule for `column` may read. It goes by the rule's words, so
/// it can give too many, and a copy is then left out where it could have been replaced.
pub fn inputs_of(rule: &Formula, table: &Member, column: &[u8]) -> Vec<Vec<u8>> {
    let text = user_text::to_bytes(&rule.text);
    let is_in_a_word = |at: Option<usize>| {
        at.and_then(|at| text.get(at)).is_some_and(|&it| it.is_ascii_alphanumeric() || it == b'_')
    };
    let is_read = |name: &[u8]| {
        text.windows(name.len().max(1)).enumerate().any(|(at, part)| {
            part.eq_ignore_ascii_case(name)
                && !(is_in_a_word(at.checked_sub(1)) || is_in_a_word(Some(at + name.len())))
        })
    };
    let is_own = |name: &[u8]| name == column || rule.column.as_deref() == Some(name);
    let names = table.columns.iter().map(|it| &it.1);
    names.filter(|name| !is_own(name) && is_read(name)).cloned().collect()
}

fn has_name_in_it(name: &[u8], original: &[u8]) -> bool {
    let is_edge = |at: usize| match (at.checked_sub(1).map(|before| name[before]), name.get(at)) {
        (Some(before), Some(after)) => {
            !(before.is_ascii_alphabetic() && after.is_ascii_alphabetic())
                || (before.is_ascii_lowercase() && after.is_ascii_uppercase())
        }
        _ => true,
    };
    let length = original.len().max(1);
    name.windows(length).enumerate().any(|(at, part)| {
        part.eq_ignore_ascii_case(original)
            && (length >= SHORTEST_WITHIN_A_WORD || (is_edge(at) && is_edge(at + length)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_counts_only_as_a_word() {
        for name in ["ssn", "ssn_new", "old_ssn", "ssn2", "newSsn", "SSN"] {
            assert!(has_name_in_it(name.as_bytes(), b"ssn"), "{name}");
        }
        assert!(!has_name_in_it(b"classname", b"ssn") && !has_name_in_it(b"ss", b"ssn"));
        assert!(has_name_in_it(b"newemails", b"email"));
    }
}
