//! What a reader keeps about backfills: where their parts are, and which it has sent.

use serde::{Deserialize, Serialize};
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, Xid};
use walgate_core::store::backfill::{self, Header, PartKind};
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::unflushed::{BACKFILLS_SENT, ORIGINAL};

use crate::pg::decode::context::Context;

const MOST_RUNS: usize = 256;

/// How far one backfill has been sent with no gap.
#[derive(Serialize, Deserialize)]
struct Run {
    start: Lsn,
    parts: u64,
    /// The commit of the last of them.
    last: Lsn,
    /// The tables that the filter dropped in some part.
    missed: Vec<Oid>,
}

pub struct Backfills {
    directory: SlotDirectory,
    /// The folder with the parts, which for a copy of a slot is the original's.
    pub source: SlotDirectory,
    /// Whether the reader's format can carry them.
    pub are_sent: bool,
    runs: Vec<Run>,
    /// The parts whose transactions have yet to pass the gate, with the tables that they missed.
    uncommitted: Vec<(Xid, Header, Vec<Oid>)>,
    /// The last commit that `runs` has, if the file lacks it, and whether the filter has dropped a table.
    unsaved: Option<Lsn>,
    has_missed: bool,
    pruned_at: Lsn,
}

impl Backfills {
    pub fn open(directory: &SlotDirectory, are_sent: bool) -> Result<Self> {
        let original: Option<String> = ORIGINAL.read(directory);
        Ok(Self {
            source: original.map_or(Ok(directory.clone()), |slot| SlotDirectory::open(&slot))?,
            directory: directory.clone(),
            are_sent,
            runs: BACKFILLS_SENT.read(directory),
            uncommitted: vec![],
            unsaved: None,
            has_missed: false,
            pruned_at: Lsn(0),
        })
    }

    /// Whether the client has been sent every earlier part, with the rows of all these tables.
    pub fn is_complete(&self, end: &Header, tables: &[Oid]) -> bool {
        let is_whole =
            |run: &Run| run.parts >= end.number && !tables.iter().any(|it| run.missed.contains(it));
        self.runs.iter().any(|run| run.start == end.run && is_whole(run))
    }

    pub fn note_part(&mut self, xid: Xid, header: Header, missed: Vec<Oid>) {
        self.uncommitted.push((xid, header, missed));
    }

    /// For a part whose file is damaged. Its header no longer says which backfill it is from, and a peek
    /// may have counted it earlier, so every backfill that was counted past it becomes incomplete.
    pub fn note_damage(&mut self, note: Lsn) {
        self.runs.retain(|run| !(run.start < note && note <= run.last));
        self.unsaved = Some(note);
    }

    /// For each commit. `has_passed` says that it was neither skipped nor filtered.
    #[inline]
    pub fn commit(&mut self, context: Context, xid: Xid, has_passed: bool) -> Result<()> {
        if self.uncommitted.is_empty() && self.pruned_at == context.restart_lsn() {
            return Ok(());
        }
        for (_, header, missed) in Vec::from_iter(self.uncommitted.extract_if(.., |it| it.0 == xid))
        {
            if has_passed {
                self.count(&header, missed, context.record_lsn());
            } else if let Some(run) = self.runs.iter_mut().find(|run| run.start == header.run) {
                // A peek may have counted it.
                run.parts = run.parts.min(header.number);
            }
            self.unsaved = Some(context.record_lsn());
        }
        if std::mem::replace(&mut self.pruned_at, context.restart_lsn()) != self.pruned_at {
            backfill::prune(&self.directory, self.pruned_at, Lsn(u64::MAX))?;
        }
        if context.is_replication_stream() { self.settle(Lsn(u64::MAX)) } else { Ok(()) }
    }

    fn count(&mut self, header: &Header, missed: Vec<Oid>, commit: Lsn) {
        self.has_missed |= !missed.is_empty();
        if header.kind == PartKind::Start && self.runs.iter().all(|run| run.start != header.run) {
            self.runs.drain(..self.runs.len().saturating_sub(MOST_RUNS));
            self.runs.push(Run { start: header.run, parts: 0, last: commit, missed: vec![] });
        }
        if let Some(run) =
            self.runs.iter_mut().find(|run| run.start == header.run && run.parts >= header.number)
        {
            run.parts = run.parts.max(header.number + 1);
            run.last = run.last.max(commit);
            let missed =
                Vec::from_iter(missed.into_iter().filter(|table| !run.missed.contains(table)));
            run.missed.extend(missed);
        }
    }

    /// A peek counts too, since its client may then advance the slot. But its own filter must not spoil a run.
    pub fn settle(&mut self, confirmed: Lsn) -> Result<()> {
        match self.unsaved.take_if(|lsn| *lsn < confirmed || !self.has_missed) {
            Some(_) => BACKFILLS_SENT.write(&self.directory, &self.runs),
            None => Ok(()),
        }
    }
}
