//! `format=json`: one JSON object for each record, with values that read back exactly.

mod boundary;
mod layout;
mod relation;
mod row;

use self::layout::{Layout, write_name};
use self::relation::Announced;
use self::row::RowWriter;
use super::escape::json_string;
use super::value::write_hex;
use super::{Boundary, Format, Traits};
use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::model::{Action, Table, Xid};
use crate::options::Options;
use crate::pg::change::{Change, Message, Truncate};
use crate::pg::encoding;
use crate::pg::output::Output;
use crate::pg::txn::Txn;

pub fn open(options: &Options) -> Result<Box<dyn Format>> {
    let include_transaction = options.include_transaction.unwrap_or(true);
    if options.stream_changes && !include_transaction {
        return Err(Error::InvalidOption {
            name: "include-transaction".into(),
            value: "false".into(),
            detail: Some("A change that is streamed in progress may yet be rolled back.".into()),
            hint: "Leave out either include-transaction or stream-changes.".into(),
        });
    }
    let traits = Traits {
        is_json: true,
        reads_rows: true,
        // With no record to say that it is only prepared, a change must wait for its commit.
        two_phase: include_transaction,
        streams: options.stream_changes,
        skips_empty: options.skip_empty_xacts.unwrap_or(true),
        message_opens: true,
        names_origins: true,
        ..Traits::default()
    };
    Ok(Box::new(Json {
        traits,
        include_xids: options.include_xids.unwrap_or(true),
        stamp: (!include_transaction).then(Stamp::default),
        announced: options.include_relations.then(Announced::default),
        rows: RowWriter::new(options),
    }))
}

struct Json {
    traits: Traits,
    include_xids: bool,
    /// `Some` under `include-transaction=false`.
    stamp: Option<Stamp>,
    /// `Some` under `include-relations`.
    announced: Option<Announced>,
    rows: RowWriter,
}

/// What each change says of its transaction when there is no `begin` record.
#[derive(Default)]
struct Stamp {
    begin_fields: Buffer,
    changes: u64,
}

impl Json {
    /// Writes the fields that tie a change to its transaction, if its place in the stream does not.
    #[inline]
    fn write_owner(&mut self, record: &mut Buffer, txn: Txn, xid: Xid) {
        if let Some(stamp) = &mut self.stamp {
            stamp.changes += 1;
            record.extend(stamp.begin_fields.as_slice());
            record.extend(b",\"seq\":");
            record.integer(stamp.changes);
        } else if txn.is_in_block() && self.include_xids {
            record.extend(b",\"xid\":");
            record.integer(xid);
        }
    }

    #[inline]
    fn announce(&mut self, out: &mut Output, table: &Table) -> Result<()> {
        self.announced.as_mut().map_or(Ok(()), |announced| announced.ensure(out, table))
    }

    fn forget_announcements(&mut self) {
        if let Some(announced) = &mut self.announced {
            announced.forget();
        }
    }
}

impl Format for Json {
    fn traits(&self) -> Traits {
        self.traits
    }

    fn boundary(&mut self, out: &mut Output, txn: Txn, boundary: Boundary) -> Result<()> {
        // A client may put a block or a prepared transaction aside, and then apply or discard it.
        // So none relies on a relation record outside it, and nothing relies on one inside.
        if !matches!(boundary, Boundary::Begin | Boundary::Commit) {
            self.forget_announcements();
        }
        if let Some(stamp) = &mut self.stamp {
            if boundary == Boundary::Begin {
                stamp.changes = 0;
                stamp.begin_fields.clear();
                boundary::write_fields(&mut stamp.begin_fields, txn, boundary, self.include_xids);
            }
            return Ok(());
        }
        let record = match boundary {
            Boundary::Begin | Boundary::BeginPrepare => out.start_at(txn.first_lsn()),
            _ => out.start(),
        };
        boundary::write_op(record, boundary);
        boundary::write_fields(record, txn, boundary, self.include_xids);
        record.push(b'}');
        out.send()
    }

    fn change(&mut self, out: &mut Output, txn: Txn, change: &Change) -> Result<()> {
        self.announce(out, change.table)?;
        let layout = Layout::of(change.table);
        let record = out.start();
        record.extend(match change.action {
            Action::Insert => b"{\"op\":\"insert\"",
            Action::Update => b"{\"op\":\"update\"",
            _ => b"{\"op\":\"delete\"",
        });
        self.write_owner(record, txn, change.xid);
        record.snippet(&layout.name);
        self.rows.write(record, layout, change);
        record.push(b'}');
        out.send()
    }

    fn truncate(&mut self, out: &mut Output, txn: Txn, truncate: &Truncate) -> Result<()> {
        for table in truncate.tables {
            self.announce(out, table)?;
        }
        let record = out.start();
        record.extend(b"{\"op\":\"truncate\"");
        self.write_owner(record, txn, truncate.xid);
        record.extend(b",\"tables\":");
        write_list(record, truncate.tables, |record, table| {
            // Under its root's name, one partition would read as the whole table.
            record.push(b'{');
            write_name(record, &table.own_name);
            if table.root.is_some() {
                record.extend(b",\"root\":{");
                write_name(record, &table.name);
                record.push(b'}');
            }
            record.push(b'}');
        });
        write_flag(record, b",\"cascade\":", truncate.cascade);
        write_flag(record, b",\"restart_identity\":", truncate.restart_identity);
        record.push(b'}');
        out.send()
    }

    fn message(&mut self, out: &mut Output, txn: Option<Txn>, message: &Message) -> Result<()> {
        let record = out.start();
        record.extend(b"{\"op\":\"message\"");
        if let Some(txn) = txn.filter(|_| message.is_transactional) {
            self.write_owner(record, txn, message.xid);
        }
        write_flag(record, b",\"transactional\":", message.is_transactional);
        record.extend(b",\"prefix\":");
        json_string(record, message.prefix.to_bytes());
        if encoding::is_text(message.content) {
            record.extend(b",\"content\":");
            json_string(record, message.content);
        } else {
            record.extend(b",\"content_hex\":\"");
            write_hex(record, message.content);
            record.push(b'"');
        }
        record.push(b'}');
        out.send()
    }

    /// A concurrent refresh logs some of a materialized view's changes, and a plain one none.
    fn wants(&mut self, table: &Table, _action: Action) -> bool {
        !table.is_materialized_view
    }

    fn retract(&mut self) {
        self.forget_announcements();
    }
}

fn write_flag(record: &mut Buffer, label: &[u8], flag: bool) {
    record.extend(label);
    record.extend(if flag { b"true" } else { b"false" });
}

fn write_list<T>(
    record: &mut Buffer,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Buffer, T),
) {
    record.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            record.push(b',');
        }
        write(record, item);
    }
    record.push(b']');
}
