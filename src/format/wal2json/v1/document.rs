//! The document around a transaction's changes.

use walgate_core::buffer::Buffer;
use walgate_core::error::Result;
use walgate_core::model::Boundary;

use super::layout::Layout;
use super::style::{ENTRY, MEMBER, Style, TOP};
use crate::format::event::{Change, Format, Transaction, Truncate};
use crate::format::wal2json::config::Config;
use crate::format::wal2json::message;
use crate::format::wal2json::syntax::{write_lsn, write_timestamp};
use crate::output::Output;
use crate::pg::decode::change::Message;

pub struct Version1 {
    config: Config,
    style: Style,
    progress: Progress,
}

/// How much of the current transaction's document has been written.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// Its start is in the buffer, and is sent only if an entry follows.
    Tentative,
    Start,
    Entries,
}

impl Version1 {
    pub fn new(config: Config) -> Self {
        let style = Style { is_pretty: config.own.pretty_print };
        Self { config, style, progress: Progress::Tentative }
    }

    fn start_document(&mut self, out: &mut Output, txn: &Transaction) -> Result<()> {
        let Self { config, style, .. } = &*self;
        let record = out.start_at(txn.first_lsn);
        record.push(b'{');
        let mut member = |is_included: bool, key: &str, write: fn(&mut Buffer, &Transaction)| {
            if is_included {
                style.first_key(record, TOP, key);
                write(record, txn);
                record.push(b',');
            }
        };
        member(config.include_xids, "xid", |out, txn| out.integer(txn.xid));
        member(config.own.include_lsn, "nextlsn", |out, txn| write_lsn(out, txn.end_lsn));
        member(config.include_timestamp, "timestamp", write_timestamp);
        member(config.own.include_origin, "origin", |out, txn| out.integer(txn.reported_origin));
        style.first_key(record, TOP, "change");
        record.push(b'[');
        self.progress = Progress::Tentative;
        // A truncation begins a transaction without giving it an entry.
        if self.config.skips_empty { Ok(()) } else { self.confirm_start(out) }
    }

    fn confirm_start(&mut self, out: &mut Output) -> Result<()> {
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

    fn write_entry(&mut self, out: &mut Output, write: impl FnOnce(&mut Buffer)) -> Result<()> {
        if self.progress == Progress::Tentative {
            self.confirm_start(out)?;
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

fn write_message(out: &mut Buffer, style: Style, message: &Message, text: Option<&[u8]>) {
    out.push(b'{');
    style.first_key(out, MEMBER, "kind");
    out.extend(b"\"message\"");
    message::write_members(out, message, text, |out, key| style.next_key(out, MEMBER, key));
    style.close(out, ENTRY, b'}');
}

impl Format for Version1 {
    /// The format has no boundary but `Begin` and `Commit`.
    fn boundary(&mut self, out: &mut Output, txn: &Transaction, boundary: Boundary) -> Result<()> {
        if boundary == Boundary::Begin {
            return self.start_document(out, txn);
        }
        if self.progress == Progress::Tentative {
            return Ok(());
        }
        let record = self.next_chunk(out);
        self.style.indent(record, TOP);
        record.push(b']');
        self.style.close(record, 0, b'}');
        out.send()
    }

    fn change(&mut self, out: &mut Output, change: &Change) -> Result<()> {
        let build = || Layout::new(&self.config, self.style, change.table, change.catalog);
        let layout = change.table.layout.get_or_build(build);
        self.write_entry(out, |record| layout.write(record, change))
    }

    /// This version has no entry for a truncation. It takes one so that `hold-truncates` sees it.
    fn truncate(&mut self, _: &mut Output, _: &Truncate) -> Result<()> {
        Ok(())
    }

    fn message(&mut self, out: &mut Output, message: &Message) -> Result<()> {
        let (style, text) = (self.style, message::text_of(message, out));
        if message.is_transactional {
            return self.write_entry(out, |record| write_message(record, style, message, text));
        }
        let record = out.start();
        record.push(b'{');
        style.first_key(record, TOP, "change");
        record.push(b'[');
        style.break_line(record);
        style.indent(record, ENTRY);
        write_message(record, style, message, text);
        style.close(record, TOP, b']');
        style.close(record, 0, b'}');
        out.send()
    }
}
