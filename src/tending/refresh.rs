//! Follows `ALTER SUBSCRIPTION … REFRESH PUBLICATION`, from the publisher's side.
//!
//! A refresh makes the subscription forget each table that is not in the answer to its query, and drop
//! that table's changes from then on. So a table stays in the answer while its slot has changes to it.

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Oid, TableName};
use walgate_core::store::consumer;
use walgate_core::store::roster::{Entry, Roster};
use walgate_core::store::state::State;
use walgate_core::user_text::quoted_bytes;

use crate::gate::decisions;
use crate::past::pending;
use crate::pg::backend::strings::quote_literal;
use crate::pg::backend::{latch, report, time, worker};
use crate::pg::catalog::Catalog;
use crate::pg::peer;
use crate::pg::slot::{Slot, wal};

/// How the query starts: where either server is older than PostgreSQL 16, and otherwise.
const QUERIES: [&[u8]; 2] = [
    b"SELECT DISTINCT t.schemaname, t.tablename",
    b"SELECT DISTINCT n.nspname, c.relname, gpt.attrs",
];

pub fn asks_for_tables(query: &[u8]) -> bool {
    QUERIES.iter().any(|start| query.starts_with(start)) && peer::is_subscription()
}

/// Records what the subscription is told. Returns another query if that is more than `query` gives.
pub fn answer(catalog: Catalog, query: &[u8], columns: usize) -> Result<Option<Vec<u8>>> {
    let (slots, namesakes): (Vec<_>, Vec<_>) =
        slots_of_peer()?.into_iter().partition(|(_, roster)| names_a_publication(query, roster));
    let mut unread = usable_slots()?.filter(|it| !consumer::is_marked(it.directory())).peekable();
    if slots.is_empty() && namesakes.is_empty() && unread.peek().is_none() {
        return Ok(None);
    }
    let published = catalog.tables_listed_by(query)?;
    let note = |slot: &Slot| {
        let noted = Roster::update(slot.directory(), latch::sleep, |roster| {
            roster.note_answer(&peer::current(), &published);
            Ok(())
        });
        if matches!(noted, Err(Error::SlotDropped(_))) { Ok(()) } else { noted }
    };
    // `CREATE SUBSCRIPTION` asks too, and any slot that has not been read may turn out to be its own.
    // It is more likely another's, so a failure here must not be the subscription's.
    for error in unread.filter_map(|slot| note(&slot).err()) {
        report::log(&error.to_string(), None);
    }
    // Only a slot's next reader can tell `SET PUBLICATION` from another subscription of the same name.
    for (slot, _) in &namesakes {
        note(slot)?;
    }
    let Some((slot, _)) = slots.first() else { return Ok(None) };
    if slots.len() > 1 {
        return require_unchanged(&slots, &published).map(|()| None);
    }
    let (kept, rejoined) = Roster::update(slot.directory(), latch::sleep, |roster| {
        let now = FxHashSet::from_iter(published.iter().map(|it| it.oid));
        let rejoined = roster.tables.iter_mut().find(|it| it.may_have_gap && now.contains(&it.oid));
        if let Some(entry) = rejoined {
            entry.may_have_gap = false;
            return Ok((vec![], Some(entry.name.clone())));
        }
        let known = FxHashSet::from_iter(roster.tables.iter().map(|it| it.oid));
        if !now.is_subset(&known) {
            roster.refresh = Some((std::process::id(), time::now()));
        }
        let kept = still_needed(catalog, slot, roster, &published)?;
        roster.note_refresh([&published[..], &kept].concat(), |lsn| slot.is_pending(lsn));
        Ok((kept, None))
    })?;
    if let Some(name) = rejoined {
        return Err(refuse_rejoined(&name));
    }
    let mut listed = FxHashSet::from_iter(published.iter().map(|it| &it.name));
    let mut rows = vec![];
    for Entry { name, .. } in kept.iter().filter(|it| listed.insert(&it.name)) {
        let message = format!(
            "walgate keeps table {name} in the subscription of slot \"{}\", which has changes to it",
            slot.name()
        );
        report::log(&message, None);
        rows.push(
            [b"(", &quote_literal(&name.schema)[..], b", ", &quote_literal(&name.table), b")"]
                .concat(),
        );
    }
    let select =
        format!(" UNION ALL SELECT s::name, t::name{}", ", NULL".repeat(columns.max(2) - 2));
    let values = rows.join(&b',');
    let longer = [query, select.as_bytes(), b" FROM (VALUES ", &values, b") AS kept (s, t)"];
    Ok((!rows.is_empty()).then(|| longer.concat()))
}

fn names_a_publication(query: &[u8], roster: &Roster) -> bool {
    let mut literals = roster.publications.iter().map(|name| quote_literal(name));
    literals.any(|literal| query.windows(literal.len()).any(|it| it == literal))
}

fn usable_slots() -> Result<impl Iterator<Item = Slot>> {
    Ok(Slot::all()?.flatten().filter(|slot| {
        slot.is_logical()
            && slot.database() == worker::this_database()
            && slot.require_valid().is_ok()
    }))
}

/// The slots whose last reader was like this client. An address only decides between several, as it can change.
fn slots_of_peer() -> Result<Vec<(Slot, Roster)>> {
    let own = peer::current();
    let mut found = vec![];
    for slot in usable_slots()? {
        if let Some(roster) = Roster::read(slot.directory())?
            && let Some(peer) = &roster.peer
            && (peer.role, &peer.application_name) == (own.role, &own.application_name)
        {
            found.push((slot, roster));
        }
    }
    let is_same = |(_, roster): &(Slot, Roster)| roster.peer.as_ref() == Some(&own);
    // A subscription on another host may have the name, and a slot that walgate does not serve.
    let is_elsewhere = |it: &(Slot, Roster)| !is_same(it) && it.0.reader().is_some();
    found.retain(|it| !is_elsewhere(it));
    if found.iter().any(is_same) {
        found.retain(is_same);
    }
    Ok(found)
}

/// The subscription's tables that the slot has changes to, unless they are published under the same name.
fn still_needed(
    catalog: Catalog,
    slot: &Slot,
    roster: &Roster,
    published: &[Entry],
) -> Result<Vec<Entry>> {
    let now = FxHashSet::from_iter(published.iter().map(|it| (it.oid, &it.name)));
    let gone = roster.tables.iter().filter(|it| !now.contains(&(it.oid, &it.name)));
    let end = wal::end();
    let gone =
        FxHashMap::<Oid, Lsn>::from_iter(gone.map(|it| (it.oid, it.gone_since.unwrap_or(end))));
    if gone.is_empty() {
        return Ok(vec![]);
    }
    let is_unpublished =
        |oid| catalog.class(oid).is_some() && published.iter().all(|it| it.oid != oid);
    let state = State::read(slot.directory())?;
    let [_, skipped] = decisions::in_force(&state, slot.restart_lsn(), slot.catalog_xmin());
    let changed = pending::changed_tables(catalog, slot, &skipped)?.into_iter();
    let needed = changed.filter_map(|(oid, name, first)| {
        let since = *gone.get(&oid)?;
        let is_needed = first < since && !now.contains(&(oid, &name));
        is_needed.then(|| Entry {
            oid,
            name,
            may_have_gap: is_unpublished(oid),
            gone_since: Some(since),
        })
    });
    Ok(needed.collect())
}

/// With several slots to choose from, only a refresh that tells none of them anything new can be followed.
/// Slots with no options are left as pgoutput would serve them.
fn require_unchanged(slots: &[(Slot, Roster)], published: &[Entry]) -> Result<()> {
    let oids = |tables: &[Entry]| FxHashSet::from_iter(tables.iter().map(|it| it.oid));
    let is_plain = |slot: &Slot| {
        State::read(slot.directory()).is_ok_and(|state| !state.configured && !state.paused)
            && slot.declared().is_ok_and(|declared| declared.options.is_empty())
    };
    if slots.iter().all(|(slot, roster)| oids(&roster.tables) == oids(published) || is_plain(slot))
    {
        return Ok(());
    }
    let names = Vec::from_iter(slots.iter().map(|(slot, _)| format!("\"{}\"", slot.name())));
    Err(Error::refusal(
        "55000",
        format!(
            "walgate cannot tell which of the slots {} belongs to subscription {}",
            names.join(", "),
            quoted_bytes(&peer::current().application_name)
        ),
        "Give the subscription an application_name of its own with ALTER SUBSCRIPTION ... CONNECTION, \
         and refresh once it has reconnected. Or drop the slots that are no longer used.",
    ))
}

fn refuse_rejoined(name: &TableName) -> Error {
    Error::refusal(
        "55000",
        format!(
            "table {name} is published again, but the subscription has kept it meanwhile and would not copy it"
        ),
        "If it was written while it was not published, wait until the subscriber has its earlier changes, \
         and there empty it and delete its row in pg_subscription_rel. In either case, then refresh again.",
    )
}
