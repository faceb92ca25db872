//! Stored options and the pause.

use std::collections::BTreeSet;

use super::{options_argument, slot_argument};
use crate::error::{Error, Result};
use crate::filter::pins::{ColumnOption, StoredPins};
use crate::filter::{Filter, existence, survey};
use crate::options::{self, FormatName, Options, Setting};
use crate::pg::call::Call;
use crate::pg::literals::ServerLiterals;
use crate::pg::slot::{Slot, wal};
use crate::pg::{report, wait};
use crate::store::state::{State, Writer};
use crate::store::{self, JournalKind};

pub fn configure(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let given = options_argument(call)?;
    let for_storing = |setting: &Setting| setting.for_storing(&ServerLiterals);
    let settings = given.iter().map(for_storing).collect::<Result<Vec<_>>>()?;
    for setting in &given {
        setting.misreading(&ServerLiterals)?.map_or(Ok(()), Err)?;
    }
    // Only the new names: one that has gone since it was stored must not keep a delay from being set.
    let pins = check_names(&slot, &Options::parse(settings.iter(), &ServerLiterals)?.filter)?;
    update_options(&slot, |state| {
        for setting in &settings {
            state.options.retain(|stored| stored.name != setting.name);
            state.options.push(setting.clone());
        }
        state.pins.retain(|stored| pins.iter().all(|new| new.option != stored.option));
        state.pins.extend(pins);
        check_format(&slot, &state.options)
    })?;
    for (typed, stored) in given.iter().zip(&settings) {
        if let Some(reading) = stored.reading(&ServerLiterals)? {
            report::notice(&format!("option {typed} is read as {reading}"), None);
        }
    }
    Ok(())
}

pub fn reset(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let known_name = |name| Setting { name, value: None }.known_name();
    let names = call.texts(1, "names")?.into_iter().map(known_name).collect::<Result<Vec<_>>>()?;
    if names.is_empty() {
        replace_damaged_files(&slot)?;
    }
    let stays = |name: &str| !names.is_empty() && !names.contains(&name);
    update_options(&slot, |state| {
        state.options.retain(|stored| stays(&stored.name));
        state.pins.retain(|stored| stays(stored.option.as_str()));
        Ok(())
    })
}

pub fn pause(call: &Call) -> Result<()> {
    set_paused(call, true)
}

pub fn resume(call: &Call) -> Result<()> {
    set_paused(call, false)
}

fn set_paused(call: &Call, paused: bool) -> Result<()> {
    update(&slot_argument(call)?, |state| {
        state.paused = paused;
        Ok(())
    })
}

fn lock(slot: &Slot) -> Result<Writer<'_>> {
    Writer::lock(slot.directory(), |pause| {
        wait::sleep(pause);
        Ok(())
    })
}

/// Changes the slot's state while its gate admits nothing.
pub(super) fn update(slot: &Slot, change: impl FnOnce(&mut State) -> Result<()>) -> Result<()> {
    let writer = lock(slot)?;
    let mut state = State::read(slot.directory())?;
    change(&mut state)?;
    writer.write(state, slot.restart_lsn())
}

/// As [`update`], with a notice of the changes that the slot's running reader will not follow.
fn update_options(slot: &Slot, change: impl FnOnce(&mut State) -> Result<()>) -> Result<()> {
    let mut unfollowed = BTreeSet::new();
    update(slot, |state| {
        let before = state.options.clone();
        change(state)?;
        state.configured = true;
        for (these, those) in [(&before, &state.options), (&state.options, &before)] {
            let changed = these.iter().filter(|it| !it.is_for_gate() && !those.contains(it));
            unfollowed.extend(changed.map(|setting| format!("\"{}\"", setting.name)));
        }
        Ok(())
    })?;
    if !unfollowed.is_empty() && slot.refreshed()?.reader().is_some() {
        let (name, options) = (slot.name(), Vec::from_iter(unfollowed).join(", "));
        report::notice(
            &format!(
                "the reader of slot \"{name}\" keeps its {options} as before until it reconnects"
            ),
            Some(&format!(
                "To make it reconnect: SELECT pg_terminate_backend(active_pid) \
                 FROM pg_replication_slots WHERE slot_name = '{name}';"
            )),
        );
    }
    Ok(())
}

fn replace_damaged_files(slot: &Slot) -> Result<()> {
    let (directory, name) = (slot.directory(), slot.name());
    let writer = lock(slot)?;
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

/// Returns the pins of the filter's lists of columns.
fn check_names(slot: &Slot, filter: &Filter) -> Result<Vec<StoredPins>> {
    let tables = &filter.tables;
    let mut wal2json_entries = tables.add_tables.iter().flatten().chain(&tables.filter_tables);
    // Origins and subscriptions belong to the whole server, but tables to one database.
    if tables.names_tables() || wal2json_entries.any(|entry| entry.foreign.is_some()) {
        slot.require_this_database()?;
    }
    let mut lists = vec![];
    for option in ColumnOption::ALL {
        if tables.column_entries().any(|(of, _)| of == option) {
            let earlier = State::read(slot.directory())?.pins;
            let earlier = earlier.iter().find(|list| list.option == option);
            wal::flush();
            lists.push(survey::pins_to_store(
                tables,
                option,
                earlier,
                (wal::end(), slot.restart_lsn()),
            ));
        }
    }
    let pins: Vec<_> = lists.iter().flat_map(|list| &list.dropped).collect();
    existence::check(filter, |_| false, &pins)?;
    Ok(lists)
}

/// Refuses options with which no client could start a stream.
fn check_format(slot: &Slot, stored: &[Setting]) -> Result<()> {
    let fits = |format| options::check_format(stored.iter(), format).is_ok();
    let client_chooses = !stored.iter().any(|setting| setting.is_named("format"));
    if !(client_chooses && FormatName::ALL.into_iter().any(fits)) {
        Options::for_stream(stored.iter(), &slot.plugin(), &ServerLiterals)?;
    }
    Ok(())
}
