//! What a stream is made of. Names are bytes in the database's encoding.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::user_text;

/// The plugins under whose names an installation has links to this library.
pub const STOOD_IN_FOR: [&str; 2] = ["pgoutput", "wal2json"];
pub const HOW_TO_STAND_IN: &str = "ALTER DATABASE ... SET dynamic_library_path = '$libdir/walgate:$libdir', and restart the slot's reader.";

pub type Oid = u32;
pub type Xid = u32;
pub type OriginId = u16;

/// Xids wrap around, so they are compared by their difference.
pub fn precedes(a: Xid, b: Xid) -> bool {
    a.wrapping_sub(b).cast_signed() < 0
}

pub fn oldest(xids: impl IntoIterator<Item = Xid>) -> Option<Xid> {
    xids.into_iter().reduce(|a, b| if precedes(b, a) { b } else { a })
}

/// A position in the WAL.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 & 0xFFFF_FFFF)
    }
}

/// Microseconds since 2000-01-01 UTC, as the server counts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub const INFINITY: Self = Self(i64::MAX);
}

/// The file that holds a relation's rows, within its database. A rewrite gives the relation another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RelFileNode {
    pub tablespace: Oid,
    pub number: Oid,
}

/// Where a version of a row is in its file: its `ctid`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tid {
    pub block: u32,
    pub offset: u16,
}

impl Tid {
    pub fn new(block: u32, offset: u16) -> Self {
        Self { block, offset }
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{})", self.block, self.offset)
    }
}

/// A length of time. A day is 24 hours; months follow the calendar in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub months: i32,
    pub micros: i64,
}

impl Span {
    /// With months of 30 days, as the server compares intervals.
    pub fn total_micros(self) -> i64 {
        i64::from(self.months) * 30 * 86_400_000_000 + self.micros
    }
}

/// In words, such as `1 hour 30 seconds`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let minutes = self.micros / 60_000_000;
        let parts = [
            (f64::from(self.months / 12), "year"),
            (f64::from(self.months % 12), "month"),
            ((minutes / 1440) as f64, "day"),
            ((minutes / 60 % 24) as f64, "hour"),
            ((minutes % 60) as f64, "minute"),
            ((self.micros % 60_000_000) as f64 / 1e6, "second"),
        ];
        let spell =
            |(count, unit)| format!("{count} {unit}{}", if count == 1.0 { "" } else { "s" });
        let words: Vec<_> =
            parts.into_iter().filter(|&(count, _)| count != 0.0).map(spell).collect();
        if words.is_empty() { f.write_str("0 seconds") } else { f.write_str(&words.join(" ")) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Insert,
    Update,
    Delete,
    Truncate,
}

/// How many changes there are of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub inserts: u64,
    pub updates: u64,
    pub deletes: u64,
    pub truncates: u64,
}

impl Counts {
    pub fn add(&mut self, action: Action, count: u64) {
        match action {
            Action::Insert => self.inserts += count,
            Action::Update => self.updates += count,
            Action::Delete => self.deletes += count,
            Action::Truncate => self.truncates += count,
        }
    }

    pub fn add_all(&mut self, other: Self) {
        self.inserts += other.inserts;
        self.updates += other.updates;
        self.deletes += other.deletes;
        self.truncates += other.truncates;
    }

    pub fn rows(&self) -> u64 {
        self.inserts + self.updates + self.deletes
    }
}

/// What an origin is called, and the subscription that it belongs to, if any.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct OriginNames {
    pub origin: Option<Vec<u8>>,
    pub subscription: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: Vec<u8>,
    pub table: Vec<u8>,
}

impl TableName {
    /// The table that `pg_repack` has made this one for, if it is `repack.table_OID` or `repack.log_OID`.
    pub fn repacks(&self) -> Option<Oid> {
        let name = str::from_utf8(&self.table).ok().filter(|_| self.schema == b"repack")?;
        name.strip_prefix("table_").or_else(|| name.strip_prefix("log_"))?.parse().ok()
    }
}

/// Quoted, for messages.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&user_text::quoted_bytes(&[&self.schema[..], &self.table].join(&b'.')))
    }
}

/// A record that opens or closes a transaction, or a block of one that is streamed in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    Begin,
    Commit,
    BeginPrepare,
    Prepare,
    CommitPrepared,
    RollbackPrepared { prepare_end_lsn: Lsn, prepare_time: Timestamp },
    StreamStart { is_first: bool },
    StreamStop,
    StreamAbort { lsn: Lsn },
    StreamCommit,
    StreamPrepare,
}
