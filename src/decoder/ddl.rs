//! What a transaction does to the catalog: its schema records, the drops that a limit counts, and what a
//! subscription would miss.

use walgate_core::error::{Error, Result};
use walgate_core::limits::Limit;

use super::flow::Flow;
use crate::format::SchemaChange;
use crate::gate::messages;
use crate::output::Presence;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::stages::{self, Stage};
use crate::rows::{Position, RowStage};

impl Flow {
    /// For a transaction whose origin is kept.
    pub fn send_schema_changes(
        &mut self,
        context: Context,
        txn: Txn,
        changes: &[SchemaChange],
    ) -> Result<()> {
        for change in changes {
            if self.begin(context, txn)? {
                if self.has_newer_masks() {
                    return Err(messages::masked_meanwhile(txn.xid()));
                }
                self.writer.schema(self.route(context), change)?;
            }
        }
        Ok(())
    }

    /// For the end of a transaction that has DDL, and whose origin is kept. One with a drop comes to
    /// the gate even if it has nothing to send.
    pub fn count_drops(
        &mut self,
        context: Context,
        txn: Txn,
        stage: &mut RowStage,
        at: Position,
    ) -> Result<()> {
        let is_wanted = match &mut self.gate {
            Some(gate) => self.state.is_spooled() || gate.may_have(context, Limit::Drops)?,
            None => false,
        };
        if !is_wanted {
            return Ok(());
        }
        let (xids, mut drops) = (txn.xids(), vec![]);
        stages::at(context, &xids, Stage::Before, |staged| -> Result<()> {
            let publications = self.published.as_ref().map(|it| &it.publications);
            for lineage in crate::gate::drops::of(context, txn, staged, publications) {
                drops.extend(stage.judge(staged.catalog, lineage[0].oid, at)?.map(|_| lineage));
            }
            Ok(())
        })?;
        if !drops.is_empty() && self.admit(context, txn)? {
            self.open_tally(context)?;
            drops.iter().for_each(|lineage| self.tally.add(lineage, Limit::Drops, 1));
        }
        Ok(())
    }

    /// For the end of a transaction that has DDL, and whose origin is kept. A subscription's stream stops at
    /// one that would make the servers differ, once that has passed the gate.
    pub fn check_migration(&mut self, context: Context, txn: Txn, is_streamed: bool) -> Result<()> {
        let client = &mut self.writer.client;
        let attend = || match client.is_due() && client.attend(context)? == Presence::Gone {
            true => Err(Error::ClientGone),
            false => Ok(()),
        };
        let Some(published) = &mut self.published else { return Ok(()) };
        if published.note_ddl((context, txn), attend)?
            && (is_streamed || self.admit(context, txn)? && !self.state.is_spooled())
        {
            self.check_tables(context, txn)?;
        }
        Ok(())
    }
}
