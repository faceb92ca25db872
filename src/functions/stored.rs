//! Stored options and the pause.

use super::{options_argument, slot_argument};
use crate::error::{Error, Result};
use crate::filter::existence;
use crate::options::{self, FormatName, Options, Setting};
use crate::pg::call::Call;
use crate::pg::literals::ServerLiterals;
use crate::pg::report;
use crate::pg::slot::Slot;
use crate::store::state::{State, Writer};
use crate::store::withheld::Withheld;

pub fn configure(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let given = options_argument(call)?;
    let for_storing = |setting: &Setting| setting.for_storing(&ServerLiterals);
    let settings = given.iter().map(for_storing).collect::<Result<Vec<_>>>()?;
    // Only the new names: one that has gone since it was stored must not keep a delay from being set.
    check_names(&slot, &settings)?;
    update(&slot, |state| {
        for setting in settings {
            state.options.retain(|stored| stored.name != setting.name);
            state.options.push(setting);
        }
        state.configured = true;
        check_format(&slot, &state.options)
    })
}

pub fn reset(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let known_name = |name| Setting { name, value: None }.known_name();
    let names = call.texts(1, "names")?.into_iter().map(known_name).collect::<Result<Vec<_>>>()?;
    if names.is_empty() {
        return reset_all(&slot);
    }
    update(&slot, |state| {
        state.options.retain(|stored| !names.contains(&stored.name.as_str()));
        state.configured = true;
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

/// Changes the slot's state while its gate admits nothing.
pub(super) fn update(slot: &Slot, change: impl FnOnce(&mut State) -> Result<()>) -> Result<()> {
    let directory = slot.directory();
    let writer = Writer::lock(&directory)?;
    let mut state = State::read(&directory)?;
    change(&mut state)?;
    writer.write(state, slot.restart_lsn())
}

/// This is also the way to recover from a damaged file.
fn reset_all(slot: &Slot) -> Result<()> {
    let directory = slot.directory();
    let writer = Writer::lock(&directory)?;
    let state = match State::read(&directory) {
        Err(Error::DamagedState { .. }) => None,
        state => Some(state?),
    };
    let was_damaged = state.is_none();
    let state = State { options: vec![], configured: true, ..state.unwrap_or_default() };
    writer.write(state, slot.restart_lsn())?;
    let name = slot.name();
    if was_damaged {
        report::warning(
            &format!("the damaged stored state of slot \"{name}\" was replaced by an empty one"),
            Some(
                "Its options, pause, approvals and skips are gone. Set them again before its reader starts.",
            ),
        );
    }
    if Withheld::discard_if_damaged(&directory)? {
        report::warning(
            &format!(
                "the damaged list of withheld prepared transactions of slot \"{name}\" was emptied"
            ),
            Some("Its reader may be sent the outcome of a PREPARE that was skipped or filtered."),
        );
    }
    Ok(())
}

fn check_names(slot: &Slot, settings: &[Setting]) -> Result<()> {
    let filter = Options::parse(settings.iter(), &ServerLiterals)?.filter;
    // Origins and subscriptions belong to the whole server, but tables to one database.
    if filter.tables.names_tables() {
        slot.require_this_database()?;
    }
    existence::check(&filter, |_| false)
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
