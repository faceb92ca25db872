//! Applies a change to a shared table if it is the last write to its key.

use walgate_core::error::{Error, Result};
use walgate_core::mesh::{self, COPIED, Restatement, WriteVersion};
use walgate_core::model::{Lsn, Xid};
use walgate_core::protocol::RowChange;

use super::conflicts::{self, Conflict};
use super::last::{Last, LastWrites};
use super::tombstones::{self, Tombstones};
use super::versions::{self, Horizon};
use super::{continuity, restate, saved, transaction};
use crate::pg::backend;
use crate::pg::catalog::Catalog;
use crate::pg::mesh::commit;
use crate::pg::mesh::target::{Row, Target};

pub struct Resolver<'a> {
    catalog: Catalog<'a>,
    /// That of the change, which is the transaction's unless the change is a restatement.
    version: WriteVersion,
    /// As in [`Restatement`].
    returns: bool,
    horizon: Horizon,
    tombstones: Tombstones<'a>,
    last_writes: LastWrites,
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
            returns: false,
            horizon,
            tombstones: Tombstones::open(catalog)?,
            last_writes: LastWrites::default(),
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

    pub fn apply_restated(
        &mut self,
        target: &mut Target,
        change: &RowChange,
        restatement: &Restatement,
    ) -> Result<()> {
        let own = std::mem::replace(&mut self.version, restatement.version.clone());
        self.returns = restatement.returns;
        self.apply(target, change)?;
        (self.version, self.returns) = (own, false);
        Ok(())
    }

    #[inline]
    fn resolve(&mut self, target: &mut Target, change: &RowChange, write: Write) -> Result<()> {
        let row = if write == Write::Delete { Row::Old } else { Row::New };
        let latest_commit = commit::latest();
        let writer = target.lock_row(row)?;
        let last = match writer {
            Some(writer) => self.last_write(target, change, row, writer)?,
            None => self.last_delete(target, row)?,
        };
        let is_forgotten = match &last {
            Last::None => write != Write::Delete,
            last if target.is_shared() => last.is_lost(),
            last => last.version().is_some_and(|it| it.node.is_empty()),
        };
        let is_too_old = is_forgotten && self.horizon.refuses(&self.version);
        if self.version.is_restated() {
            // It brings no row back that its own write has deleted, or one that is too old to tell.
            let is_deleted = last.version().is_some_and(|it| it.is_same_write(&self.version));
            if writer.is_none() && (is_too_old || is_deleted) {
                return Ok(());
            }
        } else if is_too_old {
            // A mend has left the key as it was on the sender after this write.
            let is_mended = continuity::is_mended_through(self.catalog, sender_position())?;
            return if is_mended { Ok(()) } else { Err(too_old(self.catalog)) };
        }
        let wins = last.loses_to(&self.version);
        if let Some(kind) = self.conflict(target, change, write, &last, writer.is_some(), wins)? {
            let conflict = Conflict {
                kind,
                row,
                has_local_row: writer.is_some(),
                local: last.version(),
                remote: &self.version,
                remote_wins: wins,
            };
            conflicts::record(self.catalog, target, &conflict)?;
        }
        if !wins && self.version.is_mend() {
            return self.compare_with_mended(target, change, write, writer.is_some());
        } else if !wins {
            return Ok(());
        } else if write == Write::Delete {
            self.tombstones.replace(&target.key(row)?)?;
            target.delete();
            note_checks(target, false);
            return Ok(());
        }
        restate::before_write(target, &self.version, self.returns)?;
        target.write();
        note_checks(target, true);
        // Nothing locks a key that has no row, so another transaction may have inserted and deleted it meanwhile.
        if writer.is_none()
            && commit::latest() != latest_commit
            && self
                .last_delete(target, row)?
                .version()
                .is_some_and(|it| it.compare(&self.version).is_gt())
        {
            return Err(Error::server(
                "40001",
                "could not serialize access due to a concurrent delete".into(),
            ));
        }
        if tombstones::is_being_repacked(target.relation()) {
            self.tombstones.replace(&target.key(row)?)?;
        }
        if target.saves_versions() {
            saved::replace(self.catalog, &target.key(row)?, &self.version)?;
        }
        Ok(())
    }

    #[inline]
    fn last_write(
        &mut self,
        target: &mut Target,
        change: &RowChange,
        row: Row,
        writer: Xid,
    ) -> Result<Last> {
        let relation = target.relation();
        let last =
            self.last_writes.of_row(relation, writer, self.version.time, || target.key(row))?;
        // A transaction goes on writing a row that it has had restated.
        if last.version().is_some_and(|it| it.is_restated() && it.is_same_write(&self.version))
            && !self.version.is_restated()
            && backend::transaction::is_current(writer)
        {
            return Ok(Last::Own);
        }
        // A frozen row keeps its xid, which may since have gone to another transaction. A row that old has
        // reached every node, so it is the one that the change has replaced.
        if !last.loses_to(&self.version)
            && self.version.time != COPIED
            && target.is_found_frozen()
            && commit::has_wrapped_around()
            && let Some(old) = change.old.as_ref().filter(|_| change.is_old_whole)
        {
            target.load(Row::Old, old)?;
            if target.is_found_as_old() {
                return Ok(Last::Other(WriteVersion { time: COPIED, ..self.version.clone() }));
            }
        }
        Ok(last)
    }

    #[inline]
    fn last_delete(&mut self, target: &Target, row: Row) -> Result<Last> {
        self.last_writes.of_missing_row(self.catalog, &self.tombstones, &target.key(row)?)
    }

    /// A mended row comes with no version, so it cannot be judged here. If it differs, this node may need a mend too.
    fn compare_with_mended(
        &self,
        target: &mut Target,
        change: &RowChange,
        write: Write,
        has_row: bool,
    ) -> Result<()> {
        let is_equal = match change.new.as_ref().filter(|_| write != Write::Delete) {
            Some(new) if has_row => {
                target.load(Row::Old, new).map(|()| target.is_found_as_old())?
            }
            new => new.is_none() && !has_row,
        };
        if is_equal || transaction::with(|current| std::mem::replace(&mut current.has_doubt, true))
        {
            return Ok(());
        }
        continuity::note_doubt(self.catalog, sender_position())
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
            Last::Other(last) | Last::Saved(last)
                if mesh::is_same_node(&last.node, &self.version.node) =>
            {
                false
            }
            _ if self.version.time == COPIED || self.version.is_restated() => false,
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

#[inline]
fn note_checks(target: &Target, has_written: bool) {
    if target.needs_checks() {
        transaction::with_checks(|checks| target.note_checks(has_written, checks));
    }
}

/// Where the transaction that is being applied has committed on its sender.
fn sender_position() -> Lsn {
    let position =
        transaction::with(|current| Some(current.provenance.as_ref()?.path.as_ref()?.last()?.lsn));
    position.unwrap_or(Lsn(u64::MAX))
}

fn too_old(catalog: Catalog) -> Error {
    Error::mesh(
        "it is older than what walgate_mesh.prune has forgotten, so its key may have been written or deleted since".into(),
        None,
        &format!(
            "Run {}. Give prune an age above the longest delay or outage of any link.",
            continuity::mend_call(catalog, "")
        ),
    )
}
