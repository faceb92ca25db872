//! TOASTed values, which a row only points to.
//!
//! A value's chunks are rows of their own table. Those that a subject inserted or deleted come from the
//! WAL like any row. A value that an update left alone is in the TOAST table, or was deleted since.

use std::collections::BTreeMap;

use walgate_core::buffer;
use walgate_core::error::Result;
use walgate_core::heap::tuple::{self, Pointer};
use walgate_core::model::{Lsn, Oid};
use walgate_core::scratch::{Position, Scratch, SparseArray};

use super::context::{Commit, Past, scratch};
use super::replay::{Pass, replay};
use super::table::TableHistory;
use crate::pg::datum::snapshot::scan_chunks;

/// In place of a chunk's number: this is the whole value.
const WHOLE: u64 = u64::MAX;

pub struct Toast {
    /// For each value: the last of its list of chunks, and whether a subject inserted it.
    values: SparseArray<2>,
    chunks: Scratch,
    has_later_deletes: bool,
}

fn key(relation: Oid, value: Oid) -> u64 {
    u64::from(relation) << 32 | u64::from(value)
}

impl Toast {
    pub fn of_subjects(past: &Past) -> Result<Self> {
        let (values, chunks) = (SparseArray::new(scratch(past.catalog)), scratch(past.catalog));
        let mut toast = Self { values, chunks, has_later_deletes: false };
        toast.load(past, true, past.subjects.map_or(Lsn(0), |(_, last)| last))?;
        Ok(toast)
    }

    fn load(&mut self, past: &Past, of_subjects: bool, through: Lsn) -> Result<()> {
        let needs = |_, commit: Commit| commit.is_subject == of_subjects;
        let pass =
            Pass { of_toast: true, needs: &needs, needs_through: through, visits_through: through };
        replay(past, pass, |event| {
            let version = event.old.or(event.new.filter(|_| of_subjects));
            if let Some((value, number, data)) =
                version.and_then(|it| it.tuple).and_then(tuple::chunk)
                && let Some(relation) =
                    event.source.toast.filter(|_| event.commit.is_subject == of_subjects)
            {
                self.add(key(relation, value), number.into(), data, event.old.is_none())?;
            }
            Ok(0)
        })
        .map(drop)
    }

    fn add(&mut self, key: u64, number: u64, data: &[u8], is_inserted: bool) -> Result<()> {
        let [last, was_inserted] = self.values.get(key)?;
        let data = self.chunks.add_bytes(data)?;
        let chunk = self.chunks.add([last, number, data])?;
        self.values.set(key, [chunk, was_inserted | u64::from(is_inserted)])
    }

    /// For a pointer in a subject's new row. Unless a subject inserted that value, it is `old`.
    pub fn note_unchanged(&mut self, pointer: Pointer, old: &[u8]) -> Result<()> {
        let key = key(pointer.relation, pointer.value);
        let [last, was_inserted] = self.values.get(key)?;
        let is_known = was_inserted == 1 || (last != 0 && self.chunks.get::<2>(last)?[1] == WHOLE);
        if is_known { Ok(()) } else { self.add(key, WHOLE, old, false) }
    }

    /// The value's bytes, still compressed if they are stored so. `seen_at` is the commit of a
    /// transaction that wrote or removed the row.
    pub fn fetch(
        &mut self,
        past: &Past,
        table: &TableHistory,
        pointer: Pointer,
        seen_at: Lsn,
    ) -> Result<Option<Vec<u8>>> {
        if let Some(bytes) = self.logged(pointer)? {
            return Ok(Some(bytes));
        } else if let Some(bytes) = live(past, table, pointer, seen_at)? {
            return Ok(Some(bytes));
        } else if !std::mem::replace(&mut self.has_later_deletes, true) {
            self.load(past, false, past.extent.end)?;
        }
        self.logged(pointer)
    }

    fn logged(&mut self, pointer: Pointer) -> Result<Option<Vec<u8>>> {
        let mut found: BTreeMap<u64, Position> = BTreeMap::new();
        let [mut chunk, _] = self.values.get(key(pointer.relation, pointer.value))?;
        while chunk != 0 {
            let [earlier, number, data] = self.chunks.get(chunk)?;
            // Two contents for one chunk show that the server has reused the value's oid.
            if let Some(other) = found.insert(number, data)
                && self.chunks.bytes(other)? != self.chunks.bytes(data)?
            {
                return Ok(None);
            }
            chunk = earlier;
        }
        if let Some(&whole) = found.get(&WHOLE) {
            found = BTreeMap::from([(0, whole)]);
        }
        let mut bytes = buffer::with_room(if found.is_empty() { 0 } else { pointer.size })?;
        for data in found.into_values() {
            let data = self.chunks.bytes(data)?;
            if bytes.len() + data.len() > pointer.size {
                return Ok(None);
            }
            bytes.extend_from_slice(&data);
        }
        Ok((bytes.len() == pointer.size).then_some(bytes))
    }
}

/// A value that was deleted may have lost some chunks to VACUUM, and its oid may have been reused.
fn live(
    past: &Past,
    table: &TableHistory,
    pointer: Pointer,
    seen_at: Lsn,
) -> Result<Option<Vec<u8>>> {
    if table.definition.toast.is_none_or(|(toast, _)| toast != pointer.relation) {
        return Ok(None);
    }
    let (mut bytes, mut next, mut writer) = (buffer::with_room(pointer.size)?, 0, None);
    scan_chunks(past.catalog, pointer.relation, pointer.value, |row| {
        if let Some((_, number, data)) = tuple::chunk(row.bytes)
            && number == next
            && *writer.get_or_insert(row.xmin) == row.xmin
            && bytes.len() + data.len() <= pointer.size
        {
            bytes.extend_from_slice(data);
            next += 1;
        }
    });
    let written = writer.map(|xid| past.commits.of(xid)).transpose()?.flatten();
    let is_later = written.is_some_and(|commit| commit.lsn > seen_at);
    Ok((bytes.len() == pointer.size && !is_later).then_some(bytes))
}
