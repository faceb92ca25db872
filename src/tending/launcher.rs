//! The background worker that tends the physical slot, keeps all slots with `keep` within the cap, and
//! starts other workers for what needs a database. It connects to none, so no lock in one delays it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use walgate_core::error::{Error, Result};
use walgate_core::model::Lsn;
use walgate_core::retention::cap::Footprint;

use super::activity::Activity;
use super::schedule::Schedule;
use super::survey::{self, Needs};
use super::tasks;
use crate::pg::backend::lock::Key;
use crate::pg::backend::{latch, report, transaction, worker};
use crate::pg::catalog::Catalog;
use crate::pg::slot::{Slot, wal};
use crate::pg::storage::labels;
use crate::retention::cap::{self, Cap};
use crate::retention::dead_rows::DeadRows;
use crate::retention::dropped::Review;
use crate::retention::{keep, server, window};
use crate::wal::{Wal, index_bytes, saved};

/// How often the launcher looks whether the WAL has grown by `CAP_BYTES`.
const NAP: Duration = Duration::from_millis(100);
const CAP_BYTES: u64 = 1 << 20;

/// How often it does the rest, unless a worker ends or the configuration is reloaded.
const ROUND: Duration = Duration::from_millis(500);

/// With many slots, a survey is followed by a pause this many times as long, up to a limit.
const SURVEY_PAUSE: (u32, Duration) = (300, Duration::from_secs(5));

/// Likewise for a review of the dropped files, with the shortest and the longest pause.
const REVIEW_PAUSE: (u32, Duration, Duration) = (100, ROUND, Duration::from_secs(30));

/// How often the index is pruned and measured, and saved WAL expires.
const INDEX_PERIOD: Duration = Duration::from_secs(10);

/// How often a failure that lasts is logged.
const WARNING_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Launcher {
    slots: Vec<Needs>,
    activity: Activity,
    schedule: Schedule,
    dead_rows: DeadRows,
    next_survey: Option<Instant>,
    next_review: Option<Instant>,
    dropped: Footprint,
    advanced: Option<Instant>,
    expired: Option<Instant>,
    /// When the index was pruned, where the WAL ended then, and its size.
    pruned: Option<(Instant, Lsn)>,
    index_bytes: u64,
    /// The redo point whose checkpoint was last compared with `full_page_writes`, and whether that was off.
    compared: Option<(Lsn, bool)>,
    is_behind: bool,
    warned: BTreeMap<&'static str, Instant>,
}

/// Runs until the server ends the process. One that a function has started ends with the physical slot
/// and the files that were kept for it.
pub fn launch() -> Result<()> {
    worker::connect(None);
    let Some(_lock) = tasks::become_only(Key::Launcher) else { return Ok(()) };
    let mut launcher = Launcher::default();
    let (mut last_round, mut capped) = (None::<Instant>, Lsn(0));
    loop {
        let is_reloaded = worker::reload_configuration();
        if is_reloaded {
            launcher.schedule.reloads += 1;
            (launcher.next_survey, launcher.next_review, launcher.advanced) = (None, None, None);
        }
        let has_room = launcher.schedule.reap();
        let end = wal::end();
        if is_reloaded
            || launcher.is_behind
            || last_round.is_none_or(|last| last.elapsed() >= ROUND)
        {
            (last_round, capped) = (Some(Instant::now()), end);
            launcher.round();
            let is_gone = server::slot().is_ok_and(|slot| slot.is_none());
            // If another process has dropped the slot, this one may have gone on with the index.
            if is_gone && launcher.slots.iter().any(|needs| needs.database.is_none()) {
                launcher.next_survey = None;
                launcher.attempt("remove the index", |_, _| cap::discard_unused_index());
            }
            if is_gone && !worker::has_launcher() {
                launcher.attempt("look at the dropped files", Launcher::review);
                if launcher.schedule.files_due.0.is_empty() {
                    return Ok(());
                }
            }
        } else if end.0.saturating_sub(capped.0) >= CAP_BYTES {
            capped = end;
            launcher.attempt("keep its slots within their size", Launcher::enforce_cap);
        }
        if has_room {
            launcher.attempt("start its workers", Launcher::start_workers);
        }
        latch::sleep(if launcher.is_behind { Duration::ZERO } else { NAP });
    }
}

impl Launcher {
    fn round(&mut self) {
        if self.next_survey.is_none_or(|next| Instant::now() >= next) {
            self.attempt("follow walgate.keep", |_, _| server::follow_setting());
            self.attempt("look at the slots", Self::survey);
        }
        if self.next_review.is_none_or(|next| Instant::now() >= next) {
            self.attempt("look at the dropped files", Self::review);
        }
        if self.expired.is_none_or(|last| last.elapsed() >= INDEX_PERIOD) {
            self.expired = Some(Instant::now());
            saved::expire();
        }
        self.is_behind = false;
        if self.slots.iter().any(|it| it.has_known_plugin || !it.limits.is_empty()) {
            self.attempt("keep its slots within their size", Self::enforce_cap);
            self.attempt("index the WAL", Self::follow_wal);
            self.attempt("follow full_page_writes", Self::follow_page_images);
            self.attempt("let old WAL go", Self::advance);
            self.attempt("let dead catalog rows go", Self::limit_dead_rows);
            self.attempt("save the preserved WAL", |_, _| server::save_preserved().map(drop));
        }
        self.attempt("start its workers", Self::start_workers);
    }

    /// One duty's failure stops no other. `duty` follows "could not".
    fn attempt(&mut self, duty: &'static str, work: impl FnOnce(&mut Self, Catalog) -> Result<()>) {
        let work = || Catalog::open(|catalog| transaction::attempt(|| work(self, catalog)));
        match worker::with_own_memory(work).flatten() {
            Ok(()) | Err(Error::SlotDropped(_) | Error::NoSuchSlot(_)) => {}
            Err(error) if self.warned.get(duty).is_none_or(|it| it.elapsed() > WARNING_PERIOD) => {
                self.warned.insert(duty, Instant::now());
                report::warning(
                    &format!("walgate could not {duty}: {error}"),
                    error.hint().as_deref(),
                );
            }
            Err(_) => {}
        }
    }

    fn survey(&mut self, _: Catalog) -> Result<()> {
        let start = Instant::now();
        self.slots = survey::all()?;
        self.next_survey = Some(start + (start.elapsed() * SURVEY_PAUSE.0).min(SURVEY_PAUSE.1));
        Ok(())
    }

    fn review(&mut self, catalog: Catalog) -> Result<()> {
        let (start, (factor, shortest, longest)) = (Instant::now(), REVIEW_PAUSE);
        let review = match Review::now(catalog) {
            // VACUUM FULL has the ledger's catalog, and the next round tries again.
            Err(error) if error.sqlstate() == labels::LOCKED => return Ok(()),
            review => review?,
        };
        (self.dropped, self.schedule.files_due) = (review.footprint, (review.due(), Some(start)));
        self.next_review = Some(start + (start.elapsed() * factor).clamp(shortest, longest));
        Ok(())
    }

    fn enforce_cap(&mut self, _: Catalog) -> Result<()> {
        let kept = self.slots.iter().filter(|needs| needs.is_kept);
        let slots = Vec::from_iter(kept.filter_map(|needs| Slot::of_any_plugin(&needs.slot).ok()));
        if slots.is_empty() {
            return Ok(());
        }
        let cap = Cap::now(&slots, self.index_bytes, self.dropped);
        cap.trim_saved();
        // One slot's failure does not stop the others.
        let outcome = slots.iter().map(|slot| cap.enforce(slot)).fold(Ok(()), Result::and);
        // It comes last, as it would invalidate a slot that has yet to move.
        cap.hurry_checkpoint();
        outcome
    }

    fn follow_wal(&mut self, _: Catalog) -> Result<()> {
        self.is_behind = !self.activity.step()?;
        let end = wal::end();
        let is_due = |(time, then): (Instant, Lsn)| time.elapsed() >= INDEX_PERIOD && then != end;
        if self.pruned.is_none_or(is_due) {
            if !self.is_behind {
                Wal::open()?.update_index()?;
            }
            (self.pruned, self.index_bytes) = (Some((Instant::now(), end)), index_bytes());
        }
        Ok(())
    }

    /// Only a checkpoint's record tells a later reader, or a standby, whether page images were logged.
    /// The checkpointer may reload later than this process, so one request is not always enough.
    fn follow_page_images(&mut self, _: Catalog) -> Result<()> {
        let Some(redo) = wal::redo_point() else { return Ok(()) };
        let lacks_images = wal::lacks_page_images();
        if self.compared == Some((redo, lacks_images)) || !self.slots.iter().any(|it| it.is_kept) {
            return Ok(());
        }
        let has_changed = self.compared.is_some_and(|(_, lacked)| lacked != lacks_images);
        let recorded = window::checkpoint_at(&Wal::open()?, redo)?;
        // A checkpoint that is still in progress is hurried if the setting has changed.
        if recorded.map_or(has_changed, |it| it.has_full_page_writes == lacks_images) {
            wal::request_checkpoint(true);
        }
        if recorded.is_some() {
            self.compared = Some((redo, lacks_images));
        }
        Ok(())
    }

    fn advance(&mut self, catalog: Catalog) -> Result<()> {
        let physical = self.slots.iter().find(|needs| needs.database.is_none());
        let Some(period) = physical.and_then(|needs| needs.keep_period) else { return Ok(()) };
        if self.is_behind || self.advanced.is_some_and(|last| last.elapsed() < period) {
            return Ok(());
        }
        self.advanced = Some(Instant::now());
        server::slot()?.map_or(Ok(()), |slot| keep::advance(catalog, &slot))
    }

    fn limit_dead_rows(&mut self, _: Catalog) -> Result<()> {
        let kept = self.slots.iter().filter(|it| it.is_kept && it.database.is_some());
        self.dead_rows.limit_all(kept.map(|needs| &*needs.slot))
    }

    fn start_workers(&mut self, catalog: Catalog) -> Result<()> {
        self.schedule.run(catalog, &self.slots, &mut self.activity);
        Ok(())
    }
}
