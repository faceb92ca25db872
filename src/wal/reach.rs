//! Goes back beyond the oldest segment in `pg_wal`, and saves what the server could recycle.

use std::ops::Range;

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Timestamp};
use walgate_core::wal::record::Record;

use super::progress::Progress;
use super::saved;
use super::search::Wal;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::report;

impl Wal {
    /// Takes in older segments, one at a time, until `find` has an answer or no older one can be had.
    pub fn reach_for<T>(
        &mut self,
        mut find: impl FnMut(&Self) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.segments.use_archive();
        let (progress, start) = (Progress::start(), self.oldest);
        loop {
            if let Some(found) = find(self)? {
                return Ok(Some(found));
            } else if !self.take_older()? {
                return Ok(None);
            }
            progress.note_bytes("reaching back through older WAL", start.0 - self.oldest.0);
        }
    }

    /// Takes in the saved and the recycled segments, as far back as there is no gap.
    pub fn reach_locally(&mut self) -> Result<()> {
        while self.take_older()? {}
        Ok(())
    }

    fn take_older(&mut self) -> Result<bool> {
        check_for_interrupts();
        let number = self.oldest.0 / self.segments.size;
        self.is_exhausted =
            self.is_exhausted || self.is_whole() || self.segments.find(number - 1)?.is_none();
        if !self.is_exhausted {
            self.oldest.0 -= self.segments.size;
            self.index.get_mut().oldest = self.oldest;
        }
        Ok(!self.is_exhausted)
    }

    /// The name of the newest segment that it lacks.
    pub fn missing_segment(&self) -> String {
        self.segments.name((self.oldest.0 / self.segments.size).saturating_sub(1))
    }

    /// The redo point and the time of the first checkpoint that started within it. From there on, it has
    /// the old row of every change.
    pub fn first_checkpoint(&self) -> Result<Option<(Lsn, Timestamp)>> {
        let mut scan = self.scan(self.oldest..self.end);
        while scan.next_chunk(|chunk| chunk.first_redo.is_some())? {
            while let Some(wal) = scan.read()? {
                if let Record::Checkpoint(checkpoint) = wal.record
                    && checkpoint.redo >= self.oldest
                {
                    return Ok(Some((checkpoint.redo, checkpoint.time)));
                }
            }
        }
        Ok(None)
    }

    /// A transaction that began after this can be undone.
    pub fn reaches_back(&self) -> Result<Option<Timestamp>> {
        Ok(self.first_checkpoint()?.map(|(_, time)| time))
    }

    /// Copies the finished segments from `start` on, up to the one that has `retained`, as far as there is room.
    pub fn save(&self, start: Lsn, retained: Option<Lsn>) -> Result<()> {
        saved::expire();
        self.copy(start..retained.unwrap_or(self.end).min(self.end))
    }

    /// The WAL on either side of `lsn` that is in saved segments with no gap.
    pub fn saved_around(&self, lsn: Lsn) -> Range<Lsn> {
        let (size, own) = (self.segments.size, lsn.0 / self.segments.size);
        let is_saved = |&number: &u64| saved::open(&self.segments.name(number), number).is_some();
        let first = (1..own).rev().take_while(is_saved).last();
        let last = (own..).take_while(is_saved).last();
        first.map_or(lsn, |it| Lsn(it * size))..last.map_or(lsn, |it| Lsn((it + 1) * size))
    }

    /// The oldest come first, since the server recycles those first.
    fn copy(&self, range: Range<Lsn>) -> Result<()> {
        let segments = &self.segments;
        let numbers = range.start.0 / segments.size..range.end.0 / segments.size;
        let mut room = if numbers.is_empty() { 0 } else { saved::room() };
        let progress = Progress::start();
        for number in numbers.clone() {
            check_for_interrupts();
            progress.note("saving the WAL", number - numbers.start, numbers.end - numbers.start);
            let name = segments.name(number);
            if saved::renew(&name, number) {
                continue;
            } else if room == 0 {
                let hint = "Make room on the data directory's disk, or a checkpoint may take the rest away.";
                report::warning("there is no room to save all of the WAL", Some(hint));
                break;
            } else if let Some(source) = segments.find_local(number)? {
                room -= u64::from(saved::copy(source, &name, number)?);
            }
        }
        Ok(())
    }
}

/// Keeps the saved and the recycled segments until [`saved::discard_all`]. The caller has made a slot
/// retain the rest.
pub fn preserve_older() -> Result<()> {
    let mut wal = Wal::open()?;
    let retained = wal.oldest;
    wal.reach_locally()?;
    wal.copy(wal.oldest..retained)?;
    saved::preserve()
}
