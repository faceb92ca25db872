//! Whether a TOASTed value's oid has been given to another value since a change.
//!
//! That can happen once the oids have wrapped around and the value has been pruned. The later chunks may have
//! been frozen or copied, so only their inserts in the WAL tell.

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode};
use walgate_core::scratch::{Scratch, SparseArray};
use walgate_core::wal::record::Record;

use crate::pg::backend::{transaction, worker};
use crate::pg::slot::wal;
use crate::wal::{Reader, WalRecord};

/// The server logs oids 8,192 ahead, and passes over the first 16,384 when it wraps around.
const SLACK: Oid = 1 << 16;

pub struct Reuses {
    /// The end of the last record that has been read.
    position: Lsn,
    first_end: Lsn,
    /// The server's counter was past this at the start. Known from the first record that has the counter.
    first_oid: Option<Oid>,
    /// Where a value was inserted, by its file and its oid.
    inserts: SparseArray<u64>,
}

impl Reuses {
    /// No change that will be asked about comes before `start`.
    pub fn new(start: Lsn, scratch: Scratch) -> Self {
        let inserts = SparseArray::new(scratch);
        Self { position: start, first_end: wal::end(), first_oid: None, inserts }
    }

    /// Whether a new one should take its place, now that the WAL before `floor` may go.
    pub fn is_spent(&self, floor: Lsn) -> bool {
        self.position.min(self.first_end) <= floor
    }

    /// `files` are those that the value's TOAST table has had.
    pub fn is_reused(&mut self, value: Oid, files: &[RelFileNode], change: Lsn) -> Result<bool> {
        let next_oid = transaction::next_oid();
        let may_be = |first: Oid| value.wrapping_sub(first) < next_oid.wrapping_sub(first);
        let mut inserted_at = self.inserted_at(value, files)?;
        if inserted_at != 0 || !self.first_oid.is_none_or(may_be) {
            return Ok(inserted_at > change.0);
        }
        wal::flush();
        let (database, mut reader) = (worker::this_database(), Reader::new(self.position)?);
        // The counter passes an oid only once in four billion, so the first insert settles it.
        while inserted_at == 0
            && self.first_oid.is_none_or(may_be)
            && let Some(wal) = reader.read()?
        {
            let counter = match wal.record {
                Record::Checkpoint(checkpoint) => Some(checkpoint.next_oid),
                Record::NextOid(oid) => Some(oid),
                _ => None,
            };
            self.first_oid = self.first_oid.or(counter.map(|oid| oid.wrapping_sub(SLACK)));
            if let Record::Heap(heap) = wal.record
                && heap.block.database == database
                && is_new_chunk(&wal)
            {
                for insert in wal.changes() {
                    let row = insert?.new.and_then(|(_, written)| written.whole());
                    if let Some((oid, 0)) = row.and_then(|row| row.chunk_id()) {
                        self.inserts.set(key(heap.block.file, oid), &wal.lsn.0)?;
                        inserted_at = self.inserted_at(value, files)?;
                    }
                }
            }
            self.position = wal.end;
        }
        Ok(inserted_at > change.0)
    }

    /// 0 if no insert of it has been read.
    fn inserted_at(&mut self, value: Oid, files: &[RelFileNode]) -> Result<u64> {
        let mut inserts = files.iter().map(|&file| self.inserts.get(key(file, value)));
        inserts.try_fold(0, |last: u64, lsn| Ok(last.max(lsn?)))
    }
}

/// The copies that `VACUUM FULL` and `CLUSTER` make are not logged for decoding.
pub fn is_new_chunk(wal: &WalRecord) -> bool {
    matches!(wal.record, Record::Heap(heap) if heap.is_toast_insert() && !heap.is_undecoded_insert())
}

fn key(file: RelFileNode, value: Oid) -> u64 {
    u64::from(file.number) << 32 | u64::from(value)
}
