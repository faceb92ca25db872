//! Lets the oldest WAL go early, so that the slots with `keep` neither fill the disk nor are invalidated.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Timestamp, Xid};
use walgate_core::retention::cap::{Bound, Footprint, Sizes};
use walgate_core::retention::settings::parse_size;
use walgate_core::store::state::{State, Writer};
use walgate_core::store::unflushed::SHORTENED;
use walgate_core::wal::record::Record;

use crate::pg::backend::lock::Key;
use crate::pg::backend::{disk, report, time, transaction};
use crate::pg::slot::{Slot, placing, settings, wal};
use crate::pg::xlog::cluster;
use crate::wal::{Wal, discard_index, saved};

/// A slot that stays at its limit draws a warning this often.
pub(super) const WARNING_MICROS: i64 = 300_000_000;

/// When a slot last had to let go early, to within the time between two warnings, and why.
pub type Shortened = Option<(Timestamp, Bound)>;

/// With no slot, nothing would prune the index. It is only a cache, so a reader can do without.
pub fn discard_unused_index() -> Result<()> {
    if Slot::all()?.next().is_none() {
        discard_index();
    }
    Ok(())
}

pub struct Cap {
    /// No slot may stay before this.
    floor: Lsn,
    allowance: u64,
    bound: Bound,
    /// How much of the saved WAL has to go.
    surplus: u64,
}

impl Cap {
    /// `slots` are all that have `keep`, and `index` is from [`crate::wal::index_bytes`].
    pub fn now(slots: &[Slot], index: u64, dropped: Footprint) -> Self {
        let retained = slots.iter().filter_map(Slot::retained_bytes).max().unwrap_or(0);
        let saved = saved::bytes();
        let sizes = Sizes {
            // An invalid value shows in `walgate.protection`.
            keep_size: parse_size(&settings::keep_size()).unwrap_or_default(),
            free: disk::free_bytes("pg_wal").unwrap_or(u64::MAX),
            wal: retained + saved,
            files: index,
            dropped,
            max_wal_size: wal::max_size(),
            max_slot_wal_keep_size: wal::max_slot_keep_size(),
            unreplayed: wal::unreplayed_bytes(),
        };
        let (allowance, bound) = sizes.allowance();
        let (size, _) = Sizes { max_slot_wal_keep_size: None, ..sizes }.allowance();
        // The segment that is being written takes its room anyway.
        let (end, segment) = (wal::end().0, cluster::segment_size());
        let floor = Lsn(end.saturating_sub(allowance).min(end - end % segment));
        // `max_slot_wal_keep_size` says nothing of the saved segments.
        let surplus = (retained + saved).saturating_sub(size).min(saved);
        Self { floor, allowance, bound, surplus }
    }

    /// The saved segments are older than any that a slot retains, so they go first.
    pub fn trim_saved(&self) {
        if self.surplus == 0 {
            return;
        }
        let removed = saved::remove_oldest(self.surplus);
        if removed > 0 {
            let message = format!("walgate has let {} MB of saved WAL go early", removed >> 20);
            report::warning(&message, Some("Raise walgate.keep_size, or make room on the disk."));
            let slots = Slot::all().into_iter().flatten().flatten();
            slots
                .filter(|it| it.is_physical() && saved::is_preserved())
                .for_each(|it| self.warn(&it));
        }
    }

    /// Keeps some checkpoints within the allowance. A slot then has somewhere to move that ends no
    /// protection, and the server soon removes what has been let go.
    pub fn hurry_checkpoint(&self) {
        let spacing = (self.allowance / 3).max(cluster::segment_size());
        if wal::end().0.saturating_sub(wal::last_redo().0) > spacing {
            wal::request_checkpoint(true);
        }
    }

    pub fn enforce(&self, slot: &Slot) -> Result<()> {
        if slot.restart_lsn() >= self.floor || slot.require_valid().is_err() {
            return Ok(());
        }
        let _lock = slot.is_physical().then(|| Key::PhysicalSlot.lock());
        let (slot, wal) = (slot.refreshed()?, Wal::open()?);
        let target = self.target(&slot, &wal)?;
        if target <= slot.restart_lsn() || slot.reader().is_some() {
            return Ok(());
        } else if slot.is_physical() {
            placing::move_physical(&slot, target)?;
        } else if !cut(&slot, &wal, target)? {
            return Ok(());
        }
        if wal::redo_point().is_some_and(|redo| redo < target) {
            wal::request_checkpoint(true);
        }
        self.warn(&slot);
        Ok(())
    }

    /// The first redo point that is allowed.
    fn target(&self, slot: &Slot, wal: &Wal) -> Result<Lsn> {
        let mut scan = wal.scan(self.floor..wal.end);
        while scan.next_chunk(|chunk| chunk.first_redo.is_some())? {
            while let Some(it) = scan.read()? {
                match it.record {
                    Record::Checkpoint(it) if it.redo >= self.floor => return Ok(it.redo),
                    _ => {}
                }
            }
        }
        // A standby cannot start a checkpoint, and its next restartpoint retains the WAL from this one.
        if slot.is_physical() && self.bound == Bound::SlotSize && wal::is_standby() {
            return newest_redo(wal, slot.restart_lsn());
        }
        // The server itself retains the WAL from the last redo point. But a slot that stayed there
        // would be invalidated by the next checkpoint.
        let redo = wal::last_redo();
        match self.bound == Bound::SlotSize && redo < self.floor {
            true => wal.last_record_end(),
            false => Ok(redo),
        }
    }

    fn warn(&self, slot: &Slot) {
        let now = time::now();
        let last: Shortened = SHORTENED.read(slot.directory());
        if last.is_none_or(|(time, bound)| bound != self.bound || now.0 - time.0 > WARNING_MICROS) {
            let (name, bound, megabytes) = (slot.name(), self.bound.name(), self.allowance >> 20);
            report::warning(
                &format!(
                    "slot \"{name}\" is letting its oldest WAL go early, as {bound} allows only {megabytes} MB"
                ),
                Some(self.bound.remedy()),
            );
            // The slot must move on a full disk too.
            SHORTENED.write(slot.directory(), &Some((now, self.bound))).ok();
        }
    }
}

/// The server would not move a logical slot into an open transaction. Returns false if the slot is busy.
fn cut(slot: &Slot, wal: &Wal, target: Lsn) -> Result<bool> {
    let give_up = |_| Err(Error::KeepInUse(slot.name().into()));
    let writer = match Writer::lock_unless_idle(slot.directory(), give_up, || Ok(true)) {
        Err(Error::KeepInUse(_)) => return Ok(false),
        writer => writer?,
    };
    let state = State::read(slot.directory())?;
    if state.kept_since.is_none() {
        return Ok(false);
    }
    let cut_before = Some(transaction::widen(transaction::next_xid()));
    writer.write(State { cut_before, ..state }, slot.restart_lsn())?;
    placing::cut_logical(slot, target, oldest_running(wal, slot.restart_lsn(), target)?)?;
    Ok(true)
}

/// The last redo point after `start`, or else `start`.
fn newest_redo(wal: &Wal, start: Lsn) -> Result<Lsn> {
    let (mut scan, mut newest) = (wal.scan(start..wal.end), start);
    while scan.next_chunk(|chunk| chunk.first_redo.is_some())? {
        while let Some(it) = scan.read()? {
            if let Record::Checkpoint(it) = it.record {
                newest = newest.max(it.redo);
            }
        }
    }
    Ok(newest)
}

fn oldest_running(wal: &Wal, start: Lsn, end: Lsn) -> Result<Option<Xid>> {
    let mut scan = wal.scan(start..end);
    while scan.next_chunk(|chunk| chunk.next_xid.is_some())? {
        while let Some(it) = scan.read()? {
            if let Record::RunningXacts(running) = it.record {
                return Ok(Some(running.oldest));
            }
        }
    }
    Ok(None)
}
