//! Decodes a copy of the slot to learn what committed, and what the tables looked like.
//!
//! One change by a subtransaction to a file says all that is needed: that the subtransaction committed,
//! and which table the file belonged to. So the server is spared the others, and buffers almost nothing.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Boundary, Lsn, Oid, Xid};

use super::context::{Commit, Commits, Incident, Past};
use super::progress::Progress;
use super::scope::Scope;
use super::table::{Alteration, TableHistory};
use crate::decoder::{Observer, Sampler, reading};
use crate::format::{Change, Transaction, Truncate};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::definition::Definition;
use crate::pg::datum::snapshot::{Snapshot, Visibility};
use crate::pg::datum::table::Table;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::record::Record;
use crate::pg::slot::{Slot, wal};

/// Runs `then` with the past of `scope`, while the WAL that the slot has now is kept.
pub fn survey(
    catalog: Catalog,
    slot: &Slot,
    scope: Scope,
    then: impl FnOnce(&Past) -> Result<()>,
) -> Result<()> {
    // From before the WAL is read, so that every transaction that it shows is met there.
    let (snapshot, visibility) = Snapshot::take(catalog, matches!(scope, Scope::Transactions(_)));
    let mut unmet = BTreeSet::new();
    if let Scope::Transactions(xids) = &scope {
        require_ended(xids, &visibility)?;
        unmet.clone_from(xids);
    }
    let state = Rc::new(RefCell::new(Survey {
        scope,
        visibility,
        unmet,
        commits: Commits::new(catalog),
        sampler: Sampler::default(),
        current: None,
        first_lsn: Lsn(0),
        xids: vec![],
        invalidated: BTreeSet::new(),
        is_first: true,
        tables: vec![],
        positions: FxHashMap::default(),
        incidents: vec![],
        subjects: None,
    }));
    let (progress, start, end) = (Progress::start(), slot.restart_lsn().0, wal::end().0);
    let after_record = |record: Record| {
        state.borrow_mut().sampler.note(record);
        progress.note(
            "reading the pending transactions",
            record.previous().0.saturating_sub(start),
            end.saturating_sub(start),
        );
        false
    };
    reading::observe(catalog, slot, Box::new(Shared(Rc::clone(&state))), after_record, |extent| {
        let mut survey = state.borrow_mut();
        if let Some(&xid) = survey.unmet.first() {
            return Err(Error::NotPending { slot: slot.name().into(), xid });
        }
        survey.catch_up(catalog);
        then(&Past {
            catalog,
            scope: survey.scope.clone(),
            snapshot,
            extent,
            tables: std::mem::take(&mut survey.tables),
            incidents: std::mem::take(&mut survey.incidents),
            commits: std::mem::replace(&mut survey.commits, Commits::new(catalog)),
            subjects: survey.subjects,
            progress: Progress::start(),
        })
    })
}

fn require_ended(xids: &BTreeSet<Xid>, visibility: &Visibility) -> Result<()> {
    let Some(xid) = xids.iter().find(|&&xid| visibility.is_running(xid)) else { return Ok(()) };
    Err(Error::Inexact {
        message: format!("cannot undo transaction {xid}: it has not committed"),
        detail: None,
        hint: "Roll it back instead: with ROLLBACK PREPARED, if it is prepared.".into(),
    })
}

struct Survey {
    scope: Scope,
    visibility: Visibility,
    /// The subjects that were named, and have not been met yet.
    unmet: BTreeSet<Xid>,
    commits: Commits,
    sampler: Sampler,
    /// The transaction whose changes are arriving, if the snapshot shows it.
    current: Option<Commit>,
    first_lsn: Lsn,
    /// Its xids and the relations that it alters, if it has DDL.
    xids: Vec<Xid>,
    invalidated: BTreeSet<Oid>,
    /// Until the first commit, the definitions may be older than the slot's position.
    is_first: bool,
    tables: Vec<TableHistory>,
    positions: FxHashMap<Oid, usize>,
    incidents: Vec<Incident>,
    subjects: Option<(Lsn, Lsn)>,
}

/// Marks a description of a table whose definition has been read.
struct Noted;

impl Survey {
    fn begin(&mut self, transaction: &Transaction, txn: Txn, catalog: Catalog) {
        let Transaction { xid, commit_lsn: lsn, local_time: time, .. } = *transaction;
        let commit = Commit { xid, lsn, time, is_subject: self.scope.is_subject(xid, time) };
        self.current = self.visibility.has_ended(xid).then_some(commit);
        self.first_lsn = transaction.first_lsn;
        self.invalidated = txn.invalidated_relations().collect();
        self.xids = if txn.has_ddl() { txn.xids() } else { vec![] };
        let baseline = match self.scope {
            _ if self.current.is_none() => vec![],
            Scope::Table { root, .. } if self.is_first => family(catalog, root),
            // A table that a subject alters or drops may have no change in the stream.
            Scope::Transactions(_) if self.unmet.remove(&xid) => {
                self.invalidated.iter().copied().collect()
            }
            _ => vec![],
        };
        for oid in baseline {
            self.track(catalog, oid);
        }
    }

    /// The table's position in `tables`, where it is added if need be.
    fn track(&mut self, catalog: Catalog, oid: Oid) -> Option<usize> {
        if !self.positions.contains_key(&oid) {
            let is_wanted =
                |it: &Definition| it.is_logged || matches!(self.scope, Scope::Table { .. });
            let mut table =
                TableHistory::new(oid, Definition::read(catalog, oid).filter(is_wanted)?);
            table.is_new = self.current.is_some_and(|it| it.is_subject)
                && self.xids.contains(&table.definition.creator);
            self.tables.push(table);
            self.positions.insert(oid, self.tables.len() - 1);
        }
        self.positions.get(&oid).copied()
    }

    /// As [`Self::track`], for one of the scope's family that was not in it before.
    fn admit(&mut self, catalog: Catalog, oid: Oid, commit: Commit) -> Option<usize> {
        let position = self.track(catalog, oid)?;
        self.tables[position].until = None;
        if !self.xids.contains(&self.tables[position].definition.creator) {
            self.note(position, Alteration::Moved, commit);
        }
        Some(position)
    }

    fn note(&mut self, table: usize, alteration: Alteration, commit: Commit) {
        let follows_changes = self.tables[table].since.is_some();
        if commit.is_subject || follows_changes || commit.xid == 0 {
            self.incidents.push(Incident { table, alteration, commit, follows_changes });
        }
        if alteration == Alteration::Dropped {
            self.tables[table].until = Some(commit.lsn);
        }
    }

    fn advance(&mut self, catalog: Catalog, position: usize, commit: Commit) {
        for alteration in self.tables[position].advance(catalog, &self.xids) {
            self.note(position, alteration, commit);
        }
    }

    /// The position of a table that the current transaction changes, if that is of interest.
    fn changed(&mut self, catalog: Catalog, table: &Table, commit: Commit) -> Option<usize> {
        let known =
            self.positions.get(&table.oid).copied().filter(|&at| self.tables[at].until.is_none());
        let position = match self.scope {
            _ if known.is_some() => known,
            Scope::Transactions(_) if commit.is_subject && !table.is_repack_copy => {
                self.track(catalog, table.oid)
            }
            Scope::Table { root, .. } if self.invalidated.contains(&table.oid) => {
                let is_member = table.oid == root || catalog.ancestors(table.oid).contains(&root);
                is_member.then(|| self.admit(catalog, table.oid, commit))?
            }
            _ => None,
        }?;
        table.layout.get_or_build(|| {
            self.advance(catalog, position, commit);
            Noted
        });
        Some(position)
    }

    fn change(&mut self, change: &Change) -> Result<()> {
        let Some(commit) = self.current else { return Ok(()) };
        let Some(position) = self.changed(change.catalog, change.table, commit) else {
            return Ok(());
        };
        let table = &mut self.tables[position];
        if commit.is_subject {
            table.since.get_or_insert(commit.lsn);
            let first =
                self.subjects.map_or(self.first_lsn, |(first, _)| first.min(self.first_lsn));
            self.subjects = Some((first, commit.lsn));
        }
        if let Some(file) = table.files.last_mut().filter(|_| table.since.is_some()) {
            file.first_change =
                Some(file.first_change.map_or(change.lsn, |first| first.min(change.lsn)));
            self.commits.add(change.xid, commit)?;
        }
        Ok(())
    }

    fn commit(&mut self, catalog: Catalog) {
        let Some(commit) = self.current else { return };
        let is_first = std::mem::take(&mut self.is_first);
        let altered: Vec<_> = match is_first {
            true => (0..self.tables.len()).collect(),
            false => {
                self.invalidated.iter().filter_map(|oid| self.positions.get(oid).copied()).collect()
            }
        };
        for &position in &altered {
            if self.tables[position].until.is_none() {
                self.advance(catalog, position, commit);
            }
        }
        if let Scope::Table { root, .. } = self.scope
            && (is_first || !altered.is_empty() || self.invalidated.contains(&root))
        {
            self.follow_family(catalog, root, commit);
        }
    }

    fn follow_family(&mut self, catalog: Catalog, root: Oid, commit: Commit) {
        let mut members = BTreeSet::from_iter(family(catalog, root));
        for position in 0..self.tables.len() {
            let table = &mut self.tables[position];
            if table.until.is_none() && !members.remove(&table.oid) {
                table.until = Some(commit.lsn);
                self.note(position, Alteration::Moved, commit);
            }
        }
        for oid in members {
            self.admit(catalog, oid, commit);
        }
    }

    /// Locks the tables, and brings their definitions up to the present catalog.
    fn catch_up(&mut self, catalog: Catalog) {
        self.xids.clear();
        if let (Scope::Table { root, .. }, true) = (&self.scope, self.is_first) {
            for oid in family(catalog, *root) {
                self.track(catalog, oid);
            }
        }
        for position in 0..self.tables.len() {
            let table = &self.tables[position];
            let (is_table_scope, file) =
                (matches!(self.scope, Scope::Table { .. }), table.definition.file);
            if table.since.is_some() || (is_table_scope && table.until.is_none()) {
                catalog.lock_for_reading(table.oid);
                self.advance(catalog, position, Commit::TO_COME);
                // The table was locked before the snapshot, so the caller itself has done this.
                if is_table_scope && file != self.tables[position].definition.file {
                    self.note(position, Alteration::Truncated, Commit::TO_COME);
                }
            }
        }
        if let Scope::Table { root, .. } = self.scope {
            self.follow_family(catalog, root, Commit::TO_COME);
        }
    }
}

fn family(catalog: Catalog, root: Oid) -> Vec<Oid> {
    [root].into_iter().chain(catalog.descendants(root)).collect()
}

/// The decoder owns its observer, and the caller needs the survey afterwards.
struct Shared(Rc<RefCell<Survey>>);

impl Observer for Shared {
    fn wants(&mut self, record: Record) -> bool {
        self.0.borrow_mut().sampler.wants(record)
    }

    fn begin(&mut self, transaction: &Transaction, txn: Txn, catalog: Catalog) {
        self.0.borrow_mut().begin(transaction, txn, catalog);
    }

    fn end(&mut self, _: &Transaction, _: Boundary, catalog: Catalog) {
        self.0.borrow_mut().commit(catalog);
    }

    fn change(&mut self, change: &Change) -> Result<()> {
        self.0.borrow_mut().change(change)
    }

    fn truncate(&mut self, truncate: &Truncate) -> Result<()> {
        let mut survey = self.0.borrow_mut();
        let Some(commit) = survey.current else { return Ok(()) };
        for table in &truncate.tables {
            if let Some(position) = survey.changed(truncate.catalog, table, commit) {
                survey.note(position, Alteration::Truncated, commit);
            }
        }
        Ok(())
    }
}
