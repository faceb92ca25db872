//! Readers of literals that can give any value, where the server would use its own.

use walgate_core::error::Result;
use walgate_core::model::Timestamp;
use walgate_core::options::Literals;

pub struct PlainLiterals;

impl Literals for PlainLiterals {
    fn boolean(&self, text: &str) -> Option<bool> {
        text.parse().ok()
    }

    fn integer(&self, text: &str) -> Result<Option<i64>> {
        Ok(text.parse().ok())
    }

    fn size(&self, text: &str) -> Result<Option<i64>> {
        self.integer(text)
    }

    /// `MONTHS m DAYS d MICROSECONDS`
    fn interval(&self, text: &str) -> Result<Option<(i32, i32, i64)>> {
        Ok(text.split_once('m').and_then(|(months, rest)| {
            let (days, micros) = rest.split_once('d')?;
            Some((months.parse().ok()?, days.parse().ok()?, micros.parse().ok()?))
        }))
    }

    fn timestamp(&self, text: &str) -> Result<Option<Timestamp>> {
        Ok(text.parse().ok().map(Timestamp))
    }

    fn identifier_length(&self, name: &[u8]) -> usize {
        name.len().min(63)
    }

    fn print_timestamp(&self, timestamp: Timestamp) -> String {
        timestamp.0.to_string()
    }
}
