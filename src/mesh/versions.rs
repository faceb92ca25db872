//! The version of what a transaction wrote, from its commit timestamp and its row in `paths`.
//!
//! A local write has a row there too. It tells the write from a restore, and keeps its time for when
//! `pg_upgrade` or `VACUUM` has removed the commit timestamp.

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::mesh::{self, COPIED, Hop, WriteVersion};
use walgate_core::model::{Lsn, Timestamp, Xid};
use walgate_core::user_text;

use crate::pg::backend::{encoding, node, time, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::datum::relation::Relation;
use crate::pg::mesh::commit;
use crate::pg::mesh::own_table::{OwnTable, OwnValue};

/// The places of the columns of `paths`.
const XID: usize = 0;
const NODE: usize = 1;
const LSN: usize = 2;
const TIME: usize = 3;

/// The place of that column of `installation`.
const SINCE: usize = 1;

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

/// For the commit of a transaction that has no origin. What is written before the database has any link
/// reaches no other node, so it counts as a copy.
pub fn record_local_writes(catalog: Catalog, mut writers: Vec<Xid>) -> Result<()> {
    // The transaction may have dropped the extension.
    if writers.is_empty()
        || !catalog.has_schema(mesh::SCHEMA)
        || OwnTable::open(catalog, mesh::PATHS).is_err()
    {
        return Ok(());
    }
    let provenance = Provenance {
        node: node::name().unwrap_or_default(),
        lsn: Lsn(0),
        time: Some(if commit::has_links(catalog) { time::now() } else { COPIED }),
        path: None,
    };
    writers.sort_unstable();
    writers.dedup();
    writers.into_iter().try_for_each(|xid| provenance.store(catalog, xid))
}

pub struct Written {
    pub version: WriteVersion,
    /// Whether this is just a local commit's time. [`of_local_row`] tells if that was a write.
    pub is_local: bool,
}

#[derive(Default)]
pub struct Versions {
    known: FxHashMap<Xid, Written>,
}

impl Versions {
    /// `None` for the current transaction.
    #[inline]
    pub fn of(&mut self, catalog: Catalog, xid: Xid) -> Result<Option<&WriteVersion>> {
        Ok(self.written_by(catalog, xid)?.map(|it| &it.version))
    }

    #[inline]
    pub fn written_by(&mut self, catalog: Catalog, xid: Xid) -> Result<Option<&Written>> {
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

fn look_up(catalog: Catalog, xid: Xid) -> Result<Written> {
    let commit = commit::time_and_origin(xid);
    if let Some((time, 0)) = commit {
        let version = WriteVersion { node: node::name()?, lsn: Lsn(0), time };
        return Ok(Written { version, is_local: true });
    }
    let time = commit.map_or(COPIED, |it| it.0);
    let version = stored(catalog, xid, time)?.map_or_else(|| forgotten(catalog, time), Ok)?;
    Ok(Written { version, is_local: false })
}

/// The version of a row that a local transaction has committed as `commit`.
///
/// With no row in `paths`, that transaction did not fire the table's trigger. If the table was shared or
/// got its file only later, it was a restore or a rewrite.
pub fn of_local_row(relation: Relation, xid: Xid, commit: WriteVersion) -> Result<WriteVersion> {
    let (catalog, table) = (relation.catalog(), relation.oid());
    match stored(catalog, xid, commit.time)? {
        Some(stored) if stored.time == COPIED => return Ok(stored),
        Some(_) => return Ok(commit),
        None => {}
    }
    let changes =
        [catalog.trigger_writer(table, mesh::SHARED_TRIGGER), commit::class_writer(catalog, table)];
    let mut changes = changes.into_iter().flatten().filter_map(commit::time_and_origin);
    let is_load = changes.any(|(time, _)| commit.time.0 <= time.0)
        && recorded_since(catalog)?.is_some_and(|since| since <= commit.time.0);
    if is_load { forgotten(catalog, commit.time) } else { Ok(commit) }
}

/// Whether a local transaction has committed before the database had any link.
pub fn is_unlinked(catalog: Catalog, xid: Xid) -> Result<bool> {
    Ok(stored(catalog, xid, COPIED)?.is_some_and(|it| it.time == COPIED))
}

/// `time` is the commit's. After a wraparound an xid can have two rows, and then the later is its own.
fn stored(catalog: Catalog, xid: Xid, time: Timestamp) -> Result<Option<WriteVersion>> {
    let mut found: Option<WriteVersion> = None;
    let paths = OwnTable::open_for_reading(catalog, mesh::PATHS)?;
    paths.scan(Some(("paths_xid", XID, xid.into())), |row| {
        let version = WriteVersion {
            node: user_text::from_bytes(&row.bytes(NODE).unwrap_or_default()),
            lsn: Lsn(row.word(LSN).unwrap_or(0).cast_unsigned()),
            time: row.word(TIME).map_or(time, Timestamp),
        };
        found = found.take().into_iter().chain([version]).max_by(WriteVersion::compare);
        Ok(())
    })?;
    Ok(found)
}

/// For a commit with no row in `paths`. It has been pruned, or it is a copy, whose time says nothing of its rows' age.
fn forgotten(catalog: Catalog, time: Timestamp) -> Result<WriteVersion> {
    let is_pruned = time.0 < horizon(catalog)?.pruned_before.0;
    Ok(WriteVersion::unknown(if is_pruned { time } else { COPIED }))
}

/// From when local writes have rows in `paths`. `None` until the extension has been updated.
fn recorded_since(catalog: Catalog) -> Result<Option<i64>> {
    let Ok(table) = OwnTable::open_for_reading(catalog, mesh::INSTALLATION) else {
        return Ok(None);
    };
    let mut since = None;
    table.scan(None, |row| {
        since = since.max(row.word(SINCE));
        Ok(())
    })?;
    Ok(since)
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
    read_horizon(&OwnTable::open_in_turn(catalog, mesh::HORIZON)?)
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
