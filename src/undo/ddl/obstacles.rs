//! The later DDL that stands in the way of an undo.
//!
//! While an object was gone, the server could not protect it. So a later change is harmless only if the
//! server would have allowed it with the object there, and would have left the object as it was.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Xid};

use super::footprint::{Footprint, Lookup, TYPE_COLUMNS};
use super::losses::names;
use super::objects::{self, is_own_row, references, relation};
use super::reversal::{Entry, Reversal, changed_columns};
use crate::past::CatalogWrite;
use crate::pg::system_catalog::{Address, Row};

/// The columns of `pg_class` that none of a relation's parts, parents or children depends on.
const OWN_CLASS_COLUMNS: [&str; 6] =
    ["relname", "relacl", "reloptions", "relrowsecurity", "relforcerowsecurity", "reltablespace"];
/// Likewise, of `pg_attribute`.
const OWN_ATTRIBUTE_COLUMNS: [&str; 5] =
    ["attacl", "attoptions", "attstattarget", "atthasmissing", "attmissingval"];

pub struct Obstacle {
    pub object: Address,
    /// Such as `the name of table "t" has been taken`.
    pub reason: String,
    /// The transactions that would have to be undone too. It is empty if they are not known.
    pub xids: BTreeSet<Xid>,
}

/// What a run of other transactions has done to a row, between two of the undone ones.
struct Later<'w> {
    writes: &'w [CatalogWrite],
    before: Option<&'w Row>,
    after: Option<&'w Row>,
    lsn: Lsn,
}

impl Later<'_> {
    /// Whether it has made or deleted the row, or changed a column that `counts`.
    fn changes(&self, counts: impl Fn(&str) -> bool) -> bool {
        match (self.before, self.after) {
            (Some(before), Some(after)) => changed_columns(before, after).any(counts),
            (before, after) => before.or(after).is_some(),
        }
    }

    fn alters(&self, counts: impl Fn(&str) -> bool) -> bool {
        self.before.is_some() && self.after.is_some() && self.changes(counts)
    }

    fn is_insert(&self) -> bool {
        self.before.is_none() && self.after.is_some()
    }
}

struct Search<'s, 'r, 'w> {
    reversal: &'s Reversal<'r, 'w>,
    footprint: &'s Footprint,
    found: Vec<Obstacle>,
}

/// The likeliest cause comes first.
pub fn find(lookup: &Lookup, footprint: &Footprint) -> Result<Vec<Obstacle>> {
    let reversal = lookup.reversal;
    let mut search = Search { reversal, footprint, found: vec![] };
    search.taken_names();
    search.missing_objects(lookup)?;
    let commits = reversal.entries.iter().flat_map(|it| reversal.subject_writes(it));
    let commits = BTreeSet::from_iter(commits.map(|it| it.commit.lsn));
    for entry in &reversal.entries {
        if !entry.obstacles.is_empty() {
            search.add("", entry.address, "has been changed since", entry.obstacles.clone());
        }
        if entry.altered().is_some_and(is_impossible_identity) {
            search.add("", entry.address, "has been changed since", writers(reversal, entry.chain));
        }
        search.dependents(entry);
        let epoch = |write: &CatalogWrite| {
            (reversal.is_subject(write), commits.range(..write.commit.lsn).next_back())
        };
        for writes in entry.chain.chunk_by(|a, b| epoch(a) == epoch(b)) {
            let (first, last) = (&writes[0], &writes[writes.len() - 1]);
            let later = Later {
                writes,
                before: first.old.as_ref(),
                after: last.new.as_ref(),
                lsn: last.commit.lsn,
            };
            if !reversal.is_subject(first) && search.is_harmful(entry, &later) {
                search.add("", entry.address, "has been changed since", writers(reversal, writes));
            }
        }
    }
    Ok(search.found)
}

/// The undo and a later change may each be valid, and together give a column that the server forbids.
fn is_impossible_identity(column: &Row) -> bool {
    column.flag("attidentity") && (column.flag("atthasdef") || !column.flag("attnotnull"))
}

fn is_unproven_not_null(constraint: &Row) -> bool {
    constraint.letter("contype") == b'n' && !constraint.flag("convalidated")
}

/// The other transactions among these that have done more than give a relation another file.
fn writers(reversal: &Reversal, writes: &[CatalogWrite]) -> BTreeSet<Xid> {
    let is_upkeep = |write: &CatalogWrite| {
        write.old.as_ref().zip(write.new.as_ref()).is_some_and(|(old, new)| {
            changed_columns(old, new).next().is_none()
                && old.get("reltoastrelid") == new.get("reltoastrelid")
        })
    };
    let others = writes.iter().filter(|it| !reversal.is_subject(it) && !is_upkeep(it));
    others.map(|it| it.commit.xid).collect()
}

impl Search<'_, '_, '_> {
    fn add(&mut self, before: &str, object: Address, after: &str, xids: BTreeSet<Xid>) {
        let reason = format!("{before}{} {after}", self.reversal.objects.describe(object));
        self.found.push(Obstacle { object, reason, xids });
    }

    /// Whatever has taken a name has been written since, and so has an entry.
    fn taken_names(&mut self) {
        let reversal = self.reversal;
        let mut holders = FxHashMap::<_, &Entry>::default();
        let mut clashes = vec![];
        for entry in &reversal.entries {
            let Some(row) = &entry.target else { continue };
            for name in names(row).chain(sole_roles(row)) {
                let other = holders.insert(name, entry);
                clashes.extend(
                    other.filter(|it| it.is_changed() || entry.is_changed()).map(|it| [it, entry]),
                );
            }
        }
        // A table explains more than its type, its index or its columns do.
        clashes.sort_by_key(|[first, _]| reversal.objects.whole(first.address) != first.address);
        for [first, second] in clashes {
            let xids = [first, second].map(|it| {
                if it.is_changed() { BTreeSet::new() } else { writers(reversal, it.chain) }
            });
            let mut xids = &xids[0] | &xids[1];
            if xids.is_empty() {
                xids = &writers(reversal, first.chain) | &writers(reversal, second.chain);
            }
            let restored = if first.is_changed() { first } else { second };
            self.add("the name or place of ", restored.address, "has been taken", xids);
        }
    }

    fn missing_objects(&mut self, lookup: &Lookup) -> Result<()> {
        for object in BTreeSet::from_iter(self.footprint.needed.objects()) {
            let entry = self.reversal.entry(object);
            let is_there = match entry {
                Some(entry) => entry.target.as_ref().is_some_and(|it| !it.flag("attisdropped")),
                None => lookup.row(object)?.is_some_and(|it| !it.flag("attisdropped")),
            };
            // What needs an object that the undo removes is found as its dependent.
            if !is_there && !self.footprint.gone.contains(&object) {
                let xids = entry.map(|it| writers(self.reversal, it.chain)).unwrap_or_default();
                self.add("", object, "is needed, and has been dropped since", xids);
            }
        }
        Ok(())
    }

    fn dependents(&mut self, entry: &Entry) {
        let Some(row) = &entry.target else { return };
        let Footprint { gone, retyped, .. } = self.footprint;
        let made_at =
            entry.chain.iter().rfind(|it| it.old.is_none() && !self.reversal.is_subject(it));
        let is_note =
            ["pg_description", "pg_shdepend", "pg_seclabel"].iter().any(|it| row.is_in(it));
        let is_lost = |it: &Address| {
            gone.contains(it)
                || gone.contains(&Address { column: 0, ..*it })
                || (!is_note && made_at.is_some_and(|write| retyped.covers(*it, write.commit.lsn)))
        };
        if let Some(object) = references(row).into_iter().find(is_lost) {
            let after = format!("has come to depend on {}", self.reversal.objects.describe(object));
            self.add("", entry.address, &after, writers(self.reversal, entry.chain));
        }
    }

    /// Whether a later change to a column holds for the rows in the file that its table returns to.
    fn suits_older_file(&self, entry: &Entry, later: &Later) -> bool {
        let (true, Some(column)) = (later.is_insert(), &entry.target) else {
            return !later.changes(|it| it != "attname" && !OWN_ATTRIBUTE_COLUMNS.contains(&it));
        };
        // Those rows get an added column's missing value, which a copy of the table clears.
        let mut versions = entry.chain.iter().filter_map(|it| it.new.as_ref());
        let has_value = column.flag("atthasmissing")
            || !(column.flag("attnotnull") || versions.any(|it| it.flag("atthasmissing")));
        let loses_toast = self.reversal.entry(relation(entry.address.oid)).is_some_and(|table| {
            table.last.flag("reltoastrelid")
                && table.target.as_ref().is_some_and(|it| !it.flag("reltoastrelid"))
        });
        has_value
            && !(column.flag("attgenerated") || column.flag("attidentity"))
            && (!loses_toast || column.letter("attstorage") == b'p')
    }

    fn is_harmful(&self, entry: &Entry, later: &Later) -> bool {
        let Footprint { needed, not_null, altered, linked, returning, stored, .. } = self.footprint;
        let (row, own, lsn) = (entry.last, entry.address, later.lsn);
        let whole = self.reversal.objects.whole(own);
        // An oid can be given out again.
        let is_replaced = later.writes.iter().any(|it| it.new.is_none()) && later.alters(|_| true);
        if is_own_row(row) && is_replaced && needed.covers(own, lsn) {
            return true;
        }
        // A later change to an object that is gone, and stays so, does no harm.
        if !self.reversal.outlasts(whole) {
            return false;
        }
        let is_linked = linked.covers(whole, lsn);
        let is_returning = returning.covers(whole, lsn);
        let is_owner = is_linked || altered.covers(whole, lsn);
        let is_retyped = later.alters(|it| TYPE_COLUMNS.contains(&it) || it == "attgenerated");
        match row.of.name.as_str() {
            "pg_class" if own == whole => {
                let has_other = |column| {
                    later
                        .before
                        .zip(later.after)
                        .is_some_and(|(a, b)| a.get(column) != b.get(column))
                };
                (is_owner && later.alters(|it| !OWN_CLASS_COLUMNS.contains(&it)))
                    || (is_returning && (has_other("reltoastrelid") || has_other("reltablespace")))
            }
            "pg_attribute" if own.oid == whole.oid => {
                let is_freed = later.alters(|it| it == "attnotnull");
                let is_converted =
                    is_retyped && later.after.is_some_and(|it| !it.flag("attisdropped"));
                (is_retyped && needed.covers(own, lsn))
                    || (is_freed && not_null.covers(own, lsn))
                    || (is_converted && stored.covers(whole, lsn))
                    || (is_linked && later.changes(|it| !OWN_ATTRIBUTE_COLUMNS.contains(&it)))
                    || (is_returning && !self.suits_older_file(entry, later))
            }
            "pg_inherits" if own == whole => {
                let parent = self.reversal.objects.whole(relation(row.number("inhparent")));
                let gains_child =
                    later.is_insert() && entry.target.is_some() && altered.covers(parent, lsn);
                gains_child || (is_owner && later.changes(|_| true))
            }
            "pg_constraint" if row.flag("contypid") => {
                later.is_insert() && stored.covers(objects::ty(row.number("contypid")), lsn)
            }
            // From 18, a column can be marked NOT NULL and still have nulls.
            "pg_constraint"
                if entry.target.as_ref().is_some_and(|it| is_unproven_not_null(it))
                    && references(row)
                        .iter()
                        .any(|&it| it.column > 0 && not_null.covers(it, lsn)) =>
            {
                true
            }
            "pg_constraint" | "pg_index" | "pg_trigger" => {
                is_linked && later.changes(|it| !it.ends_with("name"))
            }
            "pg_type" => stored.covers(own, lsn) && later.alters(|it| it == "typnotnull"),
            _ => false,
        }
    }
}

/// What only one row may be, though no unique index says so.
fn sole_roles(row: &Row) -> impl Iterator<Item = (u32, usize, Vec<u8>)> {
    const ROLES: [(&str, &[&str]); 4] = [
        ("indisprimary", &["indrelid"]),
        ("indisclustered", &["indrelid"]),
        ("indisreplident", &["indrelid"]),
        ("opcdefault", &["opcmethod", "opcintype"]),
    ];
    let held = ROLES.into_iter().filter(|(flag, _)| row.flag(flag));
    let not_null = (row.letter("contype") == b'n')
        .then_some(("contype", &["conrelid", "contypid", "conkey"][..]));
    held.chain(not_null).map(|(flag, columns)| {
        let positions = Vec::from_iter(columns.iter().filter_map(|it| row.of.position(it)));
        (row.of.oid, usize::MAX, [flag.as_bytes(), &row.project(&positions)].concat())
    })
}
