//! Follows the decoded catalog for the lists of tables and columns.
//!
//! A name must be seen before it changes, even if no row is written under it. So every table that
//! an entry names is examined once, and again whenever the server invalidates it.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::filter::copies::{NamedCopy, Rulings};
use walgate_core::filter::pins::{ColumnOption, Formulas, Mask, Pins, StoredPins, WHOLE_TABLE};
use walgate_core::filter::tables::{Member, TABLE_LISTS, TableFilter};
use walgate_core::model::{Lsn, Oid, TableName};
use walgate_core::options::Masks;
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::pins::PinJournal;
use walgate_core::user_text::{quoted, quoted_bytes};

use super::copies::Copies;
use super::existence::Unconfirmed;
use super::table_lookup::{self, Position};
use crate::pg::backend::report;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::invalidation::Stale;

/// What the lists make of a table.
#[derive(Default)]
pub struct Verdict {
    pub lineage: Vec<Member>,
    /// Whether its rows go by the name of its top-level table.
    pub goes_by_root: bool,
    pub is_kept: bool,
    pub left_out: Vec<Vec<u8>>,
    pub formulas: Formulas,
    /// The mask that leaves all of it out.
    pub excluded_by: Option<Mask>,
    /// Each column that is left out or replaced.
    pub masked: Vec<(Vec<u8>, Mask)>,
    /// What is masked as a copy.
    pub followed: Vec<NamedCopy>,
    /// The likely copies, at which its rows are held.
    pub suspects: Vec<NamedCopy>,
    /// The relations beyond its lineage on which this depends.
    pub sources: Vec<Oid>,
}

impl Verdict {
    pub fn mask_of(&self, column: &[u8]) -> Option<&Mask> {
        self.masked.iter().find(|it| it.0 == column).map(|it| &it.1)
    }

    /// The lowest number that a copy or a suspect has in the table itself.
    pub fn first_copy(&self) -> Option<i16> {
        let columns = &self.lineage.first()?.columns;
        let number = |copy: &NamedCopy| match &copy.column {
            Some(name) => columns.iter().find(|it| it.1 == *name).map(|it| it.0),
            None => Some(WHOLE_TABLE),
        };
        self.followed.iter().chain(&self.suspects).filter_map(number).min()
    }
}

pub struct Renames {
    stored: Vec<StoredPins>,
    /// `None` unless a list has pins.
    journal: Option<PinJournal>,
    pins: Pins,
    copies: Copies,
    /// The tables that are sent and have a suspect.
    suspected: FxHashSet<Oid>,
    /// The ancestors that the current transaction goes on to give a table.
    later_parents: FxHashMap<Oid, Vec<Member>>,
    /// The next position at which a list was stored, and earlier pins end.
    expiry: Option<Lsn>,
    /// Each table that a list of tables matches, with its name and with which lists do.
    listed: FxHashMap<Oid, (TableName, [bool; 4])>,
    /// The tables to examine. `None` stands for all.
    unexamined: Option<BTreeSet<Oid>>,
    /// `Some` until the catalog has first been looked through.
    unconfirmed: Option<Vec<Unconfirmed>>,
    /// `None` if there are to be no warnings of pins.
    warned: Option<FxHashSet<String>>,
}

impl Renames {
    pub fn new(
        stored: Vec<StoredPins>,
        rulings: Rulings,
        mut journal: Option<PinJournal>,
        unconfirmed: Vec<Unconfirmed>,
    ) -> Self {
        journal.iter_mut().for_each(|journal| record(journal, &stored));
        Self {
            unconfirmed: Some(unconfirmed),
            stored,
            copies: Copies::new(rulings, journal.as_ref()),
            suspected: FxHashSet::default(),
            later_parents: FxHashMap::default(),
            journal,
            pins: Pins::default(),
            // The first position that is decoded brings the pins into force.
            expiry: Some(Lsn(0)),
            listed: FxHashMap::default(),
            unexamined: None,
            warned: Some(FxHashSet::default()),
        }
    }

    pub fn without_warnings(self) -> Self {
        Self { warned: None, ..self }
    }

    /// For masks that have changed while the reader runs. The pins that it has stay for the rest of the
    /// transaction, which may have found some of them.
    pub fn adopt(&mut self, masks: Masks, directory: &SlotDirectory, at: Position) -> Result<()> {
        let mut journal = self.journal.take().map_or_else(|| PinJournal::open(directory), Ok)?;
        record(&mut journal, &masks.pins);
        self.copies.read(&journal);
        self.copies.adopt(masks.rulings);
        self.suspected.clear();
        (self.stored, self.journal) = (masks.pins, Some(journal));
        let earlier = std::mem::take(&mut self.pins);
        self.expiry = Some(Lsn(0));
        self.renew_pins(at);
        self.pins.merge(earlier);
        self.expiry = Some(Lsn(at.lsn.0 + 1));
        Ok(())
    }

    #[inline]
    pub fn has_suspects(&self) -> bool {
        !self.suspected.is_empty()
    }

    pub fn last_older_column(&self, table: Oid) -> Option<i16> {
        self.copies.last_older_column(table)
    }

    pub fn foresee_parents(&mut self, table: Oid, parents: Vec<Member>) {
        self.later_parents.insert(table, parents);
    }

    pub fn note(&mut self, stale: &Stale) {
        self.unexamined.take_if(|_| stale.any_relation);
        self.unexamined.iter_mut().for_each(|tables| tables.extend(&stale.relations));
    }

    /// Brings the pins for the current position into force. Returns whether they have changed.
    pub fn renew_pins(&mut self, Position { lsn: position, .. }: Position) -> bool {
        if self.expiry.is_none_or(|expiry| position < expiry) {
            return false;
        }
        self.pins = Pins::stored(&self.stored, position);
        for (pin, found_at) in self.journal.iter().flat_map(PinJournal::pins) {
            let ends_it = |list: &StoredPins| {
                list.option == pin.option && found_at < list.stored_at && list.stored_at <= position
            };
            if found_at < position && !self.stored.iter().any(ends_it) {
                self.pins.add(pin.clone());
            }
        }
        let ends = |list: &StoredPins| {
            list.renamed.iter().map(|it| it.1).chain([list.stored_at]).collect::<Vec<_>>()
        };
        self.expiry = self.stored.iter().flat_map(ends).filter(|&end| end > position).min();
        self.unexamined = None;
        true
    }

    /// Examines what may have changed. At a commit, `committed` has the relations that it changes.
    pub fn catch_up(
        &mut self,
        catalog: Catalog,
        filter: &TableFilter,
        at: Position,
        committed: Option<&[Oid]>,
    ) -> Result<()> {
        let mut tables = self.unexamined.clone().unwrap_or_else(|| {
            let mut named = table_lookup::named_tables(catalog, filter);
            named.extend(self.pins.tables().chain(self.listed.keys().copied()));
            let older = filter.has_masks().then(|| self.copies.survey(catalog, filter, &mut named));
            if let (Some(journal), Some(older)) = (&mut self.journal, older.flatten()) {
                journal.add_older(older);
            }
            named.extend(&self.suspected);
            named
        });
        let changed: BTreeSet<Oid> = committed.into_iter().flatten().copied().collect();
        tables.extend(&changed);
        // Names are compared only from commit to commit. In between, each open transaction has its own.
        let compares_names = committed.is_some() || self.unconfirmed.is_some();
        if committed.is_some() {
            self.later_parents.clear();
        }
        let (present, gone): (Vec<_>, Vec<_>) =
            tables.iter().partition(|&&it| catalog.is_table(it));
        for table in gone.into_iter().filter(|table| changed.contains(table)) {
            self.forget(table, at);
        }
        let originals = self.copies.count_originals();
        for &table in &present {
            self.examine(catalog, filter, table, at, compares_names);
        }
        // A copy may have been examined before its original.
        if self.copies.count_originals() != originals {
            for table in self.copies.newer_tables(catalog) {
                self.examine(catalog, filter, table, at, false);
            }
        }
        // Only now, because the abort of a streamed transaction can end any lookup, and not the stream.
        self.unexamined = Some(BTreeSet::new());
        for Unconfirmed { option, entry, error } in self.unconfirmed.take().into_iter().flatten() {
            self.pins.has_entry(option, &entry).then_some(()).ok_or(error)?;
        }
        self.save(at)
    }

    /// `None` if there is no such table.
    pub fn judge(
        &mut self,
        catalog: Catalog,
        filter: &TableFilter,
        table: Oid,
        at: Position,
    ) -> Result<Option<Verdict>> {
        let verdict = self.examine(catalog, filter, table, at, false);
        self.save(at).map(|()| verdict)
    }

    fn examine(
        &mut self,
        catalog: Catalog,
        filter: &TableFilter,
        table: Oid,
        at: Position,
        compares_names: bool,
    ) -> Option<Verdict> {
        let lineage = table_lookup::lineage(catalog, filter, table);
        let is_partition = lineage.len() > 1 && catalog.is_partition(table);
        let goes_by_root = filter.partition_root && is_partition;
        let name = &lineage.first()?.name;
        let sent_as = if goes_by_root { &lineage.last()?.name } else { name };
        let lists = filter.lists_matching(&lineage, sent_as);
        if compares_names {
            self.follow_table_lists(table, name, lists);
        }

        let later_parents = self.later_parents.get(&table).into_iter().flatten();
        let family = Vec::from_iter(lineage.iter().chain(later_parents).cloned());
        let mut columns = self.pins.judge(filter, &family);
        let copies = self.copies.follow(catalog, (filter, &self.pins), &family, &mut columns);
        for copy in copies.newly_shown {
            self.journal.iter_mut().for_each(|journal| journal.add_copy(copy.clone(), at.lsn));
        }
        for pin in columns.new_pins {
            self.journal.iter_mut().for_each(|journal| journal.add(pin.clone(), at.lsn));
            self.pins.add(pin);
        }
        // A partition's renames are those of its top-level table, which has its own warning.
        if !is_partition {
            for (option, entry, column) in columns.renamed {
                if option == ColumnOption::ExcludeTables && columns.excluded_by.is_none() {
                    continue;
                }
                // A list that was stored later has the later names, and is right to.
                if !self.stored.iter().any(|list| list.option == option && at.lsn < list.stored_at)
                {
                    self.warn_of_pin(option, &entry, name, column.as_deref());
                }
            }
        }
        let is_kept = filter.keeps(lists) && columns.excluded_by.is_none();
        // Only a commit clears a table, since an open transaction may see an older catalog.
        if is_kept && !copies.suspects.is_empty() {
            self.suspected.insert(table);
        } else if compares_names {
            self.suspected.remove(&table);
        }
        Some(Verdict {
            lineage,
            goes_by_root,
            is_kept,
            left_out: columns.left_out,
            formulas: columns.formulas,
            excluded_by: columns.excluded_by,
            masked: columns.masked,
            followed: copies.followed,
            suspects: copies.suspects,
            sources: copies.sources,
        })
    }

    fn follow_table_lists(&mut self, table: Oid, name: &TableName, lists: [bool; 4]) {
        let earlier = match lists.contains(&true) {
            true => self.listed.insert(table, (name.clone(), lists)),
            false => self.listed.remove(&table),
        };
        let Some((old_name, old_lists)) = earlier.filter(|(old_name, _)| old_name != name) else {
            return;
        };
        for (at, option) in TABLE_LISTS.into_iter().enumerate() {
            if old_lists[at] && !lists[at] && option != ColumnOption::ExcludeTables.as_str() {
                report::warning(
                    &format!(
                        "table {old_name} was renamed to {name}, which option \"{option}\" does not match"
                    ),
                    Some(
                        "A list of tables goes by name. Add the new name if it should still apply.",
                    ),
                );
            }
        }
    }

    fn warn_of_pin(
        &mut self,
        option: ColumnOption,
        entry: &str,
        table: &TableName,
        column: Option<&[u8]>,
    ) {
        let place =
            column.map_or(String::new(), |name| format!("column {} of ", quoted_bytes(name)));
        let message = format!(
            "option \"{}\": {} does not match {place}table {table} by name, but still applies to it",
            option.as_str(),
            quoted(entry),
        );
        if self.warned.as_mut().is_some_and(|warned| warned.insert(message.clone())) {
            let hint = "Put the present name in the list, and store that with walgate.configure.";
            report::warning(&message, Some(hint));
        }
    }

    /// For a table that the transaction which is committing has dropped.
    fn forget(&mut self, table: Oid, at: Position) {
        self.listed.remove(&table);
        self.suspected.remove(&table);
        let has_lines = self.pins.forget(table) | self.copies.forget(table);
        if let Some(journal) = self.journal.as_mut().filter(|_| has_lines) {
            journal.note_drop(table, at.lsn);
        }
    }

    fn save(&mut self, at: Position) -> Result<()> {
        self.journal.as_mut().map_or(Ok(()), |journal| journal.save(at.restart_lsn))
    }
}

/// A client that gives the same entry then keeps these pins if the stored list is reset.
fn record(journal: &mut PinJournal, stored: &[StoredPins]) {
    for list in stored {
        list.pins.iter().for_each(|pin| journal.add(pin.clone(), list.stored_at));
    }
}
