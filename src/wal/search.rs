//! Finds records by transaction, time or file, and reads only the chunks that may have them.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use roaring::RoaringBitmap;
use walgate_core::error::Result;
use walgate_core::model::{self, Lsn, Timestamp, Xid, precedes};
use walgate_core::wal::index::Summary;
use walgate_core::wal::record::{Ending, Outcome, Record};

use super::files::Segments;
use super::index::{Chunk, Index, Query};
use super::reader::Reader;
use super::saved;
use crate::pg::xlog::cluster;
use crate::pg::xlog::reader::WalRecord;

/// A commit takes its time just before it writes its record, so times are nearly in the WAL's order.
/// This allows for a backend that stalls in between, and for a clock that is set back.
const DISORDER_MICROS: i64 = 60_000_000;

/// The WAL that there is at one moment.
pub struct Wal {
    pub oldest: Lsn,
    pub end: Lsn,
    pub(super) segments: Rc<Segments>,
    pub(super) index: RefCell<Index>,
    /// Whether the segment before `oldest` has been looked for in vain.
    pub(super) is_exhausted: bool,
}

/// Reads the records that start in a range, a chunk at a time.
pub struct Scan<'a> {
    wal: &'a Wal,
    reader: Option<Reader>,
    /// What is left of the range, and where the current chunk ends.
    rest: Range<Lsn>,
    chunk_end: Lsn,
}

impl Wal {
    /// What is in `pg_wal`.
    pub fn open() -> Result<Self> {
        let segments = Rc::new(Segments::now());
        let oldest = segments.oldest()?;
        let index = RefCell::new(Index::new(Rc::clone(&segments), oldest));
        Ok(Self { oldest, end: segments.end, segments, index, is_exhausted: false })
    }

    /// Whether it starts with the first segment that `initdb` wrote.
    pub fn is_whole(&self) -> bool {
        self.oldest.0 <= self.segments.size
    }

    /// Indexes all that has not been, and forgets the WAL that is gone.
    pub fn update_index(&self) -> Result<()> {
        saved::expire();
        self.index.borrow_mut().prune();
        self.first(self.oldest..self.end, |_| false).map(drop)
    }

    /// Where the last whole record ends. The WAL is flushed in pages, so `end` may be inside another.
    pub fn last_record_end(&self) -> Result<Lsn> {
        let last = self.last(self.oldest..self.end, |summary| summary.end <= self.end)?;
        Ok(last.map_or(self.oldest, |chunk| chunk.end))
    }

    pub fn scan(&self, range: Range<Lsn>) -> Scan<'_> {
        Scan { wal: self, reader: None, chunk_end: range.start, rest: range }
    }

    fn first(
        &self,
        range: Range<Lsn>,
        mut wants: impl FnMut(&Summary) -> bool,
    ) -> Result<Option<Chunk>> {
        self.index.borrow_mut().find(&mut Query { range, is_backward: false, wants: &mut wants })
    }

    fn last(
        &self,
        range: Range<Lsn>,
        mut wants: impl FnMut(&Summary) -> bool,
    ) -> Result<Option<Chunk>> {
        self.index.borrow_mut().find(&mut Query { range, is_backward: true, wants: &mut wants })
    }

    /// Visits the commits and PREPAREs of these top-level transactions, by chunks from the newest back,
    /// for as long as `visit` leaves any of them in the set.
    pub fn for_each_ending(
        &self,
        floor: Lsn,
        mut xids: RoaringBitmap,
        mut visit: impl FnMut(Lsn, &Ending, &mut RoaringBitmap) -> Result<()>,
    ) -> Result<()> {
        let mut end = self.end;
        // A search for a transaction that never committed ends where that was yet to begin.
        while let Some(oldest) = model::oldest(xids.iter())
            && let Some(chunk) =
                self.last(floor..end, |it| it.ended.intersects(&xids) || is_before(it, oldest))?
        {
            let mut scan = self.scan(chunk.start.max(floor)..chunk.end.min(end));
            let sought = xids.clone();
            while scan.next_chunk(|it| it.ended.intersects(&sought))? {
                while let Some(wal) = scan.read()? {
                    if let Record::End(ending) = &wal.record
                        && ending.outcome != Outcome::Abort
                        && sought.contains(ending.xid)
                    {
                        visit(wal.lsn, ending, &mut xids)?;
                    }
                }
            }
            end = if is_before(&chunk, oldest) { floor } else { chunk.start };
        }
        Ok(())
    }

    /// The oldest of the subtransactions that commit or are prepared from `start` on, or an older one.
    pub fn oldest_ended(&self, start: Lsn) -> Result<Option<Xid>> {
        let mut oldest = None;
        let mut note = |summary: &Summary| {
            let bounds = summary.ended.iter().flat_map(|(first, last)| [first, last]);
            oldest = model::oldest(bounds.chain(oldest));
        };
        let mut position = start;
        // Only the summaries that reach back before `start` are opened.
        while let Some(chunk) = self.first(position..self.end, |summary| {
            let is_within = summary.start >= start;
            if is_within {
                note(summary);
            }
            !is_within
        })? {
            note(&chunk);
            position = chunk.end;
        }
        Ok(oldest)
    }

    /// A position in `range` before which no transaction from `xid` on has a record, if one is known.
    pub fn start_of(&self, xid: Xid, range: Range<Lsn>) -> Result<Option<Lsn>> {
        Ok(self.last(range, |summary| is_before(summary, xid))?.map(|chunk| chunk.start))
    }

    /// The redo point of a checkpoint that started before `lsn`, and as late as the index knows.
    pub fn redo_before(&self, lsn: Lsn) -> Result<Option<Lsn>> {
        let has_one = |summary: &Summary| summary.first_redo.is_some_and(|redo| redo <= lsn);
        // A checkpoint's record comes at its end, so the next one may have started already.
        let next = self.first(lsn..self.end, |summary| summary.first_redo.is_some())?;
        let found = match next.filter(|chunk| has_one(chunk)) {
            None => self.last(self.oldest..lsn, has_one)?,
            next => next,
        };
        Ok(found.and_then(|chunk| chunk.first_redo))
    }

    /// An xid from which on no transaction has a record before `start`.
    pub fn first_known_xid(&self, start: Lsn) -> Result<Option<Xid>> {
        let mut scan = self.scan(start..self.end);
        while scan.next_chunk(|chunk| chunk.next_xid.is_some())? {
            while let Some(wal) = scan.read()? {
                match wal.record {
                    Record::RunningXacts(running) => return Ok(Some(running.next_xid)),
                    Record::Checkpoint(it) if it.is_shutdown => return Ok(Some(it.next_xid)),
                    _ => {}
                }
            }
        }
        Ok(None)
    }

    /// Where the last stretch after `start` ends that may have been written at `wal_level = minimal`.
    pub fn minimal_until(&self, start: Lsn) -> Result<Option<Lsn>> {
        let mut is_minimal = None;
        let mut until = None;
        let mut scan = self.scan(start..self.end);
        while scan.next_chunk(|chunk| chunk.has_landmark)? {
            while let Some(wal) = scan.read()? {
                let Record::ParameterChange { is_minimal: next } = wal.record else { continue };
                let was_above = is_minimal.replace(next).map(|was| !was);
                if !was_above.map_or_else(|| self.is_above_minimal_before(wal.lsn), Ok)? {
                    until = Some(wal.end);
                }
            }
        }
        Ok(if is_minimal.unwrap_or_else(cluster::is_minimal) { Some(self.end) } else { until })
    }

    /// Whether `wal_level` is known to have been above `minimal` just before `end`. Only then does the server
    /// log the running transactions.
    fn is_above_minimal_before(&self, mut end: Lsn) -> Result<bool> {
        let may_tell = |summary: &Summary| summary.next_xid.is_some() || summary.has_landmark;
        while let Some(chunk) = self.last(self.oldest..end, may_tell)? {
            let mut last = None;
            let mut scan = self.scan(chunk.start..chunk.end.min(end));
            while scan.next_chunk(may_tell)? {
                while let Some(wal) = scan.read()? {
                    match wal.record {
                        Record::RunningXacts(_) => last = Some(true),
                        Record::ParameterChange { is_minimal } => last = Some(!is_minimal),
                        _ => {}
                    }
                }
            }
            match last {
                Some(is_above) => return Ok(is_above),
                None => end = chunk.start,
            }
        }
        Ok(false)
    }

    /// Where the first commit after `moment` is, or else the end. `None` if the WAL does not reach back
    /// to that moment.
    pub fn first_commit_after(&self, moment: Timestamp) -> Result<Option<Lsn>> {
        let reaches = |moment: Timestamp| {
            let has_earlier = |it: &Summary| it.times.is_some_and(|(first, _)| first <= moment);
            self.last(self.oldest..self.end, has_earlier)
        };
        // A commit at the very next microsecond would be the first one, so it is early enough.
        if !self.is_whole() && reaches(Timestamp(moment.0.saturating_add(1)))?.is_none() {
            return Ok(None);
        }
        let well_before = reaches(Timestamp(moment.0.saturating_sub(DISORDER_MICROS)))?;
        let mut scan = self.scan(well_before.map_or(self.oldest, |it| it.start)..self.end);
        while scan.next_chunk(|it| it.times.is_some_and(|(_, last)| last > moment))? {
            while let Some(wal) = scan.read()? {
                if matches!(wal.record, Record::End(it) if it.outcome == Outcome::Commit && it.time > moment)
                {
                    return Ok(Some(wal.lsn));
                }
            }
        }
        Ok(Some(self.end))
    }
}

/// Whether `xid` had not been assigned at some point in the summary's stretch.
fn is_before(summary: &Summary, xid: Xid) -> bool {
    summary.next_xid.is_some_and(|next| !precedes(xid, next))
}

impl Scan<'_> {
    /// Moves to the next chunk that is wanted, and returns whether there is one. If `wants` is true of
    /// a summary, it must be so of any that is merged from that.
    pub fn next_chunk(&mut self, wants: impl FnMut(&Summary) -> bool) -> Result<bool> {
        let Some(chunk) = self.wal.first(self.chunk_end..self.rest.end, wants)? else {
            return Ok(false);
        };
        let is_in_place = self.reader.is_some() && chunk.start == self.rest.start;
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => none.insert(Reader::of(Rc::clone(&self.wal.segments))?),
        };
        let mut next = chunk.start;
        if !is_in_place {
            reader.seek(next);
        }
        // The range may start anywhere, and the reader only at a record.
        while next < self.rest.start {
            let Some(wal) = reader.read()? else { return Ok(false) };
            next = if wal.lsn < self.rest.start { wal.end } else { wal.lsn };
            if next == wal.lsn {
                reader.seek(next);
            }
        }
        self.rest.start = next;
        self.chunk_end = chunk.end;
        Ok(true)
    }

    pub fn chunk_end(&self) -> Lsn {
        self.chunk_end
    }

    /// The next record of the current chunk.
    #[inline]
    pub fn read(&mut self) -> Result<Option<WalRecord<'_>>> {
        let is_in_chunk = self.rest.start < self.chunk_end.min(self.rest.end);
        let Some(reader) = self.reader.as_mut().filter(|_| is_in_chunk) else { return Ok(None) };
        let found = reader.read()?;
        self.rest.start = found.as_ref().map_or(self.rest.end, |wal| wal.end);
        Ok(found.filter(|wal| wal.lsn < self.rest.end))
    }
}
