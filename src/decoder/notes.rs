//! Acts on walgate's own logical messages, which no format passes on.
//!
//! Any role can write a message, so an author or an `expect` is a mark in an `XLOG_NOOP` record. The server
//! gives a plugin no such record. So a message with only its position follows the mark. That takes its
//! place among the changes, and rolls back with them.

use std::ops::Range;

use walgate_core::error::{Error, Result};
use walgate_core::model::Lsn;
use walgate_core::note::{Author, Note};
use walgate_core::wal::mark;
use walgate_core::wal::record::Record;

use super::stream::Decoder;
use crate::pg::catalog::Catalog;
use crate::pg::decode::change::Message;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::record::top_transaction;
use crate::pg::xlog::cluster::PAGE_SIZE;
use crate::wal::Reader;

impl Decoder {
    pub(super) fn note(&mut self, context: Context, txn: Txn, message: &Message) -> Result<()> {
        self.flow.attend(context, txn)?;
        match Note::parse(message.content, || Catalog::open(|it| it.ran_under_0_2_0(txn.xid()))) {
            Some(Note::Backfill) => self.backfill_part(context, txn, message)?,
            Some(Note::ExpectAt(lsn)) => {
                let is_expect = |it: &Record| matches!(it, Record::Expect { .. }).then_some(());
                let mark = read_mark(context, txn, lsn..message.lsn, is_expect)?;
                self.flow.tally.is_expected |= mark.is_some();
            }
            Some(Note::AuthorAt(lsn)) if self.stage.keeps_authors() => {
                if let Some(author) = read_mark(context, txn, lsn..message.lsn, mark::author)? {
                    self.send_author(context, txn, message, &author)?;
                }
            }
            Some(Note::Expect(_)) => self.flow.tally.is_expected = true,
            Some(Note::Author(author)) => self.send_author(context, txn, message, &author)?,
            Some(Note::Shared(table)) if self.flow.paths.stored(txn.xid()).is_some() => {
                self.flow.writer.note_shared(table);
            }
            _ => {}
        }
        Ok(())
    }

    fn send_author(
        &mut self,
        context: Context,
        txn: Txn,
        message: &Message,
        author: &Author,
    ) -> Result<()> {
        if let Some(author) = self.stage.author(author, message, self.flow.state.has_begun())
            && self.begin_now(context, txn)?
        {
            self.flow.writer.author(self.flow.route(context), &author)?;
        }
        Ok(())
    }
}

/// Reads the record at the start of `to_message`, which is untrusted. So the page's own header says
/// where records start, and only a record of the same transaction counts.
fn read_mark<T>(
    context: Context,
    txn: Txn,
    to_message: Range<Lsn>,
    parse: impl Fn(&Record) -> Option<T>,
) -> Result<Option<T>> {
    let lsn = to_message.start;
    if lsn < txn.first_lsn() || to_message.is_empty() {
        return Ok(None);
    }
    let page = Lsn(lsn.0 - lsn.0 % PAGE_SIZE);
    let mut reader = Reader::new(page)?;
    match reader.first_record(page..Lsn(page.0 + PAGE_SIZE)) {
        Ok(Some(first)) if first <= lsn => reader.seek(first),
        // The pages that follow a switch to the next segment have no header.
        Ok(_) | Err(Error::UnreadableWal(_)) => return Ok(None),
        Err(error) => return Err(error),
    }
    while let Some(wal) = reader.read()? {
        if wal.end > lsn {
            let top = top_transaction(context, wal.xid)?.map(Txn::xid);
            let is_own = wal.lsn == lsn && top == Some(txn.top_xid());
            return Ok(parse(&wal.record).filter(|_| is_own));
        }
    }
    Ok(None)
}
