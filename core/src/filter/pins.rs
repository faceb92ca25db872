//! Which columns are left out or replaced, and which tables have a `where`, whatever has been renamed.
//!
//! When an entry matches by name, it is *pinned* to that table's oid and those columns' numbers. It
//! then goes on applying to them, as well as to whatever has the name.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::tables::{ColumnPattern, Member, TableFilter};
use crate::model::{Lsn, Oid};
use crate::rules::Formula;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ColumnOption {
    Columns,
    ExcludeColumns,
    Where,
    Replace,
}

impl ColumnOption {
    pub const ALL: [Self; 4] = [Self::Columns, Self::ExcludeColumns, Self::Where, Self::Replace];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Columns => "columns",
            Self::ExcludeColumns => "exclude-columns",
            Self::Where => "where",
            Self::Replace => "replace",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pin {
    pub option: ColumnOption,
    /// [`ColumnPattern::text`].
    pub entry: String,
    pub table: Oid,
    /// The columns that are left out or replaced. While an entry of `columns` is in force these play no part:
    /// what it keeps goes by name, so that a column can be replaced.
    pub columns: Vec<i16>,
}

/// What a list was pinned to when it was stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredPins {
    pub option: ColumnOption,
    /// The pins that readers found before this position end here.
    pub stored_at: Lsn,
    pub pins: Vec<Pin>,
    /// Pins of an earlier list, to columns that had been dropped. Pending rows may still have those,
    /// and the new list could not name them.
    pub dropped: Vec<Pin>,
    /// Pins of an earlier list, to columns that had been renamed. Each lasts for the rows that were
    /// committed before its position.
    pub renamed: Vec<(Pin, Lsn)>,
}

/// The pins that are in force, by table.
#[derive(Default)]
pub struct Pins {
    by_table: FxHashMap<Oid, Vec<Pin>>,
    /// Columns that are left out whatever the entries are, each with whether replacing it is enough.
    carried: FxHashSet<(Oid, i16, bool)>,
}

/// The rules of `where` and `replace` that apply to one table.
#[derive(Default)]
pub struct Formulas {
    pub conditions: Vec<Rc<Formula>>,
    /// Each with the name of its column.
    pub replacements: Vec<(Vec<u8>, Rc<Formula>)>,
}

impl Formulas {
    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty() && self.replacements.is_empty()
    }

    /// Of several rules, that with the fewest names that have wildcards, and then the first.
    pub fn replacement(&self, column: &[u8]) -> Option<&Rc<Formula>> {
        let all = self.replacements.iter().filter(|it| it.0 == column).map(|it| &it.1);
        all.min_by_key(|it| (it.column.is_none(), it.table.is_none()))
    }
}

/// What the column lists make of one table.
#[derive(Default)]
pub struct ColumnVerdict<'a> {
    pub left_out: Vec<Vec<u8>>,
    pub formulas: Formulas,
    /// Those that are not in force yet.
    pub new_pins: Vec<Pin>,
    /// The entries that apply only through a pin, each with the column concerned, if it is one.
    pub renamed: Vec<(ColumnOption, &'a str, Option<Vec<u8>>)>,
}

impl TableFilter {
    pub fn column_entries(&self) -> impl Iterator<Item = (ColumnOption, &ColumnPattern)> {
        let lists = ColumnOption::ALL.into_iter().zip([
            &self.include_columns,
            &self.exclude_columns,
            &self.conditions,
            &self.replacements,
        ]);
        lists.flat_map(|(option, list)| {
            list.iter().flat_map(|list| &list.0).map(move |entry| (option, entry))
        })
    }
}

impl Pins {
    /// Those of the stored lists, for a transaction that commits at `position`.
    pub fn stored(stored: &[StoredPins], position: Lsn) -> Self {
        let mut pins = Self::default();
        for list in stored {
            list.pins.iter().for_each(|pin| pins.add(pin.clone()));
            let renamed = list.renamed.iter().filter(|(_, until)| position < *until);
            for pin in renamed.map(|(pin, _)| pin).chain(&list.dropped) {
                pins.carried.extend(
                    pin.columns
                        .iter()
                        .map(|&number| (pin.table, number, pin.option == ColumnOption::Replace)),
                );
            }
        }
        pins
    }

    pub fn add(&mut self, pin: Pin) {
        self.by_table.entry(pin.table).or_default().push(pin);
    }

    pub fn tables(&self) -> impl Iterator<Item = Oid> {
        self.by_table.keys().copied()
    }

    /// Returns whether the table had any.
    pub fn forget(&mut self, table: Oid) -> bool {
        self.by_table.remove(&table).is_some()
    }

    pub fn has_entry(&self, option: ColumnOption, entry: &str) -> bool {
        self.tables().any(|table| self.of(table, option, entry).next().is_some())
    }

    fn of(&self, table: Oid, option: ColumnOption, entry: &str) -> impl Iterator<Item = &Pin> {
        let pins = self.by_table.get(&table).into_iter().flatten();
        pins.filter(move |pin| pin.option == option && pin.entry == entry)
    }

    pub fn judge<'a>(&self, filter: &'a TableFilter, lineage: &[Member]) -> ColumnVerdict<'a> {
        let mut verdict = ColumnVerdict::default();
        let Some(table) = lineage.first() else { return verdict };
        let applies = |&(option, entry): &(ColumnOption, &ColumnPattern)| {
            entry.table.covers(lineage)
                || lineage
                    .iter()
                    .any(|member| self.of(member.oid, option, &entry.text).next().is_some())
        };
        let entries: Vec<_> = filter.column_entries().filter(applies).collect();
        let is_unlisted = |name: &[u8]| {
            let mut listed =
                entries.iter().filter(|(option, _)| *option == ColumnOption::Columns).peekable();
            listed.peek().is_some() && !listed.any(|(_, entry)| entry.column.matches(name))
        };
        let mut left_out = BTreeSet::new();
        for &(option, entry) in &entries {
            let pins_of = |member: &Member| self.of(member.oid, option, &entry.text);
            let has =
                |member: &Member, number| pins_of(member).any(|it| it.columns.contains(&number));
            let leaves_out = |(_, name): &&(i16, Vec<u8>)| match option {
                ColumnOption::Columns => is_unlisted(name),
                ColumnOption::Where => false,
                ColumnOption::ExcludeColumns | ColumnOption::Replace => {
                    entry.column.matches(name) || is_inherited(lineage, name, has)
                }
            };
            let columns: Vec<_> = table.columns.iter().filter(leaves_out).collect();
            let (names, formulas) = (columns.iter().map(|(_, name)| name), &mut verdict.formulas);
            match entry.formula.clone() {
                Some(formula) if option == ColumnOption::Where => formulas.conditions.push(formula),
                Some(formula) => {
                    formulas.replacements.extend(names.map(|name| (name.clone(), formula.clone())))
                }
                None => left_out.extend(names),
            }

            let covers_by_name = entry.table.covers(lineage);
            let mut is_new = columns.iter().any(|(number, _)| !has(table, *number));
            if matches!(option, ColumnOption::Columns | ColumnOption::Where) {
                verdict.renamed.extend((!covers_by_name).then_some((option, &*entry.text, None)));
                is_new = !entry.table.matches_all() && (is_new || pins_of(table).next().is_none());
            } else {
                let renamed = columns
                    .iter()
                    .filter(|(_, name)| !(covers_by_name && entry.column.matches(name)));
                verdict
                    .renamed
                    .extend(renamed.map(|(_, name)| (option, &*entry.text, Some(name.clone()))));
            }
            if is_new {
                let (entry, columns) =
                    (entry.text.clone(), columns.iter().map(|it| it.0).collect());
                verdict.new_pins.push(Pin { option, entry, table: table.oid, columns });
            }
        }
        let is_carried = |name: &[u8], is_replaceable| {
            is_inherited(lineage, name, |member, number| {
                self.carried.contains(&(member.oid, number, is_replaceable))
            })
        };
        let is_left_out = |name: &&Vec<u8>| {
            left_out.contains(name)
                || is_carried(name, false)
                || (is_carried(name, true) && verdict.formulas.replacement(name).is_none())
        };
        verdict.left_out =
            table.columns.iter().map(|(_, name)| name).filter(is_left_out).cloned().collect();
        verdict
    }
}

/// Whether `test` holds for the column in the table or an ancestor, where it may have another number.
fn is_inherited(lineage: &[Member], name: &[u8], test: impl Fn(&Member, i16) -> bool) -> bool {
    let has = |member: &Member| member.columns.iter().any(|it| it.1 == name && test(member, it.0));
    lineage.iter().any(has)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::tables::ColumnList;
    use crate::model::TableName;

    fn table(oid: Oid, name: &str, columns: &str) -> Member {
        let name = TableName { schema: "public".into(), table: name.into() };
        Member { oid, name, columns: (1..).zip(columns.split(' ').map(Into::into)).collect() }
    }

    fn left_out(pins: &mut Pins, filter: &TableFilter, lineage: &[Member]) -> String {
        let verdict = pins.judge(filter, lineage);
        verdict.new_pins.into_iter().for_each(|pin| pins.add(pin));
        String::from_utf8(verdict.left_out.join(&b' ')).unwrap()
    }

    #[test]
    fn columns_restricts_only_the_tables_that_it_names_or_named() {
        let include_columns = ColumnList::parse(b"t.a", &|_| 63).ok();
        let (filter, pins) =
            (TableFilter { include_columns, ..Default::default() }, &mut Pins::default());
        assert_eq!(left_out(pins, &filter, &[table(1, "t", "a b")]), "b");
        assert_eq!(left_out(pins, &filter, &[table(2, "u", "a b")]), "");
        assert_eq!(left_out(pins, &filter, &[table(1, "renamed", "a b c")]), "b c");
    }

    #[test]
    fn an_exclusion_follows_a_renamed_column_into_a_new_partition() {
        let exclude_columns = ColumnList::parse(b"t.b", &|_| 63).ok();
        let (filter, pins) =
            (TableFilter { exclude_columns, ..Default::default() }, &mut Pins::default());
        assert_eq!(left_out(pins, &filter, &[table(1, "t", "a b")]), "b");
        assert_eq!(left_out(pins, &filter, &[table(2, "part", "c a"), table(1, "u", "a c")]), "c");
        assert_eq!(left_out(pins, &filter, &[table(2, "detached", "d a b")]), "d b");
    }
}
