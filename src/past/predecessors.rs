//! The dropped tables whose name a newer table has taken.

use walgate_core::model::{Lsn, Oid};

use super::catalog::{CatalogHistory, Viewpoint};
use super::commits::Commit;
use super::period::Period;
use super::scope::Scope;
use crate::pg::catalog::schema::Class;

pub struct Predecessor {
    pub table: Oid,
    /// Its grants went with it, so only its owner may read it.
    pub is_readable: bool,
}

/// For `as_of`, the one that had the name at the moment. For `history`, each that was dropped under the
/// name before `root` was created. There is none unless the root is newer than the call's start.
pub fn of(period: &Period, history: &CatalogHistory, root: Oid) -> Vec<Predecessor> {
    let is_later = |commit: Commit| commit.is_own() || period.scope.is_subject(commit);
    let (Scope::Table { name, is_as_of, .. }, Some(creation)) =
        (&period.scope, history.creation(root).filter(|&it| is_later(it)))
    else {
        return vec![];
    };
    let mut found = vec![];
    for (&table, writes) in &history.classes {
        let Some(drop) = writes.last().filter(|it| it.new.is_none() && is_later(it.commit)) else {
            continue;
        };
        let Some(last) = drop.old.as_ref().filter(|it| it.table_kind().is_some()) else { continue };
        let is_named = |class: &Class, at: Viewpoint| {
            !class.is_transient && history.name(period, class, at) == *name
        };
        let is_predecessor = if *is_as_of {
            let first = writes.iter().find(|it| is_later(it.commit)).and_then(|it| it.old.as_ref());
            first.is_some_and(|class| is_named(class, Viewpoint { lsn: Lsn(0), xid: 0 }))
        } else {
            drop.commit.lsn <= creation.lsn
                && !drop.commit.is_own()
                && is_named(last, Viewpoint { lsn: drop.lsn, xid: drop.commit.xid })
        };
        if is_predecessor && table != root {
            let is_readable = period.catalog.has_privileges_of(last.owner);
            found.push((drop.lsn, Predecessor { table, is_readable }));
        }
    }
    found.sort_by_key(|(lsn, _)| *lsn);
    found.into_iter().map(|(_, it)| it).collect()
}
