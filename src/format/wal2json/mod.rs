//! `format=wal2json`: byte for byte what wal2json writes, except where that is invalid or wrong.

mod column;
mod message;
mod v1;
mod v2;

use std::cell::RefCell;
use std::rc::Rc;

use super::escape::json_string;
use super::{Boundary, Format, Traits, value};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::model::{Action, Lsn, OriginId, ReplicaIdentity, Table};
use crate::options::Options;
use crate::options::wal2json::{Version, Wal2jsonOptions};
use crate::pg::change::{Change, Message, Truncate};
use crate::pg::output::Output;
use crate::pg::txn::Txn;
use crate::pg::{declared, invalidation, report, time};

pub fn open(options: &Options) -> Result<Box<dyn Format>> {
    let config = Config {
        own: options.wal2json.clone(),
        include_xids: options.include_xids.unwrap_or(false),
        include_timestamp: options.include_timestamp,
        include_transaction: options.include_transaction.unwrap_or(true),
        numbers_as_strings: options.numbers_as_strings,
        skips_empty: options.skip_empty_xacts.unwrap_or(false),
    };
    Ok(match config.own.version {
        Version::One => Box::new(Wal2json(v1::Version1::new(config))),
        Version::Two => Box::new(Wal2json(v2::Version2::new(config))),
    })
}

/// The options, with wal2json's defaults.
struct Config {
    own: Wal2jsonOptions,
    include_xids: bool,
    include_timestamp: bool,
    include_transaction: bool,
    numbers_as_strings: bool,
    skips_empty: bool,
}

/// A table's layout, with the [`invalidation::names_version`] that its defaults were printed under.
type Kept<L> = RefCell<Option<(u64, Rc<L>)>>;

/// How one format version spells its records.
trait Writer {
    /// What it works out once for each table.
    type Layout: 'static;

    fn config(&self) -> &Config;
    fn layout(&self, table: &Table) -> Self::Layout;
    fn begin(&mut self, out: &mut Output, txn: Txn) -> Result<()>;
    fn commit(&mut self, out: &mut Output, txn: Txn) -> Result<()>;
    fn change(
        &mut self,
        out: &mut Output,
        txn: Txn,
        change: &Change,
        layout: &Self::Layout,
    ) -> Result<()>;
    fn truncate(&mut self, out: &mut Output, truncate: &Truncate) -> Result<()>;
    fn message(&mut self, out: &mut Output, txn: Option<Txn>, message: &Message) -> Result<()>;
}

/// Decides what is sent, which is the same in both versions.
struct Wal2json<W>(W);

impl<W: Writer> Wal2json<W> {
    #[inline]
    fn layout(&self, table: &Table) -> Rc<W::Layout> {
        let shows_defaults = self.0.config().own.include_default;
        let version = if shows_defaults { invalidation::names_version() } else { 0 };
        let mut kept = table.layout.get_or_build(Kept::<W::Layout>::default).borrow_mut();
        kept.take_if(|(built_under, _)| *built_under != version);
        Rc::clone(&kept.get_or_insert_with(|| (version, Rc::new(self.0.layout(table)))).1)
    }
}

impl<W: Writer> Format for Wal2json<W> {
    fn traits(&self) -> Traits {
        Traits {
            is_json: true,
            reads_rows: true,
            skips_empty: self.0.config().skips_empty,
            message_opens: true,
            ..Traits::default()
        }
    }

    fn wants(&mut self, table: &Table, action: Action) -> bool {
        let has_identity =
            table.has_identity_index || table.replica_identity == ReplicaIdentity::Full;
        if !has_identity && matches!(action, Action::Update | Action::Delete) {
            warn_of_missing_identity(table, action);
            return false;
        }
        true
    }

    /// Local changes are never dropped.
    fn drops_origin(&self, origin: OriginId) -> bool {
        self.0.config().own.filter_origins.contains(&origin)
    }

    /// The traits rule out every boundary but `Begin` and `Commit`.
    fn boundary(&mut self, out: &mut Output, txn: Txn, boundary: Boundary) -> Result<()> {
        if boundary == Boundary::Begin { self.0.begin(out, txn) } else { self.0.commit(out, txn) }
    }

    fn change(&mut self, out: &mut Output, txn: Txn, change: &Change) -> Result<()> {
        let layout = self.layout(change.table);
        self.0.change(out, txn, change, &layout)
    }

    fn truncate(&mut self, out: &mut Output, _: Txn, truncate: &Truncate) -> Result<()> {
        self.0.truncate(out, truncate)
    }

    fn message(&mut self, out: &mut Output, txn: Option<Txn>, message: &Message) -> Result<()> {
        self.0.message(out, txn, message)
    }
}

impl Config {
    /// A deferrable key is left out on every major, as wal2json leaves it out on PostgreSQL 15.
    /// Version 1 shows a key only while it is the replica identity by default.
    fn shows_primary_key(&self, table: &Table) -> bool {
        self.own.include_pk
            && (self.own.version == Version::Two
                || table.replica_identity == ReplicaIdentity::Default)
            && declared::has_immediate_primary_key(table.oid)
    }
}

#[cold]
fn warn_of_missing_identity(table: &Table, action: Action) {
    let verb = if action == Action::Update { "UPDATE" } else { "DELETE" };
    let name = &table.own_name;
    report::warning(
        &format!("{verb} on table {name} is left out because the table has no replica identity"),
        Some("Add a primary key, set REPLICA IDENTITY, or use format json, which sends it."),
    );
}

/// The bytes that `write` gives.
fn built(write: impl FnOnce(&mut Buffer)) -> Vec<u8> {
    let mut buffer = Buffer::default();
    write(&mut buffer);
    let mut bytes = buffer.into_vec();
    bytes.shrink_to_fit();
    bytes
}

fn quoted(text: &[u8]) -> Vec<u8> {
    built(|out| json_string(out, text))
}

fn write_lsn(out: &mut Buffer, lsn: Lsn) {
    out.push(b'"');
    value::write_lsn(out, lsn.0);
    out.push(b'"');
}

/// The commit time, which is the origin's if there is one, in the session's time zone.
fn write_timestamp(out: &mut Buffer, txn: Txn) {
    out.push(b'"');
    time::write_iso(out, txn.reported_time());
    out.push(b'"');
}
