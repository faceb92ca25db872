//! The record for each kind of event.

use walgate_core::buffer::Buffer;
use walgate_core::error::Result;
use walgate_core::model::{Action, Boundary, Xid};
use walgate_core::options::Options;
use walgate_core::spelling::escape::json_string;
use walgate_core::spelling::hex::write_hex;

use super::layout::{Layout, write_name};
use super::relation::Announced;
use super::row::RowWriter;
use super::syntax::{write_flag, write_list, write_text_or_null};
use super::{boundary, shape};
use crate::format::event::{
    Authorship, Change, Format, Load, SchemaChange, Step, Transaction, Truncate,
};
use crate::output::Output;
use crate::pg::catalog::Catalog;
use crate::pg::datum::table::Table;
use crate::pg::decode::change::Message;

pub struct Json {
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
    pub fn new(options: &Options) -> Self {
        Self {
            include_xids: options.include_xids.unwrap_or(true),
            stamp: (options.include_transaction == Some(false)).then(Stamp::default),
            announced: options.include_relations.then(Announced::default),
            rows: RowWriter::new(options),
        }
    }

    /// Writes the fields that tie a change to its transaction, if its place in the stream does not.
    #[inline]
    fn write_owner(&mut self, record: &mut Buffer, xid: Xid, is_streamed: bool) {
        if let Some(stamp) = &mut self.stamp {
            stamp.changes += 1;
            record.extend(stamp.begin_fields.as_slice());
            record.extend(b",\"seq\":");
            record.integer(stamp.changes);
        } else if is_streamed && self.include_xids {
            record.extend(b",\"xid\":");
            record.integer(xid);
        }
    }

    #[inline]
    fn announce(&mut self, out: &mut Output, table: &Table, catalog: Catalog) -> Result<()> {
        self.announced.as_mut().map_or(Ok(()), |announced| announced.ensure(out, table, catalog))
    }

    fn forget_announcements(&mut self) {
        if let Some(announced) = &mut self.announced {
            announced.forget();
        }
    }
}

impl Format for Json {
    fn boundary(&mut self, out: &mut Output, txn: &Transaction, boundary: Boundary) -> Result<()> {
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
            Boundary::Begin | Boundary::BeginPrepare => out.start_at(txn.first_lsn),
            _ => out.start(),
        };
        boundary::write_op(record, boundary);
        boundary::write_fields(record, txn, boundary, self.include_xids);
        record.push(b'}');
        out.send()
    }

    fn change(&mut self, out: &mut Output, change: &Change) -> Result<()> {
        self.announce(out, change.table, change.catalog)?;
        let layout = Layout::of(change.table);
        let record = out.start();
        record.extend(match change.action {
            Action::Insert => b"{\"op\":\"insert\"",
            Action::Update => b"{\"op\":\"update\"",
            _ => b"{\"op\":\"delete\"",
        });
        self.write_owner(record, change.xid, change.streamed_in.is_some());
        record.snippet(&layout.name);
        self.rows.write(
            record,
            (layout, change.table),
            change.action,
            [change.old.as_ref(), change.new.as_ref()],
            change.changed.as_deref(),
        );
        record.push(b'}');
        out.send()
    }

    fn truncate(&mut self, out: &mut Output, truncate: &Truncate) -> Result<()> {
        for table in &truncate.tables {
            self.announce(out, table, truncate.catalog)?;
        }
        let record = out.start();
        record.extend(b"{\"op\":\"truncate\"");
        self.write_owner(record, truncate.xid, truncate.streamed_in.is_some());
        record.extend(b",\"tables\":");
        write_list(record, &truncate.tables, |record, table| {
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

    fn message(&mut self, out: &mut Output, message: &Message) -> Result<()> {
        let is_text = out.is_text(message.content);
        let record = out.start();
        record.extend(b"{\"op\":\"message\"");
        if message.is_transactional {
            self.write_owner(record, message.xid, message.is_streamed);
        }
        write_flag(record, b",\"transactional\":", message.is_transactional);
        record.extend(b",\"prefix\":");
        json_string(record, message.prefix.to_bytes());
        if is_text {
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

    fn author(&mut self, out: &mut Output, author: &Authorship) -> Result<()> {
        // Any role can write a note, so its text must not be able to stop the stream.
        let convertible = |text: &[u8]| match out.is_text(text) {
            true => text.to_vec(),
            false => text.iter().map(|&byte| if byte.is_ascii() { byte } else { b'?' }).collect(),
        };
        let texts = author.texts().map(|text| text.map(convertible));
        let record = out.start();
        record.extend(b"{\"op\":\"author\"");
        self.write_owner(record, author.xid, true);
        for (label, text) in
            ["role", "application_name", "client_addr", "statement"].into_iter().zip(texts)
        {
            write_text_or_null(record, format!(",\"{label}\":").as_bytes(), text.as_deref());
        }
        record.push(b'}');
        out.send()
    }

    fn schema(&mut self, out: &mut Output, change: &SchemaChange) -> Result<()> {
        let record = out.start();
        record.extend(b"{\"op\":\"schema\"");
        self.write_owner(record, change.xid, change.is_streamed);
        shape::write_change(record, change);
        record.push(b'}');
        out.send()
    }

    fn load(&mut self, out: &mut Output, load: &Load) -> Result<()> {
        self.announce(out, load.table, load.catalog)?;
        let op: &[u8] = match load.step {
            Step::Describe => return Ok(()),
            Step::Start => b"{\"op\":\"backfill_start\"",
            Step::Read(_) => b"{\"op\":\"read\"",
            Step::End => b"{\"op\":\"backfill_end\"",
        };
        let (layout, record) = (Layout::of(load.table), out.start());
        record.extend(op);
        self.write_owner(record, load.xid, load.is_streamed);
        record.snippet(&layout.name);
        if let Step::Read(row) = &load.step {
            self.rows.write(record, (layout, load.table), Action::Insert, [None, Some(row)], None);
        }
        record.push(b'}');
        out.send()
    }

    fn retract(&mut self) {
        self.forget_announcements();
    }
}
