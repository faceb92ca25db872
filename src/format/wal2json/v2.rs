//! Format version 2: a record for each change.

use super::column::{self, Description, Spelling};
use super::{Config, built, message, write_lsn, write_timestamp};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::format::escape::json_string;
use crate::format::{Boundary, Format, Traits};
use crate::model::{Action, Lsn, OriginId, Table, TableName};
use crate::pg::change::{Change, Message, Row, Truncate};
use crate::pg::output::Output;
use crate::pg::txn::Txn;
use crate::pg::value::Cell;

pub struct Version2 {
    config: Config,
    /// The members that all records of the current transaction share.
    stamp: Buffer,
}

struct Layout {
    /// `,"schema":…,"table":…`
    name: Vec<u8>,
    columns: Fields,
    identity: Fields,
    primary_key: Option<Fields>,
}

/// An entry for each column up to the last that is shown.
struct Fields(Vec<Option<Field>>);

/// A column's object, split around its value.
struct Field {
    /// `,{"name":"id","type":"integer","value":`
    head: Vec<u8>,
    /// `None` for an object with no value.
    spelling: Option<Spelling>,
    /// The members after the value.
    tail: Vec<u8>,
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

impl Field {
    fn name_and_type(column: &Description) -> Self {
        let head = built(|out| {
            out.extend(b",{\"name\":");
            out.extend(&column.name);
            write_members(out, &[("type", &column.ty), ("typeoid", &column.type_oid)]);
        });
        Self { head, spelling: None, tail: vec![] }
    }

    fn with_value(column: &Description) -> Self {
        let head = [&Self::name_and_type(column).head[..], b",\"value\":"].concat();
        Self { head, spelling: Some(column.spelling), tail: vec![] }
    }

    fn in_full(column: &Description) -> Self {
        let Description { optional, position, default, .. } = column;
        let members = [("optional", optional), ("position", position), ("default", default)];
        Self { tail: built(|out| write_members(out, &members)), ..Self::with_value(column) }
    }
}

impl Fields {
    fn new(columns: &[Option<Description>], field: impl Fn(&Description) -> Option<Field>) -> Self {
        let mut fields: Vec<_> = columns.iter().map(|column| field(column.as_ref()?)).collect();
        while fields.pop_if(|field| field.is_none()).is_some() {}
        Self(fields)
    }

    /// Writes the objects and the `]` that follows them.
    fn write(&self, out: &mut Buffer, row: &Row) {
        let mut unwanted_comma = 1;
        for (field, (_, cell)) in self.0.iter().zip(row.cells()) {
            let (Some(field), Cell::Null | Cell::Present(_)) = (field, cell) else { continue };
            out.extend(&field.head[unwanted_comma..]);
            unwanted_comma = 0;
            if let Some(spelling) = field.spelling {
                spelling.write(out, cell);
            }
            if !field.tail.is_empty() {
                out.extend(&field.tail);
            }
            out.push(b'}');
        }
        out.push(b']');
    }
}

impl Layout {
    #[cold]
    fn new(config: &Config, table: &Table) -> Self {
        let columns = column::describe_all(config, table);
        let has_key = config.shows_primary_key(table);
        let key_field =
            |c: &Description| (has_key && c.in_primary_key).then(|| Field::name_and_type(c));
        Self {
            name: built(|out| write_table_name(out, config, &table.name)),
            columns: Fields::new(&columns, |c| Some(Field::in_full(c))),
            identity: Fields::new(&columns, |c| c.in_identity.then(|| Field::with_value(c))),
            primary_key: config.own.include_pk.then(|| Fields::new(&columns, key_field)),
        }
    }
}

impl Version2 {
    pub(super) fn new(config: Config) -> Self {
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
    fn restamp(&mut self, txn: Option<Txn>) {
        let Self { config, stamp } = self;
        stamp.clear();
        let mut member = |is_included: bool, key: &str, write: fn(&mut Buffer, Txn)| {
            if is_included {
                write_key(stamp, key);
                match txn {
                    Some(txn) => write(stamp, txn),
                    None => stamp.extend(b"null"),
                }
            }
        };
        member(config.include_xids, "xid", |out, txn| out.integer(txn.xid()));
        member(config.include_timestamp, "timestamp", write_timestamp);
        member(config.own.include_origin, "origin", |out, txn| out.integer(txn.reported_origin()));
    }
}

impl Format for Version2 {
    fn traits(&self) -> Traits {
        self.config.traits()
    }

    fn wants(&mut self, table: &Table, action: Action) -> bool {
        self.config.wants::<Layout>(table, action)
    }

    fn drops_origin(&self, origin: OriginId) -> bool {
        self.config.drops_origin(origin)
    }

    /// The traits rule out every boundary but `Begin` and `Commit`.
    fn boundary(&mut self, out: &mut Output, txn: Txn, boundary: Boundary) -> Result<()> {
        let is_begin = boundary == Boundary::Begin;
        if is_begin {
            self.restamp(Some(txn));
        }
        if !self.config.include_transaction {
            return Ok(());
        }
        let record = if is_begin { out.start_at(txn.first_lsn()) } else { out.start() };
        self.write_opening(record, if is_begin { b'B' } else { b'C' }, txn.commit_lsn());
        self.write_position(record, "nextlsn", txn.end_lsn());
        record.push(b'}');
        out.send()
    }

    fn change(&mut self, out: &mut Output, _: Txn, change: &Change) -> Result<()> {
        let layout = self.config.layout(change.table, || Layout::new(&self.config, change.table));
        let action = match change.action {
            Action::Insert => b'I',
            Action::Update => b'U',
            _ => b'D',
        };
        let record = out.start();
        self.write_opening(record, action, change.lsn);
        record.extend(&layout.name);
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

    fn truncate(&mut self, out: &mut Output, _: Txn, truncate: &Truncate) -> Result<()> {
        for table in truncate.tables {
            let record = out.start();
            self.write_opening(record, b'T', truncate.lsn);
            write_table_name(record, &self.config, &table.own_name);
            record.push(b'}');
            out.send()?;
        }
        Ok(())
    }

    fn message(&mut self, out: &mut Output, _: Option<Txn>, message: &Message) -> Result<()> {
        if !message.is_transactional {
            self.restamp(None);
        }
        let record = out.start();
        self.write_opening(record, b'M', message.lsn);
        message::write_members(record, message, write_key);
        record.push(b'}');
        out.send()
    }
}
