//! The tables that a stream has met: described and filtered once, forgotten when they change.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::filter::tables::TableFilter;
use crate::model::{Oid, Table, TableName};
use crate::pg::catalog;
use crate::pg::invalidation::{Stale, Watch};
use crate::pg::relation::Relation;
use crate::pg::types::Types;

pub struct Tables {
    watch: Watch,
    /// `None` for a table that the filter drops.
    by_oid: FxHashMap<Oid, Option<Rc<Table>>>,
    /// The entry that was asked for last. Rows mostly come in runs.
    last: Option<(Oid, Option<Rc<Table>>)>,
    /// Relations that another table's entry was derived from.
    ancestors: FxHashSet<Oid>,
    types: Types,
}

impl Tables {
    pub fn new() -> Self {
        Self {
            watch: Watch::start(),
            by_oid: FxHashMap::default(),
            last: None,
            ancestors: FxHashSet::default(),
            types: Types::new(),
        }
    }

    /// `None` if the filter drops the table.
    #[inline(always)]
    pub fn get(&mut self, relation: Relation, filter: &TableFilter) -> Option<Rc<Table>> {
        match &self.last {
            Some((oid, table)) if *oid == relation.oid() && self.watch.is_quiet() => table.clone(),
            _ => {
                let table = self.look_up(relation, filter);
                self.last = Some((relation.oid(), table.clone()));
                table
            }
        }
    }

    #[inline(never)]
    fn look_up(&mut self, relation: Relation, filter: &TableFilter) -> Option<Rc<Table>> {
        self.last = None;
        if let Some(stale) = self.watch.take() {
            self.forget(stale);
        }
        if let Some(known) = self.by_oid.get(&relation.oid()) {
            return known.clone();
        }
        let table = self.describe(relation, filter).map(Rc::new);
        self.by_oid.insert(relation.oid(), table.clone());
        table
    }

    #[cold]
    fn forget(&mut self, stale: Stale) {
        let is_shared = |oid: &Oid| self.ancestors.contains(oid) || self.types.depends_on(*oid);
        match stale {
            Stale::Relations(oids) if !oids.iter().any(is_shared) => {
                for oid in oids {
                    self.by_oid.remove(&oid);
                }
            }
            _ => {
                // New maps, because clearing a large one costs its capacity each time.
                self.by_oid = FxHashMap::default();
                self.ancestors = FxHashSet::default();
                self.types = Types::new();
            }
        }
    }

    #[cold]
    fn describe(&mut self, relation: Relation, filter: &TableFilter) -> Option<Table> {
        // The new heap of a rewrite goes by the name of the table that it will become.
        let subject = relation.rewrite_target().unwrap_or(relation.oid());
        let ancestors = if filter.needs_lineage() { catalog::ancestors(subject) } else { vec![] };
        self.ancestors.extend(&ancestors);
        let own_name = relation.name();
        let inherited_names = ancestors.iter().filter_map(|&oid| catalog::table_name(oid));
        let lineage: Vec<TableName> =
            [own_name.clone()].into_iter().chain(inherited_names).collect();
        if !filter.keeps(&lineage) {
            return None;
        }

        let mut table = relation.describe(own_name, &mut self.types, filter.column_test(&lineage));
        if filter.partition_root
            && catalog::is_partition(subject)
            && let (Some(&root), Some(root_name)) = (ancestors.last(), lineage.last())
        {
            table.root = Some(root);
            table.name = root_name.clone();
            table.columns.sort_by_cached_key(|column| catalog::column_number(root, &column.name));
        }
        Some(table)
    }
}
