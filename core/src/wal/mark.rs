//! What walgate writes to the WAL in an `XLOG_NOOP` record.
//!
//! Recovery and every output plugin pass over such a record, it works at any `wal_level`, and no role
//! can write one by SQL. It carries its writer's xid, so it counts only if that commits.

use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::model::{Oid, Xid};
use crate::note::Author;

/// Tells these records from those of other extensions.
const PREFIX: &[u8] = b"walgate\0";
/// Every transaction can have an author, so that mark is compact and is known without being parsed.
const AUTHOR_PREFIX: &[u8] = b"walgate\x01";
const EXPECT_PREFIX: &[u8] = b"walgate\x02";

/// The WAL outlives a release, so variants and fields are only ever added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mark {
    /// The transaction reverses these.
    Undoes(Vec<Xid>),
    /// It reverses only what was chosen of them.
    UndoesPart(Vec<Xid>, Part),
    /// An `ALTER TABLE` has done these.
    Alters(Vec<Alteration>),
    /// An `ALTER TABLE` has attached this table as a partition, and it may have had rows.
    AttachesRows(Oid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alteration {
    pub table: Oid,
    /// The column's.
    pub position: usize,
    pub how: Altered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Altered {
    /// The column was added to a table that had no rows.
    AddedToEmpty,
    /// Its type was set, and its values were at most cast.
    Cast,
    /// A `USING` clause computed its values, with only immutable functions.
    Immutable,
    /// Likewise, but the statement has a clause with another function.
    Mutable,
}

/// What a later undo of the same transactions cannot tell from the rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    /// The tables with no key into which it has put deleted rows back.
    pub keyless_tables: Vec<Oid>,
    /// Whether those may be only some of the deleted rows.
    pub has_condition: bool,
}

impl Mark {
    pub fn undoes(xids: impl IntoIterator<Item = Xid>, part: Option<Part>) -> Self {
        let xids = xids.into_iter().collect();
        match part {
            None => Self::Undoes(xids),
            Some(part) => Self::UndoesPart(xids, part),
        }
    }

    pub fn into_undone(self) -> Option<(Vec<Xid>, Option<Part>)> {
        match self {
            Self::Undoes(xids) => Some((xids, None)),
            Self::UndoesPart(xids, part) => Some((xids, Some(part))),
            Self::Alters(_) | Self::AttachesRows(_) => None,
        }
    }

    /// With the prefix.
    pub fn encode(&self) -> Vec<u8> {
        [PREFIX, &serde_json::to_vec(self).unwrap_or_default()].concat()
    }

    /// `content` follows the prefix. `None` for the mark of a later release.
    pub fn parse(content: &[u8]) -> Option<Self> {
        serde_json::from_slice(content).ok()
    }
}

/// What an `XLOG_NOOP` record with this data is, if walgate wrote it.
pub fn record(data: &[u8]) -> Option<Record<'_>> {
    if let Some(content) = data.strip_prefix(EXPECT_PREFIX) {
        return Some(Record::Expect { database: Oid::from_le_bytes(*content.first_chunk()?) });
    }
    let author = data.strip_prefix(AUTHOR_PREFIX).map(Record::Author);
    author.or_else(|| data.strip_prefix(PREFIX).map(Record::Mark))
}

/// With the prefix. The reason is only for a person who reads the WAL.
pub fn encode_expect(database: Oid, reason: &[u8]) -> Vec<u8> {
    [EXPECT_PREFIX, &database.to_le_bytes(), reason].concat()
}

/// With the prefix. A reader ignores trailing bytes, so fields can be added at the end.
pub fn encode_author(author: &Author) -> Vec<u8> {
    // Strings and an address always serialize.
    postcard::to_extend(author, AUTHOR_PREFIX.to_vec()).unwrap_or_default()
}

/// The author in a mark.
///
/// It counts if the record's subtransaction commits. A transaction has either an author for each
/// statement that `walgate.record_authors` chose, or at most one with no statement, after its changes.
pub fn author(record: &Record) -> Option<Author> {
    match *record {
        Record::Author(content) => postcard::from_bytes(content).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wal::index::is_landmark;

    #[test]
    fn an_author_is_read_from_a_mark() {
        let expected = Author {
            role: "dev".into(),
            application_name: "psql".into(),
            client_addr: Some([10, 0, 0, 7].into()),
            statement: "TRUNCATE t".into(),
        };
        let data = b"walgate\x01\x03dev\x04psql\x01\x00\x0a\x00\x00\x07\x0aTRUNCATE t";
        assert_eq!(encode_author(&expected), data);
        let mark = record(data).unwrap();
        assert!(!is_landmark(&mark));
        assert_eq!(author(&mark).as_ref(), Some(&expected));
        assert_eq!(author(&record(&Mark::Undoes(vec![7]).encode()).unwrap()), None);
    }
}
