//! The tables that a stream has met: described and filtered once, forgotten when they change.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::{Error, Result};
use walgate_core::filter::Filter;
use walgate_core::filter::copies::NamedCopy;
use walgate_core::filter::pins::Formulas;
use walgate_core::filter::tables::Member;
use walgate_core::limits::HoldRules;
use walgate_core::mesh;
use walgate_core::model::Oid;
use walgate_core::options::Masks;
use walgate_core::store::directory::SlotDirectory;

use super::renames::{Renames, Verdict};
use super::rules::{Holds, TableRules};
use super::table_lookup::{self, Position};
use crate::pg::backend::socket;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::invalidation::{Stale, Watch};
use crate::pg::datum::relation::Relation;
use crate::pg::datum::table::{Generated, Table};
use crate::pg::datum::types::Types;

const MOST_INVALIDATED: usize = 4096;

/// What the stream's format looks at. Nothing else is looked up.
#[derive(Clone, Copy)]
pub struct Needs {
    pub rows: bool,
    /// Whether it reads rows by itself, and so needs columns and a description that follows publications.
    pub publications: bool,
    pub defaults: bool,
    /// Whether anything asks which relations have been invalidated.
    pub invalidations: bool,
    /// `walgate.fast_paths`, which decides how values are read.
    pub fast_paths: bool,
}

/// A table that is sent, with the rules for its rows.
pub struct Described {
    pub table: Rc<Table>,
    /// The likely copies of masked columns. While it has any, no row of it may be sent.
    pub suspects: Vec<NamedCopy>,
    pub(super) rules: Option<TableRules>,
    /// `hold-where` can change while a stream runs, so it is compiled when it is first needed.
    pub(super) holds: RefCell<Option<(Rc<HoldRules>, Option<Holds>)>>,
}

pub struct Tables {
    watch: Watch,
    /// `None` for a table that the filter drops.
    by_oid: FxHashMap<Oid, Option<Rc<Described>>>,
    describer: Describer,
    /// `None` unless they are needed.
    invalidated: Option<Vec<Oid>>,
}

struct Describer {
    renames: Option<Renames>,
    wants_columns: bool,
    /// Relations that another table's description was derived from.
    sources: FxHashSet<Oid>,
    types: Types,
}

impl Tables {
    pub fn new(renames: Option<Renames>, needs: Needs) -> Self {
        let types = Types::new(needs.fast_paths);
        let describer = Describer {
            renames,
            wants_columns: needs.rows || needs.publications,
            sources: FxHashSet::default(),
            types,
        };
        Self {
            watch: Watch::start(needs.defaults, needs.publications),
            by_oid: FxHashMap::default(),
            describer,
            invalidated: needs.invalidations.then(Vec::new),
        }
    }

    pub fn catch_up(
        &mut self,
        catalog: Catalog,
        filter: &Filter,
        at: Position,
        committed: Option<&[Oid]>,
    ) -> Result<()> {
        self.forget_stale();
        if self.describer.renames.as_mut().is_some_and(|renames| renames.renew_pins(at)) {
            self.forget_all();
        }
        let renames = self.describer.renames.as_mut();
        renames.map_or(Ok(()), |renames| renames.catch_up(catalog, &filter.tables, at, committed))
    }

    pub fn adopt_masks(
        &mut self,
        masks: Masks,
        directory: &SlotDirectory,
        at: Position,
    ) -> Result<()> {
        self.forget_all();
        let fresh = || Renames::new(vec![], Default::default(), None, vec![]);
        self.describer.renames.get_or_insert_with(fresh).adopt(masks, directory, at)
    }

    #[inline]
    pub fn has_suspects(&self) -> bool {
        self.describer.renames.as_ref().is_some_and(Renames::has_suspects)
    }

    /// The current transaction goes on to give the table these ancestors.
    pub fn foresee_parents(&mut self, table: Oid, parents: Vec<Member>) {
        if let Some(renames) = self.describer.renames.as_mut().filter(|_| !parents.is_empty()) {
            renames.foresee_parents(table, parents);
            self.by_oid.remove(&table);
        }
    }

    /// `None` if the filter drops the table.
    #[inline(always)]
    pub fn get(
        &mut self,
        relation: Relation,
        filter: &Filter,
        at: Position,
    ) -> Result<Option<&Rc<Described>>> {
        self.forget_stale();
        let known = match self.by_oid.entry(relation.oid()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(self.describer.describe(relation, filter, at)?.map(Rc::new))
            }
        };
        Ok(known.as_ref())
    }

    /// The relations that have been invalidated since the last call, or most of them.
    pub fn take_invalidated(&mut self) -> Vec<Oid> {
        self.forget_stale();
        self.invalidated.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// What the lists make of a table, which need not be open. `None` if they drop it.
    pub fn judge(
        &mut self,
        catalog: Catalog,
        filter: &Filter,
        table: Oid,
        at: Position,
    ) -> Result<Option<Verdict>> {
        if catalog.table_name(table).is_some_and(|name| mesh::is_own_table(&name)) {
            return Ok(None);
        }
        let Some(renames) = &mut self.describer.renames else {
            return Ok(Some(Verdict { is_kept: true, ..Verdict::default() }));
        };
        Ok(renames.judge(catalog, &filter.tables, table, at)?.filter(|it| it.is_kept))
    }

    pub fn start_describing_columns(&mut self) {
        self.describer.wants_columns = true;
        self.forget_all();
    }

    #[inline]
    fn forget_stale(&mut self) {
        if let Some(stale) = self.watch.take() {
            self.forget(stale);
        }
    }

    #[cold]
    fn forget(&mut self, stale: Stale) {
        if let Some(invalidated) = &mut self.invalidated {
            invalidated.extend(&stale.relations);
            invalidated.drain(..invalidated.len().saturating_sub(MOST_INVALIDATED));
        }
        let Describer { renames, sources, types, .. } = &mut self.describer;
        renames.iter_mut().for_each(|renames| renames.note(&stale));
        let is_shared = |oid: &Oid| sources.contains(oid) || types.depends_on(*oid);
        if stale.any_relation || stale.any_description || stale.relations.iter().any(is_shared) {
            return self.forget_all();
        }
        for oid in stale.relations {
            self.by_oid.remove(&oid);
        }
    }

    fn forget_all(&mut self) {
        // New maps, because clearing a large one costs its capacity each time.
        (self.by_oid, self.describer.sources) = Default::default();
        self.describer.types.clear();
    }
}

impl Describer {
    #[cold]
    fn describe(
        &mut self,
        relation: Relation,
        filter: &Filter,
        at: Position,
    ) -> Result<Option<Described>> {
        // These lookups can wait for a lock on a catalog.
        socket::flush();
        let catalog = relation.catalog();
        let mut table = relation.describe();
        if (table.is_materialized_view && filter.drops_materialized_views)
            || mesh::is_own_table(&table.name)
        {
            return Ok(None);
        }
        let original = table_lookup::repacked_table(catalog, &table.name);
        // No other node has these tables, so they would stop a link.
        if original.is_some() && filter.nodes.relay_to.is_some() {
            return Ok(None);
        }
        table.is_repack_copy = original.is_some();
        table.lineage = table_lookup::names_in_lineage(catalog, table.oid, table.name.clone());
        self.sources.extend(table.lineage.iter().skip(1).map(|member| member.oid));
        let mut left_out = vec![];
        let mut formulas = Formulas::default();
        let mut root_columns = None;
        let mut suspects = vec![];
        if let Some(renames) = &mut self.renames {
            // This may be a copy of a table that the same transaction has just altered.
            if filter.tables.has_masks() {
                renames.catch_up(catalog, &filter.tables, at, None)?;
            }
            // The log has whole rows in one column, so a copy is sent only if all of its table is.
            if let Some(original) = original {
                self.sources.insert(original);
                let verdict = renames.judge(catalog, &filter.tables, original, at)?;
                if verdict.is_some_and(|it| {
                    !it.is_kept
                        || !it.left_out.is_empty()
                        || !it.formulas.is_empty()
                        || !it.suspects.is_empty()
                }) {
                    return Ok(None);
                }
            }
            // The new heap of a rewrite is judged as the table that it will become.
            let subject = relation.rewrite_target().unwrap_or(relation.oid());
            let verdict = renames.judge(catalog, &filter.tables, subject, at)?;
            let verdict = verdict.ok_or(Error::NoSuchTable(subject))?;
            self.sources.extend(verdict.lineage.iter().skip(1).map(|member| member.oid));
            self.sources.extend(&verdict.sources);
            if !verdict.is_kept {
                return Ok(None);
            } else if let Some(root) = verdict.lineage.last().filter(|_| verdict.goes_by_root) {
                table.root = Some(root.oid);
                table.name = root.name.clone();
                root_columns = Some(catalog.columns(root.oid));
            }
            left_out = verdict.left_out;
            formulas = verdict.formulas;
            // The copy that `pg_repack` makes of a table that is sent in clear has nothing else.
            suspects = if original.is_none() { verdict.suspects } else { vec![] };
        }
        if self.wants_columns {
            relation.add_columns(&mut table, &mut self.types, &left_out);
        }
        if filter.whole_rows {
            table.assume_full_identity();
            table.has_ambiguous_key = relation.has_ambiguous_key(&table);
        }
        if filter.drops_virtual_columns {
            table.columns.retain(|column| column.generated != Some(Generated::Virtual));
        }
        if let Some(order) = root_columns {
            for column in &mut table.columns {
                column.id =
                    order.iter().find(|it| it.1 == column.name).map_or(column.id, |it| it.0);
            }
            table.columns.sort_by_key(|column| column.id);
        }
        let rules = match self.wants_columns {
            true => TableRules::compile(relation, &mut table, &formulas, filter, &mut self.types)?,
            false => None,
        };
        Ok(Some(Described { table: table.into(), suspects, rules, holds: RefCell::default() }))
    }
}
