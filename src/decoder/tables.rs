//! The tables that a stream has met: described and filtered once, forgotten when they change.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::renames::Renames;
use crate::error::{Error, Result};
use crate::filter::tables::TableFilter;
use crate::model::{Oid, Table, TableName};
use crate::pg::catalog;
use crate::pg::invalidation::Watch;
use crate::pg::relation::Relation;
use crate::pg::types::Types;

pub struct Tables {
    watch: Watch,
    /// `None` if the filter has nothing to say about tables.
    renames: Option<Renames>,
    wants_columns: bool,
    /// `None` for a table that the filter drops.
    by_oid: FxHashMap<Oid, Option<Rc<Table>>>,
    /// The entry that was asked for last. Rows mostly come in runs.
    last: Option<(Oid, Option<Rc<Table>>)>,
    /// Relations that another table's entry was derived from.
    sources: FxHashSet<Oid>,
    types: Types,
}

impl Tables {
    pub fn new(renames: Option<Renames>, wants_columns: bool) -> Self {
        Self {
            watch: Watch::start(),
            renames,
            wants_columns,
            by_oid: FxHashMap::default(),
            last: None,
            sources: FxHashSet::default(),
            types: Types::new(),
        }
    }

    /// Lets the lists see the catalog as a transaction finds it, or as its commit leaves it.
    #[inline]
    pub fn catch_up(&mut self, filter: &TableFilter, has_ddl: bool, is_commit: bool) -> Result<()> {
        let Some(renames) = &mut self.renames else { return Ok(()) };
        if renames.renew_pins() {
            self.forget_all();
        }
        self.forget_stale();
        self.renames.as_mut().map_or(Ok(()), |it| it.catch_up(filter, has_ddl, is_commit))
    }

    /// `None` if the filter drops the table.
    #[inline(always)]
    pub fn get(&mut self, relation: Relation, filter: &TableFilter) -> Result<Option<Rc<Table>>> {
        match &self.last {
            Some((oid, table)) if *oid == relation.oid() && self.watch.is_quiet() => {
                Ok(table.clone())
            }
            _ => {
                let table = self.look_up(relation, filter)?;
                self.last = Some((relation.oid(), table.clone()));
                Ok(table)
            }
        }
    }

    /// The table with its columns, which a format that reads no rows is not given.
    #[cold]
    pub fn with_columns(&mut self, relation: Relation, table: Rc<Table>) -> Rc<Table> {
        if self.wants_columns {
            return table;
        }
        let mut whole = relation.describe(table.name.clone());
        relation.add_columns(&mut whole, &mut self.types, &[]);
        Rc::new(whole)
    }

    #[inline(never)]
    fn look_up(&mut self, relation: Relation, filter: &TableFilter) -> Result<Option<Rc<Table>>> {
        self.forget_stale();
        if let Some(known) = self.by_oid.get(&relation.oid()) {
            return Ok(known.clone());
        }
        let table = self.describe(relation, filter)?.map(Rc::new);
        self.by_oid.insert(relation.oid(), table.clone());
        Ok(table)
    }

    fn forget_stale(&mut self) {
        let Some(stale) = self.watch.take() else { return };
        self.last = None;
        self.renames.iter_mut().for_each(|renames| renames.note(&stale));
        let is_shared = |oid: &Oid| self.sources.contains(oid) || self.types.depends_on(*oid);
        if stale.any_relation || stale.any_type || stale.relations.iter().any(is_shared) {
            return self.forget_all();
        }
        for oid in stale.relations {
            self.by_oid.remove(&oid);
        }
    }

    #[cold]
    fn forget_all(&mut self) {
        // New maps, because clearing a large one costs its capacity each time.
        (self.by_oid, self.sources, self.last) = Default::default();
        self.types = Types::new();
    }

    #[cold]
    fn describe(&mut self, relation: Relation, filter: &TableFilter) -> Result<Option<Table>> {
        let mut table = relation.describe(relation.name());
        let original = repacked_table(&table.name);
        table.is_repack_copy = original.is_some();
        let mut left_out = vec![];
        if let Some(renames) = &mut self.renames {
            // The log has whole rows in one column, so a copy is sent only if all of its table is.
            if let Some(original) = original {
                self.sources.insert(original);
                let verdict = renames.judge(filter, original)?;
                if verdict.is_some_and(|it| !it.is_kept || !it.left_out.is_empty()) {
                    return Ok(None);
                }
            }
            // The new heap of a rewrite is judged as the table that it will become.
            let subject = relation.rewrite_target().unwrap_or(relation.oid());
            let verdict = renames.judge(filter, subject)?.ok_or(Error::NoSuchTable(subject))?;
            self.sources.extend(verdict.lineage.iter().skip(1).map(|member| member.oid));
            if !verdict.is_kept {
                return Ok(None);
            } else if let Some(root) = verdict.lineage.last().filter(|_| verdict.goes_by_root) {
                (table.root, table.name) = (Some(root.oid), root.name.clone());
            }
            left_out = verdict.left_out;
        }
        if self.wants_columns {
            relation.add_columns(&mut table, &mut self.types, &left_out);
        }
        if let Some(root) = table.root {
            table.columns.sort_by_cached_key(|column| catalog::column_number(root, &column.name));
        }
        Ok(Some(table))
    }
}

/// The table that `pg_repack` has made this one for: `repack.table_OID` or `repack.log_OID`.
fn repacked_table(name: &TableName) -> Option<Oid> {
    let name = str::from_utf8(&name.table).ok().filter(|_| name.schema == b"repack")?;
    let oid = name.strip_prefix("table_").or_else(|| name.strip_prefix("log_"))?.parse().ok()?;
    catalog::is_table(oid).then_some(oid)
}
