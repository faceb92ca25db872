//! Format version 2: a record for each change.

use walgate_core::buffer::{Buffer, Snippet};
use walgate_core::error::Result;
use walgate_core::model::{Action, Boundary, Lsn, TableName};
use walgate_core::spelling::escape::json_string;

use super::column::{self, Description, Spelling};
use super::config::Config;
use super::message;
use super::syntax::{built, write_lsn, write_timestamp};
use crate::format::event::{Change, Format, Transaction, Truncate};
use crate::output::Output;
use crate::pg::catalog::Catalog;
use crate::pg::datum::row::Row;
use crate::pg::datum::table::Table;
use crate::pg::datum::value::Cell;
use crate::pg::decode::change::Message;

pub(super) struct Version2 {
    config: Config,
    /// The members that all records of the current transaction share.
    stamp: Buffer,
}

struct Layout {
    /// `,"schema":…,"table":…`
    name: Snippet,
    columns: ColumnTemplates,
    identity: ColumnTemplates,
    primary_key: Option<ColumnTemplates>,
}

/// The columns that one of a record's arrays shows.
struct ColumnTemplates(Vec<ColumnTemplate>);

/// A column's object, split around its value.
struct ColumnTemplate {
    /// In the table's `columns`.
    position: usize,
    /// `{"name":"id","type":"integer","value":`
    head: Snippet,
    /// `None` for an object with no value.
    spelling: Option<Spelling>,
    /// The members after the value.
    tail: Box<[u8]>,
}

/// How much an object says about its column.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    NameAndType,
    Value,
    Full,
}

fn write_key(out: &mut Buffer, key: &str) {
    out.extend(b",\"");
    out.extend(key.as_bytes());
    out.extend(b"\":");
}

fn write_members(out: &mut Buffer, members: &[(&str, &Option<Vec<u8>>)]) {
    for (key, value) in members {
        if let Some(value) = value {
            write_key(out, key);
            out.extend(value);
        }
    }
}

fn write_table_name(out: &mut Buffer, config: &Config, name: &TableName) {
    if config.own.include_schemas {
        write_key(out, "schema");
        json_string(out, &name.schema);
    }
    write_key(out, "table");
    json_string(out, &name.table);
}

impl ColumnTemplate {
    fn new(position: usize, column: &Description, detail: Detail) -> Self {
        let spelling = (detail != Detail::NameAndType).then_some(column.spelling);
        let head = Snippet::build(|out| {
            out.extend(b"{\"name\":");
            out.extend(&column.name);
            write_members(out, &[("type", &column.ty), ("typeoid", &column.type_oid)]);
            if spelling.is_some() {
                write_key(out, "value");
            }
        });
        let extras = [
            ("optional", &column.optional),
            ("position", &column.position),
            ("default", &column.default),
        ];
        let extras = if detail == Detail::Full { &extras[..] } else { &[] };
        Self { position, head, spelling, tail: built(|out| write_members(out, extras)).into() }
    }
}

impl ColumnTemplates {
    fn new(
        columns: &[Description],
        detail: Detail,
        is_shown: impl Fn(&Description) -> bool,
    ) -> Self {
        let shown = columns.iter().enumerate().filter(|(_, column)| is_shown(column));
        Self(
            shown.map(|(position, column)| ColumnTemplate::new(position, column, detail)).collect(),
        )
    }

    /// Writes the objects and the `]` that follows them.
    fn write(&self, out: &mut Buffer, row: &Row) {
        let start = out.len();
        for field in &self.0 {
            let cell = row.cell(field.position);
            if matches!(cell, Cell::Unchanged) {
                continue;
            }
            out.snippet(&field.head);
            if let Some(spelling) = field.spelling {
                spelling.write(out, cell);
            }
            if !field.tail.is_empty() {
                out.extend(&field.tail);
            }
            out.extend(b"},");
        }
        let last_comma = usize::from(out.len() > start);
        out.truncate(out.len() - last_comma);
        out.push(b']');
    }
}

impl Layout {
    #[cold]
    fn new(config: &Config, table: &Table, catalog: Catalog) -> Self {
        let columns = column::describe_all(config, table, catalog);
        let has_key = config.shows_primary_key(table, catalog);
        let key =
            || ColumnTemplates::new(&columns, Detail::NameAndType, |c| has_key && c.in_primary_key);
        Self {
            name: Snippet::build(|out| write_table_name(out, config, &table.name)),
            columns: ColumnTemplates::new(&columns, Detail::Full, |_| true),
            identity: ColumnTemplates::new(&columns, Detail::Value, |c| c.in_identity),
            primary_key: config.own.include_pk.then(key),
        }
    }
}

impl Version2 {
    pub fn new(config: Config) -> Self {
        Self { config, stamp: Buffer::default() }
    }

    /// Writes a record's first members: those of the current transaction, and its own position.
    #[inline]
    fn write_opening(&self, out: &mut Buffer, action: u8, lsn: Lsn) {
        let mut opening = *b"{\"action\":\"?\"";
        opening[11] = action;
        out.extend(&opening);
        if !self.stamp.is_empty() {
            out.extend(self.stamp.as_slice());
        }
        self.write_position(out, "lsn", lsn);
    }

    #[inline]
    fn write_position(&self, out: &mut Buffer, key: &str, lsn: Lsn) {
        if self.config.own.include_lsn {
            write_key(out, key);
            write_lsn(out, lsn);
        }
    }

    /// With no transaction, the members are null.
    fn restamp(&mut self, txn: Option<&Transaction>) {
        let Self { config, stamp } = self;
        stamp.clear();
        let mut member = |is_included: bool, key: &str, write: fn(&mut Buffer, &Transaction)| {
            if is_included {
                write_key(stamp, key);
                match txn {
                    Some(txn) => write(stamp, txn),
                    None => stamp.extend(b"null"),
                }
            }
        };
        member(config.include_xids, "xid", |out, txn| out.integer(txn.xid));
        member(config.include_timestamp, "timestamp", write_timestamp);
        member(config.own.include_origin, "origin", |out, txn| out.integer(txn.reported_origin));
    }

    fn write_boundary(&self, out: &mut Output, txn: &Transaction, action: u8) -> Result<()> {
        if !self.config.include_transaction {
            return Ok(());
        }
        let record = if action == b'B' { out.start_at(txn.first_lsn) } else { out.start() };
        self.write_opening(record, action, txn.commit_lsn);
        self.write_position(record, "nextlsn", txn.end_lsn);
        record.push(b'}');
        out.send()
    }
}

impl Format for Version2 {
    /// The format has no boundary but `Begin` and `Commit`.
    fn boundary(&mut self, out: &mut Output, txn: &Transaction, boundary: Boundary) -> Result<()> {
        if boundary != Boundary::Begin {
            return self.write_boundary(out, txn, b'C');
        }
        self.restamp(Some(txn));
        self.write_boundary(out, txn, b'B')
    }

    fn change(&mut self, out: &mut Output, change: &Change) -> Result<()> {
        let table = change.table;
        let layout = table.layout.get_or_build(|| Layout::new(&self.config, table, change.catalog));
        let action = match change.action {
            Action::Insert => b'I',
            Action::Update => b'U',
            _ => b'D',
        };
        let record = out.start();
        self.write_opening(record, action, change.lsn);
        record.snippet(&layout.name);
        if let Some(new) = &change.new {
            record.extend(b",\"columns\":[");
            layout.columns.write(record, new);
        }
        // The WAL has no old row when an update leaves the identity as it was.
        if let Some(identified) = change.old.as_ref().or(change.new.as_ref()) {
            if change.action != Action::Insert {
                record.extend(b",\"identity\":[");
                layout.identity.write(record, identified);
            }
            if let Some(primary_key) = &layout.primary_key {
                record.extend(b",\"pk\":[");
                primary_key.write(record, identified);
            }
        }
        record.push(b'}');
        out.send()
    }

    fn truncate(&mut self, out: &mut Output, truncate: &Truncate) -> Result<()> {
        for table in &truncate.tables {
            let record = out.start();
            self.write_opening(record, b'T', truncate.lsn);
            write_table_name(record, &self.config, &table.own_name);
            record.push(b'}');
            out.send()?;
        }
        Ok(())
    }

    fn message(&mut self, out: &mut Output, message: &Message) -> Result<()> {
        if !message.is_transactional {
            self.restamp(None);
        }
        let text = message::text_of(message, out);
        let record = out.start();
        self.write_opening(record, b'M', message.lsn);
        message::write_members(record, message, text, write_key);
        record.push(b'}');
        out.send()
    }
}
