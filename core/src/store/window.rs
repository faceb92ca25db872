//! A slot's window, which must outlast the transactions that are in it.

use super::directory::SlotDirectory;
use super::journal::Journal;
use crate::error::Result;
use crate::limits::{Buckets, Charge, Window};
use crate::model::{Lsn, Timestamp};

pub(super) const FILE: &str = "walgate.window";

/// A line outlives a crash of the server as soon as it is written. It is flushed to disk once a power
/// failure could lose this share of a limit, so a window costs a few hundred flushes at most.
const MOST_UNFLUSHED: f64 = 0.01;

pub struct StoredWindow {
    journal: Journal,
    pub window: Window,
    /// Whether it is written only by [`Self::settle`], as the reader may be a peek.
    is_tentative: bool,
    /// What has not been flushed, as a share of the limits.
    unflushed: f64,
}

impl StoredWindow {
    pub fn open(directory: &SlotDirectory, is_tentative: bool) -> Result<Self> {
        let (journal, lines) = Journal::open::<Buckets>(directory, FILE, 2)?;
        let mut window = Window::default();
        lines.iter().for_each(|line| window.merge(line));
        Ok(Self { journal, window, is_tentative, unflushed: 0.0 })
    }

    /// For a transaction that is about to be sent.
    pub fn count(&mut self, charges: &[Charge], end: (Lsn, Timestamp), length: i64) -> Result<()> {
        let Some(addition) = self.window.count(charges, end, length) else { return Ok(()) };
        self.unflushed +=
            charges.iter().map(|it| it.rows as f64 / it.most as f64).fold(0.0, f64::max);
        if self.is_tentative {
            return Ok(());
        }
        let flushes = self.unflushed > MOST_UNFLUSHED;
        if flushes {
            self.unflushed = 0.0;
        }
        match self.journal.append_if_room(&[addition], flushes)? {
            true => Ok(()),
            false => self.journal.rewrite(&[&self.window]),
        }
    }

    /// Makes a tentative window count, if the reader has consumed its transactions.
    pub fn settle(&mut self, confirmed: Lsn) -> Result<()> {
        match self.is_tentative && self.unflushed > 0.0 && self.window.through < confirmed {
            true => self.journal.rewrite(&[&self.window]),
            false => Ok(()),
        }
    }
}
