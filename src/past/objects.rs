//! What each transaction's DDL did to indexes, functions, types and the like, and to the parts of relations.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode, Tid, Xid};
use walgate_core::schema::Ddl;

use super::commits::Commit;
use super::demand::Demand;
use super::period::Period;
use super::relations::Relations;
use super::replay::{Change, Tag, Visitor, replay};
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::datum::versions::fetch_dead;
use crate::pg::xlog::object_rows::{NAMESPACES, Object, ObjectId, ObjectReader, ObjectRow};
use crate::wal::WalRecord;

/// What one transaction did.
#[derive(Default)]
pub struct Touched {
    /// Each object that it changed or changed a part of, with its first write.
    pub objects: BTreeMap<ObjectId, (Lsn, Ddl)>,
    /// Those that it put into an extension, or took out.
    pub in_extensions: BTreeSet<ObjectId>,
}

#[derive(Default)]
pub struct Objects {
    transactions: FxHashMap<Xid, Touched>,
    /// For each write to an object's own row, the row that it replaced or else the one that it added.
    rows: FxHashMap<ObjectId, Vec<(Lsn, Object)>>,
    /// As the last write left it.
    last: FxHashMap<ObjectId, Object>,
    pub tables_of_indexes: FxHashMap<Oid, Oid>,
}

impl Objects {
    pub fn read(relations: &Relations) -> Result<Self> {
        let period = relations.period;
        let reader = ObjectReader::new(period.catalog);
        // No record names a mapped catalog's earlier file, but the commit of its rewrite drops that.
        let mut unmapped = vec![];
        let remappers = period.landmarks.remappers.clone();
        period.wal.for_each_ending(period.start, remappers, |lsn, ending, rest| {
            unmapped.extend(ending.dropped_files.iter().map(|it| period.moved(it.file(), lsn)));
            rest.remove(ending.xid);
            Ok(())
        })?;
        let mut files: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (nth, catalog) in reader.catalogs.iter().enumerate() {
            let earlier = match catalog.is_mapped {
                true => unmapped.clone(),
                false => relations.history.files_of(period, catalog.oid),
            };
            for file in earlier.into_iter().chain([catalog.file]) {
                files.entry(file).or_default().push(nth);
            }
        }
        let mut demand = Demand::of_files(period, files.keys().copied(), |writer| {
            Ok(period.commit_of(writer)?.is_some())
        })?;
        let mut collector = Collector { period, files, reader, objects: Self::default() };
        replay(period, &mut demand, |_| true, &mut collector)?;
        Ok(collector.objects)
    }

    pub fn take(&mut self, xid: Xid) -> Touched {
        self.transactions.remove(&xid).unwrap_or_default()
    }

    /// As it was at `lsn`, if the period has written its row.
    pub fn object(&self, id: ObjectId, lsn: Lsn) -> Option<&Object> {
        let rows = self.rows.get(&id)?;
        let next = rows.get(rows.partition_point(|(at, _)| *at < lsn));
        next.map(|(_, object)| object).or_else(|| self.last.get(&id))
    }

    pub fn schema_name(&self, period: &Period, namespace: Oid, lsn: Lsn) -> Vec<u8> {
        let past = self.object((NAMESPACES, namespace), lsn).map(|it| it.name.clone());
        past.or_else(|| period.snapshot.namespace_name(namespace)).unwrap_or_default()
    }
}

struct Collector<'c, 'p> {
    period: &'c Period<'p>,
    /// The catalogs that each file may belong to.
    files: FxHashMap<RelFileNode, Vec<usize>>,
    reader: ObjectReader<'p>,
    objects: Objects,
}

impl Visitor for Collector<'_, '_> {
    fn commit_of(&mut self, _: RelFileNode, wal: &WalRecord) -> Result<Option<Commit>> {
        self.period.commit_of(wal.xid)
    }

    fn recover(&mut self, file: RelFileNode, tid: Tid, deleter: Xid, out: &mut OwnedTuple) -> bool {
        let of = self.reader.catalogs.iter().find(|catalog| catalog.file == file);
        of.is_some_and(|of| fetch_dead(self.period.catalog, of.oid, tid, deleter, out))
    }

    fn visit(&mut self, change: &Change) -> Result<Option<Tag>> {
        let Change { lsn, commit, .. } = *change;
        let [old, new] = [change.old, change.new].map(|version| {
            let Some(tuple) = version?.tuple else {
                self.period.gaps.note(commit.xid);
                return None;
            };
            self.files[&change.file].iter().find_map(|&nth| self.reader.parse(nth, tuple))
        });
        let objects = &mut self.objects;
        if let Some(ObjectRow::Object(object)) = new.as_ref().or(old.as_ref()) {
            objects.last.insert(object.id, object.clone());
        }
        let is_rebuilt = matches!((&old, &new), (Some(ObjectRow::Object(a)), Some(ObjectRow::Object(b))) if a.file != b.file);
        let (id, ddl) = match old.or(new) {
            Some(ObjectRow::Object(object)) => {
                let id = object.id;
                objects.rows.entry(id).or_default().push((lsn, object));
                match (change.old, change.new) {
                    (None, _) => (id, Ddl::Create),
                    (_, None) => (id, Ddl::Drop),
                    _ if is_rebuilt => (id, Ddl::Rewrite),
                    _ => (id, Ddl::Alter),
                }
            }
            Some(ObjectRow::PartOf(id)) => (id, Ddl::Alter),
            Some(ObjectRow::Index { index, table }) => {
                objects.tables_of_indexes.insert(index, table);
                return Ok(None);
            }
            Some(ObjectRow::InExtension(id)) => {
                objects.transactions.entry(commit.xid).or_default().in_extensions.insert(id);
                return Ok(None);
            }
            None => return Ok(None),
        };
        let touched = objects.transactions.entry(commit.xid).or_default();
        let (_, known) = touched.objects.entry(id).or_insert((lsn, ddl));
        *known = ddl.max(*known);
        Ok(None)
    }
}
