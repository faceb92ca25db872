//! Follows the decoded catalog for the lists of tables and columns.
//!
//! A name must be seen before it changes, even if no row is written under it. So every table that
//! an entry names is examined once, and again whenever the server invalidates it.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::Result;
use crate::filter::pins::{ColumnOption, Pins, StoredPins};
use crate::filter::survey;
use crate::filter::tables::{Member, TABLE_LISTS, TableFilter};
use crate::model::{Lsn, Oid, TableName};
use crate::pg::context::Context;
use crate::pg::invalidation::Stale;
use crate::pg::{catalog, report};
use crate::store::pins::PinJournal;
use crate::user_text::{quoted, quoted_bytes};

/// What the lists make of a table.
pub struct Verdict {
    pub lineage: Vec<Member>,
    /// Whether its rows go by the name of its top-level table.
    pub goes_by_root: bool,
    pub is_kept: bool,
    pub left_out: Vec<Vec<u8>>,
}

pub struct Renames {
    context: Context,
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
    warned: FxHashSet<String>,
}

impl Renames {
    pub fn new(context: Context, stored: Vec<StoredPins>, journal: Option<PinJournal>) -> Self {
        Self {
            context,
            stored,
            journal,
            pins: Pins::default(),
            // The first position that is decoded brings the pins into force.
            expiry: Some(Lsn(0)),
            listed: FxHashMap::default(),
            unexamined: None,
            warned: FxHashSet::default(),
        }
    }

    pub fn note(&mut self, stale: &Stale) {
        self.unexamined.take_if(|_| stale.any_relation);
        self.unexamined.iter_mut().for_each(|tables| tables.extend(&stale.relations));
    }

    /// Brings the pins for the current position into force. Returns whether they have changed.
    pub fn renew_pins(&mut self) -> bool {
        let position = self.context.record_lsn();
        if self.expiry.is_none_or(|expiry| position < expiry) {
            return false;
        }
        self.pins = Pins::stored(&self.stored);
        for (pin, found_at) in self.journal.iter().flat_map(PinJournal::pins) {
            let ends_it = |list: &StoredPins| {
                list.option == pin.option && found_at < list.stored_at && list.stored_at <= position
            };
            if found_at < position && !self.stored.iter().any(ends_it) {
                self.pins.add(pin.clone());
            }
        }
        self.expiry =
            self.stored.iter().map(|list| list.stored_at).filter(|&at| at > position).min();
        self.unexamined = None;
        true
    }

    /// Examines what has changed. `is_commit` says that the catalog is seen as of a commit, where a
    /// table that is missing has been dropped.
    pub fn catch_up(&mut self, filter: &TableFilter, has_ddl: bool, is_commit: bool) -> Result<()> {
        // A list of tables only warns, which is not worth a scan before there is any DDL.
        if !has_ddl && self.journal.is_none() {
            return Ok(());
        }
        let tables = self.unexamined.replace(BTreeSet::new()).unwrap_or_else(|| {
            let mut named = survey::named_tables(filter);
            named.extend(self.pins.tables().chain(self.listed.keys().copied()));
            named
        });
        for table in tables {
            if catalog::is_table(table) {
                self.examine(filter, table);
            } else if is_commit {
                self.forget(table);
            }
        }
        self.save()
    }

    pub fn judge(&mut self, filter: &TableFilter, table: Oid) -> Result<Option<Verdict>> {
        let verdict = self.examine(filter, table);
        self.save().map(|()| verdict)
    }

    /// `None` if there is no such table.
    fn examine(&mut self, filter: &TableFilter, table: Oid) -> Option<Verdict> {
        let lineage = survey::lineage(filter, table);
        let goes_by_root = filter.partition_root && catalog::is_partition(table);
        let name = &lineage.first()?.name;
        let sent_as = if goes_by_root { &lineage.last()?.name } else { name };
        let lists = filter.lists_matching(&lineage, sent_as);
        self.follow_table_lists(table, name, lists);

        let columns = self.pins.judge(filter, &lineage);
        for pin in columns.new_pins {
            let position = self.context.record_lsn();
            self.journal.iter_mut().for_each(|journal| journal.add(pin.clone(), position));
            self.pins.add(pin);
        }
        // A partition's renames are those of its top-level table, which has its own warning.
        if lineage.len() == 1 || !catalog::is_partition(table) {
            for (option, entry, column) in columns.renamed {
                self.warn_of_pin(option, entry, name, column.as_deref());
            }
        }
        let (is_kept, left_out) = (filter.keeps(lists), columns.left_out);
        Some(Verdict { lineage, goes_by_root, is_kept, left_out })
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
        if self.warned.insert(message.clone()) {
            let hint = "Put the present name in the list, and store that with walgate.configure.";
            report::warning(&message, Some(hint));
        }
    }

    fn forget(&mut self, table: Oid) {
        self.listed.remove(&table);
        // A stored pin can be to a table that the stream has yet to see created.
        let mut stored = self.stored.iter().flat_map(|list| list.pins.iter().chain(&list.dropped));
        if let Some(journal) = &mut self.journal
            && stored.all(|pin| pin.table != table)
            && self.pins.forget(table)
        {
            journal.note_drop(table, self.context.record_lsn());
        }
    }

    fn save(&mut self) -> Result<()> {
        self.journal.as_mut().map_or(Ok(()), |journal| journal.save(self.context.restart_lsn()))
    }
}
