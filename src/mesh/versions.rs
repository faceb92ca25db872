//! The version of what a transaction wrote, from its commit timestamp and its row in `paths`.

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::mesh::{self, COPIED, Hop, WriteVersion};
use walgate_core::model::{Lsn, Timestamp, Xid};
use walgate_core::user_text;

use crate::pg::backend::{encoding, node, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::mesh::commit;
use crate::pg::mesh::own_table::{OwnTable, OwnValue};

/// The places of the columns of `paths`.
const XID: usize = 0;
const NODE: usize = 1;
const LSN: usize = 2;
const TIME: usize = 3;

const MOST_REMEMBERED: usize = 4096;

/// A row of `paths`.
#[derive(Clone)]
pub struct Provenance {
    pub node: String,
    pub lsn: Lsn,
    /// `None` stands for the transaction's commit timestamp.
    pub time: Option<Timestamp>,
    /// `None` unless it came through the inbox.
    pub path: Option<Vec<Hop>>,
}

impl Provenance {
    pub fn store(&self, catalog: Catalog, xid: Xid) -> Result<()> {
        // The sender's database may have another encoding.
        let text = |text: &str| encoding::made_valid(user_text::to_bytes(text));
        let path =
            self.path.as_ref().map(|path| text(&serde_json::to_string(path).unwrap_or_default()));
        OwnTable::open(catalog, mesh::PATHS)?.insert(&[
            OwnValue::Word(xid.into()),
            OwnValue::Bytes(&text(&self.node)),
            OwnValue::Word(self.lsn.0.cast_signed()),
            self.time.map_or(OwnValue::Null, |time| OwnValue::Word(time.0)),
            path.as_deref().map_or(OwnValue::Null, OwnValue::Bytes),
        ])
    }
}

#[derive(Default)]
pub struct Versions {
    known: FxHashMap<Xid, WriteVersion>,
}

impl Versions {
    /// `None` for the current transaction.
    #[inline]
    pub fn of(&mut self, catalog: Catalog, xid: Xid) -> Result<Option<&WriteVersion>> {
        if transaction::is_current(xid) {
            return Ok(None);
        } else if !self.known.contains_key(&xid) {
            if self.known.len() >= MOST_REMEMBERED {
                self.known.clear();
            }
            self.known.insert(xid, look_up(catalog, xid)?);
        }
        Ok(self.known.get(&xid))
    }
}

/// A write whose node or time has been forgotten is older than any that is on its way.
fn look_up(catalog: Catalog, xid: Xid) -> Result<WriteVersion> {
    let unknown = |time| WriteVersion { node: String::new(), lsn: Lsn(0), time };
    let Some((time, origin)) = commit::time_and_origin(xid) else { return Ok(unknown(COPIED)) };
    if origin == 0 {
        return Ok(WriteVersion { node: node::name()?, lsn: Lsn(0), time });
    }
    // After a wraparound an xid can have two rows, and then the later is its own.
    let mut found: Option<WriteVersion> = None;
    OwnTable::open(catalog, mesh::PATHS)?.scan(Some(("paths_xid", XID, xid.into())), |row| {
        let version = WriteVersion {
            node: user_text::from_bytes(&row.bytes(NODE).unwrap_or_default()),
            lsn: Lsn(row.word(LSN).unwrap_or(0).cast_unsigned()),
            time: row.word(TIME).map_or(time, Timestamp),
        };
        found = found.take().into_iter().chain([version]).max_by(WriteVersion::compare);
        Ok(())
    })?;
    match found {
        Some(version) => Ok(version),
        // With no row it has been pruned, or it is a first copy, whose commit says nothing of its rows' age.
        None => Ok(unknown(if time.0 < horizon(catalog)?.pruned_before.0 { time } else { COPIED })),
    }
}

/// Whether another transaction has already brought the one with this version.
pub fn has_arrived_before(catalog: Catalog, version: &WriteVersion) -> Result<bool> {
    let mut is_found = false;
    OwnTable::open(catalog, mesh::PATHS)?.scan(
        Some(("paths_commit_time", TIME, version.time.0)),
        |row| {
            let is_same = row.word(LSN) == Some(version.lsn.0.cast_signed())
                && row.bytes(NODE) == Some(user_text::to_bytes(&version.node));
            is_found |= is_same && !transaction::is_current(row.writer());
            Ok(())
        },
    )?;
    Ok(is_found)
}

/// How far `walgate_mesh.prune` has gone.
#[derive(Clone, Copy)]
pub struct Horizon {
    pruned_before: Timestamp,
    /// Later writes are applied even where what they might lose to has been forgotten.
    accepts_from: Timestamp,
}

impl Horizon {
    pub fn refuses(&self, version: &WriteVersion) -> bool {
        version.time != COPIED && version.time.0 < self.accepts_from.0
    }
}

fn horizon(catalog: Catalog) -> Result<Horizon> {
    read_horizon(&OwnTable::open_for_reading(catalog, mesh::HORIZON)?)
}

/// As [`horizon`], once no other subscription is writing shared tables and no `prune` runs. That lasts
/// until the transaction ends. Row locks would not do, as a deleted key has no row to lock.
pub fn take_turn(catalog: Catalog) -> Result<Horizon> {
    read_horizon(&OwnTable::open_exclusively(catalog, mesh::HORIZON)?)
}

fn read_horizon(table: &OwnTable) -> Result<Horizon> {
    let mut horizon = Horizon { pruned_before: COPIED, accepts_from: COPIED };
    table.scan(None, |row| {
        let [pruned_before, accepts_from] = [0, 1].map(|at| row.word(at).map_or(COPIED, Timestamp));
        horizon = Horizon { pruned_before, accepts_from };
        Ok(())
    })?;
    Ok(horizon)
}
