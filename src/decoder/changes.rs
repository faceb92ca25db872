//! What a transaction contains: row changes, truncations and messages.

use std::rc::Rc;

use super::{Decoder, Fate, blame, candidate};
use crate::error::{Error, Result};
use crate::gate::Pass;
use crate::gate::policy::Candidate;
use crate::model::{Action, Table};
use crate::pg::boundary;
use crate::pg::change::{Message, RawChange, RawTruncate, Truncate};
use crate::pg::client::Presence;
use crate::pg::txn::Txn;

impl Decoder {
    pub fn change(&mut self, txn: Txn, raw: RawChange) -> Result<()> {
        self.attend(txn)?;
        let action = raw.action();
        if self.current.fate == Fate::Dropped || !self.filter.keeps_action(action) {
            return Ok(());
        }
        let Some(table) = self.tables.get(raw.relation(), &self.filter.tables)? else {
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
        if let Err(error) = written {
            return Err(self.blame(error, txn, raw, table));
        } else if !table.is_repack_copy {
            self.count(action);
        }
        Ok(())
    }

    #[cold]
    fn blame(&mut self, error: Error, txn: Txn, raw: RawChange, table: Rc<Table>) -> Error {
        if !blame::is_about_a_value(&error) {
            return error;
        }
        let table = self.tables.with_columns(raw.relation(), table);
        blame::change(error, txn, &raw.read(&table, Some(&mut self.rows)))
    }

    pub fn truncate(&mut self, txn: Txn, raw: RawTruncate) -> Result<()> {
        self.attend(txn)?;
        if self.current.fate == Fate::Dropped || !self.filter.keeps_action(Action::Truncate) {
            return Ok(());
        }
        let mut tables: Vec<Rc<Table>> = vec![];
        for relation in raw.relations() {
            let table = self.tables.get(relation, &self.filter.tables)?;
            tables.extend(table.filter(|table| self.format.wants(table, Action::Truncate)));
        }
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
                self.attend(txn)?;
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

    /// A long run of changes that sends nothing must not look like a dead server.
    #[inline]
    fn attend(&mut self, txn: Txn) -> Result<()> {
        if !self.client.is_due() {
            return Ok(());
        }
        if self.client.attend()? == Presence::Gone {
            self.out.discard_spooled();
            (self.is_halted, self.current.fate) = (true, Fate::Dropped);
        } else if let Some(gate) = self.gate.as_mut().filter(|_| self.current.fate == Fate::Spooled)
        {
            gate.announce_arrival(&candidate(txn, None));
        }
        Ok(())
    }
}
