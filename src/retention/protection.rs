//! Whether a rescue would work in each database, and what to do where it would not.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, Timestamp, Xid, precedes};
use walgate_core::options::Declared;
use walgate_core::retention::settings::{SLOT, parse_keep, parse_size};
use walgate_core::store::state::State;
use walgate_core::store::unflushed::SHORTENED;

use super::cap::{self, Shortened};
use super::dropped::Review;
use super::{keep, server, window};
use crate::pg::backend::lock::Key;
use crate::pg::backend::{transaction, worker};
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::{Slot, settings, wal};
use crate::wal::{Wal, index_bytes, saved};

/// What one slot does for one database.
#[derive(Clone, Default)]
pub struct Protection {
    /// `None` where no slot is even meant to protect the database.
    pub slot: Option<String>,
    pub is_protected: bool,
    pub reaches_back: Option<Timestamp>,
    pub kept_bytes: u64,
    /// Each ends with its remedy.
    pub problems: Vec<String>,
    first_xid: Option<Xid>,
}

impl Protection {
    fn warn(&mut self, problem: &str, remedy: &str) {
        self.problems.push(format!("{problem}. {remedy}").trim_end().into());
    }

    fn warn_of(&mut self, error: &Error) {
        let detail = error.detail().map_or(String::new(), |detail| detail + " ");
        let hint = error.hint().unwrap_or("See the server's log.".into());
        self.warn(&error.to_string(), &(detail + &hint));
    }

    fn fail(&mut self, problem: &str, remedy: &str) {
        self.is_protected = false;
        self.warn(problem, remedy);
    }
}

/// At least one entry for each database that takes connections, with the database's name.
pub fn of_all(catalog: Catalog) -> Result<Vec<(Vec<u8>, Protection)>> {
    let dropped = Review::now(catalog).unwrap_or_default();
    let files = index_bytes() + saved::bytes() + dropped.bytes();
    // The physical slot has no database.
    let mut slots: Vec<(Option<Oid>, Protection)> = vec![];
    for slot in Slot::all()? {
        let slot = slot?;
        let has_keep =
            slot.options_for(&[]).map_or_else(|_| keep::is_kept(&slot), |it| it.has_keep());
        if slot.is_physical() || has_keep {
            let mut found = Protection { slot: Some(slot.name().into()), ..Protection::default() };
            found.kept_bytes = slot.retained_bytes().map_or(0, |wal| wal + files);
            if let Err(error) = transaction::attempt(|| examine(&slot, &mut found))? {
                found.is_protected = false;
                found.warn_of(&error);
            }
            slots.push(((!slot.is_physical()).then(|| slot.database()), found));
        }
    }
    if settings::keep().is_some() && slots.iter().all(|(database, _)| database.is_some()) {
        slots.push((None, of_missing_slot()?));
    }
    let open = open_transactions(catalog)?;
    let was_preserved = saved::is_preserved() && !server::is_preserved()?;
    let mut all = vec![];
    for database in catalog.databases().into_iter().filter(|it| it.allows_connections) {
        let is_here = |of: &Option<Oid>| of.is_none_or(|of| of == database.oid);
        let mut here =
            Vec::from_iter(slots.iter().filter(|it| is_here(&it.0)).map(|it| it.1.clone()));
        for found in &mut here {
            if let Some((problem, remedy)) = dropped.loss_in(database.oid) {
                found.warn(&problem, remedy);
            }
            let is_too_old = |xid| found.first_xid.is_some_and(|first| precedes(xid, first));
            if let Some((_, xid)) = open.iter().find(|(of, xid)| is_here(of) && is_too_old(*xid)) {
                found.fail(
                    &format!("transaction {xid} began before the WAL that is kept, so it could not be undone"),
                    "Let it end, or end it.",
                );
            }
        }
        if here.is_empty() {
            here.push_mut(Protection::default()).fail(
                "walgate.keep is off",
                "Set it to a duration such as '24 hours', with walgate in shared_preload_libraries.",
            );
        }
        for found in here.iter_mut().filter(|_| was_preserved) {
            found.warn(
                "the past is no longer preserved, and its saved copies are useless once the WAL after them has gone",
                "Run SELECT walgate.preserve() again at once, or SELECT walgate.release().",
            );
        }
        all.extend(here.into_iter().map(|found| (database.name.clone(), found)));
    }
    Ok(all)
}

fn of_missing_slot() -> Result<Protection> {
    let mut found = Protection { slot: Some(SLOT.into()), ..Protection::default() };
    match server::obstacle()? {
        Some(error) => found.warn_of(&error),
        None => found.warn(
            &format!("slot \"{SLOT}\" has not been created yet"),
            "Run SELECT walgate.tend().",
        ),
    }
    check_upkeep(&mut found);
    Ok(found)
}

fn check_upkeep(found: &mut Protection) {
    if !Key::Launcher.is_held() {
        found.warn(
            "no background worker is running to keep the disk from filling",
            match worker::has_launcher() {
                true => "See the server's log, and check max_worker_processes.",
                false => "Add walgate to shared_preload_libraries, and restart.",
            },
        );
    }
    if !worker::has_launcher() {
        found.warn(
            "dropped tables are not kept, and DROP DATABASE is not refused in a session that has not loaded walgate",
            "Add walgate to shared_preload_libraries, and restart.",
        );
    }
    if let Err(error) = parse_size(&settings::keep_size()) {
        found.warn_of(&error);
    }
}

fn examine(slot: &Slot, found: &mut Protection) -> Result<()> {
    let name = slot.name();
    check_upkeep(found);
    slot.require_valid()?;
    found.is_protected = true;
    let window = match slot.is_physical() {
        true => server::window(slot)?,
        false => window::from(&Wal::open()?, slot.restart_lsn())?,
    };
    let full_page_writes = "Set full_page_writes to on, on the primary, and run CHECKPOINT there.";
    match window {
        _ if wal::lacks_page_images() => found.fail("full_page_writes is off", full_page_writes),
        None => found.fail(
            &format!("no checkpoint with full page writes has started in the WAL that slot \"{name}\" keeps"),
            "Run CHECKPOINT on the primary, with full_page_writes on.",
        ),
        Some(window) => {
            found.reaches_back = Some(window.reaches_back);
            found.first_xid = Some(window.first_xid);
        }
    }
    if slot.is_physical() {
        if slot.sent_lsn()?.is_some() {
            found.fail(
                &format!("a replication client is moving slot \"{name}\""),
                "Give that client a slot of its own.",
            );
        }
        if let Some(Err(error)) = settings::keep().map(|it| parse_keep(&it, &ServerLiterals)) {
            found.warn_of(&error);
        }
    } else if slot.is_for_failover() {
        found.warn(
            &format!("a standby may have no usable copy of slot \"{name}\" after a failover"),
            "Set walgate.keep on the standby.",
        );
    }
    match slot.declared() {
        Err(error) => found.warn_of(&error),
        Ok(declared) if slot.is_physical() => check_declared(&declared, found),
        Ok(_) => {}
    }
    let is_paused = State::read(slot.directory())?.paused;
    if is_paused {
        let remedy = match slot.is_physical() {
            true => "When the rescue is done, run SELECT walgate.release().".into(),
            false => format!("When the rescue is done, run SELECT walgate.resume('{name}')."),
        };
        found.warn(&format!("slot \"{name}\" preserves its past, and grows"), &remedy);
    }
    let shortened: Shortened = SHORTENED.read(slot.directory());
    let cutoff = keep::cutoff(slot).unwrap_or_default();
    // Once the window is whole again, only a pause has been let down for good.
    let is_short = |time: Timestamp| {
        let is_recent = Some(Timestamp(time.0 + cap::WARNING_MICROS)) > cutoff;
        is_recent && (found.reaches_back.is_none() || found.reaches_back > cutoff)
    };
    if let Some((_, bound)) = shortened.filter(|(time, _)| is_paused || is_short(*time)) {
        let problem = format!("slot \"{name}\" has let WAL go early, because of {}", bound.name());
        found.warn(&problem, bound.remedy());
    }
    Ok(())
}

/// A pattern may be meant for other slots, so only the entry with the physical slot's name counts.
fn check_declared(declared: &Declared, found: &mut Protection) {
    let own = declared.options.iter().filter(|(_, entry)| entry == SLOT).map(|(option, _)| option);
    let keep = declared.displaced.iter().filter(|option| option.is_named("keep"));
    for option in own.filter(|option| !option.is_limit()).chain(keep) {
        found.warn(
            &format!(
                "option \"{}\" in walgate.slot_options means nothing for slot \"{SLOT}\"",
                option.name
            ),
            "Remove it. That slot takes only the limits that raise alerts, such as hold-deletes.",
        );
    }
}

/// Each with its database. A standby knows only the oldest, and not where that runs.
fn open_transactions(catalog: Catalog) -> Result<Vec<(Option<Oid>, Xid)>> {
    let query: &[u8] = match wal::is_standby() {
        true => b"SELECT NULL, pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot())",
        false => {
            b"SELECT datid, backend_xid FROM pg_catalog.pg_stat_get_activity(NULL) \
              UNION ALL SELECT dbid, transaction FROM pg_catalog.pg_prepared_xact()"
        }
    };
    let number = |text: &[u8]| Some(str::from_utf8(text).ok()?.parse::<u64>().ok()? as u32);
    let rows = catalog.execute(query)?;
    Ok(rows.iter().filter_map(|row| Some((number(&row[0]), number(&row[1])?))).collect())
}
