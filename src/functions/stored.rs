//! Stored options and the pause.

use std::collections::BTreeSet;

use walgate_core::error::{Error, Result};
use walgate_core::model::HOW_TO_STAND_IN;
use walgate_core::options::{self, FormatName, Options, Setting};
use walgate_core::store::state::State;
use walgate_core::store::{self, JournalKind};
use walgate_core::user_text::quoted;

use super::arguments::{options_argument, slot_argument};
use super::stored_lists::{self, Lists};
use crate::pg::backend::{report, time, transaction, worker};
use crate::pg::call::Call;
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::{Slot, placing, wal};
use crate::retention::keep;
use crate::rows::existence;
use crate::rows::rules::{self, validation};
use crate::tending;
use crate::whole::retention;

pub fn configure(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let given = options_argument(call)?;
    let for_storing = |setting: &Setting| setting.for_storing(&ServerLiterals);
    let settings = given.iter().map(for_storing).collect::<Result<Vec<_>>>()?;
    for setting in &given {
        setting.misreading(&ServerLiterals)?.map_or(Ok(()), Err)?;
    }
    require_meaningful(&slot, &settings)?;
    // Only the new names: one that has gone since it was stored must not keep a delay from being set.
    let parsed = Options::parse(settings.iter(), &ServerLiterals)?;
    let lists_to_store = stored_lists::prepare(call.catalog(), &slot, &parsed.filter)?;
    if parsed.gate.limits.named_tables().next().is_some() {
        slot.require_this_database()?;
        existence::check_limits(call.catalog(), &parsed.gate.limits)?;
        if !slot.is_physical() {
            existence::check_held_tables(call.catalog(), &parsed.gate.limits)?;
        }
    }
    let mut to_store = State::read(slot.directory())?.options;
    replace_settings(&mut to_store, &settings);
    let lists = Options::parse(to_store.iter(), &ServerLiterals)?.filter.tables;
    validation::check(call.catalog(), &parsed, &lists)?;
    let needs_old_rows = rules::foresee_old_rows(call.catalog(), &parsed)?;
    if parsed.filter.whole_rows {
        retention::require_page_images()?;
    }
    let older = lists_to_store.check_masks(call.catalog(), &slot, &settings)?;
    let Lists { pins, warnings, .. } = lists_to_store;
    let sets_keep = settings.iter().any(|setting| setting.is_named("keep"));
    if sets_keep {
        require_logical(&slot)?;
        slot.require_this_database()?;
        if State::read(slot.directory())?.kept_since.is_none() {
            keep::require_effective(&slot)?;
        }
    }
    update_options(call.catalog(), &slot, |state| {
        replace_settings(&mut state.options, &settings);
        state.pins.retain(|stored| pins.iter().all(|new| new.option != stored.option));
        if let Some(older) = older.filter(|_| state.rulings.awaited.is_empty()) {
            state.rulings.older.get_or_insert_default().extend(older);
        }
        state.rulings.awaited.retain(|&option| pins.iter().all(|new| new.option != option));
        state.pins.extend(pins);
        if sets_keep && state.kept_since.is_none() {
            if slot.refreshed()?.reader().is_some() {
                return Err(Error::KeepInUse(slot.name().into()));
            }
            state.kept_since = Some(time::now());
        }
        check_format(&slot, &state.options)
    })?;
    if sets_keep {
        keep::start_protection(&slot);
        placing::exempt_from_idle_timeout(&slot)?;
        if !worker::has_launcher() {
            report::warning(
                &format!(
                    "no background worker will tend slot \"{}\", so it will retain WAL without end",
                    slot.name()
                ),
                Some(
                    "Add walgate to shared_preload_libraries and restart, or have cron run SELECT walgate.tend() every few minutes.",
                ),
            );
        }
    }
    if needs_old_rows && !keep::is_kept(&slot) {
        retention::reach_back_if_free(&slot)?;
    }
    warn_unless_served(&slot)?;
    warnings.iter().for_each(|(message, hint)| report::warning(message, Some(hint)));
    for (typed, stored) in given.iter().zip(&settings) {
        if let Some(reading) = stored.reading(&ServerLiterals)? {
            report::notice(&format!("option {typed} is read as {reading}"), None);
        }
    }
    Ok(())
}

/// The physical slot has no reader, so only the limits mean something for it. `keep` has its own refusal.
fn require_meaningful(slot: &Slot, settings: &[Setting]) -> Result<()> {
    match settings.iter().find(|it| slot.is_physical() && !it.is_limit() && !it.is_named("keep")) {
        Some(setting) => Err(Error::refusal(
            "55000",
            format!(
                "option {setting} means nothing for slot \"{}\", which has no reader",
                slot.name()
            ),
            "That slot takes only the limits that raise alerts, such as hold-deletes. Give this option to a logical slot.",
        )),
        None => Ok(()),
    }
}

fn require_logical(slot: &Slot) -> Result<()> {
    if slot.is_physical() {
        let message = format!("slot \"{}\" takes its \"keep\" from walgate.keep", slot.name());
        return Err(Error::refusal("55000", message, "Change that setting, and reload."));
    }
    Ok(())
}

fn replace_settings(stored: &mut Vec<Setting>, new: &[Setting]) {
    for setting in new {
        stored.retain(|old| old.name != setting.name);
        stored.push(setting.clone());
    }
}

pub fn reset(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let known_name = |name| Setting { name, value: None }.known_name();
    let names = call.texts(1, "names")?.into_iter().map(known_name).collect::<Result<Vec<_>>>()?;
    if names.contains(&"keep") {
        require_logical(&slot)?;
    } else if names.is_empty() {
        replace_damaged_files(&slot)?;
    }
    let stays = |name: &str| !names.is_empty() && !names.contains(&name);
    update_options(call.catalog(), &slot, |state| {
        state.options.retain(|stored| stays(&stored.name));
        let removed = state.pins.extract_if(.., |stored| !stays(stored.option.as_str()));
        state.rulings.awaited.extend(removed.map(|list| list.option).filter(|it| it.is_mask()));
        state.rulings.exposed.retain(|_| !names.is_empty());
        state.kept_since.take_if(|_| !stays("keep"));
        Ok(())
    })
}

pub fn tend(call: &Call) -> Result<()> {
    wal::flush();
    tending::tend(call.catalog())
}

pub fn pause(call: &Call) -> Result<()> {
    set_paused(call, true)
}

pub fn resume(call: &Call) -> Result<()> {
    set_paused(call, false)
}

fn set_paused(call: &Call, paused: bool) -> Result<()> {
    let slot = slot_argument(call)?;
    update(&slot, |state| {
        state.paused = paused;
        state.pauses_all &= paused;
        Ok(())
    })?;
    slot.record_pause(call.catalog())?;
    if paused { warn_unless_served(&slot) } else { Ok(()) }
}

/// For a slot that has another plugin's name.
pub(super) fn warn_unless_served(slot: &Slot) -> Result<()> {
    let slot = slot.refreshed()?;
    if !slot.is_served() {
        let name = slot.name();
        let plugin = quoted(&slot.plugin());
        let verb = if slot.is_bypassed() { "has loaded" } else { "will load" };
        report::warning(
            &format!(
                "the reader of slot \"{name}\" {verb} the real {plugin}, so it bypasses the gate and the options"
            ),
            Some(&format!(
                "Unless that has been done, run {HOW_TO_STAND_IN} To restart it: {}",
                how_to_restart(name)
            )),
        );
    }
    Ok(())
}

fn how_to_restart(slot: &str) -> String {
    format!(
        "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = '{slot}';"
    )
}

/// Changes the slot's state while its gate admits nothing.
pub(super) fn update(slot: &Slot, change: impl FnOnce(&mut State) -> Result<()>) -> Result<()> {
    let writer = slot.lock_state()?;
    let mut state = State::read(slot.directory())?;
    change(&mut state)?;
    state.rescues.retain(|rescue| rescue.caller >= transaction::widen(slot.catalog_xmin()));
    writer.write(state, slot.restart_lsn())
}

/// As [`update`], with a notice of the changes that the slot's running reader will not follow.
fn update_options(
    catalog: Catalog,
    slot: &Slot,
    change: impl FnOnce(&mut State) -> Result<()>,
) -> Result<()> {
    let mut unfollowed = BTreeSet::new();
    update(slot, |state| {
        let before = state.options.clone();
        change(state)?;
        state.configured = true;
        if state.options.iter().any(|it| it.is_mask() && !before.contains(it)) {
            slot.require_recordable_masks(catalog)?;
        }
        let is_removed = |old: &&Setting| state.options.iter().all(|it| it.name != old.name);
        require_reader_has_declared(slot, before.iter().filter(is_removed))?;
        // A reader takes up a mask that is stored, but keeps one that is removed.
        let is_followed = |it: &Setting| {
            it.is_for_gate()
                || it.goes_with_masks() && state.options.iter().any(|now| now.name == it.name)
        };
        for (these, those) in [(&before, &state.options), (&state.options, &before)] {
            let changed = these.iter().filter(|it| !is_followed(it) && !those.contains(it));
            unfollowed.extend(changed.map(|setting| format!("\"{}\"", setting.name)));
        }
        Ok(())
    })?;
    slot.record_options(catalog)?;
    if !unfollowed.is_empty() && slot.refreshed()?.reader().is_some() {
        let name = slot.name();
        let options = Vec::from_iter(unfollowed).join(", ");
        report::notice(
            &format!(
                "the reader of slot \"{name}\" keeps its {options} as before until it reconnects"
            ),
            Some(&format!("To make it reconnect: {}", how_to_restart(name))),
        );
    }
    Ok(())
}

/// A running reader does not see `ALTER DATABASE`, so it would be left with neither the stored option of the
/// gate nor the declared one that is to replace it.
fn require_reader_has_declared<'a>(
    slot: &Slot,
    removed: impl Iterator<Item = &'a Setting>,
) -> Result<()> {
    let slot = slot.refreshed()?;
    let removed = Vec::from_iter(removed.filter(|it| it.is_for_gate()));
    if removed.is_empty() || slot.reader().is_none() {
        return Ok(());
    }
    // A declaration that cannot be read stops the next reader.
    let (Ok(running), Ok(next)) = (slot.declared(), slot.declared_for_next_reader()) else {
        return Ok(());
    };
    let running = running.settings();
    let is_missed =
        |it: &Setting| removed.iter().any(|old| it.is_named(&old.name)) && !running.contains(it);
    let Some(missed) = next.settings().into_iter().find(is_missed) else { return Ok(()) };
    let name = slot.name();
    Err(Error::refusal(
        "55006",
        format!("the reader of slot \"{name}\" has not taken up the declared option {missed}"),
        &format!("Make it reconnect first: {}", how_to_restart(name)),
    ))
}

fn replace_damaged_files(slot: &Slot) -> Result<()> {
    let directory = slot.directory();
    let name = slot.name();
    let writer = slot.lock_state()?;
    if let Err(Error::DamagedState { .. }) = State::read(directory) {
        writer.write(State::default(), slot.restart_lsn())?;
        report::warning(
            &format!("the damaged stored state of slot \"{name}\" was replaced by an empty one"),
            Some(
                "Its options, pause, approvals and skips are gone. Set them again before its reader starts.",
            ),
        );
    }
    for journal in store::discard_damaged_journals(directory)? {
        let (list, consequence) = match journal {
            JournalKind::Withheld => (
                "withheld prepared transactions",
                "Its reader may be sent the outcome of a PREPARE that was skipped or filtered.",
            ),
            JournalKind::Window => {
                ("counted transactions", "Its hold-window starts again from nothing.")
            }
            JournalKind::Pins => (
                "pinned columns",
                "Before its reader starts, give each excluded column by its present name.",
            ),
        };
        let message = format!("the damaged list of {list} of slot \"{name}\" was emptied");
        report::warning(&message, Some(consequence));
    }
    Ok(())
}

/// Refuses options with which no client could start a stream.
fn check_format(slot: &Slot, stored: &[Setting]) -> Result<()> {
    let fits = |format| options::check_format(stored.iter(), format).is_ok();
    let client_chooses = !stored.iter().any(|setting| setting.is_named("format"));
    // A link's reader is a subscription, whatever the slot's plugin would choose.
    if client_chooses && stored.iter().any(|setting| setting.is_named("relay-to")) {
        options::check_format(stored.iter(), FormatName::Pgoutput)?;
    }
    if !(client_chooses && FormatName::ALL.into_iter().any(fits)) {
        Options::for_stream(stored.iter(), &slot.plugin(), &ServerLiterals)?;
    }
    Ok(())
}
