//! Format version 1: a transaction is one JSON document, in one record or, under
//! `write-in-chunks`, in a record for its start, for each entry and for its end.

mod layout;
mod style;

use self::layout::Layout;
use self::style::Style;
use super::{Config, Writer, message, write_lsn, write_timestamp};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::model::Table;
use crate::pg::change::{Change, Message, Truncate};
use crate::pg::output::Output;
use crate::pg::txn::Txn;

/// The indentation of the transaction's members, of the entries of `change`, and of their members.
const TOP: usize = 1;
const ENTRY: usize = 2;
const MEMBER: usize = 3;

pub(super) struct Version1 {
    config: Config,
    style: Style,
    progress: Progress,
}

/// How much of the current transaction's document has been written.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Nothing,
    Start,
    Entries,
}

impl Version1 {
    pub fn new(config: Config) -> Self {
        let style = Style { is_pretty: config.own.pretty_print };
        Self { config, style, progress: Progress::Nothing }
    }

    fn start_document(&mut self, out: &mut Output, txn: Txn) -> Result<()> {
        let Self { config, style, .. } = &*self;
        let record = out.start_at(txn.first_lsn());
        record.push(b'{');
        let mut member = |is_included: bool, key: &str, write: fn(&mut Buffer, Txn)| {
            if is_included {
                style.first_key(record, TOP, key);
                write(record, txn);
                record.push(b',');
            }
        };
        member(config.include_xids, "xid", |out, txn| out.integer(txn.xid()));
        member(config.own.include_lsn, "nextlsn", |out, txn| write_lsn(out, txn.end_lsn()));
        member(config.include_timestamp, "timestamp", write_timestamp);
        member(config.own.include_origin, "origin", |out, txn| out.integer(txn.reported_origin()));
        style.first_key(record, TOP, "change");
        record.push(b'[');
        self.progress = Progress::Start;
        self.end_chunk(out)
    }

    /// Where the document goes on: in a new record, or on a new line of the open one.
    fn next_chunk<'o>(&self, out: &'o mut Output) -> &'o mut Buffer {
        if self.config.own.write_in_chunks {
            return out.start();
        }
        let record = out.buffer();
        self.style.break_line(record);
        record
    }

    fn end_chunk(&self, out: &mut Output) -> Result<()> {
        if self.config.own.write_in_chunks { out.send() } else { Ok(()) }
    }

    fn write_entry(
        &mut self,
        out: &mut Output,
        txn: Txn,
        write: impl FnOnce(&mut Buffer),
    ) -> Result<()> {
        if self.progress == Progress::Nothing {
            self.start_document(out, txn)?;
        }
        let record = self.next_chunk(out);
        self.style.indent(record, ENTRY);
        if self.progress == Progress::Entries {
            record.push(b',');
        }
        self.progress = Progress::Entries;
        write(record);
        self.end_chunk(out)
    }
}

fn write_message(out: &mut Buffer, style: Style, message: &Message) {
    out.push(b'{');
    style.first_key(out, MEMBER, "kind");
    out.extend(b"\"message\"");
    message::write_members(out, message, |out, key| style.next_key(out, MEMBER, key));
    style.close(out, ENTRY, b'}');
}

impl Writer for Version1 {
    type Layout = Layout;

    fn config(&self) -> &Config {
        &self.config
    }

    fn layout(&self, table: &Table) -> Layout {
        Layout::new(&self.config, self.style, table)
    }

    fn begin(&mut self, out: &mut Output, txn: Txn) -> Result<()> {
        self.progress = Progress::Nothing;
        // A truncation begins a transaction without giving it an entry.
        if self.config.skips_empty { Ok(()) } else { self.start_document(out, txn) }
    }

    fn commit(&mut self, out: &mut Output, _: Txn) -> Result<()> {
        if self.progress == Progress::Nothing {
            return Ok(());
        }
        let record = self.next_chunk(out);
        self.style.indent(record, TOP);
        record.push(b']');
        self.style.close(record, 0, b'}');
        out.send()
    }

    fn change(
        &mut self,
        out: &mut Output,
        txn: Txn,
        change: &Change,
        layout: &Layout,
    ) -> Result<()> {
        self.write_entry(out, txn, |record| layout.write(record, change))
    }

    /// This version has no entry for a truncation. It takes one so that `hold-truncates` sees it.
    fn truncate(&mut self, _: &mut Output, _: &Truncate) -> Result<()> {
        Ok(())
    }

    fn message(&mut self, out: &mut Output, txn: Option<Txn>, message: &Message) -> Result<()> {
        let style = self.style;
        if let Some(txn) = txn.filter(|_| message.is_transactional) {
            return self.write_entry(out, txn, |record| write_message(record, style, message));
        }
        let record = out.start();
        record.push(b'{');
        style.first_key(record, TOP, "change");
        record.push(b'[');
        style.break_line(record);
        style.indent(record, ENTRY);
        write_message(record, style, message);
        style.close(record, TOP, b']');
        style.close(record, 0, b'}');
        out.send()
    }
}
