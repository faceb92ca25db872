//! Sends the authors of statements, for `include-authors`.
//!
//! The server gives a plugin no `XLOG_NOOP` record. So a logical message with only the position of the
//! author's mark follows the mark. It takes its place among the changes, and rolls back with them.

use walgate_core::error::{Error, Result};
use walgate_core::model::Lsn;
use walgate_core::note::Author;
use walgate_core::wal::mark;

use super::stream::Decoder;
use crate::pg::decode::change::Message;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::record::top_transaction;
use crate::pg::xlog::cluster::PAGE_SIZE;
use crate::wal::Reader;

impl Decoder {
    pub(super) fn send_author(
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

    /// For a message which says that an author's mark starts at `lsn`.
    pub(super) fn send_author_at(
        &mut self,
        context: Context,
        txn: Txn,
        message: &Message,
        lsn: Lsn,
    ) -> Result<()> {
        if self.stage.keeps_authors()
            && (txn.first_lsn()..message.lsn).contains(&lsn)
            && let Some(author) = read_author(context, txn, lsn)?
        {
            self.send_author(context, txn, message, &author)?;
        }
        Ok(())
    }
}

/// Any role can write the message. So the page's own header says where records start, and only a
/// mark of the same transaction counts.
fn read_author(context: Context, txn: Txn, lsn: Lsn) -> Result<Option<Author>> {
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
            return Ok(mark::author(&wal.record).filter(|_| is_own));
        }
    }
    Ok(None)
}
