//! The changes that a period has made to the system catalogs, and the catalog at any point in it.

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, OriginId, RelFileNode, TableName, Tid, Xid};

use super::commits::Commit;
use super::demand::Demand;
use super::period::Period;
use super::replay::{Change, Tag, Visitor, replay};
use super::rescues::Rescues;
use crate::pg::catalog::as_of::Inherits;
use crate::pg::catalog::schema::Class;
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::datum::versions::fetch_dead;
use crate::pg::xlog::catalog_rows::{Attribute, CatalogReader, CatalogRow, SystemCatalog};
use crate::wal::WalRecord;

/// A write to one row of a catalog.
pub struct Write<T> {
    pub lsn: Lsn,
    pub commit: Commit,
    pub old: Option<T>,
    pub new: Option<T>,
}

impl<T> Write<T> {
    pub fn either(&self) -> Option<&T> {
        self.new.as_ref().or(self.old.as_ref())
    }
}

/// A point in the WAL, as the top-level transaction `xid` saw the catalog there.
#[derive(Clone, Copy)]
pub struct Viewpoint {
    pub lsn: Lsn,
    pub xid: Xid,
}

impl Viewpoint {
    pub const NOW: Self = Self { lsn: Lsn(u64::MAX), xid: 0 };
}

/// A relation that had a file for some time.
#[derive(Clone, Copy)]
pub struct Holder {
    pub relation: Oid,
    pub from: Lsn,
    pub until: Lsn,
}

/// Each list is in the WAL's order. Temporary relations and indexes are left out.
#[derive(Default)]
pub struct CatalogHistory {
    pub classes: FxHashMap<Oid, Vec<Write<Class>>>,
    pub attributes: FxHashMap<Oid, Vec<Write<Attribute>>>,
    pub inherits: Vec<Write<Inherits>>,
    namespaces: FxHashMap<Oid, Vec<Write<Vec<u8>>>>,
    origins: FxHashMap<OriginId, Vec<Write<Vec<u8>>>>,
    /// Only for the files that one of the writes names.
    holders: FxHashMap<RelFileNode, Vec<Holder>>,
    pub new_indexes: FxHashSet<Oid>,
    pub rescues: Rescues,
}

impl CatalogHistory {
    /// With `has_prepared`, it also has the writes of transactions that are only prepared.
    pub fn read(period: &Period, has_prepared: bool) -> Result<Self> {
        use SystemCatalog::{Attribute, Class, Inherits, Namespace, ReplicationOrigin};
        let mut history = Self::default();
        let present = |catalog: SystemCatalog| (catalog.file(period.catalog), vec![catalog]);
        let mut mapped = FxHashMap::from_iter([Class, Attribute, ReplicationOrigin].map(present));
        // No record names a mapped catalog's earlier file, but the commit of its rewrite drops that.
        let remappers = period.landmarks.remappers.clone();
        period.wal.for_each_ending(period.start, remappers, |lsn, ending, rest| {
            for dropped in ending.dropped_files {
                mapped.insert(period.moved(dropped.file(), lsn), vec![Class, Attribute]);
            }
            rest.remove(ending.xid);
            Ok(())
        })?;
        history.add(period, &mapped, has_prepared)?;
        let mut others = FxHashMap::default();
        for catalog in [Inherits, Namespace] {
            let files = history.files_of(period, catalog.oid());
            others.extend(files.into_iter().map(|file| (file, vec![catalog])));
        }
        history.add(period, &others, has_prepared)?;
        history.rescues = Rescues::read(period, history.new_files())?;
        Ok(history)
    }

    /// The writes that give a relation another file than it had, or bring it back.
    fn new_files(&self) -> impl Iterator<Item = (Lsn, Commit)> {
        let file = |class: &Option<Class>| class.as_ref()?.file;
        let writes = self.classes.values().flat_map(|writes| {
            let is_created = writes.first().is_some_and(|it| it.old.is_none());
            &writes[is_created.into()..]
        });
        let new = writes.filter(move |it| it.new.is_some() && file(&it.new) != file(&it.old));
        new.map(|it| (it.lsn, it.commit))
    }

    /// `files` has the catalogs that each file may belong to.
    fn add(
        &mut self,
        period: &Period,
        files: &FxHashMap<RelFileNode, Vec<SystemCatalog>>,
        has_prepared: bool,
    ) -> Result<()> {
        let mut collector = Collector {
            period,
            files,
            has_prepared,
            reader: CatalogReader::new(period.catalog),
            ignored: FxHashSet::default(),
            history: self,
        };
        let mut demand = Demand::of_files(period, files.keys().copied(), |writer| {
            Ok(collector.ending(writer)?.is_some())
        })?;
        replay(period, &mut demand, |_| true, &mut collector).map(drop)
    }

    /// Each file that a relation has had in the period, oldest first.
    pub fn files_of(&self, period: &Period, relation: Oid) -> Vec<RelFileNode> {
        let writes = self.classes.get(&relation).into_iter().flatten();
        let past = writes.flat_map(|it| [&it.old, &it.new]).filter_map(|it| it.as_ref()?.file);
        let mut files =
            Vec::from_iter(past.chain(period.snapshot.class(relation).and_then(|it| it.file)));
        files.dedup();
        files
    }

    /// The files that a relation had until the calling transaction dropped it or gave it another.
    pub fn files_left_by_caller(&self, relation: Oid) -> impl Iterator<Item = RelFileNode> {
        let own = self.classes.get(&relation).into_iter().flatten().filter(|it| it.commit.is_own());
        own.filter_map(|write| {
            let [old, new] = [&write.old, &write.new].map(|class| class.as_ref()?.file);
            old.filter(|_| old != new)
        })
    }

    /// The relations that have had a file in the period, in that order.
    pub fn holders_of(&self, period: &Period, file: RelFileNode) -> Vec<Holder> {
        match self.holders.get(&file) {
            Some(holders) => holders.clone(),
            None => Vec::from_iter(period.snapshot.class_with_file(file).map(|class| Holder {
                relation: class.oid,
                from: Lsn(0),
                until: Lsn(u64::MAX),
            })),
        }
    }

    pub fn class(&self, period: &Period, relation: Oid, at: Viewpoint) -> Option<Class> {
        version(self.classes.get(&relation), at).unwrap_or_else(|| period.snapshot.class(relation))
    }

    /// As it is now or, if it has been dropped, as it was last.
    pub fn last_class(&self, period: &Period, relation: Oid) -> Option<Class> {
        let last = || self.classes.get(&relation)?.last()?.either().cloned();
        period.snapshot.class(relation).or_else(last)
    }

    pub fn name(&self, period: &Period, class: &Class, at: Viewpoint) -> TableName {
        let writes = self.namespaces.get(&class.namespace);
        let schema = version(writes, at)
            .unwrap_or_else(|| period.snapshot.namespace_name(class.namespace))
            .or_else(|| writes?.last()?.either().cloned());
        TableName { schema: schema.unwrap_or_default(), table: class.name.clone() }
    }

    /// Ids are used again, so an origin's name depends on the time.
    pub fn origin_name(&self, period: &Period, origin: OriginId, at: Viewpoint) -> Option<Vec<u8>> {
        version(self.origins.get(&origin), at)
            .unwrap_or_else(|| period.snapshot.origin_name(origin))
    }

    /// The transaction that created a relation, if that is in the period.
    pub fn creation(&self, relation: Oid) -> Option<Commit> {
        let first = self.classes.get(&relation)?.first()?;
        first.old.is_none().then_some(first.commit)
    }

    fn note_class(&mut self, write: Write<Class>) {
        let Some(relation) = write.either().map(|class| class.oid) else { return };
        let [old, new] = [&write.old, &write.new].map(|class| class.as_ref()?.file);
        if let Some(file) = old {
            let holders = self.holders.entry(file).or_default();
            let is_open = |it: &Holder| it.relation == relation && it.until == Lsn(u64::MAX);
            let at = holders.iter().position(is_open).unwrap_or_else(|| {
                holders.insert(0, Holder { relation, from: Lsn(0), until: Lsn(u64::MAX) });
                0
            });
            // A prepared transaction may yet roll back.
            if old != new && !write.commit.is_prepare {
                holders[at].until = write.lsn;
            }
        }
        if let Some(file) = new.filter(|_| old != new) {
            let holder = Holder { relation, from: write.lsn, until: Lsn(u64::MAX) };
            self.holders.entry(file).or_default().push(holder);
        }
        push(self.classes.entry(relation).or_default(), write, |_| true);
    }
}

/// A rescue may replace a row by deleting it and inserting another, and that counts as an update.
fn push<T>(writes: &mut Vec<Write<T>>, mut write: Write<T>, is_same_row: impl Fn(&T) -> bool) {
    if write.old.is_none() {
        let own = writes.iter().rev().take_while(|it| it.commit == write.commit);
        let mut deletes = own.map(|it| it.old.as_ref().filter(|_| it.new.is_none()));
        if let Some(back) = deletes.position(|row| row.is_some_and(&is_same_row)) {
            write.old = writes.remove(writes.len() - 1 - back).old;
        }
    }
    writes.push(write);
}

/// A row as it was at a point. `None` if it has not been written, and so is as it is now.
fn version<T: Clone>(writes: Option<&Vec<Write<T>>>, at: Viewpoint) -> Option<Option<T>> {
    let writes = writes?;
    let is_seen = |write: &Write<T>| {
        write.commit.xid == at.xid || (write.commit.lsn < at.lsn && !write.commit.is_prepare)
    };
    let earlier = &writes[..writes.partition_point(|write| write.lsn < at.lsn)];
    match earlier.iter().rfind(|write| is_seen(write)) {
        Some(write) => Some(write.new.clone()),
        None => writes.first().map(|write| write.old.clone()),
    }
}

struct Collector<'c, 'p> {
    period: &'c Period<'p>,
    files: &'c FxHashMap<RelFileNode, Vec<SystemCatalog>>,
    has_prepared: bool,
    reader: CatalogReader<'p>,
    /// The relations whose columns are of no interest.
    ignored: FxHashSet<Oid>,
    history: &'c mut CatalogHistory,
}

impl Collector<'_, '_> {
    fn ending(&self, writer: Xid) -> Result<Option<Commit>> {
        Ok(self.period.ending_of(writer)?.filter(|it| self.has_prepared || !it.is_prepare))
    }

    fn note_class(&mut self, write: Write<Class>) {
        let Some(class) = write.either() else { return };
        if class.is_index() && write.old.is_none() && !class.is_temporary() {
            self.history.new_indexes.insert(class.oid);
        }
        let is_left_out = class.is_index() || class.is_temporary();
        if write.new.is_none() {
            self.ignored.remove(&class.oid);
            if is_left_out {
                self.history.attributes.remove(&class.oid);
            }
        } else if is_left_out || class.is_transient {
            self.ignored.insert(class.oid);
        }
        if !is_left_out {
            self.history.note_class(write);
        }
    }
}

impl Visitor for Collector<'_, '_> {
    fn commit_of(&mut self, _: RelFileNode, wal: &WalRecord) -> Result<Option<Commit>> {
        self.ending(wal.xid)
    }

    /// A logical slot keeps the catalog's dead rows, though it may not keep their pages' images.
    fn recover(&mut self, file: RelFileNode, tid: Tid, deleter: Xid, out: &mut OwnedTuple) -> bool {
        let catalog = self.period.catalog;
        let is_in_it = |of: &&SystemCatalog| of.file(catalog) == file;
        let of = self.files[&file].iter().find(is_in_it);
        of.is_some_and(|of| fetch_dead(catalog, of.oid(), tid, deleter, out))
    }

    fn visit(&mut self, change: &Change) -> Result<Option<Tag>> {
        let mut rows = [None, None];
        for (row, version) in rows.iter_mut().zip([change.old, change.new]) {
            let Some(version) = version else { continue };
            let tuple = match change.require(self.period, version, || "the system catalog".into()) {
                // The rows of a prepared transaction that has been rolled back may be gone.
                Err(_) if change.commit.is_prepare => return Ok(None),
                Err(_) if self.period.gaps.note(change.commit.xid) => return Ok(None),
                tuple => tuple?,
            };
            *row = self.files[&change.file].iter().find_map(|&of| self.reader.parse(of, tuple));
        }
        /// The write, if its rows are of this kind.
        macro_rules! write {
            ($pattern:pat => $row:expr) => {{
                let [old, new] =
                    rows.map(|row| if let Some($pattern) = row { Some($row) } else { None });
                Write { lsn: change.lsn, commit: change.commit, old, new }
            }};
        }
        let history = &mut *self.history;
        match rows[1].as_ref().or(rows[0].as_ref()) {
            Some(CatalogRow::Class(_)) => self.note_class(write!(CatalogRow::Class(it) => it)),
            Some(CatalogRow::Attribute(Attribute { relation, number, .. }))
                if *number > 0 && !self.ignored.contains(relation) =>
            {
                let (writes, number) = (history.attributes.entry(*relation).or_default(), *number);
                push(writes, write!(CatalogRow::Attribute(it) => it), |it| it.number == number);
            }
            Some(CatalogRow::Inherits(_)) => {
                history.inherits.push(write!(CatalogRow::Inherits(it) => it));
            }
            Some(CatalogRow::Namespace(oid, _)) => {
                let writes = history.namespaces.entry(*oid).or_default();
                push(writes, write!(CatalogRow::Namespace(_, name) => name), |_| true);
            }
            Some(CatalogRow::ReplicationOrigin(id, _)) => {
                let writes = history.origins.entry(*id).or_default();
                writes.push(write!(CatalogRow::ReplicationOrigin(_, name) => name));
            }
            Some(CatalogRow::Attribute(_)) | None => {}
        }
        Ok(None)
    }
}
