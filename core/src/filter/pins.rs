//! Which columns are left out or replaced, and which tables are left out or have a `where`, whatever has
//! been renamed.
//!
//! When an entry matches by name, it is *pinned* to that table's oid and those columns' numbers. It
//! then goes on applying to them, as well as to whatever has the name.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::tables::{ColumnPattern, Member, TableFilter};
use crate::model::{Lsn, Oid};
use crate::rules::Formula;

/// Stands for a column's number where all of a table is meant.
pub const WHOLE_TABLE: i16 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ColumnOption {
    Columns,
    ExcludeColumns,
    Where,
    Replace,
    ExcludeTables,
}

impl ColumnOption {
    pub const ALL: [Self; 5] =
        [Self::Columns, Self::ExcludeColumns, Self::Where, Self::Replace, Self::ExcludeTables];

    pub fn is_mask(self) -> bool {
        self != Self::Where
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Columns => "columns",
            Self::ExcludeColumns => "exclude-columns",
            Self::Where => "where",
            Self::Replace => "replace",
            Self::ExcludeTables => "exclude-tables",
        }
    }
}

/// One entry of `columns`, `exclude-columns`, `replace` or `exclude-tables`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mask {
    pub option: ColumnOption,
    pub entry: String,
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
    /// Names that the columns have had while `columns` restricted the table. Only [`Pin::of_names`] has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<(i16, Vec<u8>)>,
}

impl Pin {
    pub fn new(option: ColumnOption, entry: String, table: Oid, columns: Vec<i16>) -> Self {
        Self { option, entry, table, columns, names: vec![] }
    }

    /// It belongs to no entry, so it outlasts a change of the list.
    pub fn of_names(table: Oid, names: Vec<(i16, Vec<u8>)>) -> Self {
        Self { names, ..Self::new(ColumnOption::Columns, String::new(), table, vec![]) }
    }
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
pub struct ColumnVerdict {
    /// The entry of `exclude-tables` that applies.
    pub excluded_by: Option<Mask>,
    pub left_out: Vec<Vec<u8>>,
    /// Each column that is left out or replaced, with the entry that does so.
    pub masked: Vec<(Vec<u8>, Mask)>,
    /// The columns that an entry of `columns` names with no wildcard.
    pub listed: Vec<Vec<u8>>,
    /// The columns that `columns` left out until they were renamed, each with the entry that now matches it.
    pub renamed_in: Vec<(Vec<u8>, Mask)>,
    pub formulas: Formulas,
    /// Those that are not in force yet.
    pub new_pins: Vec<Pin>,
    /// The entries that apply only through a pin, each with the column concerned, if it is one.
    pub renamed: Vec<(ColumnOption, String, Option<Vec<u8>>)>,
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

    pub fn has_option(&self, option: ColumnOption) -> bool {
        match option {
            ColumnOption::ExcludeTables => self.exclude.is_some(),
            _ => self.column_entries().any(|(of, _)| of == option),
        }
    }

    pub fn has_entry(&self, option: ColumnOption, text: &str) -> bool {
        let mut excluded = self.exclude.iter().flat_map(|list| &list.0);
        match option {
            ColumnOption::ExcludeTables => excluded.any(|entry| entry.to_string() == text),
            _ => self.column_entries().any(|(of, entry)| of == option && entry.text == text),
        }
    }

    /// The rule of an entry of `replace`.
    pub fn formula(&self, mask: &Mask) -> Option<&Rc<Formula>> {
        let mut entries = self.column_entries();
        let found = entries.find(|(of, entry)| *of == mask.option && entry.text == mask.entry);
        found?.1.formula.as_ref()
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

    /// Keeps those of `other` too.
    pub fn merge(&mut self, other: Self) {
        other.by_table.into_values().flatten().for_each(|pin| self.add(pin));
        self.carried.extend(other.carried);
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

    fn judge_exclusion(&self, filter: &TableFilter, lineage: &[Member]) -> ColumnVerdict {
        let option = ColumnOption::ExcludeTables;
        let mut verdict = ColumnVerdict::default();
        let Some(table) = lineage.first() else { return verdict };
        let patterns = filter.exclude.iter().flat_map(|list| &list.0);
        let named = patterns.filter(|pattern| pattern.covers(lineage));
        let mut entries = Vec::from_iter(named.map(ToString::to_string));
        let is_named = !entries.is_empty();
        let pins = lineage.iter().filter_map(|member| self.by_table.get(&member.oid)).flatten();
        for pin in pins.filter(|pin| pin.option == option) {
            if !entries.contains(&pin.entry) && filter.has_entry(option, &pin.entry) {
                verdict.renamed.extend((!is_named).then(|| (option, pin.entry.clone(), None)));
                entries.push(pin.entry.clone());
            }
        }
        let is_carried = |member: &Member| self.carried.contains(&(member.oid, WHOLE_TABLE, false));
        let entry = entries.first().cloned().or(lineage.iter().any(is_carried).then(String::new));
        verdict.excluded_by = entry.map(|entry| Mask { option, entry });
        entries.retain(|entry| self.of(table.oid, option, entry).next().is_none());
        let pin = |entry| Pin::new(option, entry, table.oid, vec![WHOLE_TABLE]);
        verdict.new_pins.extend(entries.into_iter().map(pin));
        verdict
    }

    /// Notes the names of a table's columns, and finds those that a rename has brought into `columns`.
    /// `listing` has that option's entries for the table.
    fn follow_names(
        &self,
        listing: &[&ColumnPattern],
        lineage: &[Member],
        verdict: &mut ColumnVerdict,
    ) {
        let Some(table) = lineage.first().filter(|_| !listing.is_empty()) else { return };
        let entry_for = |name: &[u8]| listing.iter().find(|entry| entry.column.matches(name));
        let mut known = FxHashMap::<_, Vec<&[u8]>>::default();
        for member in lineage {
            let pins = self.of(member.oid, ColumnOption::Columns, "");
            for (number, name) in pins.flat_map(|pin| &pin.names) {
                known.entry((member.oid, *number)).or_default().push(name);
            }
        }
        let was_never_listed = |member: &Member, number| {
            let names = known.get(&(member.oid, number));
            names.is_some_and(|names| names.iter().all(|name| entry_for(name).is_none()))
        };
        let mut new = vec![];
        for (number, name) in &table.columns {
            let is_known =
                || known.get(&(table.oid, *number)).is_some_and(|it| it.contains(&&name[..]));
            match entry_for(name).filter(|_| is_inherited(lineage, name, was_never_listed)) {
                // The new name is not noted, or the column would count as listed from then on.
                Some(entry) => {
                    let mask = Mask { option: ColumnOption::Columns, entry: entry.text.clone() };
                    verdict.renamed_in.push((name.clone(), mask));
                }
                None => new.extend((!is_known()).then(|| (*number, name.clone()))),
            }
        }
        verdict.new_pins.extend((!new.is_empty()).then(|| Pin::of_names(table.oid, new)));
    }

    pub fn judge(&self, filter: &TableFilter, lineage: &[Member]) -> ColumnVerdict {
        let mut verdict = self.judge_exclusion(filter, lineage);
        let Some(table) = lineage.first() else { return verdict };
        let applies = |&(option, entry): &(ColumnOption, &ColumnPattern)| {
            entry.table.covers(lineage)
                || lineage
                    .iter()
                    .any(|member| self.of(member.oid, option, &entry.text).next().is_some())
        };
        let entries: Vec<_> = filter.column_entries().filter(applies).collect();
        let listing = entries.iter().filter(|it| it.0 == ColumnOption::Columns).map(|it| it.1);
        let listing = Vec::from_iter(listing);
        self.follow_names(&listing, lineage, &mut verdict);
        let is_unlisted = |name: &[u8]| {
            !listing.is_empty() && !listing.iter().any(|entry| entry.column.matches(name))
        };
        let mut left_out = BTreeMap::new();
        for &(option, entry) in &entries {
            let pins_of = |member: &Member| self.of(member.oid, option, &entry.text);
            let has =
                |member: &Member, number| pins_of(member).any(|it| it.columns.contains(&number));
            let leaves_out = |(_, name): &&(i16, Vec<u8>)| match option {
                ColumnOption::Columns => is_unlisted(name),
                ColumnOption::Where | ColumnOption::ExcludeTables => false,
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
                None => left_out.extend(names.map(|name| (name, (option, entry)))),
            }
            if option == ColumnOption::Columns && entry.table.table.plain().is_some() {
                verdict.listed.extend(entry.column.plain().map(Vec::from));
            }

            let covers_by_name = entry.table.covers(lineage);
            let mut is_new = columns.iter().any(|(number, _)| !has(table, *number));
            if matches!(option, ColumnOption::Columns | ColumnOption::Where) {
                verdict
                    .renamed
                    .extend((!covers_by_name).then(|| (option, entry.text.clone(), None)));
                is_new = !entry.table.matches_all() && (is_new || pins_of(table).next().is_none());
            } else {
                let renamed = columns
                    .iter()
                    .filter(|(_, name)| !(covers_by_name && entry.column.matches(name)));
                verdict.renamed.extend(
                    renamed.map(|(_, name)| (option, entry.text.clone(), Some(name.clone()))),
                );
            }
            if is_new {
                let (entry, columns) =
                    (entry.text.clone(), columns.iter().map(|it| it.0).collect());
                verdict.new_pins.push(Pin::new(option, entry, table.oid, columns));
            }
        }
        let is_carried = |name: &[u8], is_replaceable| {
            is_inherited(lineage, name, |member, number| {
                self.carried.contains(&(member.oid, number, is_replaceable))
            })
        };
        for (_, name) in &table.columns {
            let formula = verdict.formulas.replacement(name);
            let is_its_rule = |&&(_, entry): &&(_, &ColumnPattern)| {
                entry.formula.as_ref().zip(formula).is_some_and(|(a, b)| Rc::ptr_eq(a, b))
            };
            let is_carried =
                is_carried(name, false) || (is_carried(name, true) && formula.is_none());
            let mask = match left_out.get(name).or_else(|| entries.iter().find(is_its_rule)) {
                // The entry that it was carried over from is gone.
                _ if is_carried => {
                    Mask { option: ColumnOption::ExcludeColumns, entry: String::new() }
                }
                Some(&(option, entry)) => Mask { option, entry: entry.text.clone() },
                None => continue,
            };
            verdict.left_out.extend((mask.option != ColumnOption::Replace).then(|| name.clone()));
            verdict.masked.push((name.clone(), mask));
        }
        verdict
    }
}

/// Whether `test` holds for the column in the table or an ancestor, where it may have another number.
pub fn is_inherited(lineage: &[Member], name: &[u8], test: impl Fn(&Member, i16) -> bool) -> bool {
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
