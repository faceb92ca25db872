//! TOASTed values, which a row only points to.
//!
//! A value's chunks are rows of their own table. Those that a subject inserted or deleted come from the
//! WAL like any row. A value that an update left alone is in the TOAST table, or was deleted since,
//! or went with a file that is kept.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::{Oid, RelFileNode, Xid};
use walgate_core::scratch::{Position, Scratch, SparseArray};
use walgate_core::wal::tuple::{Layout, Pointer};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::commits::Commit;
use super::context::Past;
use super::demand::Demand;
use super::kept_toast::{KeptToast, key};
use super::period::scratch;
use super::replay::{Change, Tag, Visitor, replay};
use super::table::TableHistory;
use crate::pg::datum::tuple::{Detoaster, OwnedTuple, PlainValue, Unpacked};
use crate::pg::datum::tuple_store::TupleId;
use crate::pg::datum::versions::scan_chunks;
use crate::wal::WalRecord;

/// A whole value is kept as a tuple of one column.
const ALONE: [Layout; 1] = [Layout { length: None, alignment: 4 }];

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Value {
    /// The last of its list of chunks.
    last: Position,
    whole: TupleId,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Chunk {
    earlier: Position,
    number: u64,
    tuple: TupleId,
}

pub struct Toast<'p> {
    past: &'p Past<'p>,
    /// The TOAST table of each file.
    files: FxHashMap<RelFileNode, Oid>,
    values: SparseArray<Value>,
    chunks: Scratch,
    pub kept: KeptToast<'p>,
    /// Whether it has read what the other transactions have deleted. That is seldom needed.
    has_later_deletes: bool,
}

impl<'p> Toast<'p> {
    pub fn of_subjects(past: &'p Past<'p>) -> Result<Self> {
        let toasts = past.tables.iter().flat_map(|table| &table.toasts);
        let files = FxHashMap::from_iter(toasts.map(|&(toast, file)| (file, toast)));
        let mut toast = Self {
            past,
            files: files.clone(),
            values: SparseArray::new(scratch(past.period.catalog)),
            chunks: scratch(past.period.catalog),
            kept: KeptToast::new(past),
            has_later_deletes: false,
        };
        let demand = &mut past.demand.borrow_mut();
        replay(&past.period, demand, |file| files.contains_key(&file), &mut toast)?;
        Ok(toast)
    }

    fn read_later_deletes(&mut self) -> Result<()> {
        let period = &self.past.period;
        self.has_later_deletes = true;
        let mut demand = Demand::of_files(period, self.files.keys().copied(), |writer| {
            Ok(self.commit(writer)?.is_some())
        })?;
        replay(period, &mut demand, |_| true, self).map(drop)
    }

    fn commit(&self, writer: Xid) -> Result<Option<Commit>> {
        let period = &self.past.period;
        let is_wanted = |&it: &Commit| period.scope.is_subject(it) != self.has_later_deletes;
        Ok(period.commit_of(writer)?.filter(is_wanted))
    }

    /// For a pointer in a subject's new row. Unless the WAL has that value, it is `old`.
    pub fn note_unchanged(&mut self, pointer: Pointer, old: PlainValue) -> Result<()> {
        let key = key(pointer.relation, pointer.value);
        let known = self.values.get(key)?;
        if known.last != 0 || known.whole.get().is_some() {
            return Ok(());
        }
        let tuple = OwnedTuple::form(&ALONE, &[Some(&old)])?;
        let whole = self.past.period.tuples.borrow_mut().add(tuple.as_stored(), 0)?;
        self.values.set(key, &Value { whole, ..known })
    }

    /// `seen_by` is a transaction that wrote or removed the row, or 0 for one that is there now.
    pub fn fetch(
        &mut self,
        table: &TableHistory,
        pointer: Pointer,
        seen_by: Xid,
    ) -> Result<Option<PlainValue<'static>>> {
        let mut found = vec![];
        for (value, writer) in self.kept.find(pointer)? {
            found.extend((!self.is_later(table, writer, seen_by)?).then_some(value));
        }
        let is_kept = !found.is_empty();
        found.extend(self.logged(pointer)?);
        if is_kept || found.is_empty() {
            found.extend(self.live(table, pointer, seen_by)?);
        }
        // A value's oid is unique only within one file, so two files may each have a value for it.
        if let Some(value) = found.pop() {
            return Ok(found.iter().all(|other| *other == value).then_some(value));
        } else if self.kept.read(table)? {
            return self.fetch(table, pointer, seen_by);
        } else if !self.has_later_deletes {
            self.read_later_deletes()?;
        }
        self.logged(pointer)
    }

    fn logged(&mut self, pointer: Pointer) -> Result<Option<PlainValue<'static>>> {
        let tuples = &mut *self.past.period.tuples.borrow_mut();
        let Value { mut last, whole } = self.values.get(key(pointer.relation, pointer.value))?;
        let mut tuple = OwnedTuple::default();
        if let Some(whole) = whole.get() {
            tuples.load(whole, &mut tuple)?;
            let value = tuple.as_stored().values(&ALONE).and_then(|values| *values.first()?);
            if let Some(Unpacked::Value(value)) = value.map(|it| it.unpack()).transpose()? {
                return Ok(Some(value.into_owned()));
            }
        }
        let mut found = BTreeMap::new();
        while last != 0 {
            let chunk: Chunk = self.chunks.get(last)?;
            // Two contents for one chunk show that the server has reused the value's oid.
            if let Some(other) = found.insert(chunk.number, chunk.tuple) {
                let mut second = OwnedTuple::default();
                tuples.load(chunk.tuple, &mut tuple)?;
                tuples.load(other, &mut second)?;
                if !tuple.as_stored().has_same_data(second.as_stored()) {
                    return Ok(None);
                }
            }
            last = chunk.earlier;
        }
        let mut value = Detoaster::new(pointer);
        for chunk in found.into_values() {
            tuples.load(chunk, &mut tuple)?;
            value.offer(tuple.as_stored())?;
        }
        value.finish()
    }

    /// A value that was deleted may have lost some chunks to VACUUM, and its oid may have been reused.
    fn live(
        &self,
        table: &TableHistory,
        pointer: Pointer,
        seen_by: Xid,
    ) -> Result<Option<PlainValue<'static>>> {
        let period = &self.past.period;
        if table.is_dropped || table.schema.toast != Some(pointer.relation) {
            return Ok(None);
        }
        let mut value = Detoaster::new(pointer);
        let mut writer = None;
        let mut outcome = Ok(());
        scan_chunks(period.catalog, pointer.relation, pointer.value, |row| {
            if outcome.is_ok() && *writer.get_or_insert(row.xmin) == row.xmin {
                outcome = value.offer(row.tuple);
            }
        });
        outcome?;
        if self.is_later(table, writer.unwrap_or(0), seen_by)? { Ok(None) } else { value.finish() }
    }

    /// Whether chunks are too new to be those of a row that a transaction has seen.
    fn is_later(&self, table: &TableHistory, writer: Xid, seen_by: Xid) -> Result<bool> {
        let period = &self.past.period;
        // A rewrite copies the chunks under its own xid.
        let is_rewrite = |commit: Commit| table.incidents.iter().any(|it| it.commit == commit);
        let written = period.commit_of(writer)?.filter(|&it| !is_rewrite(it));
        Ok(written.zip(period.commit_of(seen_by)?).is_some_and(|(a, b)| a.lsn > b.lsn))
    }
}

impl Visitor for Toast<'_> {
    fn commit_of(&mut self, _: RelFileNode, wal: &WalRecord) -> Result<Option<Commit>> {
        self.commit(wal.xid)
    }

    fn visit(&mut self, change: &Change) -> Result<Option<Tag>> {
        let version = change.old.or(change.new.filter(|_| !self.has_later_deletes));
        if let Some(tuple) = version.and_then(|it| it.tuple)
            && let Some((value, number)) = tuple.chunk_id()
        {
            let key = key(self.files[&change.file], value);
            let known = self.values.get(key)?;
            let tuple = self.past.period.tuples.borrow_mut().add(tuple, 0)?;
            let last =
                self.chunks.add(&Chunk { earlier: known.last, number: number.into(), tuple })?;
            self.values.set(key, &Value { last, ..known })?;
        }
        Ok(None)
    }
}
