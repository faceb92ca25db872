//! Makes PostgreSQL 14's pgoutput notice that a table has been attached or detached.
//!
//! It judges a table once, and again only when a publication changes. So it would go on leaving out the
//! rows of a table that was loaded and then attached. Later majors judge a table anew by themselves.

use pgrx::pg_sys;
use rustc_hash::FxHashMap;
use walgate_core::model::Oid;

use crate::pg::catalog::invalidation;
use crate::pg::datum::relation::Relation;

/// For each table that pgoutput has judged: its ancestors, and the count of the catalog's changes at that time.
#[derive(Default)]
pub(super) struct Ancestors(FxHashMap<Oid, (Vec<Oid>, u64)>);

impl Ancestors {
    /// For a table that pgoutput is about to be given.
    #[inline]
    pub fn check(&mut self, relation: Relation) {
        let table = relation.oid();
        let changes = invalidation::count_of_changes();
        if self.0.get(&table).is_some_and(|it| it.1 == changes) {
            return;
        }
        // A needless scan would notice a concurrent abort sooner than pgoutput does, and so change its records.
        // SAFETY: the relation is open.
        let is_partition = unsafe { (*(*relation.raw).rd_rel).relispartition };
        let present = if is_partition { relation.catalog().ancestors(table) } else { vec![] };
        if self.0.get(&table).is_some_and(|it| it.0 != present) {
            let cache = pg_sys::SysCacheIdentifier::PUBLICATIONRELMAP as _;
            // SAFETY: the callbacks only mark entries as invalid, as they may at any time.
            unsafe { pg_sys::CallSyscacheCallbacks(cache, 0) };
        }
        self.0.insert(table, (present, changes));
    }
}
