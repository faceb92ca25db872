//! What each row of the catalog would be without the undone transactions. It writes nothing.
//!
//! A relation keeps its newest file, since an undo of its rows goes on from there. The exception is a table
//! that the transactions have rewritten, which *returns* to the file that it had before.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::model::{Lsn, Oid, Xid};

use super::objects::{self, Objects, address, relation};
use crate::past::{CatalogWrite, CatalogWrites, STATISTICS};
use crate::pg::catalog::{Catalog, oids};
use crate::pg::system_catalog::{Address, Row, relations};
use crate::pg::xlog::object_rows::{CLASSES, NAMESPACES};

/// The columns of `pg_class` that describe the relation's file.
pub const FILE_COLUMNS: [&str; 9] = [
    "relfilenode",
    "relpages",
    "reltuples",
    "relallvisible",
    "relallfrozen",
    "relfrozenxid",
    "relminmxid",
    "relispopulated",
    "reltoastrelid",
];

/// The server sets these as it likes, or they follow from other rows.
const DERIVED_COLUMNS: [&str; 10] = [
    "datfrozenxid",
    "datminmxid",
    "dathasloginevt",
    "relhasindex",
    "relhasrules",
    "relhastriggers",
    "relhassubclass",
    "indcheckxmin",
    "relchecks",
    "relnatts",
];

/// The names of the columns in which two versions of a row differ, apart from those two kinds.
pub fn changed_columns<'r>(a: &'r Row, b: &'r Row) -> impl Iterator<Item = &'r str> {
    let names = a.differences(b).map(|position| a.of.columns[position].as_str());
    names.filter(|name| !FILE_COLUMNS.contains(name) && !DERIVED_COLUMNS.contains(name))
}

/// One key of one catalog.
pub struct Entry<'w> {
    pub chain: &'w [CatalogWrite],
    pub address: Address,
    /// The row as it is, or as it was deleted.
    pub last: &'w Row,
    pub exists: bool,
    /// As the undo leaves it.
    pub target: Option<Cow<'w, Row>>,
    /// How many rows the undo inserts or, if negative, deletes. Only `pg_depend` has equal ones.
    pub copies: i32,
    /// The other transactions whose writes to it stand in the way.
    pub obstacles: BTreeSet<Xid>,
}

impl<'w> Entry<'w> {
    pub fn restored(&self) -> Option<&Row> {
        self.target.as_deref().filter(|_| self.copies > 0)
    }

    pub fn is_removed(&self) -> bool {
        self.copies < 0
    }

    /// The row as the undo leaves it, if that is not as it last was.
    pub fn altered(&self) -> Option<&Row> {
        self.target.as_deref().filter(|it| it.differences(self.last).next().is_some())
    }

    pub fn is_changed(&self) -> bool {
        self.copies != 0 || self.altered().is_some()
    }

    /// The write that deleted it, or else the last.
    pub fn last_write(&self) -> &'w CatalogWrite {
        &self.chain[self.chain.len() - 1]
    }

    fn untouched(chain: &'w [CatalogWrite]) -> Option<Self> {
        let write = chain.last()?;
        let last = write.new.as_ref().or(write.old.as_ref())?;
        let inserts = chain.iter().filter(|it| it.old.is_none()).count();
        let exists = write.new.is_some() || (!last.of.has_primary_key && 2 * inserts > chain.len());
        let target = exists.then_some(Cow::Borrowed(last));
        Some(Self {
            chain,
            address: address(last),
            last,
            exists,
            target,
            copies: 0,
            obstacles: BTreeSet::new(),
        })
    }

    fn set_target(&mut self, target: Option<Cow<'w, Row>>) {
        self.copies = i32::from(target.is_some()) - i32::from(self.exists);
        self.target = target;
    }
}

pub struct Reversal<'r, 'w> {
    pub objects: &'r Objects<'w>,
    pub subjects: &'r BTreeSet<Xid>,
    /// The tables that return, each with the write that took it from that file.
    pub returns: &'r FxHashMap<Oid, Lsn>,
    /// The addresses of the entries that the caller has not chosen.
    pub left_alone: &'r FxHashSet<Address>,
    /// Without the statistics.
    pub entries: Vec<Entry<'w>>,
    /// The entry of each object's or column's own row.
    own: FxHashMap<Address, usize>,
    /// Objects whose rows stay as they are: the temporary ones.
    ignored: FxHashSet<Address>,
}

impl<'r, 'w> Reversal<'r, 'w> {
    pub fn new(
        catalog: Catalog,
        writes: &'w CatalogWrites,
        objects: &'r Objects<'w>,
        subjects: &'r BTreeSet<Xid>,
        returns: &'r FxHashMap<Oid, Lsn>,
        left_alone: &'r FxHashSet<Address>,
    ) -> Self {
        let entries = writes.chains.iter().filter_map(|chain| Entry::untouched(chain));
        let entries =
            Vec::from_iter(entries.filter(|it| !STATISTICS.contains(&it.last.of.name.as_str())));
        let own = entries.iter().enumerate().filter(|(_, it)| objects::is_own_row(it.last));
        let own = FxHashMap::from_iter(own.map(|(nth, it)| (it.address, nth)));
        let is_temporary = |entry: &Entry| {
            let namespace = match entry.address.class {
                NAMESPACES => Some(entry.address.oid),
                CLASSES if !own.contains_key(&relation(entry.address.oid)) => {
                    catalog.class(entry.address.oid).map(|it| it.namespace)
                }
                _ => objects::namespace_of(entry.last),
            };
            namespace.is_some_and(|it| relations::is_temporary_namespace(catalog, it))
        };
        let temporary = entries.iter().filter(|it| is_temporary(it));
        let ignored = temporary.map(|it| objects.whole(it.address)).collect();
        let mut reversal = Self { objects, subjects, returns, left_alone, entries, own, ignored };
        // The other rows of a relation depend on what becomes of that.
        let order = |entry: &Entry| match entry.last.is_in("pg_class") {
            true => objects.toast(entry.address).is_some().into(),
            false => 2,
        };
        for round in 0..=2u8 {
            for nth in 0..reversal.entries.len() {
                let entry = &reversal.entries[nth];
                if order(entry) == round && reversal.is_undone(entry) {
                    let reversed = reversal.reverse(entry);
                    reversal.entries[nth] = reversed;
                }
            }
        }
        reversal
    }

    pub fn is_subject(&self, write: &CatalogWrite) -> bool {
        self.subjects.contains(&write.commit.xid)
    }

    pub fn subject_writes(
        &self,
        entry: &Entry<'w>,
    ) -> impl DoubleEndedIterator<Item = &'w CatalogWrite> {
        entry.chain.iter().filter(|it| self.is_subject(it))
    }

    /// Large objects are data. A subscription has missed a dropped table's changes, and must copy it again.
    pub fn is_undone(&self, entry: &Entry<'w>) -> bool {
        self.subject_writes(entry).next().is_some()
            && entry.address.class != oids::LargeObjectRelationId
            && (entry.exists || !entry.last.is_in("pg_subscription_rel"))
            && !self.ignored.contains(&self.objects.whole(entry.address))
            && !self.left_alone.contains(&entry.address)
    }

    pub fn entry(&self, object: Address) -> Option<&Entry<'w>> {
        self.own.get(&object).map(|&nth| &self.entries[nth])
    }

    pub fn changed(&self) -> impl Iterator<Item = &Entry<'w>> {
        self.entries.iter().filter(|it| it.is_changed())
    }

    /// Whether the object is there after the undo, as far as the writes tell.
    pub fn outlasts(&self, object: Address) -> bool {
        self.entry(object).is_none_or(|it| it.target.is_some())
    }

    fn reverse(&self, entry: &Entry<'w>) -> Entry<'w> {
        let mut reversed =
            Entry { target: entry.target.clone(), obstacles: BTreeSet::new(), ..*entry };
        match self.objects.toast(entry.address).and_then(|toast| self.toast_row_stays(entry, toast))
        {
            Some(stays) => reversed.set_target(stays.then_some(Cow::Borrowed(entry.last))),
            None if entry.last.of.has_primary_key => self.take_back(&mut reversed),
            None => {
                let sign = |write: &CatalogWrite| if write.new.is_some() { -1 } else { 1 };
                reversed.copies = self.subject_writes(entry).map(sign).sum();
                if reversed.copies != 0 {
                    reversed.target = (reversed.copies > 0).then_some(Cow::Borrowed(entry.last));
                }
                if !entry.exists {
                    reversed.copies = reversed.copies.max(0);
                }
            }
        }
        reversed
    }

    /// A TOAST table goes with its table's file, whoever has made it. `None` for an older one that is needed.
    fn toast_row_stays(&self, entry: &Entry<'w>, toast: Oid) -> Option<bool> {
        let table = self.entry(self.objects.whole(entry.address))?;
        if table.target.as_ref().is_none_or(|it| it.number("reltoastrelid") != toast) {
            return Some(false);
        }
        let own = self.entry(relation(toast))?;
        let is_new = self.subject_writes(own).next().is_some_and(|it| it.old.is_none());
        let is_of_table = [0, toast, table.address.oid].contains(&entry.last.number("refobjid"));
        is_new.then_some(entry.exists || (!own.exists && is_of_table))
    }

    /// Goes through the writes from the last to the first.
    fn take_back(&self, entry: &mut Entry<'w>) {
        let mut state = entry.target.take();
        let mut later: Vec<&CatalogWrite> = vec![];
        // Those that deleted a row which a subject had altered. They are no obstacle if one had also made it.
        let mut deleters = BTreeSet::new();
        for write in entry.chain.iter().rev() {
            if !self.is_subject(write) {
                let versions = write.old.as_ref().zip(write.new.as_ref());
                later.extend(
                    versions
                        .is_none_or(|(a, b)| changed_columns(a, b).next().is_some())
                        .then_some(write),
                );
                continue;
            }
            let writers = later.iter().map(|it| it.commit.xid);
            match (&write.old, &write.new, &mut state) {
                (Some(old), None, _) => {
                    entry.obstacles.extend(writers.filter(|_| state.is_some()));
                    state = Some(Cow::Borrowed(old));
                }
                (None, _, None) => deleters.clear(),
                (None, Some(new), Some(now)) => {
                    let keeps_column = self.keeps_place(entry);
                    if keeps_column && now.flag("attisdropped") {
                        continue;
                    }
                    entry
                        .obstacles
                        .extend(writers.filter(|_| changed_columns(new, now).next().is_some()));
                    if keeps_column { now.to_mut().mark_dropped() } else { state = None }
                }
                (Some(old), Some(new), None) => {
                    deleters.extend(writers.filter(|_| changed_columns(old, new).next().is_some()));
                }
                (Some(old), Some(new), Some(now)) => {
                    if !take_back_update(old, new, now.to_mut()) {
                        entry.obstacles.extend(writers);
                    }
                }
                (None, None, _) => {}
            }
        }
        entry.obstacles.append(&mut deleters);
        let left_at = self.returns.get(&entry.address.oid).filter(|_| entry.last.is_in("pg_class"));
        let before =
            entry.chain.iter().find(|it| Some(&it.lsn) == left_at).and_then(|it| it.old.as_ref());
        if let Some((now, before)) = state.as_mut().zip(before) {
            let positions = FILE_COLUMNS.iter().filter_map(|it| before.of.position(it));
            positions.for_each(|position| now.to_mut().copy_from(before, position));
        }
        entry.set_target(state);
    }

    /// Stored rows may have an added column, so it can only become a dropped one.
    fn keeps_place(&self, entry: &Entry) -> bool {
        let oid = entry.address.oid;
        entry.last.is_in("pg_attribute")
            && self.outlasts(relation(oid))
            && self.objects.kind(oid) != b'v'
    }
}

/// Returns false if a column that it restores has been written since.
fn take_back_update(old: &Row, new: &Row, now: &mut Row) -> bool {
    let mut is_as_left = true;
    for position in changed_columns(old, new).filter_map(|it| old.of.position(it)) {
        is_as_left &= now.at(position) == new.at(position);
        now.copy_from(old, position);
    }
    let counters =
        ["relchecks"].into_iter().chain((old.letter("relkind") == b'v').then_some("relnatts"));
    for counter in counters {
        let growth = new.number(counter).wrapping_sub(old.number(counter));
        now.set_number(counter, now.number(counter).wrapping_sub(growth));
    }
    is_as_left
}
