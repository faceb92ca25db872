//! What each transaction's DDL did to each relation.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, Xid};
use walgate_core::schema::{Ddl, Difference, Former, TableKind};
use walgate_core::wal::record::Ending;

use super::catalog::{CatalogHistory, Viewpoint};
use super::commits::Commit;
use super::period::Period;
use super::table::TableHistory;
use crate::pg::catalog::oids;
use crate::pg::catalog::schema::Class;

/// What one transaction did to one relation.
#[derive(Clone, Copy)]
pub struct Migration {
    pub relation: Oid,
    /// Of its first write to the relation's rows in the catalog.
    pub lsn: Lsn,
    pub ddl: Ddl,
    /// Whether `hold-drops` and `hold-truncates` count it.
    pub is_drop: bool,
    pub is_truncate: bool,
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
        let new = Migration { relation, lsn, ddl, is_drop: false, is_truncate: false };
        let known = self.0.entry(commit.xid).or_default().entry(relation).or_insert(new);
        known.lsn = known.lsn.min(lsn);
        known.ddl = known.ddl.max(ddl);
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
            migration.ddl = migration.ddl.max(former.ddl(incident.difference));
            if is_streamed(&class) {
                migration.is_drop |= former.is_drop(incident.difference);
                migration.is_truncate |= incident.difference == Difference::Truncated;
            }
        }
        Ok(())
    }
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
    let new = Migration { relation, lsn, ddl, is_drop: false, is_truncate: false };
    let migration = found.entry(relation).or_insert(new);
    if migration.ddl != Ddl::Create && class.as_ref().is_none_or(is_streamed) {
        migration.is_drop = true;
        migration.is_truncate |= migration.ddl != Ddl::Drop;
    }
}
