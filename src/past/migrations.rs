//! What each transaction's DDL did to each relation.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, Xid};
use walgate_core::schema::{Ddl, Difference, Former, TableKind};
use walgate_core::wal::record::Ending;

use super::catalog::{CatalogHistory, Viewpoint, Write};
use super::commits::Commit;
use super::period::Period;
use super::table::TableHistory;
use crate::pg::catalog::oids;
use crate::pg::catalog::schema::Class;
use crate::pg::xlog::catalog_rows::Attribute;

/// What one transaction did to one relation.
#[derive(Clone, Copy)]
pub struct Migration {
    pub relation: Oid,
    /// Of its first write to the relation's rows in the catalog.
    pub lsn: Lsn,
    pub ddl: Ddl,
    /// Of the write that shows that.
    pub ddl_lsn: Lsn,
    /// Whether `hold-drops` and `hold-truncates` count it.
    pub is_drop: bool,
    pub is_truncate: bool,
}

impl Migration {
    fn raise(&mut self, ddl: Ddl, lsn: Lsn) {
        if ddl > self.ddl {
            (self.ddl, self.ddl_lsn) = (ddl, lsn);
        }
    }
}

/// By top-level transaction.
pub struct Migrations(FxHashMap<Xid, BTreeMap<Oid, Migration>>);

impl Migrations {
    pub fn read(period: &Period, history: &CatalogHistory) -> Result<Self> {
        let mut all = Self(FxHashMap::default());
        let others = history.attributes.keys().filter(|it| !history.classes.contains_key(it));
        for &relation in history.classes.keys().chain(others) {
            if history.last_class(period, relation).is_some_and(|it| is_listed(&it)) {
                all.add_relation(period, history, relation)?;
                all.add_users_of_row_type(period, history, relation);
            }
        }
        Ok(all)
    }

    /// In the order of their first writes.
    pub fn take(
        &mut self,
        period: &Period,
        history: &CatalogHistory,
        (lsn, ending): (Lsn, &Ending),
    ) -> Vec<Migration> {
        let mut found = self.0.remove(&ending.xid).unwrap_or_default();
        if period.gaps.has(ending.xid) {
            let relations = ending.invalidated_relations();
            for relation in relations.filter(|&it| it >= oids::FirstNormalObjectId) {
                add_unknown(period, history, &mut found, (relation, lsn));
            }
        }
        let mut found = Vec::from_iter(found.into_values());
        found.sort_by_key(|it| it.lsn);
        found
    }

    fn note(&mut self, commit: Commit, relation: Oid, lsn: Lsn, ddl: Ddl) -> &mut Migration {
        let new =
            Migration { relation, lsn, ddl, ddl_lsn: lsn, is_drop: false, is_truncate: false };
        let known = self.0.entry(commit.xid).or_default().entry(relation).or_insert(new);
        known.lsn = known.lsn.min(lsn);
        known.raise(ddl, lsn);
        known
    }

    fn add_relation(
        &mut self,
        period: &Period,
        history: &CatalogHistory,
        relation: Oid,
    ) -> Result<()> {
        let table = TableHistory::read(period, history, relation)?;
        for write in history.attributes.get(&relation).into_iter().flatten() {
            self.note(write.commit, relation, write.lsn, Ddl::Alter);
        }
        for write in history.classes.get(&relation).into_iter().flatten() {
            let ddl = match (&write.old, &write.new) {
                (None, _) => Ddl::Create,
                (_, None) => Ddl::Drop,
                // A table's differences say how it came by its file.
                (Some(old), Some(new)) if old.file != new.file && table.is_none() => Ddl::Rewrite,
                _ => Ddl::Alter,
            };
            self.note(write.commit, relation, write.lsn, ddl);
        }
        let Some(table) = table else { return Ok(()) };
        for incident in &table.incidents {
            let migration = self.note(incident.commit, relation, incident.lsn, Ddl::Alter);
            let before = Viewpoint { lsn: migration.lsn, xid: incident.commit.xid };
            let Some(class) = history.class(period, relation, before) else { continue };
            let former = Former {
                is_partition: class.is_partition,
                columns: table.origins.partition_point(|origin| origin.added_at < before.lsn),
            };
            migration.raise(former.ddl(incident.difference), incident.lsn);
            if is_streamed(&class) {
                migration.is_drop |= former.is_drop(incident.difference);
                migration.is_truncate |= incident.difference == Difference::Truncated;
            }
        }
        Ok(())
    }

    /// A column of a composite type loses the values of an attribute that is dropped.
    fn add_users_of_row_type(&mut self, period: &Period, history: &CatalogHistory, relation: Oid) {
        let writes = history.attributes.get(&relation).map_or(&[][..], |it| it);
        let mut drops =
            writes.chunk_by(|a, b| a.commit == b.commit).filter_map(dropped_column).peekable();
        let Some(first) = drops.peek() else { return };
        let is_type = history.last_class(period, relation).is_some_and(|it| it.is_composite_type());
        let present = period.catalog.dependent_relations([relation].into_iter(), vec![]);
        let mut users = Vec::from_iter(present.into_iter().map(|table| (table, Lsn(u64::MAX))));
        if is_type {
            users.extend(former_users(period, history, relation, first.lsn));
        }
        for write in drops {
            if is_type {
                self.note(write.commit, relation, write.lsn, Ddl::DropColumn);
            }
            let at = Viewpoint { lsn: write.lsn, xid: write.commit.xid };
            for &(table, until) in users.iter().filter(|(table, _)| *table != relation) {
                if until > write.lsn
                    && history.creation(table) != Some(write.commit)
                    && let Some(class) = history.class(period, table, at)
                    && class.table_kind().is_some()
                    && is_listed(&class)
                {
                    let migration = self.note(write.commit, table, write.lsn, Ddl::DropColumn);
                    migration.is_drop |= is_streamed(&class);
                }
            }
        }
    }
}

/// Among one transaction's writes to a relation's columns, the drop of one that it has not added itself.
fn dropped_column(writes: &[Write<Attribute>]) -> Option<&Write<Attribute>> {
    let added = writes.iter().filter(|it| it.old.is_none()).filter_map(|it| it.new.as_ref());
    let first_added = added.map(|it| it.number).min().unwrap_or(i16::MAX);
    writes.iter().find(|write| {
        write.old.as_ref().zip(write.new.as_ref()).is_some_and(|(old, new)| {
            new.column.is_dropped && !old.column.is_dropped && new.number < first_added
        })
    })
}

/// The relations that have lost a column after `since` whose type may have had a composite type in it.
fn former_users(
    period: &Period,
    history: &CatalogHistory,
    composite: Oid,
    since: Lsn,
) -> Vec<(Oid, Lsn)> {
    let user = |write: &Write<Attribute>| {
        let old = write.old.as_ref().filter(|_| write.lsn > since)?;
        let ty = old.column.ty.oid;
        let is_user = ty >= oids::FirstNormalObjectId
            && write.new.as_ref().is_none_or(|new| new.column.ty.oid != ty)
            && period.catalog.is_made_of(ty, composite) != Some(false);
        is_user.then_some((old.relation, write.lsn))
    };
    history.attributes.values().flatten().filter_map(user).collect()
}

/// A TOAST table and the copy that a rewrite fills are only parts of another relation.
fn is_listed(class: &Class) -> bool {
    class.is_users()
        && !(class.is_temporary() || class.is_transient || class.is_index() || class.is_toast())
}

fn is_streamed(class: &Class) -> bool {
    class.is_logged() && class.table_kind().is_some_and(|kind| kind != TableKind::Foreign)
}

/// A commit record names the relations that its transaction changed. Where the WAL does not show how, it
/// may have been in the worst way.
fn add_unknown(
    period: &Period,
    history: &CatalogHistory,
    found: &mut BTreeMap<Oid, Migration>,
    (relation, lsn): (Oid, Lsn),
) {
    let class = history.last_class(period, relation);
    if class.as_ref().is_some_and(|it| !is_listed(it)) || history.new_indexes.contains(&relation) {
        return;
    }
    let after = Viewpoint { lsn: Lsn(lsn.0 + 1), xid: 0 };
    let ddl = history.class(period, relation, after).map_or(Ddl::Drop, |_| Ddl::Alter);
    let new = Migration { relation, lsn, ddl, ddl_lsn: lsn, is_drop: false, is_truncate: false };
    let migration = found.entry(relation).or_insert(new);
    if migration.ddl != Ddl::Create && class.as_ref().is_none_or(is_streamed) {
        migration.is_drop = true;
        migration.is_truncate |= migration.ddl != Ddl::Drop;
    }
}
