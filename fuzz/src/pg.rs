//! Stands in for the server: an empty catalog, and readers of literals that can give any value.

use crate::error::Result;
use crate::model::Timestamp;
use crate::options::Literals;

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

pub mod catalog {
    use crate::model::TableName;

    pub fn tables() -> Vec<(u32, TableName)> {
        vec![]
    }

    pub fn table_name(_table: u32) -> Option<TableName> {
        None
    }

    pub fn columns(_table: u32) -> Vec<(i16, Vec<u8>)> {
        vec![]
    }

    pub fn ancestors(_table: u32) -> Vec<u32> {
        vec![]
    }

    pub use self::ancestors as descendants;

    pub fn tables_named(_schema: Option<&[u8]>, _table: &[u8]) -> Vec<u32> {
        vec![]
    }

    pub fn column_number(_table: u32, _column: &[u8]) -> Option<i16> {
        None
    }
}

pub mod origin {
    pub fn all() -> Vec<crate::model::OriginNames> {
        vec![]
    }

    pub fn exists(_name: &[u8]) -> bool {
        false
    }

    pub use self::exists as subscription_exists;
}

pub mod report {
    pub fn warning(message: &str, _hint: Option<&str>) {
        assert!(!message.contains('\n'));
    }
}

pub mod types {
    pub struct Type;
}
