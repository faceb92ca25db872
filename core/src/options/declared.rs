//! The setting `walgate.slot_options`: a JSON object from slot names, with `*`, to options.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::input::Literals;
use super::parsed::Options;
use super::setting::Setting;
use crate::error::{Error, Result};
use crate::names;
use crate::user_text::quoted;

const FORM: &str =
    r#"It takes a JSON object such as {"delayed": {"delay": "1h"}, "feed_*": {"format": "json"}}."#;

/// What the setting gives one slot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declared {
    /// Whether any entry matches the slot, even one with no options.
    pub is_named: bool,
    /// Each with the entry that it comes from.
    pub options: Vec<(Setting, String)>,
    /// Those that another entry overrides.
    pub displaced: Vec<Setting>,
}

impl Declared {
    /// Where entries disagree, the one with more letters wins, and then the later. A slot's own name
    /// beats every pattern. Only the options of the entries that match are checked.
    pub fn for_slot(text: &str, slot: &str, literals: &dyn Literals) -> Result<Self> {
        let mut entries = entries(text)?;
        entries.retain(|(name, _)| {
            names::free_list(name.as_bytes())
                .is_ok_and(|it| it.iter().any(|it| it.matches(slot.as_bytes())))
        });
        entries
            .sort_by_key(|(name, _)| (name == slot, name.bytes().filter(|&it| it != b'*').count()));
        let mut declared = Self { is_named: !entries.is_empty(), ..Self::default() };
        for (name, options) in entries {
            for option in checked(&name, options, literals)? {
                let displaced =
                    declared.options.extract_if(.., |(known, _)| known.name == option.name);
                declared.displaced.extend(displaced.map(|(known, _)| known));
                declared.options.push((option, name.clone()));
            }
        }
        Ok(declared)
    }

    /// Checks every entry.
    pub fn check(text: &str, literals: &dyn Literals) -> Result<()> {
        entries(text)?
            .into_iter()
            .try_for_each(|(name, options)| checked(&name, options, literals).map(drop))
    }

    pub fn settings(&self) -> Vec<Setting> {
        self.options.iter().map(|(option, _)| option.clone()).collect()
    }

    /// Takes the options that a running reader follows. A slot that is in use cannot be given `keep`,
    /// and a mask that has been removed stays.
    pub fn take_followed_from(&mut self, newer: Self) {
        let is_followed = |(option, _): &(Setting, _)| {
            (option.is_for_gate() && !option.is_named("keep")) || option.goes_with_masks()
        };
        let stays = |(option, _): &(Setting, _)| {
            option.goes_with_masks() && newer.options.iter().all(|it| it.0.name != option.name)
        };
        self.options.retain(|it| !is_followed(it) || stays(it));
        self.options.extend(newer.options.into_iter().filter(is_followed));
    }
}

fn invalid(detail: String, hint: &str) -> Error {
    Error::SlotOptions { detail, hint: hint.into() }
}

fn entries(text: &str) -> Result<Vec<(String, Members<Value>)>> {
    if text.trim_ascii().is_empty() {
        return Ok(vec![]);
    }
    let Members(mut entries) = serde_json::from_str(text)
        .map_err(|error| invalid(format!("It is not JSON of the right form: {error}."), FORM))?;
    for (name, _) in &mut entries {
        *name = name.trim_ascii().to_ascii_lowercase();
        if name.is_empty()
            || !name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_*".contains(&it))
        {
            let hint = "An entry is one name, of letters, digits and underscores, in which * is a wildcard.";
            return Err(invalid(format!("No slot can be named {}.", quoted(name)), hint));
        }
    }
    Ok(entries)
}

fn checked(
    entry: &str,
    Members(options): Members<Value>,
    literals: &dyn Literals,
) -> Result<Vec<Setting>> {
    let refuse = |reason: &str, hint: &str| {
        invalid(format!("In the entry {}: {reason}.", quoted(entry)), hint)
    };
    let explain = |error: Error| {
        let detail =
            error.detail().map_or(String::new(), |it| format!(". {}", it.trim_end_matches('.')));
        refuse(&format!("{error}{detail}"), error.hint().as_deref().unwrap_or(FORM))
    };
    let mut settings: Vec<Setting> = vec![];
    for (name, value) in options {
        let value = match value {
            Value::String(text) => text,
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            _ => {
                let reason =
                    format!("option {} is not a string, a number or a boolean", quoted(&name));
                return Err(refuse(
                    &reason,
                    r#"Leave out an option that is not wanted. Write a list as one string, such as "a, b"."#,
                ));
            }
        };
        let typed = Setting { name, value: Some(value) };
        let Setting { name, .. } = typed.for_storing(literals).map_err(explain)?;
        typed.misreading(literals).map_err(explain)?.map_or(Ok(()), |error| Err(explain(error)))?;
        if typed.is_moving_moment() || lacks_zone(&typed, literals)? {
            return Err(refuse(
                &format!("option {typed} would mean another moment to each reader"),
                "Give a date, a time and a time zone.",
            ));
        } else if name == "keep" && entry.contains('*') {
            return Err(refuse(
                "a pattern cannot set option \"keep\"",
                "It lets a slot's changes go unread, so give the slot's whole name.",
            ));
        } else if settings.iter().any(|it| it.name == name) {
            return Err(refuse(
                &format!("option \"{name}\" is given twice"),
                "Give all of a list in one value.",
            ));
        }
        settings.push(Setting { name, ..typed });
    }
    Ok(settings)
}

/// Such a moment would be read in each client's own time zone. The server refuses a second zone.
fn lacks_zone(option: &Setting, literals: &dyn Literals) -> Result<bool> {
    let moment = Options::parse([option].into_iter(), literals)?.gate.moment();
    let is_moment = moment.is_some_and(|it| ![i64::MIN, i64::MAX].contains(&it.0));
    let with_zone = format!("{} UTC", option.value.as_deref().unwrap_or_default());
    Ok(is_moment && literals.timestamp(&with_zone)?.is_some())
}

/// An object's members in their order. A map would drop the first of two with one name, unseen.
struct Members<T>(Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Members<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Collect<T> {
            type Value = Members<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Members<T>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(Members)
            }
        }
        deserializer.deserialize_map(Collect(PhantomData))
    }
}
