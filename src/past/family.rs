//! The partitions and children that a table has had in a period.

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::model::{Lsn, Oid, Xid};

use super::catalog::CatalogHistory;
use super::commits::Commit;
use super::period::Period;

/// A time during which one table inherited from another.
#[derive(Clone, Copy)]
struct Link {
    parent: Oid,
    /// The commits that made it and that ended it, where those are in the period.
    made: Option<Commit>,
    ended: Option<Commit>,
}

pub struct Family {
    /// The root, and then every table that may have descended from it.
    pub tables: Vec<Oid>,
    /// By child.
    links: FxHashMap<Oid, Vec<Link>>,
    /// Each child's moves that a rescue has taken back, and that rescue's.
    taken_back: FxHashSet<(Oid, Xid)>,
}

impl Family {
    pub fn read(period: &Period, catalog: &CatalogHistory, root: Oid) -> Self {
        // A query leaves out a partition as soon as its detach is pending.
        let mut changed: FxHashMap<Oid, Vec<(Oid, Link)>> = FxHashMap::default();
        for write in &catalog.inherits {
            let [was, is] =
                [write.old, write.new].map(|it| it.is_some_and(|it| !it.is_detach_pending));
            let Some(row) = write.either().filter(|_| was != is) else { continue };
            let children = changed.entry(row.parent).or_default();
            let link = Link { parent: row.parent, made: None, ended: None };
            let open =
                children.iter_mut().rfind(|(child, it)| *child == row.child && it.ended.is_none());
            match open {
                _ if is => children.push((row.child, Link { made: Some(write.commit), ..link })),
                Some((_, open)) => open.ended = Some(write.commit),
                None => children.push((row.child, Link { ended: Some(write.commit), ..link })),
            }
        }
        let mut family = Self {
            tables: vec![root],
            links: FxHashMap::default(),
            taken_back: FxHashSet::default(),
        };
        let mut next = 0;
        while let Some(&parent) = family.tables.get(next) {
            let mut children = changed.remove(&parent).unwrap_or_default();
            let known = FxHashSet::from_iter(children.iter().map(|(child, _)| *child));
            for row in period.snapshot.children(parent) {
                if !row.is_detach_pending && !known.contains(&row.child) {
                    children.push((row.child, Link { parent, made: None, ended: None }));
                }
            }
            for (child, link) in children.into_iter().filter(|(child, _)| *child != root) {
                if !family.links.contains_key(&child) {
                    family.tables.push(child);
                }
                family.links.entry(child).or_default().push(link);
            }
            next += 1;
        }
        let rescues = &catalog.rescues;
        for table in family.tables.clone() {
            let moves = Vec::from_iter(family.moves(table));
            let is_taken_back = |it: &&Commit| rescues.is_taken_back(**it, &moves);
            family.taken_back.extend(moves.iter().filter(is_taken_back).map(|it| (table, it.xid)));
        }
        family
    }

    /// Whether a table was in the family during the transaction that commits at `lsn`.
    pub fn has(&self, table: Oid, lsn: Lsn) -> bool {
        self.is_linked(table, |link| {
            link.made.is_none_or(|it| it.lsn <= lsn) && link.ended.is_none_or(|it| lsn <= it.lsn)
        })
    }

    /// Whether a table was in the family before the transactions that are later.
    pub fn had(&self, table: Oid, is_later: &impl Fn(Commit) -> bool) -> bool {
        self.is_linked(table, |link| {
            !link.made.is_some_and(is_later) && link.ended.is_none_or(is_later)
        })
    }

    fn is_linked(&self, table: Oid, is_in_force: impl Fn(&Link) -> bool) -> bool {
        let mut open = vec![table];
        let mut seen = FxHashSet::default();
        while let Some(table) = open.pop() {
            if table == self.tables[0] {
                return true;
            }
            let links = self.links.get(&table).into_iter().flatten();
            let in_force = links.filter(|link| is_in_force(link));
            open.extend(in_force.map(|link| link.parent).filter(|&parent| seen.insert(parent)));
        }
        false
    }

    /// The commits that have attached a table to the family, or detached it.
    pub fn moves(&self, table: Oid) -> impl Iterator<Item = Commit> {
        let links = self.links.get(&table).into_iter().flatten();
        links.flat_map(|link| [link.made, link.ended]).flatten()
    }

    /// Without those that a rescue has taken back, and that rescue's.
    pub fn lasting_moves(&self, table: Oid) -> impl Iterator<Item = Commit> {
        self.moves(table).filter(move |it| !self.taken_back.contains(&(table, it.xid)))
    }
}
