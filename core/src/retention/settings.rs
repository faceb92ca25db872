//! What the values of `walgate.keep` and `walgate.keep_size` mean.

use crate::error::{Error, Result};
use crate::model::Span;
pub use crate::options::KEEP;
use crate::options::{Literals, Options, Setting};
use crate::user_text::quoted;

/// The physical slot that protects the whole server.
pub const SLOT: &str = "walgate";
pub const KEEP_SIZE: &str = "walgate.keep_size";

pub fn is_off(keep: &str) -> bool {
    ["", "off", "false", "no", "0"].iter().any(|it| keep.trim_ascii().eq_ignore_ascii_case(it))
}

/// The option `keep` that a value of `walgate.keep` stands for, and its duration.
pub fn parse_keep(text: &str, literals: &dyn Literals) -> Result<(Setting, Span)> {
    let option = Setting { name: "keep".into(), value: Some(text.into()) };
    let parse = || {
        option.misreading(literals)?.map_or(Ok(()), Err)?;
        Options::parse([&option].into_iter(), literals)
    };
    let span = parse().ok().and_then(|it| it.keep).filter(|it| it.months > 0 || it.micros > 0);
    // A bare number could be meant as hours or days as well as seconds.
    let span = span.filter(|_| text.trim_ascii().parse::<f64>().is_err());
    let hint = "Give a duration with its unit, such as '24 hours', or off.";
    span.map(|span| (option, span)).ok_or_else(|| invalid(KEEP, text, hint))
}

/// In bytes, and `None` for `auto`. A bare number counts megabytes, as in `max_slot_wal_keep_size`.
pub fn parse_size(text: &str) -> Result<Option<u64>> {
    let lower = text.trim_ascii().to_ascii_lowercase();
    if lower == "auto" || lower.is_empty() {
        return Ok(None);
    }
    let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match &lower[number.len()..] {
        "b" | "bytes" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "" | "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        "t" | "tb" | "tib" => Some(40),
        _ => None,
    };
    match (number.trim_ascii().parse::<f64>(), shift) {
        (Ok(number), Some(shift)) if number > 0.0 => {
            Ok(Some((number * (1_u64 << shift) as f64) as u64))
        }
        _ => Err(invalid(KEEP_SIZE, text, "Give a size such as '50GB', or auto.")),
    }
}

fn invalid(name: &str, text: &str, hint: &str) -> Error {
    let message = format!("invalid value for parameter \"{name}\": {}", quoted(text));
    Error::refusal("22023", message, hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_read_as_people_type_it() {
        for text in ["1536", "1536MB", " 1.5 gb ", "1.5G", "1572864kB"] {
            assert_eq!(parse_size(text).unwrap(), Some(1536 << 20), "{text}");
        }
        assert_eq!(parse_size(" Auto").unwrap(), None);
        for text in ["0", "-1", "GB", "1,5GB", "10%", "5 parsecs", "inf"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
