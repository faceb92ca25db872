//! `format=text`: byte for byte what the same server's `test_decoding` writes.

use walgate_core::buffer::{Buffer, Snippet};
use walgate_core::error::Result;
use walgate_core::model::{Action, Boundary, TableName, Xid};
use walgate_core::options::Options;

use super::event::{Change, Format, Transaction, Truncate};
use super::value::write_sql_literal;
use crate::output::Output;
use crate::pg::backend::strings::{quote_identifier, quote_literal};
use crate::pg::backend::time;
use crate::pg::catalog::Catalog;
use crate::pg::datum::row::Row;
use crate::pg::datum::table::Table;
use crate::pg::datum::value::Cell;
use crate::pg::decode::change::Message;

pub struct Text {
    skips_empty: bool,
    include_xids: bool,
    include_timestamp: bool,
}

struct Layout {
    /// `table public.t: `
    head: Snippet,
    /// ` name[type]:` for each column.
    labels: Vec<Snippet>,
}

impl Layout {
    fn new(table: &Table, catalog: Catalog) -> Self {
        let labels = table.columns.iter().map(|column| {
            let (name, ty) = (quote_identifier(&column.name), catalog.type_name(column.ty().oid()));
            Snippet::new(&[b" ", &name[..], b"[", &ty, b"]:"].concat())
        });
        Self {
            head: Snippet::new(&[b"table ", &qualified(&table.name)[..], b": "].concat()),
            labels: labels.collect(),
        }
    }

    fn write_row(&self, record: &mut Buffer, row: Option<&Row>, skips_nulls: bool) {
        let Some(row) = row else { return record.extend(b" (no-tuple-data)") };
        for ((_, cell), label) in row.cells().zip(&self.labels) {
            if skips_nulls && matches!(cell, Cell::Null) {
                continue;
            }
            record.snippet(label);
            match cell {
                Cell::Null | Cell::Omitted => record.extend(b"null"),
                Cell::Unchanged => record.extend(b"unchanged-toast-datum"),
                Cell::Present(value) => write_sql_literal(record, value),
            }
        }
    }
}

fn qualified(name: &TableName) -> Vec<u8> {
    [quote_identifier(&name.schema), quote_identifier(&name.table)].join(&b'.')
}

impl Text {
    pub fn new(options: &Options, skips_empty: bool) -> Self {
        Self {
            skips_empty,
            include_xids: options.include_xids.unwrap_or(true),
            include_timestamp: options.include_timestamp,
        }
    }

    fn write_xid(&self, record: &mut Buffer, lead: &[u8], xid: Xid) {
        if self.include_xids {
            record.extend(lead);
            record.integer(xid);
        }
    }

    /// Streamed changes are announced, not shown.
    fn announce(&self, out: &mut Output, xid: Xid, what: &[u8]) -> Result<()> {
        let record = out.start();
        record.extend(what);
        if !self.include_xids {
            record.extend(b"transaction");
        }
        self.write_xid(record, b"TXN ", xid);
        out.send()
    }
}

impl Format for Text {
    fn boundary(&mut self, out: &mut Output, txn: &Transaction, boundary: Boundary) -> Result<()> {
        use Boundary::*;
        let record = match boundary {
            Begin | BeginPrepare | StreamStart { .. } if self.skips_empty => out.start_partial(),
            Begin | BeginPrepare => out.start_at(txn.first_lsn),
            _ => out.start(),
        };
        let (words, xid_lead): (&str, &str) = match boundary {
            Begin | BeginPrepare => ("BEGIN", " "),
            Commit => ("COMMIT", " "),
            Prepare => ("PREPARE TRANSACTION ", ", txid "),
            CommitPrepared => ("COMMIT PREPARED ", ", txid "),
            RollbackPrepared { .. } => ("ROLLBACK PREPARED ", ", txid "),
            StreamStart { .. } => ("opening a streamed block for transaction", " TXN "),
            StreamStop => ("closing a streamed block for transaction", " TXN "),
            StreamAbort { .. } => ("aborting streamed (sub)transaction", " TXN "),
            StreamCommit => ("committing streamed transaction", " TXN "),
            StreamPrepare if self.include_xids => {
                ("preparing streamed transaction TXN ", ", txid ")
            }
            StreamPrepare => ("preparing streamed transaction ", ""),
        };
        record.extend(words.as_bytes());
        let has_gid =
            matches!(boundary, Prepare | CommitPrepared | RollbackPrepared { .. } | StreamPrepare);
        if has_gid {
            record.extend(&quote_literal(txn.gid));
        }
        self.write_xid(record, xid_lead.as_bytes(), txn.xid);
        if self.include_timestamp && (has_gid || matches!(boundary, Commit | StreamCommit)) {
            record.extend(b" (at ");
            time::write_iso(record, txn.reported_time);
            record.push(b')');
        }
        out.send()
    }

    fn change(&mut self, out: &mut Output, change: &Change) -> Result<()> {
        if let Some(xid) = change.streamed_in {
            return self.announce(out, xid, b"streaming change for ");
        }
        let layout = change.table.layout.get_or_build(|| Layout::new(change.table, change.catalog));
        let record = out.start();
        record.snippet(&layout.head);
        if change.action == Action::Delete {
            record.extend(b"DELETE:");
            layout.write_row(record, change.old.as_ref(), true);
            return out.send();
        }
        record.extend(if change.action == Action::Insert { b"INSERT:" } else { b"UPDATE:" });
        if let Some(old) = &change.old {
            record.extend(b" old-key:");
            layout.write_row(record, Some(old), true);
            record.extend(b" new-tuple:");
        }
        layout.write_row(record, change.new.as_ref(), false);
        out.send()
    }

    fn truncate(&mut self, out: &mut Output, truncate: &Truncate) -> Result<()> {
        if let Some(xid) = truncate.streamed_in {
            return self.announce(out, xid, b"streaming truncate for ");
        }
        let names: Vec<_> =
            truncate.tables.iter().map(|table| qualified(&table.own_name)).collect();
        let record = out.start();
        record.extend(b"table ");
        record.extend(&names.join(&b", "[..]));
        record.extend(match (truncate.restart_identity, truncate.cascade) {
            (false, false) => b": TRUNCATE: (no-flags)",
            (true, false) => b": TRUNCATE: restart_seqs",
            (false, true) => b": TRUNCATE: cascade",
            (true, true) => b": TRUNCATE: restart_seqs cascade",
        });
        out.send()
    }

    fn message(&mut self, out: &mut Output, message: &Message) -> Result<()> {
        let is_streamed = message.is_streamed;
        let record = out.start();
        if is_streamed {
            record.extend(b"streaming ");
        }
        record.extend(b"message: transactional: ");
        record.integer(u8::from(message.is_transactional));
        record.extend(b" prefix: ");
        record.extend(message.prefix.to_bytes());
        record.extend(b", sz: ");
        record.integer(message.content.len());
        if !(is_streamed && message.is_transactional) {
            record.extend(b" content:");
            record.extend(message.content);
        }
        out.send()
    }
}
