//! What a format is given. None of it refers to a decoding context, so a table scan can supply it too.

use std::rc::Rc;

use walgate_core::error::Result;
use walgate_core::mesh::Hop;
use walgate_core::model::{Action, Boundary, Lsn, Oid, OriginId, TableName, Timestamp, Xid};
use walgate_core::note::Author;

use crate::output::Output;
use crate::pg::backend::note;
use crate::pg::catalog::Catalog;
use crate::pg::datum::row::Row;
use crate::pg::datum::table::{Identity, ReplicaIdentity, Table};
use crate::pg::decode::change::Message;

/// Writes records. Changes arrive between an opening and a closing [`Boundary`].
pub trait Format {
    fn boundary(&mut self, out: &mut Output, txn: &Transaction, boundary: Boundary) -> Result<()>;
    fn change(&mut self, out: &mut Output, change: &Change) -> Result<()>;
    fn truncate(&mut self, out: &mut Output, truncate: &Truncate) -> Result<()>;
    fn message(&mut self, out: &mut Output, message: &Message) -> Result<()>;

    /// For the formats that take `include-authors`.
    fn author(&mut self, _: &mut Output, _: &Authorship) -> Result<()> {
        Ok(())
    }

    /// For the formats that take `include-schema-changes`.
    fn schema(&mut self, _: &mut Output, _: &SchemaChange) -> Result<()> {
        Ok(())
    }

    /// For the formats that can carry a backfill.
    fn load(&mut self, _: &mut Output, _: &Load) -> Result<()> {
        Ok(())
    }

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
    pub subscription: Option<Vec<u8>>,
    /// The nodes before this one, from the first on.
    pub path: Vec<Hop>,
    /// Whether the database is part of a mesh.
    pub shows_path: bool,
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
    /// Under `changed-columns`, for each of the table's columns, whether an update has changed it.
    pub changed: Option<Vec<bool>>,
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

/// Who ran a statement of a transaction. The text is valid in the database's encoding.
#[derive(Clone)]
pub struct Authorship {
    pub role: Vec<u8>,
    pub application_name: Vec<u8>,
    pub client_addr: Option<Vec<u8>>,
    /// `None` if a filter leaves it out.
    pub statement: Option<Vec<u8>>,
    /// As in a message.
    pub xid: Xid,
}

impl From<&Author> for Authorship {
    fn from(author: &Author) -> Self {
        Self {
            role: note::shown(&author.role),
            application_name: note::shown(&author.application_name),
            client_addr: author.client_addr.map(|address| address.to_string().into()),
            statement: Some(note::shown(&author.statement)).filter(|it| !it.is_empty()),
            xid: 0,
        }
    }
}

impl Authorship {
    /// The role, the application, the address and the statement.
    pub fn texts(&self) -> [Option<&[u8]>; 4] {
        [
            Some(&self.role),
            Some(&self.application_name),
            self.client_addr.as_deref(),
            self.statement.as_deref(),
        ]
    }
}

/// A table's definition, as a consumer is told it.
#[derive(Clone, PartialEq)]
pub struct Shape {
    pub id: Oid,
    pub name: TableName,
    pub replica_identity: ReplicaIdentity,
    pub columns: Vec<ColumnShape>,
}

#[derive(Clone, PartialEq)]
pub struct ColumnShape {
    pub id: i16,
    pub name: Vec<u8>,
    pub type_name: Vec<u8>,
    pub is_nullable: bool,
    pub is_key: bool,
    pub is_generated: bool,
    pub identity: Option<Identity>,
    pub default: Option<Vec<u8>>,
}

/// An added column's id, and the value that the existing rows have, in JSON. `None` is SQL's null.
pub type Fill = (i16, Option<Vec<u8>>);

pub struct SchemaChange {
    /// At least one of the two is there.
    pub before: Option<Rc<Shape>>,
    pub after: Option<Rc<Shape>>,
    pub fills: Vec<Fill>,
    /// Whether rows that the consumer holds may differ from the table's.
    pub is_stale: bool,
    /// As in a [`Change`]. In a streamed block it stands or falls with this subtransaction.
    pub xid: Xid,
    pub is_streamed: bool,
}

/// A step in loading a table, by a snapshot or a backfill.
pub struct Load<'a> {
    pub step: Step<'a>,
    pub table: &'a Table,
    /// As in a [`Change`].
    pub xid: Xid,
    pub is_streamed: bool,
    pub catalog: Catalog<'a>,
}

#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// Only the table's definition, if the format sends those.
    Describe,
    Start,
    Read(Row<'a>),
    End,
}
