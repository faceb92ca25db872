//! The relation that a record of a period is about: its name and its parents then, and its DDL.

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, OriginId, RelFileNode, TableName};
use walgate_core::wal::record::Ending;

use super::catalog::{CatalogHistory, Holder, Viewpoint};
use super::migrations::{Migration, Migrations};
use super::period::Period;
use crate::pg::catalog::oids;
use crate::pg::catalog::schema::Class;

/// Stands for a relation whose row in the catalog is in one of the period's gaps.
pub const UNKNOWN_RELATION: Oid = 0;

pub struct Relations<'p> {
    pub period: &'p Period<'p>,
    pub(super) history: CatalogHistory,
    migrations: Migrations,
    holders: FxHashMap<RelFileNode, Vec<Holder>>,
    /// The relations that the period has not altered.
    unchanged: FxHashMap<Oid, Option<Class>>,
    /// For each child, the positions of its writes in the history's `inherits`.
    reparented: FxHashMap<Oid, Vec<usize>>,
}

impl<'p> Relations<'p> {
    /// With `has_prepared`, it also knows the DDL of transactions that are only prepared.
    pub fn read(period: &'p Period<'p>, has_prepared: bool) -> Result<Self> {
        Self::of(period, CatalogHistory::read(period, has_prepared)?)
    }

    /// For a period in which nothing has changed the catalog.
    pub fn present(period: &'p Period<'p>) -> Result<Self> {
        Self::of(period, CatalogHistory::default())
    }

    fn of(period: &'p Period<'p>, history: CatalogHistory) -> Result<Self> {
        let mut reparented: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (position, write) in history.inherits.iter().enumerate() {
            write.either().inspect(|row| reparented.entry(row.child).or_default().push(position));
        }
        Ok(Self {
            period,
            migrations: Migrations::read(period, &history)?,
            history,
            holders: FxHashMap::default(),
            unchanged: FxHashMap::default(),
            reparented,
        })
    }

    /// The relation that had a file when a record at `lsn` named it.
    #[inline]
    pub fn with_file(&mut self, file: RelFileNode, lsn: Lsn) -> Option<Oid> {
        let Self { period, history, holders, .. } = self;
        let file = period.moved(file, lsn);
        let all = holders.entry(file).or_insert_with(|| history.holders_of(period, file));
        let may_be_lost = || file.number >= oids::FirstNormalObjectId && !period.gaps.is_empty();
        let holder = all.iter().rfind(|it| it.from < lsn).map(|it| it.relation);
        holder.or_else(|| may_be_lost().then_some(UNKNOWN_RELATION))
    }

    /// What the transaction that ends in the record at `lsn` did. It can be asked once.
    pub fn migrations(&mut self, lsn: Lsn, ending: &Ending) -> Vec<Migration> {
        self.migrations.take(self.period, &self.history, (lsn, ending))
    }

    /// As it was at that point. If the viewpoint does not show it, as the nearest write has it.
    pub fn class(&mut self, relation: Oid, at: Viewpoint) -> Option<Class> {
        let Self { period, history, unchanged, .. } = self;
        if let Some(writes) = history.classes.get(&relation) {
            let nearest = writes.partition_point(|write| write.lsn <= at.lsn).saturating_sub(1);
            return history
                .class(period, relation, at)
                .or_else(|| writes.get(nearest)?.either().cloned());
        }
        unchanged.entry(relation).or_insert_with(|| period.snapshot.class(relation)).clone()
    }

    pub fn name(&self, class: &Class, at: Viewpoint) -> TableName {
        self.history.name(self.period, class, at)
    }

    pub fn origin_name(&self, origin: OriginId, at: Viewpoint) -> Option<Vec<u8>> {
        self.history.origin_name(self.period, origin, at)
    }

    /// Everything that a table inherited from. A partition's top-level table comes last.
    pub fn ancestors(&self, table: Oid, at: Viewpoint) -> Vec<Oid> {
        let mut found = vec![table];
        let mut next = 0;
        while let Some(&child) = found.get(next) {
            for parent in self.parents(child, at) {
                found.extend((!found.contains(&parent)).then_some(parent));
            }
            next += 1;
        }
        found.split_off(1)
    }

    fn parents(&self, child: Oid, at: Viewpoint) -> Vec<Oid> {
        let mut parents = self.period.snapshot.parents(child);
        for &position in self.reparented.get(&child).into_iter().flatten().rev() {
            let write = &self.history.inherits[position];
            if write.lsn >= at.lsn || (write.commit.xid != at.xid && write.commit.lsn >= at.lsn) {
                parents.retain(|&parent| write.either().is_some_and(|row| row.parent != parent));
                parents.extend(write.old.map(|row| row.parent));
            }
        }
        parents
    }
}

/// Whether the stream has its rows, while it is logged.
pub fn has_own_rows(class: &Class) -> bool {
    let is_table = class.table_kind().is_some() || class.is_materialized_view();
    is_table && !class.is_transient
}
