//! Which columns `columns` and `exclude-columns` leave out, whatever has been renamed.
//!
//! When an entry matches by name, it is *pinned* to that table's oid and those columns' numbers. It
//! then goes on applying to them, as well as to whatever has the name.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::tables::{ColumnPattern, Member, TableFilter};
use crate::model::{Lsn, Oid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ColumnOption {
    Columns,
    ExcludeColumns,
}

impl ColumnOption {
    pub const ALL: [Self; 2] = [Self::Columns, Self::ExcludeColumns];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Columns => "columns",
            Self::ExcludeColumns => "exclude-columns",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pin {
    pub option: ColumnOption,
    /// [`ColumnPattern::text`].
    pub entry: String,
    pub table: Oid,
    /// Empty for `columns`: what that keeps goes by name, so that a column can be replaced.
    pub columns: Vec<i16>,
}

/// What a list was pinned to when it was stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredPins {
    pub option: ColumnOption,
    /// The pins that readers found before this position end here.
    pub stored_at: Lsn,
    pub pins: Vec<Pin>,
    /// Pins of an earlier list, to what had been dropped. Pending rows may still have that, and the
    /// new list could not name it.
    pub dropped: Vec<Pin>,
}

/// The pins that are in force, by table.
#[derive(Default)]
pub struct Pins {
    by_table: FxHashMap<Oid, Vec<Pin>>,
    /// Columns that are left out whatever the entries are.
    dropped: Vec<(Oid, i16)>,
}

/// What the column lists make of one table.
#[derive(Default)]
pub struct ColumnVerdict<'a> {
    pub left_out: Vec<Vec<u8>>,
    /// Those that are not in force yet.
    pub new_pins: Vec<Pin>,
    /// The entries that apply only through a pin, each with the column concerned, if it is one.
    pub renamed: Vec<(ColumnOption, &'a str, Option<Vec<u8>>)>,
}

impl TableFilter {
    pub fn column_entries(&self) -> impl Iterator<Item = (ColumnOption, &ColumnPattern)> {
        let lists =
            ColumnOption::ALL.into_iter().zip([&self.include_columns, &self.exclude_columns]);
        lists.flat_map(|(option, list)| {
            list.iter().flat_map(|list| &list.0).map(move |entry| (option, entry))
        })
    }
}

impl Pins {
    pub fn stored(stored: &[StoredPins]) -> Self {
        let mut pins = Self::default();
        for list in stored {
            list.pins.iter().chain(&list.dropped).for_each(|pin| pins.add(pin.clone()));
            let columns =
                |pin: &Pin| pin.columns.iter().map(|&it| (pin.table, it)).collect::<Vec<_>>();
            pins.dropped.extend(list.dropped.iter().flat_map(columns));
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

    fn of(&self, table: Oid, option: ColumnOption, entry: &str) -> impl Iterator<Item = &Pin> {
        let pins = self.by_table.get(&table).into_iter().flatten();
        pins.filter(move |pin| pin.option == option && pin.entry == entry)
    }

    pub fn judge<'a>(&self, filter: &'a TableFilter, lineage: &[Member]) -> ColumnVerdict<'a> {
        let (mut verdict, mut included) = (ColumnVerdict::default(), vec![]);
        let Some(table) = lineage.first() else { return verdict };
        for (option, entry) in filter.column_entries() {
            let pins_of = |member: &Member| self.of(member.oid, option, &entry.text);
            let covers_by_name = entry.table.covers(lineage);
            if !covers_by_name && lineage.iter().flat_map(pins_of).next().is_none() {
                continue;
            }
            let mut pin =
                Pin { option, entry: entry.text.clone(), table: table.oid, columns: vec![] };
            let is_new = if option == ColumnOption::Columns {
                included.push(&entry.column);
                verdict.renamed.extend((!covers_by_name).then_some((option, &*entry.text, None)));
                !entry.table.matches_all() && pins_of(table).next().is_none()
            } else {
                let has = |member: &Member, number| {
                    pins_of(member).any(|it| it.columns.contains(&number))
                };
                for (number, name) in &table.columns {
                    let matches = entry.column.matches(name);
                    if matches || is_inherited(lineage, name, has) {
                        pin.columns.push(*number);
                        verdict.left_out.push(name.clone());
                        if !(matches && covers_by_name) {
                            verdict.renamed.push((option, &entry.text, Some(name.clone())));
                        }
                    }
                }
                pin.columns.iter().any(|&number| !has(table, number))
            };
            verdict.new_pins.extend(is_new.then_some(pin));
        }
        let is_dropped = |member: &Member, number| self.dropped.contains(&(member.oid, number));
        for (_, name) in &table.columns {
            let is_listed = included.is_empty() || included.iter().any(|it| it.matches(name));
            if !is_listed || is_inherited(lineage, name, is_dropped) {
                verdict.left_out.push(name.clone());
            }
        }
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
