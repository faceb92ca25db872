//! A restatement gives a row again, just after the write that made it and before any later one.
//!
//! Where a migration may give the nodes different values, each restates its rows. One restatement of
//! each row then wins everywhere, and no write that is on its way loses to it.

use serde::{Deserialize, Serialize};

use super::path::{COPIED, WriteVersion};
use crate::error::{Error, Result};
use crate::model::{Lsn, Oid, Timestamp};
use crate::user_text;

/// A restatement's version has its write's time and node. In place of a position it has this bit, which
/// no position reaches, then how often the write has been restated, and then a tie-break.
const RESTATED: u64 = 1 << 63;
const TIE_BREAK_BITS: u32 = 52;
const TIE_BREAK: u64 = (1 << TIE_BREAK_BITS) - 1;

/// The first moment that a timestamp can hold. It stands for a write whose time is not known.
const LONG_AGO: Timestamp = Timestamp(-211_813_488_000_000_000);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restatement {
    pub table: Oid,
    pub version: WriteVersion,
    /// It was made while a transaction was applied, so it must also reach the nodes on that one's path.
    pub returns: bool,
}

impl Restatement {
    /// The earlier of two wins, so the values of the node that migrates first tend to stay.
    pub fn of(table: Oid, last: &WriteVersion, now: Timestamp, returns: bool) -> Self {
        let rounds = if last.is_restated() { last.lsn.0 & !TIE_BREAK } else { RESTATED };
        let tie_break = !now.0.cast_unsigned() & TIE_BREAK;
        let version = WriteVersion {
            node: last.node.clone(),
            lsn: Lsn(rounds.saturating_add(1 << TIE_BREAK_BITS) & !TIE_BREAK | tie_break),
            time: if last.time == COPIED { LONG_AGO } else { last.time },
        };
        Self { table, version, returns }
    }

    /// The node's name is in the form of [`user_text`], which JSON carries whole in any encoding.
    pub fn encode(&self) -> Vec<u8> {
        crate::note::ascii_json(self).into()
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        serde_json::from_str(&user_text::from_bytes(json)).map_err(|_| Error::UnreadableParcel)
    }
}

impl WriteVersion {
    pub fn is_restated(&self) -> bool {
        self.lsn.0 >= RESTATED
    }

    /// Whether the two are one write, or restatements of it.
    pub fn is_same_write(&self, other: &Self) -> bool {
        self.time == other.time && super::is_same_node(&self.node, &other.node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restatement_comes_between_its_write_and_the_next() {
        let write = |time| WriteVersion { node: "a".into(), lsn: Lsn(99), time };
        let restate =
            |last: &WriteVersion, now| Restatement::of(1, last, Timestamp(now), false).version;
        let first = restate(&write(Timestamp(5)), 10);
        let ordered = [
            write(COPIED),
            restate(&write(COPIED), 10),
            write(Timestamp(5)),
            restate(&write(Timestamp(5)), 20),
            first.clone(),
            restate(&first, 30),
            write(Timestamp(6)),
        ];
        assert!(ordered.is_sorted_by(|a, b| a.compare(b).is_lt()));
    }
}
