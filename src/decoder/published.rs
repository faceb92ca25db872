//! Gathers the tables and migrations of a pgoutput stream's transactions, and has each checked before it is sent.

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::limits::Lineage;
use walgate_core::model::Oid;
use walgate_core::options::Options;
use walgate_core::store::directory::SlotDirectory;

use super::migrations::{self, Unsent};
use super::watch::Watch;
use crate::gate::Gate;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::publications::Publications;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::historic;

/// The publications of a stream in format `pgoutput`.
pub struct Published {
    pub publications: Publications,
    watch: Option<Watch>,
    /// The table of the last row.
    last: Oid,
    /// The tables of the current transaction that are checked once it has passed the gate.
    written: FxHashMap<Oid, Lineage>,
    /// What the current transaction's DDL has done that a subscriber would not get.
    migration: Vec<Unsent>,
    /// The tables of the current transaction whose unsent rows have been checked.
    unsent: FxHashSet<Oid>,
}

impl Published {
    /// `has_options` says that the slot has stored or declared ones.
    pub fn open(
        (context, catalog): (Context, Catalog),
        directory: &SlotDirectory,
        options: &Options,
        has_options: bool,
    ) -> Result<Self> {
        let names = options.pgoutput.iter().find(|(name, _)| *name == "publication_names");
        let publications = Publications::parse(names.map_or("", |(_, value)| value));
        let watch =
            Watch::open((context, catalog), directory, options, &publications, has_options)?;
        Ok(Self {
            publications,
            watch,
            last: 0,
            written: FxHashMap::default(),
            migration: vec![],
            unsent: FxHashSet::default(),
        })
    }

    /// For the start of a transaction or a streamed block.
    #[inline]
    pub fn start(&mut self) {
        if self.watch.is_some() {
            self.last = 0;
            self.written.clear();
            self.unsent.clear();
            self.migration.clear();
        }
    }

    /// Whether a transaction must wait in the spool until its tables are checked. Debezium passes each row
    /// on at once, so an error after it would come too late.
    #[inline]
    pub fn withholds(&self, gate: Option<&Gate>) -> bool {
        self.watch.as_ref().is_some_and(|it| {
            it.is_debezium()
                && (it.has_options() || gate.is_some_and(|gate| !gate.allows_streaming()))
        })
    }

    /// For a row that has been written. An error here keeps its transaction from being committed.
    #[inline]
    pub fn note_row(
        &mut self,
        (context, txn): (Context, Txn),
        gate: Option<&Gate>,
        lineage: &Lineage,
        is_spooled: bool,
    ) -> Result<()> {
        let (Some(watch), Some(table)) = (&mut self.watch, lineage.first()) else { return Ok(()) };
        if std::mem::replace(&mut self.last, table.oid) == table.oid {
            Ok(())
        } else if !watch.is_debezium() && !is_spooled {
            watch.check((context, txn), gate, &self.publications, lineage)
        } else {
            self.written.entry(table.oid).or_insert_with(|| lineage.clone());
            Ok(())
        }
    }

    /// Whether [`Self::note_unsent_row`] must see every such row.
    pub fn checks_unsent_rows(&self) -> bool {
        self.watch.as_ref().is_some_and(Watch::has_left_publications)
    }

    /// For a row that the publications leave out.
    #[inline]
    pub fn note_unsent_row(
        &mut self,
        (context, txn): (Context, Txn),
        gate: Option<&Gate>,
        lineage: &Lineage,
    ) -> Result<()> {
        let (Some(watch), Some(table)) = (&mut self.watch, lineage.first()) else { return Ok(()) };
        if !watch.has_left_publications() || !self.unsent.insert(table.oid) {
            return Ok(());
        }
        watch.check_unsent((context, txn), gate, &self.publications, table)
    }

    /// For a `TRUNCATE` that has been given to pgoutput, which leaves out the tables that are not published.
    pub fn note_truncate<'a>(
        &mut self,
        (context, txn): (Context, Txn),
        gate: Option<&Gate>,
        tables: impl Iterator<Item = &'a Lineage>,
        (is_written, is_spooled): (bool, bool),
    ) -> Result<()> {
        for lineage in tables.filter(|it| !it.is_empty()) {
            let is_sent =
                |catalog: Catalog| self.publications.send_as(catalog, None, lineage[0].oid);
            if self.watch.is_some()
                && is_written
                && historic::with_catalog(context, is_sent).is_some()
            {
                self.note_row((context, txn), gate, lineage, is_spooled)?;
            } else {
                self.note_unsent_row((context, txn), gate, lineage)?;
            }
        }
        Ok(())
    }

    /// For the end of a transaction that has DDL. Returns whether a subscriber would miss some of its effect,
    /// for which [`Self::close`] then stops the stream. `attend` keeps the client waiting.
    pub fn note_ddl(
        &mut self,
        (context, txn): (Context, Txn),
        attend: impl FnMut() -> Result<()>,
    ) -> Result<bool> {
        let Some(watch) = self.watch.as_mut().filter(|it| !it.is_debezium()) else {
            return Ok(false);
        };
        watch.settle((context, txn), &self.publications)?;
        // The catalog rows of a prepared transaction that has since been rolled back may be gone.
        if watch.is_guarded()? && !txn.has_aborted() {
            self.migration = migrations::find((context, txn), &self.publications, attend)?;
            self.migration.extend(watch.follow_lapses((context, txn), &self.publications)?);
        }
        Ok(!self.migration.is_empty())
    }

    /// For a transaction that has passed the gate, before the rest of it is sent.
    #[inline]
    pub fn close(&mut self, (context, txn): (Context, Txn), gate: Option<&Gate>) -> Result<()> {
        let Some(watch) = &mut self.watch else { return Ok(()) };
        if !self.written.is_empty() && watch.may_refuse((context, txn)) {
            for lineage in std::mem::take(&mut self.written).values() {
                watch.check((context, txn), gate, &self.publications, lineage)?;
            }
        }
        if !self.migration.is_empty() {
            watch.check_migration((context, txn), gate, std::mem::take(&mut self.migration))?;
        }
        watch.note_passed(txn.xid(), self.last != 0);
        Ok(())
    }
}
