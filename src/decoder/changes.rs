//! What a transaction contains: row changes, truncations and messages.

use std::rc::Rc;

use super::{Decoder, Fate, blame, candidate};
use crate::error::Result;
use crate::gate::Pass;
use crate::gate::policy::Candidate;
use crate::model::{Action, Table};
use crate::pg::change::{Message, RawChange, RawTruncate, Truncate};
use crate::pg::txn::Txn;
use crate::pg::{boundary, wait};

/// The client is attended to after this many changes, sent or not.
const CHANGES_PER_TICK: u32 = 128;

impl Decoder {
    pub fn change(&mut self, txn: Txn, raw: RawChange) -> Result<()> {
        self.tick(txn);
        let action = raw.action();
        if self.current.fate == Fate::Dropped || !self.filter.keeps_action(action) {
            return Ok(());
        }
        let Some(table) = self.tables.get(raw.relation(), &self.filter.tables) else {
            return Ok(());
        };
        if !self.format.wants(&table, action) || !self.open(txn)? {
            return Ok(());
        }
        let change = raw.read(&table, self.traits.reads_rows.then_some(&mut self.rows));
        let written = boundary::catch(|| {
            self.format.change(&mut self.out, txn, &change)?;
            self.out.check()
        });
        // Read again, since a format that takes no rows was given none.
        written
            .map_err(|error| blame::change(error, txn, &raw.read(&table, Some(&mut self.rows))))?;
        self.count(action);
        Ok(())
    }

    pub fn truncate(&mut self, txn: Txn, raw: RawTruncate) -> Result<()> {
        self.tick(txn);
        if self.current.fate == Fate::Dropped || !self.filter.keeps_action(Action::Truncate) {
            return Ok(());
        }
        let kept =
            raw.relations().filter_map(|relation| self.tables.get(relation, &self.filter.tables));
        let mut tables: Vec<Rc<Table>> =
            kept.filter(|table| self.format.wants(table, Action::Truncate)).collect();
        // A root stands for its partitions only when it was truncated itself.
        let roots: Vec<_> =
            tables.iter().filter(|table| table.root.is_none()).map(|table| table.oid).collect();
        tables.retain(|table| table.root.is_none_or(|root| !roots.contains(&root)));
        if tables.is_empty() || !self.open(txn)? {
            return Ok(());
        }
        let truncate: Truncate = raw.read(&tables);
        let written = self.format.truncate(&mut self.out, txn, &truncate);
        written.map_err(|error| blame::transaction(error, txn))?;
        self.count(Action::Truncate);
        Ok(())
    }

    pub fn message(&mut self, txn: Option<Txn>, message: &Message) -> Result<()> {
        let is_kept = self.filter.keeps_message(message.prefix.to_bytes());
        let is_sent = match txn.filter(|_| message.is_transactional) {
            Some(txn) => {
                self.tick(txn);
                is_kept
                    && if self.traits.message_opens { self.open(txn)? } else { self.admit(txn)? }
            }
            None => {
                is_kept
                    && self.keeps_origin(self.context.record_origin())
                    && self.pass(&Candidate::Message)? == Pass::Send
            }
        };
        if is_sent {
            let written = self.format.message(&mut self.out, txn, message);
            written.map_err(|error| blame::message(error, txn, message))?;
        }
        Ok(())
    }

    fn count(&mut self, action: Action) {
        if self.current.fate == Fate::Spooled
            && let Some(carried) = self.format.carried(action)
        {
            self.current.counts.add(carried);
        }
    }

    #[inline]
    fn tick(&mut self, txn: Txn) {
        self.changes_seen = self.changes_seen.wrapping_add(1);
        if self.changes_seen.is_multiple_of(CHANGES_PER_TICK) {
            self.attend(txn);
        }
    }

    /// A long run of changes that sends nothing must not look like a dead server.
    #[cold]
    fn attend(&mut self, txn: Txn) {
        if self.is_halted {
            return wait::while_leaving(self.context);
        }
        self.context.report_progress();
        if let Some(gate) = &mut self.gate
            && matches!(self.current.fate, Fate::Spooled)
        {
            gate.announce_arrival(&candidate(txn, None));
        }
    }
}
