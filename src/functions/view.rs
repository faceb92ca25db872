//! The rows behind the views `walgate.slots` and `walgate.options`.

use serde_json::{Map, Value};
use walgate_core::error::{Error, Result};
use walgate_core::options::{Setting, Source};
use walgate_core::store::state::State;
use walgate_core::user_text;

use crate::pg::backend::report;
use crate::pg::call::{Call, Field};
use crate::pg::catalog::conversion::Utf8Conversion;
use crate::pg::slot::Slot;
use crate::tending;

pub fn slot_states(call: &Call) -> Result<()> {
    let mut rows = call.rows()?;
    let conversion = Utf8Conversion::look_up(call.catalog());
    for slot in Slot::all()? {
        let slot = slot?;
        if !slot.is_served() {
            continue;
        }
        let state = match State::read(slot.directory()) {
            Err(Error::SlotDropped(_)) => continue,
            // One damaged slot must not hide the others.
            state => {
                state.inspect_err(|it| report::warning(&it.to_string(), it.hint().as_deref())).ok()
            }
        };
        let options = state.as_ref().map(|state| as_json(&state.options, &conversion));
        let hold = slot.reader_status().filter(|status| status.reason.is_some());
        let stop = slot.stop();
        let held = hold.and_then(|hold| hold.transaction).or(stop.map(|it| (it.xid, it.time)));
        let reason = hold.and_then(|hold| hold.reason).map(|reason| reason.as_str());
        let reason = reason.or(stop.map(|stop| stop.need.as_str()));
        rows.push(&[
            Field::Literal(slot.name().as_bytes()),
            Field::Boolean(slot.active_pid().is_some()),
            state.map_or(Field::Null, |state| Field::Boolean(state.paused)),
            held.map_or(Field::Null, |(xid, _)| Field::Xid(xid)),
            reason.map_or(Field::Null, |reason| Field::Bytes(reason.as_bytes())),
            held.map_or(Field::Null, |(_, time)| Field::Time(time)),
            hold.and_then(|hold| hold.release_at).map_or(Field::Null, Field::Time),
            slot.retained_bytes().map_or(Field::Null, Field::Count),
            options.as_deref().map_or(Field::Null, Field::Literal),
        ])?;
    }
    Ok(())
}

pub fn option_states(call: &Call) -> Result<()> {
    let mut rows = call.rows()?;
    let conversion = Utf8Conversion::look_up(call.catalog());
    let mut found = vec![];
    tending::each_slot("read the options of", |slot| {
        let mut options = vec![];
        for (setting, source) in slot.options_in_force()?.with_sources() {
            options.push((setting.known_name()?, setting.value.clone(), source.clone()));
        }
        options.sort_by_key(|&(name, ..)| name);
        found.push((slot.name().to_owned(), options));
        Ok(())
    })?;
    for (slot, options) in found {
        for (name, value, source) in options {
            let entry = match &source {
                Source::Declared(entry) => Field::Literal(entry.as_bytes()),
                _ => Field::Null,
            };
            let value = value.map(|value| conversion.made_safe(user_text::to_bytes(&value)));
            rows.push(&[
                Field::Literal(slot.as_bytes()),
                Field::Literal(name.as_bytes()),
                value.as_deref().map_or(Field::Null, Field::Literal),
                Field::Literal(source.as_str().as_bytes()),
                entry,
            ])?;
        }
    }
    Ok(())
}

fn as_json(options: &[Setting], conversion: &Utf8Conversion) -> Vec<u8> {
    let member = |setting: &Setting| (setting.name.clone(), setting.value.clone().into());
    let object = Value::Object(options.iter().map(member).collect::<Map<_, _>>());
    // The slot's database may have another encoding than this one.
    conversion.made_safe(user_text::to_bytes(&object.to_string()))
}
