//! A slot's window, which must outlast the transactions that are in it.

use super::directory::SlotDirectory;
use super::journal::Journal;
use super::unflushed::PEEKED;
use crate::error::Result;
use crate::limits::{Buckets, Charge, Window};
use crate::model::{Lsn, Timestamp};

pub(super) const FILE: &str = "walgate.window";

/// A line outlives a crash of the server as soon as it is written. It is flushed to disk once a power
/// failure could lose this share of a limit, so a window costs a few hundred flushes at most.
const MOST_UNFLUSHED: f64 = 0.01;

pub struct StoredWindow {
    directory: SlotDirectory,
    journal: Journal,
    pub window: Window,
    /// `Some` for an SQL function, which may be a peek: the window as it found it, and what it has added.
    tentative: Option<(Window, Vec<Buckets>)>,
    /// Where the journal's own lines end.
    journalled: Lsn,
    /// What has not been flushed, as a share of the limits.
    unflushed: f64,
}

impl StoredWindow {
    /// A client can peek and then advance the slot, so what the last peek sent counts once it is `confirmed`.
    pub fn open(directory: &SlotDirectory, confirmed: Lsn, is_tentative: bool) -> Result<Self> {
        let (journal, lines) = Journal::open::<Buckets>(directory, FILE)?;
        let mut window = Window::default();
        lines.iter().for_each(|line| window.merge(line));
        let journalled = window.through;
        merge_confirmed(&mut window, &mut PEEKED.read(directory), confirmed);
        let tentative = is_tentative.then(|| (window.clone(), vec![]));
        Ok(Self {
            directory: directory.clone(),
            journal,
            window,
            tentative,
            journalled,
            unflushed: 0.0,
        })
    }

    /// For a transaction that is about to be sent.
    pub fn count(&mut self, charges: &[Charge], end: (Lsn, Timestamp), length: i64) -> Result<()> {
        let Some(addition) = self.window.count(charges, end, length) else { return Ok(()) };
        if let Some((_, additions)) = &mut self.tentative {
            additions.push(addition);
            return Ok(());
        }
        self.unflushed +=
            charges.iter().map(|it| it.rows as f64 / it.most as f64).fold(0.0, f64::max);
        let flushes = self.unflushed > MOST_UNFLUSHED;
        if flushes {
            self.unflushed = 0.0;
        }
        match self.journal.append_if_room(&[addition], flushes)? {
            true => Ok(()),
            false => self.journal.rewrite(&[&self.window]),
        }
    }

    /// For the end of an SQL function: stores what it has consumed, and notes what it has only peeked at.
    pub fn settle(&mut self, confirmed: Lsn) -> Result<()> {
        let Some((mut window, mut additions)) = self.tentative.take() else { return Ok(()) };
        merge_confirmed(&mut window, &mut additions, confirmed);
        if window.through > self.journalled {
            self.journal.rewrite(&[&window])?;
        }
        if additions.is_empty() { Ok(()) } else { PEEKED.write(&self.directory, &additions) }
    }
}

/// Leaves the unconfirmed ones in `additions`.
fn merge_confirmed(window: &mut Window, additions: &mut Vec<Buckets>, confirmed: Lsn) {
    for addition in additions.extract_if(.., |it| it.through < confirmed) {
        if !window.has_passed(addition.through) {
            window.merge(&addition);
        }
    }
}
