//! One line of the table of options.

use super::input::Input;
use super::parsed::{FormatName, Options};
use crate::error::Result;

pub struct Spec {
    pub name: &'static str,
    pub formats: &'static [FormatName],
    pub apply: Apply,
}

type Apply = fn(&mut Options, &Input) -> Result<()>;

pub const fn spec(name: &'static str, formats: &'static [FormatName], apply: Apply) -> Spec {
    Spec { name, formats, apply }
}

/// Stores a parsed value, or passes its error on.
pub fn set<T>(field: &mut T, value: Result<impl Into<T>>) -> Result<()> {
    *field = value?.into();
    Ok(())
}

/// As in wal2json, a list that is given again grows, and one with no value is emptied.
pub fn append<T>(
    list: &mut Vec<T>,
    input: &Input,
    parse: fn(&Input) -> Result<Vec<T>>,
) -> Result<()> {
    match input.value {
        Some(_) => list.extend(parse(input)?),
        None => list.clear(),
    }
    Ok(())
}
