//! What walgate writes to the WAL in an `XLOG_NOOP` record.
//!
//! Recovery and every output plugin pass over such a record, it works at any `wal_level`, and no role
//! can write one by SQL. It carries its writer's xid, so it counts only if that commits.

use serde::{Deserialize, Serialize};

use crate::model::Xid;

/// Tells these records from those of other extensions.
pub const PREFIX: &[u8] = b"walgate\0";

/// The WAL outlives a release, so variants and fields are only ever added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mark {
    /// The transaction reverses these.
    Undoes(Vec<Xid>),
}

impl Mark {
    /// With the prefix.
    pub fn encode(&self) -> Vec<u8> {
        [PREFIX, &serde_json::to_vec(self).unwrap_or_default()].concat()
    }

    /// `content` follows the prefix. `None` for the mark of a later release.
    pub fn parse(content: &[u8]) -> Option<Self> {
        serde_json::from_slice(content).ok()
    }
}
