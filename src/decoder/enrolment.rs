//! What a stream itself can tell of the tables that its subscription has.

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::{Lsn, TableName};
use walgate_core::schema::TableKind;
use walgate_core::store::consumer;
use walgate_core::store::creation::Creation;
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::roster::{Entry, Roster};

use crate::pg::backend::{latch, worker};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::publications::Publications;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::stages::{self, Stage};
use crate::pg::peer;
use crate::pg::slot::wal;
use crate::pg::xlog::cluster;

/// Lets the subscription's refreshes find the slot, and returns whether they will be seen. If none has
/// been, it is taken to have the published tables.
pub fn enrol(
    (context, catalog): (Context, Catalog),
    directory: &SlotDirectory,
    publications: &Publications,
) -> Result<bool> {
    // A refresh has a connection of its own, which has only the libraries that the server preloads.
    let peer = worker::has_launcher().then(peer::current);
    // A refresh names the client's own publications, even if a stored option overrides them.
    let given = context.options();
    let asked = given.iter().find(|setting| setting.name == "publication_names");
    let asked = Publications::parse(asked.and_then(|it| it.value.as_deref()).unwrap_or(""));
    Roster::update(directory, latch::sleep, |roster| {
        roster.left.retain(|&(_, until)| until >= context.restart_lsn());
        let is_first = roster.publications.is_empty() && roster.peer.is_none();
        roster.has_gap |= is_first && has_gap(context, directory);
        let added = asked.0.iter().filter(|name| !roster.publications.contains(name));
        let added = Publications(added.cloned().collect());
        let are_new = roster.note_publications(&asked.0, wal::end());
        let has_answer = are_new || roster.peer.is_none();
        match peer.as_ref().filter(|_| has_answer).and_then(|it| roster.take_answer(it)) {
            Some(told) => (roster.tables, roster.is_assumed) = (told, false),
            None if is_first => {
                roster.tables = publications.tables(catalog)?;
                roster.is_assumed = cluster::timeline() > 1;
            }
            // Adding a publication to a subscription refreshes it.
            None if peer.is_none() && !added.0.is_empty() => roster.add(added.tables(catalog)?),
            None => {}
        }
        roster.peer = peer;
        Ok(roster.peer.is_some())
    })
}

/// Whether a subscription that comes to a promoted server has applied less than a slot that was made anew starts
/// at, or more than the server had when it was promoted.
fn has_gap(context: Context, directory: &SlotDirectory) -> bool {
    let start = peer::requested_start().filter(|_| !consumer::is_marked(directory));
    let Some(start) = start.filter(|_| cluster::timeline() > 1) else { return false };
    let is_beyond = |&(_, promotion): &(u32, Lsn)| start > promotion && !wal::is_standby();
    (Creation::AfterPromotion.is_marked(directory) && start < context.confirmed_lsn())
        || cluster::timelines().first().is_some_and(is_beyond)
}

/// After a failover nothing says what the subscription was told. So it is taken to lack the tables that were
/// published after the first transaction that this server decodes for it.
pub fn settle(
    (context, txn): (Context, Txn),
    directory: &SlotDirectory,
    publications: &Publications,
) -> Result<()> {
    let tables = stages::at(context, &txn.xids(), Stage::Before, |staged| {
        published(staged.catalog, publications)
    });
    Roster::update(directory, latch::sleep, |roster| {
        if std::mem::take(&mut roster.is_assumed) {
            roster.tables = tables;
        }
        Ok(())
    })
}

/// For a refresh that was not seen, but came after the change that is being decoded.
pub fn add_published(
    present: &Snapshot,
    directory: &SlotDirectory,
    publications: &Publications,
) -> Result<()> {
    let catalog = present.catalog;
    let tables = published(catalog, publications);
    Roster::update(directory, latch::sleep, |roster| {
        roster.tables.retain(|it| publications.send_as(catalog, Some(present), it.oid).is_some());
        roster.add(tables);
        Ok(())
    })
}

/// By the decoded catalog, which no query can read.
fn published(catalog: Catalog, publications: &Publications) -> Vec<Entry> {
    let has_rows =
        |oid| catalog.class(oid).and_then(|it| it.table_kind()) == Some(TableKind::Ordinary);
    let tables = catalog.tables().into_iter().map(|(oid, _)| oid).filter(|&oid| has_rows(oid));
    let sent =
        BTreeSet::from_iter(tables.filter_map(|oid| publications.send_as(catalog, None, oid)));
    let entry = |oid, name: TableName| Entry { oid, name, may_have_gap: false, gone_since: None };
    sent.into_iter().filter_map(|oid| Some(entry(oid, catalog.table_name(oid)?))).collect()
}
