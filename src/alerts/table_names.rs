//! The tables that WAL records are about, with their names now and before a migration.

use rustc_hash::FxHashMap;
use walgate_core::alerts::Target;
use walgate_core::filter::tables::Member;
use walgate_core::limits::Lineage;
use walgate_core::mesh;
use walgate_core::model::{Oid, TableName, Xid, precedes};

use crate::pg::catalog::Catalog;
use crate::rows::table_lookup::{self, repacked_table};

pub struct TableNames<'a> {
    catalog: Catalog<'a>,
    /// Each with the last transaction that renamed or detached something in its lineage.
    known: FxHashMap<Target, Option<(Lineage, Option<Xid>)>>,
}

impl<'a> TableNames<'a> {
    pub fn new(catalog: Catalog<'a>) -> Self {
        Self { catalog, known: FxHashMap::default() }
    }

    /// Its lineage now and, if that has changed since, when `xid` began. `None` if no limit counts its rows.
    pub fn of(&mut self, target: Target, xid: Xid) -> Option<(&Lineage, Option<Lineage>)> {
        let catalog = self.catalog;
        let look_up = || {
            let table = match target {
                Target::File(file) => catalog.table_with_file(file)?,
                Target::Table(table) => table,
            };
            let name = catalog
                .last_table_name(table)
                .filter(|it| repacked_table(catalog, it).is_none() && !mesh::is_own_table(it))?;
            Some((
                table_lookup::names_in_lineage(catalog, table, name),
                earlier_lineage(catalog, table, None).1,
            ))
        };
        let (now, changed_by) = self.known.entry(target).or_insert_with(look_up).as_ref()?;
        let has_changed = changed_by.is_some_and(|changer| !precedes(changer, xid));
        Some((now, has_changed.then(|| earlier_lineage(catalog, now[0].oid, Some(xid)).0)))
    }
}

/// The lineage without the changes from `since` on, and the last transaction that made one.
fn earlier_lineage(catalog: Catalog, table: Oid, since: Option<Xid>) -> (Lineage, Option<Xid>) {
    let is_later = |xid: Xid| since.is_none_or(|since| !precedes(xid, since));
    let (mut open, mut members, mut changers) = (vec![table], Vec::<Member>::new(), vec![]);
    while let Some(oid) = open.pop() {
        let Some(now) =
            catalog.last_table_name(oid).filter(|_| members.iter().all(|it| it.oid != oid))
        else {
            continue;
        };
        let renames: Vec<(Xid, TableName)> = catalog
            .former_names(oid)
            .into_iter()
            .filter(|(xid, name)| is_later(*xid) && *name != now)
            .collect();
        let parents = Vec::from_iter(
            catalog.all_parents(oid).into_iter().filter(|&(xid, _)| xid == 0 || is_later(xid)),
        );
        changers.extend(
            renames
                .iter()
                .map(|it| it.0)
                .chain(parents.iter().map(|it| it.0))
                .filter(|&xid| xid != 0),
        );
        open.extend(parents.into_iter().map(|(_, parent)| parent));
        let first = renames.into_iter().reduce(|a, b| if precedes(b.0, a.0) { b } else { a });
        members.push(Member { oid, name: first.map_or(now, |(_, name)| name), columns: vec![] });
    }
    (members.into(), changers.into_iter().reduce(|a, b| if precedes(a, b) { b } else { a }))
}
