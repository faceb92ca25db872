//! The index of the WAL: what it says of a stretch of records, and how that is stored.
//!
//! A summary may claim more than its stretch has, but never less. So it can only spare a reader the
//! stretches that have nothing for it, and every answer still comes from the records themselves.

use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::ranges::Ranges;
use super::record::{Outcome, Record};
use crate::model::{Lsn, Oid, Timestamp, Xid};

/// A file of another version is ignored and built again.
const FORMAT: u32 = 1;
/// How exact a set is in a summary of records, and in one of other summaries.
const RUNS_IN_CHUNK: usize = 1024;
const RUNS_IN_MERGED: usize = 32;

/// A database, and the number of one of its files. The tablespace is left out, since that can move.
pub type FileKey = (Oid, Oid);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// Where its first record starts, and where its last ends.
    pub start: Lsn,
    pub end: Lsn,
    /// The subtransactions that change rows or leave a message or a mark.
    pub writers: Ranges,
    /// The subtransactions that commit or are prepared.
    pub ended: Ranges,
    /// The databases that its commits and truncations name.
    pub databases: Ranges,
    /// The earliest and the latest time of its commits and checkpoints.
    pub times: Option<(Timestamp, Timestamp)>,
    /// The redo point of its first checkpoint.
    pub first_redo: Option<Lsn>,
    /// No transaction from this one on has a record before `start`.
    pub next_xid: Option<Xid>,
    /// Whether a commit changes the catalog.
    pub has_ddl: bool,
    /// Whether it has a record for which [`is_landmark`] is true.
    pub has_landmark: bool,
    /// Whether it has a message of walgate's, or an author's mark.
    pub has_messages: bool,
    /// Whether it has a record for which [`is_gap`] is true.
    pub has_gap: bool,
    /// The blocks that are changed or have an image, in the order of the keys.
    pub files: Vec<(FileKey, Ranges)>,
}

/// These change how other records are to be read. They are rare, so a reader looks at them all.
pub fn is_landmark(record: &Record) -> bool {
    matches!(
        record,
        Record::RelationMap { .. }
            | Record::DatabaseCreated { .. }
            | Record::DatabaseMoved { .. }
            | Record::FileEmptied { .. }
            | Record::ParameterChange { .. }
            | Record::Mark(_)
    )
}

/// Whether the WAL around the record may lack old rows.
pub fn is_gap(record: &Record) -> bool {
    match record {
        Record::Checkpoint(checkpoint) => !checkpoint.has_full_page_writes,
        record => matches!(record, Record::ParameterChange { is_minimal: true }),
    }
}

impl Summary {
    /// The files of one database, each with its blocks.
    pub fn files_of(&self, database: Oid) -> impl Iterator<Item = (Oid, &Ranges)> {
        let first = self.files.partition_point(|((of, _), _)| *of < database);
        let own = self.files[first..].iter().take_while(move |((of, _), _)| *of == database);
        own.map(|((_, number), blocks)| (*number, blocks))
    }

    /// One for consecutive stretches.
    pub fn merged<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Builder::default();
        for part in parts.into_iter().filter(|part| part.start < part.end) {
            all.extend(part.start, part.end);
            all.writers.extend(part.writers.iter());
            all.ended.extend(part.ended.iter());
            all.databases.extend(part.databases.iter());
            part.times.iter().flat_map(|&(a, b)| [a, b]).for_each(|time| all.note_time(time));
            let summary = &mut all.summary;
            summary.first_redo = summary.first_redo.or(part.first_redo);
            summary.next_xid = summary.next_xid.or(part.next_xid);
            summary.has_ddl |= part.has_ddl;
            summary.has_landmark |= part.has_landmark;
            summary.has_gap |= part.has_gap;
            summary.has_messages |= part.has_messages;
            for (key, blocks) in &part.files {
                all.files.entry(*key).or_default().extend(blocks.iter());
            }
        }
        all.finish_with(RUNS_IN_MERGED)
    }
}

/// Makes the summary of consecutive records.
#[derive(Default)]
pub struct Builder {
    summary: Summary,
    writers: Vec<(u32, u32)>,
    ended: Vec<(u32, u32)>,
    databases: Vec<(u32, u32)>,
    files: FxHashMap<FileKey, Vec<(u32, u32)>>,
}

#[inline]
fn add(ranges: &mut Vec<(u32, u32)>, number: u32) {
    match ranges.last_mut() {
        Some((first, last)) if (*first..=last.saturating_add(1)).contains(&number) => {
            *last = number.max(*last);
        }
        _ => ranges.push((number, number)),
    }
}

impl Builder {
    /// The bytes of WAL that it covers so far.
    pub fn length(&self) -> u64 {
        self.summary.end.0 - self.summary.start.0
    }

    #[inline]
    fn extend(&mut self, start: Lsn, end: Lsn) {
        if self.summary.end == Lsn(0) {
            self.summary.start = start;
        }
        self.summary.end = end;
    }

    fn note_time(&mut self, time: Timestamp) {
        let (earliest, latest) = self.summary.times.unwrap_or((time, time));
        self.summary.times = Some((earliest.min(time), latest.max(time)));
    }

    /// For a page of which the record has an image.
    #[inline]
    pub fn add_block(&mut self, file: FileKey, block: u32) {
        add(self.files.entry(file).or_default(), block);
    }

    #[inline]
    pub fn add(&mut self, (start, end): (Lsn, Lsn), xid: Xid, record: &Record) {
        self.extend(start, end);
        self.summary.has_landmark |= is_landmark(record);
        self.summary.has_gap |= is_gap(record);
        match *record {
            Record::Heap(heap) => {
                let blocks = self.files.entry((heap.block.database, heap.block.file.number));
                let blocks = blocks.or_default();
                add(blocks, heap.old_block);
                add(blocks, heap.block.number);
            }
            Record::Author(_) => self.summary.has_messages = true,
            Record::Message { database, .. } => {
                self.summary.has_messages = true;
                add(&mut self.databases, database);
            }
            Record::Truncate { database, .. } | Record::Expect { database } => {
                add(&mut self.databases, database)
            }
            Record::Mark(_) => {}
            Record::End(ending) if ending.outcome != Outcome::Abort => {
                ending.xids().for_each(|xid| add(&mut self.ended, xid));
                add(&mut self.databases, ending.database);
                self.summary.has_ddl |= !ending.invalidations.is_empty();
                return self.note_time(ending.time);
            }
            Record::Checkpoint(checkpoint) => {
                self.summary.first_redo.get_or_insert(checkpoint.redo);
                if checkpoint.is_shutdown {
                    self.summary.next_xid.get_or_insert(checkpoint.next_xid);
                }
                return self.note_time(checkpoint.time);
            }
            Record::RunningXacts(running) => {
                self.summary.next_xid.get_or_insert(running.next_xid);
                return;
            }
            _ => return,
        }
        if xid != 0 {
            add(&mut self.writers, xid);
        }
    }

    pub fn finish(self) -> Summary {
        self.finish_with(RUNS_IN_CHUNK)
    }

    fn finish_with(self, runs: usize) -> Summary {
        let files = self.files.into_iter().map(|(key, it)| (key, Ranges::covering(it, runs)));
        let mut files = Vec::from_iter(files);
        files.sort_unstable_by_key(|(key, _)| *key);
        Summary {
            writers: Ranges::covering(self.writers, runs),
            ended: Ranges::covering(self.ended, runs),
            databases: Ranges::covering(self.databases, runs),
            files,
            ..self.summary
        }
    }
}

/// The bytes of one of the index's files. `identity` says which WAL it is about, and where in it.
pub fn seal(identity: &[u8], content: &impl Serialize) -> Vec<u8> {
    // The content holds only numbers and lists, which always serialize.
    let mut bytes = postcard::to_stdvec(content).unwrap_or_default();
    bytes.extend(checksum(identity, &bytes));
    bytes
}

/// `None` if the file is torn, or was written for another WAL, place or format.
pub fn open<T: DeserializeOwned>(identity: &[u8], bytes: &[u8]) -> Option<T> {
    let (content, stored) = bytes.split_last_chunk()?;
    (checksum(identity, content) == *stored).then(|| postcard::from_bytes(content).ok())?
}

fn checksum(identity: &[u8], content: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(FORMAT);
    hasher.update(identity);
    hasher.update(content);
    hasher.finalize().to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(start: u64, blocks: &[u32]) -> Summary {
        let mut builder = Builder::default();
        builder.add((Lsn(start), Lsn(start + 8)), 700, &Record::Mark(b""));
        blocks.iter().for_each(|&block| builder.add_block((5, 16384), block));
        builder.finish()
    }

    #[test]
    fn a_merged_summary_claims_all_that_its_parts_do() {
        let scattered = Vec::from_iter((0..500).map(|nth| nth * nth));
        let all = Summary::merged(&[summary(8, &scattered), Summary::default(), summary(16, &[3])]);
        assert_eq!((all.start, all.end, all.has_landmark), (Lsn(8), Lsn(24), true));
        let [(16384, blocks)] = Vec::from_iter(all.files_of(5))[..] else { panic!("{all:?}") };
        assert!(scattered.iter().chain(&[3]).all(|&block| blocks.contains(block)));
        assert!(blocks.iter().count() <= RUNS_IN_MERGED && all.writers.contains(700));
    }

    #[test]
    fn a_torn_or_misplaced_file_is_not_read() {
        let content = summary(8, &[1, 9]);
        let bytes = seal(b"here", &content);
        assert_eq!(open(b"here", &bytes), Some(content));
        assert_eq!(open::<Summary>(b"there", &bytes), None);
        assert!((0..bytes.len()).all(|cut| open::<Summary>(b"here", &bytes[..cut]).is_none()));
    }
}
