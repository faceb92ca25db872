//! Follows the decoded catalog for the lists of tables and columns.
//!
//! A name must be seen before it changes, even if no row is written under it. So every table that
//! an entry names is examined once, and again whenever the server invalidates it.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::filter::pins::{ColumnOption, Formulas, Pins, StoredPins};
use walgate_core::filter::tables::{Member, TABLE_LISTS, TableFilter};
use walgate_core::model::{Lsn, Oid, TableName};
use walgate_core::store::pins::PinJournal;
use walgate_core::user_text::{quoted, quoted_bytes};

use super::existence::Unconfirmed;
use super::table_lookup::{self, Position};
use crate::pg::backend::report;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::invalidation::Stale;

/// What the lists make of a table.
pub struct Verdict {
    pub lineage: Vec<Member>,
    /// Whether its rows go by the name of its top-level table.
    pub goes_by_root: bool,
    pub is_kept: bool,
    pub left_out: Vec<Vec<u8>>,
    pub formulas: Formulas,
}

pub struct Renames {
    stored: Vec<StoredPins>,
    /// `None` unless there is a list of columns.
    journal: Option<PinJournal>,
    pins: Pins,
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
        mut journal: Option<PinJournal>,
        unconfirmed: Vec<Unconfirmed>,
    ) -> Self {
        // A client that gives the same entry then keeps these pins if the stored list is reset.
        if let Some(journal) = &mut journal {
            for list in &stored {
                list.pins.iter().for_each(|pin| journal.add(pin.clone(), list.stored_at));
            }
        }
        Self {
            unconfirmed: Some(unconfirmed),
            stored,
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
        let mut tables = self.unexamined.replace(BTreeSet::new()).unwrap_or_else(|| {
            let mut named = table_lookup::named_tables(catalog, filter);
            named.extend(self.pins.tables().chain(self.listed.keys().copied()));
            named
        });
        let changed: BTreeSet<Oid> = committed.into_iter().flatten().copied().collect();
        tables.extend(&changed);
        // Names are compared only from commit to commit. In between, each open transaction has its own.
        let compares_names = committed.is_some() || self.unconfirmed.is_some();
        for table in tables {
            if catalog.is_table(table) {
                self.examine(catalog, filter, table, at, compares_names);
            } else if changed.contains(&table) {
                self.forget(table, at);
            }
        }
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

        let columns = self.pins.judge(filter, &lineage);
        for pin in columns.new_pins {
            self.journal.iter_mut().for_each(|journal| journal.add(pin.clone(), at.lsn));
            self.pins.add(pin);
        }
        // A partition's renames are those of its top-level table, which has its own warning.
        if !is_partition {
            for (option, entry, column) in columns.renamed {
                // A list that was stored later has the later names, and is right to.
                if !self.stored.iter().any(|list| list.option == option && at.lsn < list.stored_at)
                {
                    self.warn_of_pin(option, entry, name, column.as_deref());
                }
            }
        }
        let is_kept = filter.keeps(lists);
        let left_out = columns.left_out;
        Some(Verdict { lineage, goes_by_root, is_kept, left_out, formulas: columns.formulas })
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
            if old_lists[at] && !lists[at] {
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
        if let Some(journal) = self.journal.as_mut().filter(|_| self.pins.forget(table)) {
            journal.note_drop(table, at.lsn);
        }
    }

    fn save(&mut self, at: Position) -> Result<()> {
        self.journal.as_mut().map_or(Ok(()), |journal| journal.save(at.restart_lsn))
    }
}
