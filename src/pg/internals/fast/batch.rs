//! Puts off the walsender's flush, so that many records leave in one `send()`.
//!
//! The server flushes after every record and every WAL record. A batch instead ends when it is full
//! or a millisecond old, when anything else is sent, and when there is no more WAL to read. Its age
//! is checked only between steps, as the server's wait for a locked catalog has no hook.

use walgate_core::model::{Lsn, Timestamp};

use crate::pg::backend::time;

const LARGEST: usize = 64 << 10;
const OLDEST_MICROS: u64 = 1000;
/// The clock is read after this many flushes have been put off.
const FLUSHES_PER_CLOCK: u32 = 16;

#[derive(Clone, Copy)]
pub struct Batch {
    opened_at: Timestamp,
    /// What its records give as their send time, so that each need not read the clock.
    pub send_time: Timestamp,
    bytes: usize,
    /// Where the reader stood when a flush was last put off.
    position: Lsn,
    flushes_put_off: u32,
}

impl Batch {
    pub fn open() -> Self {
        let now = time::now();
        Self { opened_at: now, send_time: now, bytes: 0, position: Lsn(0), flushes_put_off: 0 }
    }

    /// `None` if a record of this length fills it.
    #[inline]
    pub fn with_record(self, length: usize) -> Option<Self> {
        Some(Self { bytes: self.bytes + length, ..self }).filter(|batch| batch.bytes < LARGEST)
    }

    pub fn is_overdue(self) -> bool {
        time::now().0.abs_diff(self.opened_at.0) >= OLDEST_MICROS
    }

    /// `None` if the flush that the walsender asks for must be made. It asks once after each WAL
    /// record, so a second request at one position means that it is about to wait.
    #[inline]
    pub fn after_flush_request(self, position: Lsn) -> Option<Self> {
        let flushes_put_off = self.flushes_put_off + 1;
        let is_overdue = flushes_put_off.is_multiple_of(FLUSHES_PER_CLOCK) && self.is_overdue();
        (position != self.position && !is_overdue).then_some(Self {
            position,
            flushes_put_off,
            ..self
        })
    }
}
