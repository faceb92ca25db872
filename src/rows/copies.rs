//! Follows the masks to the columns that have their data, and finds the suspects that may have it.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::filter::copies::{
    Copied, NamedCopy, Older, Original, Originals, Rulings, has_columns, inputs_of,
};
use walgate_core::filter::pins::{
    ColumnOption, ColumnVerdict, Mask, Pins, WHOLE_TABLE, is_inherited,
};
use walgate_core::filter::tables::{Member, TableFilter};
use walgate_core::model::Oid;
use walgate_core::store::pins::PinJournal;

use super::table_lookup;
use crate::pg::backend::memory::check_stack_depth;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::derivations::Source;

#[derive(Default)]
pub struct Copies {
    rulings: Rulings,
    /// What a reader found before any mask was stored.
    older: Option<Older>,
    /// Those that the catalog has shown.
    shown: FxHashMap<Oid, Vec<Copied>>,
    originals: Originals,
}

/// The copies in one table.
#[derive(Default)]
pub struct Findings {
    /// Those that are masked, because the catalog shows them or by a ruling.
    pub followed: Vec<NamedCopy>,
    pub suspects: Vec<NamedCopy>,
    /// The other relations on which this depends.
    pub sources: Vec<Oid>,
    /// Those of `followed` that must be remembered.
    pub newly_shown: Vec<Copied>,
}

impl Copies {
    pub fn new(rulings: Rulings, journal: Option<&PinJournal>) -> Self {
        let mut copies = Self { rulings, ..Self::default() };
        journal.into_iter().for_each(|journal| copies.read(journal));
        copies
    }

    pub fn read(&mut self, journal: &PinJournal) {
        self.older = journal.older();
        journal.copies().for_each(|copy| _ = self.remember(copy));
    }

    /// Returns whether it is new.
    fn remember(&mut self, copy: &Copied) -> bool {
        let known = self.shown.entry(copy.table).or_default();
        let is_new = !known.contains(copy);
        known.extend(is_new.then(|| copy.clone()));
        is_new
    }

    pub fn adopt(&mut self, rulings: Rulings) {
        (self.rulings, self.originals) = (rulings, Originals::default());
    }

    /// Returns whether the table had any.
    pub fn forget(&mut self, table: Oid) -> bool {
        self.shown.remove(&table).is_some()
    }

    pub fn count_originals(&self) -> usize {
        self.originals.count()
    }

    /// The number of the table's last column that is older than the masks, if the table is.
    pub fn last_older_column(&self, table: Oid) -> Option<i16> {
        let lists = self.older.iter().chain(&self.rulings.older);
        lists.filter_map(|older| older.get(&table).copied()).max()
    }

    /// Adds to the `named` tables all others that can have a copy. The first call for a slot with no
    /// stored mask takes the catalog as it is for older, and returns that.
    pub fn survey(
        &mut self,
        catalog: Catalog,
        filter: &TableFilter,
        named: &mut BTreeSet<Oid>,
    ) -> Option<&Older> {
        for (option, entry) in filter.column_entries() {
            if let (ColumnOption::ExcludeColumns | ColumnOption::Replace, Some(name)) =
                (option, entry.column.plain())
            {
                let mask = Mask { option, entry: entry.text.clone() };
                let inputs = entry.formula.as_ref().map(|_| vec![]);
                self.originals.add_column(name, Original { mask, ty: None, inputs });
            }
        }
        named.extend(catalog.referencing_tables(|table| named.contains(&table)));
        if self.older.is_none() && self.rulings.older.is_none() {
            return Some(self.older.insert(catalog.last_columns().into_iter().collect()));
        }
        named.extend(self.newer_tables(catalog));
        None
    }

    /// Those that are newer than the masks, or have a column that is.
    pub fn newer_tables(&self, catalog: Catalog) -> Vec<Oid> {
        let is_newer = |&(table, last): &(Oid, i16)| self.last_older_column(table) < Some(last);
        catalog.last_columns().into_iter().filter(is_newer).map(|it| it.0).collect()
    }

    /// Adds the copies in a table to what the lists have made of it.
    pub fn follow(
        &mut self,
        catalog: Catalog,
        (filter, pins): (&TableFilter, &Pins),
        lineage: &[Member],
        verdict: &mut ColumnVerdict,
    ) -> Findings {
        let mut findings = Findings::default();
        let Some(table) = lineage.first().filter(|_| filter.has_masks()) else { return findings };
        let mut search = Search::new(catalog, filter, pins, self);
        let subject = search.subject(lineage.to_vec());
        let whole = search.whole_table(&subject);
        let mut columns = vec![];
        for (number, name) in table.columns.iter().filter(|it| subject.own_mask(&it.1).is_none()) {
            search.seen.clear();
            columns.extend(search.copy(&subject, name).map(|found| (*number, name, found)));
        }
        let types = catalog.column_types(table.oid);
        findings.sources = search.tables.into_keys().collect();

        verdict.excluded_by.clone_from(&whole);
        if let Some(mask) = whole {
            let copy = Copied { table: table.oid, column: WHOLE_TABLE, mask, takes_rule: false };
            let is_named = filter.exclude.iter().flat_map(|it| &it.0).any(|it| it.covers(lineage));
            findings.followed.extend((!is_named).then(|| named(copy, table, None)));
        }
        let mut originals = verdict.masked.clone();
        for (column, name, Found { mask, takes_rule, basis }) in columns {
            match filter.formula(&mask).filter(|_| takes_rule) {
                Some(rule) => verdict.formulas.replacements.push((name.clone(), Rc::clone(rule))),
                None => verdict.left_out.push(name.clone()),
            }
            verdict.masked.push((name.clone(), mask.clone()));
            originals.extend((basis == Basis::Ruling).then(|| (name.clone(), mask.clone())));
            let copy = Copied { table: table.oid, column, mask, takes_rule };
            if basis == Basis::Catalog && self.remember(&copy) {
                findings.newly_shown.push(copy.clone());
            }
            findings.followed.push(named(copy, table, Some(name)));
        }
        if filter.holds_copies() {
            let type_of = |name: &[u8]| {
                let number = table.columns.iter().find(|it| it.1 == name)?.0;
                Some(types.iter().find(|it| it.0 == number)?.1)
            };
            for (name, mask) in originals {
                let rule = filter.formula(&mask).filter(|_| !verdict.left_out.contains(&name));
                let inputs = rule.map(|rule| inputs_of(rule, table, &name));
                self.originals.add_column(&name, Original { mask, ty: type_of(&name), inputs });
            }
            match &verdict.excluded_by {
                Some(mask) if mask.option != ColumnOption::ExcludeTables => {}
                Some(mask) => self.originals.add_table(column_names(table), mask),
                None => findings.suspects = self.suspects(lineage, verdict, type_of),
            }
        }
        findings
    }

    /// A suspect goes by the last table of the lineage that has it, so that one ruling covers all partitions.
    fn suspects(
        &self,
        lineage: &[Member],
        verdict: &ColumnVerdict,
        type_of: impl Fn(&[u8]) -> Option<Oid>,
    ) -> Vec<NamedCopy> {
        let is_exposed =
            |member: &Member, column: i16| self.rulings.exposed.contains(&(member.oid, column));
        let is_settled = |member: &Member, column| {
            self.last_older_column(member.oid) >= Some(column) || is_exposed(member, column)
        };
        let (Some(table), Some(top)) = (lineage.first(), lineage.last()) else { return vec![] };
        if verdict.listed.is_empty()
            && !lineage.iter().any(|member| is_settled(member, WHOLE_TABLE))
            && let Some(mask) = self.originals.of_table(&column_names(table)).cloned()
        {
            let copy = Copied { table: top.oid, column: WHOLE_TABLE, mask, takes_rule: false };
            return vec![named(copy, top, None)];
        }
        let suspect = |(_, name): &(i16, Vec<u8>)| {
            if verdict.masked.iter().any(|it| it.0 == *name) {
                return None;
            }
            let (mask, takes_rule) = match verdict.renamed_in.iter().find(|it| it.0 == *name) {
                Some((_, mask)) if !is_inherited(lineage, name, is_exposed) => (mask, false),
                _ if is_inherited(lineage, name, is_settled) || verdict.listed.contains(name) => {
                    return None;
                }
                _ => self.originals.of_column(table, name, type_of(name))?,
            };
            let (member, column) = lineage.iter().rev().find_map(|member| {
                Some((member, member.columns.iter().find(|it| it.1 == *name)?.0))
            })?;
            let copy = Copied { table: member.oid, column, mask: mask.clone(), takes_rule };
            Some(named(copy, member, Some(name)))
        };
        table.columns.iter().filter_map(suspect).collect()
    }
}

fn named(copy: Copied, table: &Member, column: Option<&Vec<u8>>) -> NamedCopy {
    NamedCopy { copy, table: table.name.clone(), column: column.cloned() }
}

fn column_names(table: &Member) -> BTreeSet<Vec<u8>> {
    table.columns.iter().map(|it| it.1.clone()).collect()
}

/// A table, with what the lists themselves make of it.
struct Subject {
    lineage: Vec<Member>,
    verdict: ColumnVerdict,
    /// Each with the name of its column, and with the member whose catalog rows show it.
    sources: Vec<(Vec<u8>, Source, usize)>,
}

impl Subject {
    fn own_mask(&self, name: &[u8]) -> Option<&Mask> {
        self.verdict.masked.iter().find(|it| it.0 == name).map(|it| &it.1)
    }

    fn name_of(&self, member: usize, number: i16) -> Option<&[u8]> {
        Some(&self.lineage.get(member)?.columns.iter().find(|it| it.0 == number)?.1)
    }
}

/// Why a column is taken for a copy.
#[derive(Clone, Copy, PartialEq)]
enum Basis {
    Catalog,
    Ruling,
}

struct Found {
    mask: Mask,
    takes_rule: bool,
    basis: Basis,
}

/// Walks from a column back to the masked ones that its values come from.
struct Search<'a> {
    catalog: Catalog<'a>,
    filter: &'a TableFilter,
    pins: &'a Pins,
    copies: &'a Copies,
    tables: FxHashMap<Oid, Rc<Subject>>,
    /// Foreign keys can form a circle.
    seen: FxHashSet<(Oid, Vec<u8>)>,
}

impl<'a> Search<'a> {
    fn new(
        catalog: Catalog<'a>,
        filter: &'a TableFilter,
        pins: &'a Pins,
        copies: &'a Copies,
    ) -> Self {
        Self { catalog, filter, pins, copies, tables: Default::default(), seen: Default::default() }
    }

    fn subject(&self, lineage: Vec<Member>) -> Subject {
        let verdict = self.pins.judge(self.filter, &lineage);
        let mut subject = Subject { lineage, verdict, sources: vec![] };
        for member in 0..subject.lineage.len() {
            for (number, source) in self.catalog.sources(subject.lineage[member].oid) {
                let name = subject.name_of(member, number).map(Vec::from);
                subject.sources.extend(name.map(|name| (name, source, member)));
            }
        }
        subject
    }

    fn table(&mut self, table: Oid) -> Rc<Subject> {
        if let Some(known) = self.tables.get(&table) {
            return Rc::clone(known);
        }
        let subject =
            Rc::new(self.subject(table_lookup::lineage(self.catalog, self.filter, table)));
        self.tables.insert(table, Rc::clone(&subject));
        subject
    }

    /// A copy that has been ruled on or shown earlier, if its mask is still in force.
    fn remembered(&self, table: Oid, column: i16) -> Option<Found> {
        let ruled = self.copies.rulings.masked.iter().map(|copy| (copy, Basis::Ruling));
        let shown = self.copies.shown.get(&table).into_iter().flatten();
        let (copy, basis) =
            ruled.chain(shown.map(|copy| (copy, Basis::Catalog))).find(|(it, _)| {
                (it.table, it.column) == (table, column)
                    && self.filter.has_entry(it.mask.option, &it.mask.entry)
            })?;
        Some(Found { mask: copy.mask.clone(), takes_rule: copy.takes_rule, basis })
    }

    fn is_exposed(&self, member: &Member, column: i16) -> bool {
        self.copies.rulings.exposed.contains(&(member.oid, column))
    }

    /// The mask that leaves all of a table out. The catalog does not show which values a materialized
    /// view has taken, so it is left out unless `columns` chooses among its own.
    fn whole_table(&mut self, subject: &Subject) -> Option<Mask> {
        let lineage = &subject.lineage;
        let mut excluded = self.filter.exclude.iter().flat_map(|list| &list.0);
        if !excluded.any(|pattern| pattern.covers(lineage))
            && lineage.iter().any(|member| self.is_exposed(member, WHOLE_TABLE))
        {
            return None;
        }
        let ruled = || lineage.iter().find_map(|member| self.remembered(member.oid, WHOLE_TABLE));
        if let Some(mask) = subject.verdict.excluded_by.clone().or_else(|| Some(ruled()?.mask)) {
            return Some(mask);
        }
        let view = lineage.first().filter(|_| subject.verdict.listed.is_empty())?;
        self.catalog.relations_read_by(view.oid).into_iter().find_map(|it| self.any_in(it))
    }

    /// A mask on any of the values that reading a relation gives.
    fn any_in(&mut self, relation: Oid) -> Option<Mask> {
        if !self.seen.insert((relation, vec![])) {
            return None;
        }
        [relation].into_iter().chain(self.catalog.descendants(relation)).find_map(|table| {
            let subject = self.table(table);
            let mut columns = subject.lineage.first()?.columns.iter();
            self.whole_table(&subject)
                .or_else(|| columns.find_map(|(_, name)| Some(self.column(&subject, name)?.mask)))
        })
    }

    fn column(&mut self, subject: &Subject, name: &[u8]) -> Option<Found> {
        match subject.own_mask(name).cloned() {
            Some(mask) => Some(Found { mask, takes_rule: true, basis: Basis::Catalog }),
            None => self.copy(subject, name),
        }
    }

    /// For a column that no entry masks itself.
    fn copy(&mut self, subject: &Subject, name: &[u8]) -> Option<Found> {
        check_stack_depth();
        let lineage = &subject.lineage;
        if is_inherited(lineage, name, |member, column| self.is_exposed(member, column))
            || !self.seen.insert((lineage.first()?.oid, name.into()))
        {
            return None;
        }
        // `columns` can name a column that is made from one which it does not name.
        let is_listed = subject.verdict.listed.iter().any(|listed| listed == name)
            && subject.verdict.renamed_in.iter().all(|it| it.0 != name);
        let counts = |found: &Found| !(is_listed && found.mask.option == ColumnOption::Columns);
        let remembered = lineage.iter().find_map(|member| {
            let column = member.columns.iter().find(|it| it.1 == name)?.0;
            self.remembered(member.oid, column).filter(counts)
        });
        let mut sources = subject.sources.iter().filter(|it| it.0 == name);
        remembered.or_else(|| {
            sources
                .find_map(|&(_, source, member)| self.trace(subject, source, member).filter(counts))
        })
    }

    fn trace(&mut self, subject: &Subject, source: Source, member: usize) -> Option<Found> {
        let (mask, takes_rule) = match source {
            Source::Generated(number) => {
                (self.column(subject, subject.name_of(member, number)?)?.mask, false)
            }
            Source::Referenced(table, number) => {
                let other = self.table(table);
                let name = other.name_of(0, number)?;
                let found = self.column(&other, name)?;
                let has_inputs = self.filter.formula(&found.mask).is_none_or(|rule| {
                    has_columns(&subject.lineage[0], &inputs_of(rule, &other.lineage[0], name))
                });
                (found.mask, found.takes_rule && has_inputs)
            }
            Source::Row(relation) => (self.any_in(relation)?, false),
        };
        Some(Found { mask, takes_rule, basis: Basis::Catalog })
    }
}
