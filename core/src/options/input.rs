//! One option's value, and the ways to read it.

use crate::error::{Error, Result};
use crate::filter::tables::{TableList, TablePattern};
use crate::model::{Span, Timestamp};
use crate::policy::Until;
use crate::rules::{self, Rule};
use crate::{names, user_text};

/// The longest option value, in bytes.
const LONGEST_VALUE: usize = 1 << 20;
/// The longest delay: a century, which keeps every sum with a commit time in range.
const LONGEST_DELAY_MICROS: i128 = 36_525 * DAY_MICROS;
const DAY_MICROS: i128 = 86_400_000_000;

const DURATION_FORMS: &str = "a duration such as 300 (seconds), 5min, 1 hour or 00:05:00";
const MOMENT_FORMS: &str = "a date and time such as 2027-01-15 09:00+01";

/// The server's own readers of literals. Each gives `None` for text that it does not accept.
pub trait Literals {
    fn boolean(&self, text: &str) -> Option<bool>;
    fn integer(&self, text: &str) -> Result<Option<i64>>;
    fn size(&self, text: &str) -> Result<Option<i64>>;
    /// Months, days and microseconds.
    fn interval(&self, text: &str) -> Result<Option<(i32, i32, i64)>>;
    fn timestamp(&self, text: &str) -> Result<Option<Timestamp>>;
    /// How many bytes of a name the server keeps.
    fn identifier_length(&self, name: &[u8]) -> usize;
    /// In a form that reads back the same under any settings.
    fn print_timestamp(&self, timestamp: Timestamp) -> String;
}

pub struct Input<'a> {
    pub name: &'static str,
    pub value: Option<&'a str>,
    pub literals: &'a dyn Literals,
}

impl<'a> Input<'a> {
    pub fn new(
        name: &'static str,
        value: Option<&'a str>,
        literals: &'a dyn Literals,
    ) -> Result<Self> {
        let input = Self { name, value, literals };
        if value.is_some_and(|value| value.len() > LONGEST_VALUE) {
            return Err(input.invalid("a value of at most 1 MB"));
        }
        Ok(input)
    }

    /// The error for this value. `forms` says what the option takes, and follows "Give".
    pub fn invalid(&self, forms: &str) -> Error {
        self.refuse(None, forms)
    }

    pub fn invalid_because(&self, detail: impl Into<String>, forms: &str) -> Error {
        self.refuse(Some(detail.into()), forms)
    }

    fn refuse(&self, detail: Option<String>, forms: &str) -> Error {
        let (name, hint) = (self.name.into(), format!("Give {forms}."));
        match self.value {
            Some(value) => Error::InvalidOption { name, value: value.into(), detail, hint },
            None => Error::MissingValue { name, hint },
        }
    }

    /// The value without the spaces around it.
    pub fn text(&self, forms: &str) -> Result<&'a str> {
        self.value.map(str::trim_ascii).ok_or_else(|| self.invalid(forms))
    }

    pub fn boolean(&self) -> Result<bool> {
        let Some(value) = self.value else { return Ok(true) };
        let parsed = self.literals.boolean(value.trim_ascii());
        parsed.ok_or_else(|| self.invalid("a boolean: true, false, on, off, yes, no, 1 or 0"))
    }

    pub fn keyword<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.choose(self.value.unwrap_or_default(), choices, "one of")
    }

    pub fn keywords<T: Copy>(&self, choices: &[(&str, T)]) -> Result<Vec<T>> {
        let words = self.value.unwrap_or_default().split(',');
        words.map(|word| self.choose(word, choices, "a comma-separated list of")).collect()
    }

    fn choose<T: Copy>(&self, word: &str, choices: &[(&str, T)], lead: &str) -> Result<T> {
        let word = word.trim_ascii();
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        found.map(|&(_, choice)| choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            self.invalid(&format!("{lead}: {}", names.join(", ")))
        })
    }

    pub fn count(&self, forms: &str) -> Result<u64> {
        self.count_in(self.text(forms)?, forms)
    }

    /// A count that is a part of the value.
    pub fn count_in(&self, part: &str, forms: &str) -> Result<u64> {
        let parsed = self.literals.integer(part)?;
        parsed.and_then(|count| count.try_into().ok()).ok_or_else(|| self.invalid(forms))
    }

    pub fn size(&self) -> Result<usize> {
        let forms = "a size such as 65536 (bytes), 64kB or 10 MB";
        let parsed = self.literals.size(self.text(forms)?)?;
        parsed.and_then(|size| size.try_into().ok()).ok_or_else(|| self.invalid(forms))
    }

    pub fn moment(&self) -> Result<Timestamp> {
        let parsed = self.literals.timestamp(self.text(MOMENT_FORMS)?)?;
        parsed.ok_or_else(|| self.invalid(MOMENT_FORMS))
    }

    pub fn duration(&self) -> Result<Span> {
        let interval = self.literals.interval(self.text(DURATION_FORMS)?)?;
        self.span(interval.ok_or_else(|| self.invalid(DURATION_FORMS))?)
    }

    fn span(&self, (months, days, micros): (i32, i32, i64)) -> Result<Span> {
        let micros = i128::from(days) * DAY_MICROS + i128::from(micros);
        // The server compares intervals with months of 30 days. A century has longer ones.
        let month_micros = i128::from(months) * LONGEST_DELAY_MICROS / 1200;
        if i128::from(months) * 30 * DAY_MICROS + micros < 0 {
            return Err(self.invalid_because("A duration cannot be negative.", DURATION_FORMS));
        }
        match i64::try_from(micros) {
            Ok(exact) if month_micros.abs() + micros.abs() <= LONGEST_DELAY_MICROS => {
                Ok(Span { months, micros: exact })
            }
            _ => Err(self.invalid_because("The longest delay is 100 years.", DURATION_FORMS)),
        }
    }

    pub fn moment_or_duration(&self) -> Result<Until> {
        let forms = &format!("{MOMENT_FORMS}, or a duration with a unit such as 10min");
        let text = self.text(forms)?;
        let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
        let has_unit = text.bytes().any(|byte| byte.is_ascii_alphabetic());
        let moment = self.literals.timestamp(text)?;
        // Servers that have infinite intervals read "infinity" as both.
        let interval = self.literals.interval(text)?.filter(|_| !text.is_empty());
        let is_infinite = |moment: Timestamp| [i64::MIN, i64::MAX].contains(&moment.0);
        match (moment, interval) {
            (Some(moment), None) => Ok(Until::Moment(moment)),
            (Some(moment), _) if is_infinite(moment) => Ok(Until::Moment(moment)),
            (None, Some(interval)) if is_number || has_unit => Ok(Until::Lag(self.span(interval)?)),
            (_, Some(_)) => Err(self.invalid_because(
                "The value is ambiguous: it could be a duration, or a date or time of day.",
                forms,
            )),
            (None, None) => Err(self.invalid(forms)),
        }
    }

    /// A rule list with at least one entry.
    pub fn rules(&self, forms: &str) -> Result<Vec<Rule<'a>>> {
        let rules = rules::split(self.text(forms)?)
            .map_err(|error| self.invalid_because(error.to_string(), forms))?;
        if rules.is_empty() { Err(self.invalid(forms)) } else { Ok(rules) }
    }

    /// The tables that a rule names.
    pub fn rule_tables(&self, name: &str, forms: &str) -> Result<Vec<TablePattern>> {
        let list = TableList::parse(&user_text::to_bytes(name), &|name| {
            self.literals.identifier_length(name)
        });
        let list = list.map_err(|error| self.invalid_because(error.to_string(), forms))?.0;
        // No table has such a name, and `1000, sessions: off` would otherwise set no limit at all.
        match list.iter().find(|it| it.schema.is_none() && it.table.is_bare_number()) {
            Some(_) => {
                Err(self.invalid_because("Rules are separated by semicolons, not commas.", forms))
            }
            None => Ok(list),
        }
    }

    /// A list of names, read by `parse`.
    pub fn list<T>(
        &self,
        forms: &str,
        parse: impl FnOnce(&[u8]) -> Result<T, names::SyntaxError>,
    ) -> Result<T> {
        let value = self.value.ok_or_else(|| self.invalid(forms))?;
        let bytes = user_text::to_bytes(value);
        parse(&bytes).map_err(|error| match names::first_foreign_punctuation(&bytes) {
            Some(foreign) => {
                let detail = format!("{error} The character \"{foreign}\" has no meaning here.");
                self.invalid_because(detail, forms)
            }
            None => self.invalid_because(error.to_string(), forms),
        })
    }
}
