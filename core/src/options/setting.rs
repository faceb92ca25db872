//! An option as it was given or stored, and the reading of a list of them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::input::{Input, Literals};
use super::parsed::{FormatName, Options};
use super::spec::Spec;
use super::{durations, table};
use crate::error::{Error, Result, may_have_secret};
use crate::filter::Filter;
use crate::filter::pins::ColumnOption;
use crate::limits::Limit;
use crate::model::Span;
use crate::names;
use crate::user_text::quoted;

/// An option as it was given. Its text is in the form of [`crate::user_text`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub name: String,
    pub value: Option<String>,
}

impl Options {
    /// Parses `settings`, of which a later one overrides an earlier one, for the format that they
    /// choose. `plugin` is the name under which the slot loaded this library.
    pub fn for_stream<'a>(
        settings: impl Iterator<Item = &'a Setting> + Clone,
        plugin: &str,
        literals: &dyn Literals,
    ) -> Result<(FormatName, Self)> {
        let mut options = Self::parse(settings.clone(), literals)?;
        let is_given = |name: &str| settings.clone().any(|setting| setting.is_named(name));
        let format =
            options.format.unwrap_or(if is_given("proto_version") || plugin == "pgoutput" {
                FormatName::Pgoutput
            } else if is_given("format-version") || plugin == "wal2json" {
                FormatName::Wal2json
            } else {
                FormatName::Text
            });
        check_format(settings, format)?;
        // wal2json compares a prefix as it was written, backslashes and all, and takes an empty
        // list of actions. Elsewhere that is a mistake, which would consume every change unseen.
        if format != FormatName::Wal2json {
            if options.filter.actions.as_ref().is_some_and(Vec::is_empty) {
                let names: Vec<_> = table::ACTIONS.iter().map(|&(name, _)| name).collect();
                let hint = format!("Give a comma-separated list of: {}.", names.join(", "));
                return Err(Error::MissingValue { name: "actions".into(), hint });
            }
            let Filter { include_prefixes, exclude_prefixes, .. } = &mut options.filter;
            include_prefixes.iter_mut().chain(exclude_prefixes).for_each(names::unescape);
        }
        if options.stream_changes && options.include_transaction == Some(false) {
            return Err(Error::InvalidOption {
                name: "include-transaction".into(),
                value: "false".into(),
                detail: Some(
                    "A change that is streamed in progress may yet be rolled back.".into(),
                ),
                hint: "Leave out either include-transaction or stream-changes.".into(),
            });
        }
        if options.filter.whole_rows && options.filter.nodes.relay_to.is_some() {
            return Err(Error::InvalidOption {
                name: "whole-rows".into(),
                value: "true".into(),
                detail: Some(
                    "A node of the mesh goes by each table's own replica identity.".into(),
                ),
                hint: "Leave out either whole-rows or relay-to.".into(),
            });
        }
        options.fit_filter_to(format);
        Ok((format, options))
    }

    /// Leaves out what the format has no way to show.
    pub fn fit_filter_to(&mut self, format: FormatName) {
        let filter = &mut self.filter;
        filter.drops_materialized_views = format == FormatName::Json;
        filter.needs_replica_identity = format == FormatName::Wal2json;
        filter.needs_unique_old_row = format == FormatName::Text;
        filter.drops_virtual_columns = format.is_json();
        filter.keeps_authors = self.include_authors;
        self.skip_empty_xacts = self.skip_empty_xacts.or(filter.drops_rows().then_some(true));
    }

    fn duration(&self) -> Option<Span> {
        self.gate.duration().or(self.keep).or(self.heartbeat)
    }

    /// Parses `settings` without regard to the format.
    pub fn parse<'a>(
        settings: impl Iterator<Item = &'a Setting>,
        literals: &dyn Literals,
    ) -> Result<Self> {
        let mut options = Self::default();
        for setting in settings {
            setting.apply(&mut options, literals)?;
        }
        Ok(options)
    }
}

/// Refuses the first setting that `format` cannot honour.
pub fn check_format<'a>(
    settings: impl Iterator<Item = &'a Setting>,
    format: FormatName,
) -> Result<()> {
    for setting in settings {
        let spec = setting.spec()?;
        if !spec.formats.contains(&format) {
            let formats: Vec<_> = spec.formats.iter().map(|format| format.as_str()).collect();
            return Err(Error::OptionNotInFormat {
                name: spec.name.into(),
                value: setting.value.clone(),
                format: format.as_str(),
                formats: formats.join(", "),
            });
        }
    }
    Ok(())
}

/// For messages: `"name" = "value"`.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quoted(&self.name))?;
        let value = self.value.as_ref().filter(|_| !may_have_secret(&self.name));
        value.iter().try_for_each(|value| write!(f, " = {}", quoted(value)))
    }
}

impl Setting {
    pub fn is_named(&self, name: &str) -> bool {
        self.name.trim_ascii().eq_ignore_ascii_case(name)
    }

    /// Whether it is a moment that depends on when it is read.
    pub fn is_moving_moment(&self) -> bool {
        let value = self.value.as_deref().unwrap_or_default().to_ascii_lowercase();
        (self.is_named("hold-after") || self.is_named("delay-until"))
            && ["now", "today", "tomorrow", "yesterday"].iter().any(|word| value.contains(word))
    }

    /// The option's name as the documentation spells it.
    pub fn known_name(&self) -> Result<&'static str> {
        Ok(self.spec()?.name)
    }

    /// The setting as it is stored: checked, and with a moment fixed to one instant, so that it
    /// means the same to a reader in any time zone on any day.
    pub fn for_storing(&self, literals: &dyn Literals) -> Result<Self> {
        let mut options = Options::default();
        self.apply(&mut options, literals)?;
        let moment = options.gate.moment().map(|moment| literals.print_timestamp(moment));
        Ok(Self { name: self.known_name()?.into(), value: moment.or_else(|| self.value.clone()) })
    }

    /// How a duration or a moment is read, in words. `None` for any other option.
    pub fn reading(&self, literals: &dyn Literals) -> Result<Option<String>> {
        let options = Options::parse([self].into_iter(), literals)?;
        let moment = || options.gate.moment().map(|moment| literals.print_timestamp(moment));
        Ok(options.duration().map(|span| span.to_string()).or_else(moment))
    }

    /// The error for a duration that was probably meant in another way than it is read.
    pub fn misreading(&self, literals: &dyn Literals) -> Result<Option<Error>> {
        let value = self.value.as_deref().unwrap_or_default();
        let keeps_nothing = self.is_named("keep")
            && Options::parse([self].into_iter(), literals)?
                .keep
                .is_some_and(|it| it.total_micros() == 0);
        let nothing = "That would protect nothing. Give a duration such as 24 hours. To turn keep off, use walgate.reset.";
        let Some(hint) = durations::misreading(value)
            .or(keeps_nothing.then_some(nothing))
            .filter(|_| self.is_for_gate() || self.is_named("heartbeat"))
        else {
            return Ok(None);
        };
        let name = self.known_name()?;
        Ok(Options::parse([self].into_iter(), literals)?.duration().map(|span| {
            let detail = Some(format!("It would be read as {span}."));
            Error::InvalidOption {
                name: name.into(),
                value: value.into(),
                detail,
                hint: hint.into(),
            }
        }))
    }

    /// Whether it is a `delay-until` that is a bare number, which could be meant as a time of day.
    pub fn is_bare_delay_until(&self) -> bool {
        let is_number = |value: &str| value.trim_ascii().parse().is_ok_and(f64::is_finite);
        self.is_named("delay-until") && self.value.as_deref().is_some_and(is_number)
    }

    /// Whether it is a gate option, which a running reader follows.
    pub fn is_for_gate(&self) -> bool {
        table::GATE.iter().any(|spec| self.is_named(spec.name))
    }

    pub fn pins_columns(&self) -> bool {
        ColumnOption::ALL.into_iter().any(|it| self.is_named(it.as_str()))
    }

    /// Whether it is one of the row limits, or their window.
    pub fn is_limit(&self) -> bool {
        self.is_named("hold-window") || Limit::ALL.into_iter().any(|it| self.is_named(it.option()))
    }

    fn apply(&self, options: &mut Options, literals: &dyn Literals) -> Result<()> {
        let spec = self.spec()?;
        (spec.apply)(options, &Input::new(spec.name, self.value.as_deref(), literals)?)
    }

    fn spec(&self) -> Result<&'static Spec> {
        table::all().find(|spec| self.is_named(spec.name)).ok_or_else(|| Error::UnknownOption {
            name: self.name.clone(),
            value: self.value.clone(),
            nearest: nearest_name(&self.name),
        })
    }
}

/// `None` if no option is near enough to be the one that was meant.
fn nearest_name(name: &str) -> Option<&'static str> {
    let name: String = name.trim_ascii().chars().take(64).collect::<String>().to_ascii_lowercase();
    let distances = table::all().map(|spec| (strsim::damerau_levenshtein(spec.name, &name), spec));
    let (distance, nearest) = distances.min_by_key(|&(distance, _)| distance)?;
    (distance <= name.len().max(nearest.name.len()) * 2 / 5).then_some(nearest.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_name_leads_to_the_one_that_was_meant() {
        assert_eq!(nearest_name("only_local"), Some("only-local"));
        assert_eq!(nearest_name("Dealy"), Some("delay"));
        assert_eq!(nearest_name("proto-version"), Some("proto_version"));
    }
}
