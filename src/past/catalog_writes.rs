//! All that a period has written to the system catalogs, as whole rows. An undo of DDL starts from this.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode, Tid, Xid};
use walgate_core::wal::tuple::Pointer;

use super::commits::Commit;
use super::context::Past;
use super::demand::Demand;
use super::period::Period;
use super::replay::{Change, Tag, Visitor, replay};
use crate::pg::datum::tuple::{Detoaster, OwnedTuple, PlainValue};
use crate::pg::datum::versions::fetch_dead;
use crate::pg::storage::files;
use crate::pg::system_catalog::{Row, SystemCatalog, SystemCatalogs};
use crate::wal::WalRecord;

/// These have the users' data, the ledger of kept files, and the progress of replication.
const UNREAD: [&str; 4] =
    ["pg_largeobject", "pg_largeobject_metadata", "pg_shseclabel", "pg_replication_origin"];

/// `ANALYZE` writes these at any time, so only the subjects' writes are of interest.
pub const STATISTICS: [&str; 2] = ["pg_statistic", "pg_statistic_ext_data"];

pub struct CatalogWrite {
    pub lsn: Lsn,
    pub commit: Commit,
    pub old: Option<Row>,
    pub new: Option<Row>,
}

pub struct CatalogWrites {
    pub catalogs: SystemCatalogs,
    /// For each key of each catalog, the writes to it in the WAL's order. None is empty. A row that other
    /// transactions have both inserted and deleted is left out.
    pub chains: Vec<Vec<CatalogWrite>>,
    /// Another transaction, of whose writes the WAL lacks an old row.
    pub gap: Option<Xid>,
}

impl CatalogWrites {
    /// `None` unless a subject has changed the catalog.
    pub fn read(past: &Past, subjects: impl Iterator<Item = Xid>) -> Result<Option<Self>> {
        let period = &past.period;
        let mut has_ddl = false;
        period.wal.for_each_ending(period.start, subjects.collect(), |_, ending, rest| {
            has_ddl |= rest.remove(ending.xid) && !ending.invalidations.is_empty();
            Ok(())
        })?;
        if !has_ddl {
            return Ok(None);
        }
        let catalogs = SystemCatalogs::read(period.catalog)?;
        let wanted = catalogs.iter().filter(|it| !UNREAD.contains(&it.name.as_str()));
        let (mapped, others): (Vec<_>, Vec<_>) = wanted.cloned().partition(|it| it.is_mapped);
        let mut reader = Reader::new(period);
        reader.read(&mapped, |it| earlier_mapped_files(past, &catalogs, it))?;
        // The earlier files of the other catalogs are in the writes to pg_class.
        let earlier = reader.earlier_files();
        reader.read(&others, |of| {
            let relations = [Some(of.oid), of.toast.map(|(toast, _)| toast)];
            Ok(relations.map(|it| it.and_then(|it| earlier.get(&it)).cloned().unwrap_or_default()))
        })?;
        let mut chains = Vec::from_iter(reader.chains.into_values());
        chains.sort_unstable_by_key(|chain| chain[0].lsn);
        Ok(Some(Self { catalogs, chains, gap: reader.gap }))
    }
}

/// No record names a mapped catalog's earlier file, so each that it may have had is tried.
fn earlier_mapped_files(
    past: &Past,
    catalogs: &SystemCatalogs,
    of: &SystemCatalog,
) -> Result<[Vec<RelFileNode>; 2]> {
    let period = &past.period;
    let mut found = vec![];
    if of.name == "pg_shdepend" {
        let is_present = |file: &RelFileNode| {
            catalogs.iter().any(|it| it.file == *file || it.toast.is_some_and(|it| it.1 == *file))
        };
        let demand = past.demand.borrow();
        let shared = demand.files.keys().filter(|it| it.tablespace == of.file.tablespace);
        found.extend(shared.filter(|it| !is_present(it)));
    } else if !of.is_shared {
        // The commit of its rewrite has dropped the file.
        let remappers = period.landmarks.remappers.clone();
        period.wal.for_each_ending(period.start, remappers, |lsn, ending, rest| {
            found.extend(ending.dropped_files.iter().map(|it| period.moved(it.file(), lsn)));
            rest.remove(ending.xid);
            Ok(())
        })?;
    }
    Ok([found.clone(), found])
}

struct Reader<'r, 'p> {
    period: &'r Period<'p>,
    /// The catalogs that each file may belong to. The mapped ones differ in their number of columns.
    files: FxHashMap<RelFileNode, Vec<Rc<SystemCatalog>>>,
    is_toast: bool,
    /// The chunks that have been inserted or deleted, by value and number.
    chunks: FxHashMap<Oid, BTreeMap<u32, OwnedTuple>>,
    chains: FxHashMap<(Oid, Vec<u8>), Vec<CatalogWrite>>,
    gap: Option<Xid>,
}

impl<'r, 'p> Reader<'r, 'p> {
    fn new(period: &'r Period<'p>) -> Self {
        Self {
            period,
            files: FxHashMap::default(),
            is_toast: false,
            chunks: FxHashMap::default(),
            chains: FxHashMap::default(),
            gap: None,
        }
    }

    /// `earlier` gives the files that a catalog and its TOAST table may have had.
    fn read(
        &mut self,
        catalogs: &[Rc<SystemCatalog>],
        earlier: impl Fn(&SystemCatalog) -> Result<[Vec<RelFileNode>; 2]>,
    ) -> Result<()> {
        let (mut heaps, mut toasts) =
            (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, Vec<_>>::default());
        for of in catalogs {
            let [own, toast] = earlier(of)?;
            for file in own.into_iter().chain([of.file]) {
                heaps.entry(file).or_default().push(of.clone());
            }
            for file in of.toast.into_iter().flat_map(|(_, file)| [&toast[..], &[file]].concat()) {
                toasts.entry(file).or_default().push(of.clone());
            }
        }
        // A row is deleted before its chunks are.
        for (files, is_toast) in [(toasts, true), (heaps, false)] {
            (self.files, self.is_toast) = (files, is_toast);
            let period = self.period;
            let mut demand = Demand::of_files(period, self.files.keys().copied(), |writer| {
                Ok(period.commit_of(writer)?.is_some())
            })?;
            replay(period, &mut demand, |_| true, self)?;
        }
        self.chunks.clear();
        Ok(())
    }

    fn earlier_files(&self) -> FxHashMap<Oid, Vec<RelFileNode>> {
        let mut found = FxHashMap::<_, Vec<_>>::default();
        let rows = self.chains.values().flatten().filter_map(|write| write.old.as_ref());
        for class in rows.filter(|it| it.is_in("pg_class")) {
            found.entry(class.number("oid")).or_default().extend(file_of(class));
        }
        found
    }

    fn logged_value(&self, pointer: Pointer) -> Result<Option<PlainValue<'static>>> {
        let mut value = Detoaster::new(pointer);
        for chunk in self.chunks.get(&pointer.value).into_iter().flat_map(BTreeMap::values) {
            value.offer(chunk.as_stored())?;
        }
        value.finish()
    }

    fn add(&mut self, write: CatalogWrite) {
        let Some(row) = write.old.as_ref().or(write.new.as_ref()) else { return };
        if row.is_in("pg_shdepend") && row.number("dbid") != self.period.database {
            return;
        }
        let key = (row.of.oid, row.project(&row.of.key));
        if write.new.as_ref().is_some_and(|new| new.project(&new.of.key) != key.1) {
            let CatalogWrite { lsn, commit, old, new } = write;
            self.add(CatalogWrite { lsn, commit, old, new: None });
            return self.add(CatalogWrite { lsn, commit, old: None, new });
        }
        let chain = self.chains.entry(key.clone()).or_default();
        chain.push(write);
        // So temporary tables take no memory here.
        let count = |is_in: fn(&CatalogWrite) -> bool| chain.iter().filter(|it| is_in(it)).count();
        if chain[chain.len() - 1].new.is_none()
            && chain[0].old.is_none()
            && count(|it| it.old.is_none()) == count(|it| it.new.is_none())
            && !chain.iter().any(|it| self.period.scope.is_subject(it.commit))
        {
            self.chains.remove(&key);
        }
    }
}

/// The file that a row of `pg_class` names.
pub fn file_of(class: &Row) -> Option<RelFileNode> {
    let file = RelFileNode {
        tablespace: class.number("reltablespace"),
        number: class.number("relfilenode"),
    };
    (file.number != 0).then(|| files::resolved(file))
}

impl Visitor for Reader<'_, '_> {
    fn commit_of(&mut self, file: RelFileNode, wal: &WalRecord) -> Result<Option<Commit>> {
        let of = &self.files[&file][0];
        match STATISTICS.contains(&of.name.as_str()) || (of.is_shared && of.name != "pg_shdepend") {
            true => self.period.subject_of(wal.xid),
            false => self.period.commit_of(wal.xid),
        }
    }

    /// A logical slot keeps the catalog's dead rows, though it may not keep their pages' images.
    fn recover(&mut self, file: RelFileNode, tid: Tid, deleter: Xid, out: &mut OwnedTuple) -> bool {
        let present =
            |of: &Rc<SystemCatalog>| if self.is_toast { of.toast } else { Some((of.oid, of.file)) };
        let found = self.files[&file].iter().filter_map(present).find(|it| it.1 == file);
        found.is_some_and(|(relation, _)| {
            fetch_dead(self.period.catalog, relation, tid, deleter, out)
        })
    }

    fn visit(&mut self, change: &Change) -> Result<Option<Tag>> {
        let Change { lsn, commit, .. } = *change;
        if self.is_toast {
            if let Some(tuple) = change.old.or(change.new).and_then(|it| it.tuple)
                && walgate_core::wal::tuple::attribute_count(tuple.bytes()) == Some(3)
                && let Some((value, number)) = tuple.chunk_id()
            {
                self.chunks.entry(value).or_default().insert(number, tuple.into());
            }
            return Ok(None);
        }
        let candidates = &self.files[&change.file];
        let mut rows = [None, None];
        for (row, version) in rows.iter_mut().zip([change.old, change.new]) {
            let Some(version) = version else { continue };
            if let Some(tuple) = version.tuple {
                let Some(of) = candidates.iter().find(|of| Row::fits(of, tuple)) else {
                    return Ok(None);
                };
                *row = Row::new(self.period.catalog, of, tuple, |it| self.logged_value(it))?;
            }
            let name = candidates[0].name.as_str();
            if row.is_some() {
                continue;
            } else if !self.period.scope.is_subject(commit) {
                self.gap = Some(commit.xid);
            } else if name != "pg_statistic" {
                change.require(self.period, version, || "the system catalog".into())?;
                return Err(self
                    .period
                    .scope
                    .refuse(format!("a value in {name} is not in the WAL"), None));
            }
            return Ok(None);
        }
        let [old, new] = rows;
        self.add(CatalogWrite { lsn, commit, old, new });
        Ok(None)
    }
}
