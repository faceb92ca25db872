//! `format=text`: byte for byte what the same server's `test_decoding` writes.

use super::value::write_sql_literal;
use super::{Boundary, Format, Orphans, Traits};
use crate::buffer::{Buffer, Snippet};
use crate::error::Result;
use crate::model::{Action, Table, TableName};
use crate::options::Options;
use crate::pg::change::{Change, Message, Row, Truncate};
use crate::pg::output::Output;
use crate::pg::txn::Txn;
use crate::pg::value::Cell;
use crate::pg::{catalog, compat, time};

pub struct Text {
    traits: Traits,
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
    fn new(table: &Table) -> Self {
        let labels = table.columns.iter().map(|column| {
            let (name, ty) =
                (catalog::quote_identifier(&column.name), catalog::type_name(column.ty.oid));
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
                Cell::Null => record.extend(b"null"),
                Cell::Unchanged => record.extend(b"unchanged-toast-datum"),
                Cell::Present(value) => write_sql_literal(record, value),
            }
        }
    }
}

fn qualified(name: &TableName) -> Vec<u8> {
    [catalog::quote_identifier(&name.schema), catalog::quote_identifier(&name.table)].join(&b'.')
}

impl Text {
    pub fn new(options: &Options) -> Self {
        let traits = Traits {
            is_binary: options.force_binary,
            reads_rows: true,
            two_phase: true,
            streams: options.stream_changes,
            wants_rewrites: options.include_rewrites,
            skips_empty: options.skip_empty_xacts.unwrap_or(false),
            message_opens: compat::TEST_DECODING_BEGINS_FOR_MESSAGES,
            orphans: Orphans::UnlessFilteredByName,
            ..Traits::default()
        };
        Self {
            traits,
            include_xids: options.include_xids.unwrap_or(true),
            include_timestamp: options.include_timestamp,
        }
    }

    fn write_xid(&self, record: &mut Buffer, lead: &[u8], txn: Txn) {
        if self.include_xids {
            record.extend(lead);
            record.integer(txn.xid());
        }
    }

    /// Streamed changes are announced, not shown.
    fn announce(&self, out: &mut Output, txn: Txn, what: &[u8]) -> Result<()> {
        let record = out.start();
        record.extend(what);
        if !self.include_xids {
            record.extend(b"transaction");
        }
        self.write_xid(record, b"TXN ", txn);
        out.send()
    }
}

impl Format for Text {
    fn traits(&self) -> Traits {
        self.traits
    }

    fn boundary(&mut self, out: &mut Output, txn: Txn, boundary: Boundary) -> Result<()> {
        use Boundary::*;
        let record = match boundary {
            Begin | BeginPrepare | StreamStart { .. } if self.traits.skips_empty => {
                out.start_partial()
            }
            Begin | BeginPrepare => out.start_at(txn.first_lsn()),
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
            record.extend(&catalog::quote_literal(txn.gid()));
        }
        self.write_xid(record, xid_lead.as_bytes(), txn);
        if self.include_timestamp && (has_gid || matches!(boundary, Commit | StreamCommit)) {
            record.extend(b" (at ");
            time::write_iso(record, txn.reported_time());
            record.push(b')');
        }
        out.send()
    }

    fn change(&mut self, out: &mut Output, txn: Txn, change: &Change) -> Result<()> {
        if txn.is_in_block() {
            return self.announce(out, txn, b"streaming change for ");
        }
        let layout = change.table.layout.get_or_build(|| Layout::new(change.table));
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

    fn truncate(&mut self, out: &mut Output, txn: Txn, truncate: &Truncate) -> Result<()> {
        if txn.is_in_block() {
            return self.announce(out, txn, b"streaming truncate for ");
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

    fn message(&mut self, out: &mut Output, txn: Option<Txn>, message: &Message) -> Result<()> {
        let is_streamed = txn.is_some_and(|txn| txn.is_in_block());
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

    /// test_decoding's own demonstration of the callback.
    fn decodes_at_commit(&self, gid: &[u8]) -> bool {
        memchr::memmem::find(gid, b"_nodecode").is_some()
    }
}
