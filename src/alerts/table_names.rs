//! The tables that WAL records are about, with the names and the parents that they had then.

use rustc_hash::FxHashMap;
use walgate_core::alerts::Target;
use walgate_core::filter::tables::Member;
use walgate_core::limits::Lineage;
use walgate_core::mesh;
use walgate_core::model::{Oid, TableName};

use crate::past::{Relations, Viewpoint, has_own_rows};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::publications::Publications;

pub struct TableNames<'p> {
    pub relations: Relations<'p>,
    /// Those of a client in format `pgoutput`, whose limits count only their tables.
    publications: Option<(Catalog<'p>, &'p Publications)>,
    /// As they have been since [`Self::forget`].
    known: FxHashMap<Oid, Option<Lineage>>,
}

impl<'p> TableNames<'p> {
    pub fn new(
        relations: Relations<'p>,
        publications: Option<(Catalog<'p>, &'p Publications)>,
    ) -> Self {
        Self { relations, publications, known: FxHashMap::default() }
    }

    /// For a point past which the catalog may be another.
    pub fn forget(&mut self) {
        self.known = FxHashMap::default();
    }

    /// `None` if no limit counts its rows.
    #[inline]
    pub fn of(&mut self, target: Target, at: Viewpoint) -> Option<Lineage> {
        let table = match target {
            Target::File(file) => self.relations.with_file(file, at.lsn)?,
            Target::Table(table) => table,
        };
        let relations = &mut self.relations;
        self.known
            .entry(table)
            .or_insert_with(|| lineage(relations, self.publications, table, at))
            .clone()
    }
}

fn lineage(
    relations: &mut Relations,
    publications: Option<(Catalog, &Publications)>,
    table: Oid,
    at: Viewpoint,
) -> Option<Lineage> {
    let member = |oid, name| Member { oid, name, columns: vec![] };
    let Some(class) = relations.class(table, at) else {
        let name = TableName { schema: "?".into(), table: "?".into() };
        return (!relations.period.gaps.is_empty()).then(|| [member(table, name)].into());
    };
    let name = relations.name(&class, at);
    let is_repack_copy = name.repacks().is_some_and(|it| relations.class(it, at).is_some());
    if !has_own_rows(&class) || is_repack_copy || mesh::is_own_table(&name) {
        return None;
    }
    if publications.is_some_and(|(catalog, it)| !it.may_have_had(catalog, table)) {
        return None;
    }
    let ancestors = relations.ancestors(table, at).into_iter().filter_map(|oid| {
        let class = relations.class(oid, at)?;
        Some(member(oid, relations.name(&class, at)))
    });
    Some([member(table, name)].into_iter().chain(ancestors).collect())
}
