//! Applies a change to a shared table if it is the last write to its key.

use walgate_core::error::{Error, Result};
use walgate_core::mesh::{self, COPIED, WriteVersion};
use walgate_core::model::Xid;
use walgate_core::protocol::RowChange;

use super::conflicts::{self, Conflict};
use super::tombstones::Tombstones;
use super::transaction;
use super::versions::{self, Horizon, Versions};
use crate::pg::backend::node;
use crate::pg::catalog::Catalog;
use crate::pg::mesh::commit;
use crate::pg::mesh::target::{Row, Target};

pub struct Resolver<'a> {
    catalog: Catalog<'a>,
    /// That of every change in the transaction.
    version: WriteVersion,
    horizon: Horizon,
    tombstones: Tombstones<'a>,
    versions: Versions,
    /// Whether the transaction has come by another route already. `None` until that matters.
    is_repeated: Option<bool>,
}

/// What a change does to one key. An update that changes the key is a delete and an insert.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Write {
    Insert,
    Update,
    Delete,
}

/// The last write to a key on this node.
enum Last {
    None,
    /// By the transaction that is being applied.
    Own,
    Other(WriteVersion),
}

impl<'a> Resolver<'a> {
    pub fn new(catalog: Catalog<'a>, version: WriteVersion) -> Result<Self> {
        let horizon = match transaction::with(|current| current.horizon) {
            Some(horizon) => horizon,
            None => {
                transaction::wait_for_clock(version.time, &version.node)?;
                versions::take_turn(catalog)?
            }
        };
        transaction::with(|current| current.horizon = Some(horizon));
        Ok(Self {
            catalog,
            version,
            horizon,
            tombstones: Tombstones::open(catalog)?,
            versions: Versions::default(),
            is_repeated: None,
        })
    }

    #[inline]
    pub fn apply(&mut self, target: &mut Target, change: &RowChange) -> Result<()> {
        let moves = |(old, new): (&Vec<_>, &Vec<_>)| {
            target.key_fields().any(|at| old.get(at) != new.get(at))
        };
        let is_moved = change.old.as_ref().zip(change.new.as_ref()).is_some_and(moves);
        if let Some(old) = change.old.as_ref().filter(|_| is_moved || change.new.is_none()) {
            target.load(Row::Old, old)?;
            self.resolve(target, change, Write::Delete)?;
        }
        let Some(new) = &change.new else { return Ok(()) };
        target.load(Row::New, new)?;
        self.resolve(
            target,
            change,
            if is_moved || change.is_insert { Write::Insert } else { Write::Update },
        )
    }

    #[inline]
    fn resolve(&mut self, target: &mut Target, change: &RowChange, write: Write) -> Result<()> {
        let row = if write == Write::Delete { Row::Old } else { Row::New };
        let latest_commit = commit::latest();
        let writer = target.lock_row(row)?;
        let last = match writer {
            Some(writer) => self.last_write(target, writer)?,
            None => self.last_delete(target, row)?,
        };
        let wins = match &last {
            Last::None if write != Write::Delete && self.horizon.refuses(&self.version) => {
                return Err(too_old());
            }
            Last::Other(last) if last.node.is_empty() && self.horizon.refuses(&self.version) => {
                return Err(too_old());
            }
            Last::None | Last::Own => true,
            Last::Other(last) => self.version.compare(last).is_gt(),
        };
        if let Some(kind) = self.conflict(target, change, write, &last, writer.is_some(), wins)? {
            let local = if let Last::Other(version) = &last { Some(version) } else { None };
            let conflict = Conflict {
                kind,
                row,
                has_local_row: writer.is_some(),
                local,
                remote: &self.version,
                remote_wins: wins,
            };
            conflicts::record(self.catalog, target, &conflict)?;
        }
        if !wins {
            return Ok(());
        } else if write == Write::Delete {
            self.tombstones.replace(&target.key(row)?)?;
            target.delete();
            return Ok(());
        }
        target.write();
        // Nothing locks a key that has no row, so another transaction may have inserted and deleted it meanwhile.
        if writer.is_none()
            && commit::latest() != latest_commit
            && matches!(self.last_delete(target, row)?, Last::Other(last) if last.compare(&self.version).is_gt())
        {
            return Err(Error::server(
                "40001",
                "could not serialize access due to a concurrent delete".into(),
            ));
        }
        Ok(())
    }

    /// A node that only reads the table has no say. Its own rows come from a rewrite or a restore.
    #[inline]
    fn last_write(&mut self, target: &Target, writer: Xid) -> Result<Last> {
        let mut last = self.last_of([writer])?;
        if let Last::Other(version) = &mut last
            && !target.is_shared()
            && mesh::is_same_node(&version.node, &node::name()?)
        {
            version.time = COPIED;
        }
        Ok(last)
    }

    #[inline]
    fn last_delete(&mut self, target: &Target, row: Row) -> Result<Last> {
        let writers = self.tombstones.writers(&target.key(row)?)?;
        self.last_of(writers)
    }

    #[inline]
    fn last_of(&mut self, writers: impl IntoIterator<Item = Xid>) -> Result<Last> {
        let mut last = Last::None;
        for writer in writers {
            match (self.versions.of(self.catalog, writer)?, &last) {
                (None, _) => return Ok(Last::Own),
                (Some(version), Last::Other(known)) if version.compare(known).is_le() => {}
                (Some(version), _) => last = Last::Other(version.clone()),
            }
        }
        Ok(last)
    }

    /// The kind of conflict, if the change's writer had not seen what this node has for the key.
    #[inline]
    fn conflict(
        &mut self,
        target: &mut Target,
        change: &RowChange,
        write: Write,
        last: &Last,
        has_row: bool,
        wins: bool,
    ) -> Result<Option<&'static str>> {
        let is_unseen = match last {
            Last::Own => false,
            Last::Other(last) if mesh::is_same_node(&last.node, &self.version.node) => false,
            _ if self.version.time == COPIED => false,
            _ if !wins => true,
            _ if has_row == (write == Write::Insert) => true,
            _ if !has_row => false,
            _ => match change.old.as_ref().filter(|_| change.is_old_whole) {
                Some(old) if write == Write::Update => {
                    target.load(Row::Old, old).map(|()| !target.is_found_as_old())?
                }
                Some(_) => !target.is_found_as_old(),
                None => false,
            },
        };
        if is_unseen && self.is_repeated.is_none() {
            self.is_repeated = Some(versions::has_arrived_before(self.catalog, &self.version)?);
        }
        let kind = match (write, has_row) {
            (Write::Insert, true) => "insert_exists",
            (Write::Insert, false) => "insert_deleted",
            (Write::Update, true) => "update_differs",
            (Write::Update, false) => "update_missing",
            (Write::Delete, true) => "delete_differs",
            (Write::Delete, false) => "delete_missing",
        };
        Ok((is_unseen && self.is_repeated == Some(false)).then_some(kind))
    }
}

fn too_old() -> Error {
    Error::mesh(
        "it is older than what walgate_mesh.prune has forgotten, so its key may have been written or deleted since".into(),
        None,
        "To apply it all the same, run UPDATE walgate_mesh.horizon SET accepts_from = '-infinity', and then compare the nodes. Give prune an age above the longest delay or outage of any link.",
    )
}
