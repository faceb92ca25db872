//! The options in force for a slot. Stored options override declared ones, which override the client's.
//!
//! This is the only place that knows that order.

use super::declared::Declared;
use super::input::Literals;
use super::parsed::Options;
use super::setting::Setting;
use crate::error::Result;
use crate::limits::Limits;

/// The setting that gives the physical slot its `keep`.
pub const KEEP: &str = "walgate.keep";

/// Where an option comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Client,
    /// The setting `walgate.slot_options`, under this entry, or the setting `walgate.keep`.
    Declared(String),
    Stored,
}

impl Source {
    /// As the view `walgate.options` shows it.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Declared(entry) if entry == KEEP => KEEP,
            Self::Declared(_) => "walgate.slot_options",
            Self::Stored => "stored",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OptionsInForce(Vec<(Setting, Source)>);

impl OptionsInForce {
    /// An option is taken from one source only, because some lists add up when they are repeated.
    /// Repeats within that source stay.
    pub fn merge(client: &[Setting], declared: &Declared, stored: &[Setting]) -> Self {
        let mut merged = Self::default();
        merged.overlay(client.iter().map(|setting| (setting, Source::Client)));
        merged.overlay(
            declared
                .options
                .iter()
                .map(|(setting, entry)| (setting, Source::Declared(entry.clone()))),
        );
        merged.overlay(stored.iter().map(|setting| (setting, Source::Stored)));
        merged
    }

    /// Declared and stored names are spelled as documented. Only a client's may be spelled otherwise.
    fn overlay<'a>(&mut self, upper: impl Iterator<Item = (&'a Setting, Source)>) {
        let upper: Vec<_> = upper.map(|(setting, source)| (setting.clone(), source)).collect();
        self.0.retain(|(lower, _)| !upper.iter().any(|(setting, _)| lower.is_named(&setting.name)));
        self.0.extend(upper);
    }

    pub fn with_sources(&self) -> &[(Setting, Source)] {
        &self.0
    }

    pub fn settings(&self) -> impl Iterator<Item = &Setting> + Clone {
        self.settings_from(|_| true)
    }

    /// The settings whose source passes `is_wanted`.
    pub fn settings_from(
        &self,
        is_wanted: fn(&Source) -> bool,
    ) -> impl Iterator<Item = &Setting> + Clone {
        self.0.iter().filter(move |(_, source)| is_wanted(source)).map(|(setting, _)| setting)
    }

    /// The stored and declared settings, which hold whichever client reads the slot.
    pub fn slot_settings(&self) -> impl Iterator<Item = &Setting> + Clone {
        self.settings_from(|source| *source != Source::Client)
    }

    pub fn is_stored(&self, name: &str) -> bool {
        self.settings_from(|source| *source == Source::Stored).any(|it| it.is_named(name))
    }

    /// A client cannot give this option.
    pub fn has_keep(&self) -> bool {
        self.slot_settings().any(|setting| setting.is_named("keep"))
    }

    pub fn publication_names(&self) -> Option<&Setting> {
        self.settings().find(|setting| setting.is_named("publication_names"))
    }

    /// The settings of the row limits and their window, and of the publications whose tables they count.
    pub fn limit_settings(&self) -> Vec<Setting> {
        let limits = self.settings().filter(|setting| setting.is_limit());
        limits.chain(self.publication_names()).cloned().collect()
    }

    pub fn limits(&self, literals: &dyn Literals) -> Result<Limits> {
        let limits = self.settings().filter(|setting| setting.is_limit());
        Ok(Options::parse(limits, literals)?.gate.limits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setting(name: &str, value: &str) -> Setting {
        Setting { name: name.into(), value: Some(value.into()) }
    }

    #[test]
    fn each_option_comes_whole_from_its_highest_source() {
        let client = [
            setting(" Delay ", "1"),
            setting("format", "text"),
            setting("filter-tables", "a.b"),
            setting("filter-origins", "1"),
            setting("filter-origins", "2"),
        ];
        let entries = [setting("delay", "2"), setting("format", "json")];
        let declared =
            Declared { options: entries.map(|it| (it, "s*".into())).into(), ..Declared::default() };
        let stored = [setting("delay", "3"), setting("filter-tables", "c.d")];
        let expected = [
            (setting("filter-origins", "1"), Source::Client),
            (setting("filter-origins", "2"), Source::Client),
            (setting("format", "json"), Source::Declared("s*".into())),
            (setting("delay", "3"), Source::Stored),
            (setting("filter-tables", "c.d"), Source::Stored),
        ];
        assert_eq!(OptionsInForce::merge(&client, &declared, &stored).with_sources(), expected);
    }
}
