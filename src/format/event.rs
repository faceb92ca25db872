//! What a format is given. None of it refers to a decoding context, so a table scan can supply it too.

use std::rc::Rc;

use walgate_core::error::Result;
use walgate_core::model::{Action, Boundary, Lsn, OriginId, Timestamp, Xid};

use crate::output::Output;
use crate::pg::catalog::Catalog;
use crate::pg::datum::row::Row;
use crate::pg::datum::table::Table;
use crate::pg::decode::change::Message;

/// Writes records. Changes arrive between an opening and a closing [`Boundary`].
pub trait Format {
    fn boundary(&mut self, out: &mut Output, txn: &Transaction, boundary: Boundary) -> Result<()>;
    fn change(&mut self, out: &mut Output, change: &Change) -> Result<()>;
    fn truncate(&mut self, out: &mut Output, truncate: &Truncate) -> Result<()>;
    fn message(&mut self, out: &mut Output, message: &Message) -> Result<()>;

    /// All that was written since the last opening boundary has been discarded unsent.
    fn retract(&mut self) {}
}

pub struct Transaction<'a> {
    /// A subtransaction's own only when its streamed changes are aborted.
    pub xid: Xid,
    pub top_xid: Xid,
    pub first_lsn: Lsn,
    /// Where its commit, PREPARE or outcome record starts. Not known while it is in progress.
    pub commit_lsn: Lsn,
    /// Where that record ends.
    pub end_lsn: Lsn,
    /// When it ended by this server's clock, whatever an origin supplied.
    pub local_time: Timestamp,
    /// The time that the server gives plugins: the origin's, if there is one.
    pub reported_time: Timestamp,
    /// The origin of its last record, as the server gives it to plugins; 0 for none.
    pub reported_origin: OriginId,
    /// The origin under which it wrote, for a format that names it, at a boundary that does.
    pub origin: Option<Origin>,
    /// The identifier of a prepared transaction; empty for any other.
    pub gid: &'a [u8],
}

/// A replication origin, with what its session said of the commit at the source.
pub struct Origin {
    pub name: Option<Vec<u8>>,
    pub lsn: Option<Lsn>,
    pub time: Option<Timestamp>,
}

pub struct Change<'a> {
    pub action: Action,
    pub table: &'a Table,
    /// The old row under `REPLICA IDENTITY FULL`. Otherwise the old key with every other column
    /// null, which an update has only if the key changed or is TOASTed.
    pub old: Option<Row<'a>>,
    pub new: Option<Row<'a>>,
    /// Of the subtransaction that made the change.
    pub xid: Xid,
    pub lsn: Lsn,
    /// Its top-level transaction, if that is being streamed in progress.
    pub streamed_in: Option<Xid>,
    pub catalog: Catalog<'a>,
}

pub struct Truncate<'a> {
    pub tables: Vec<Rc<Table>>,
    pub restart_identity: bool,
    pub cascade: bool,
    /// Of the subtransaction that truncated.
    pub xid: Xid,
    pub lsn: Lsn,
    pub streamed_in: Option<Xid>,
    pub catalog: Catalog<'a>,
}
