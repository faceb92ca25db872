//! Puts a table's rows into a slot's stream, a part at a time.

use std::time::{Duration, Instant};

use walgate_core::error::{Error, Result};
use walgate_core::filter::Filter;
use walgate_core::model::{Lsn, Oid};
use walgate_core::note::Note;
use walgate_core::options::{FormatName, Options, Setting};
use walgate_core::schema::TableSchema;
use walgate_core::store::backfill::{self, Draft, Header, PartKind, ProgressFile};

use super::progress::{Leaf, Progress};
use super::round::Round;
use super::source;
use crate::pg::backend::{latch, note, report, transaction};
use crate::pg::call::Procedure;
use crate::pg::catalog::Catalog;
use crate::pg::datum::heap::Heap;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::{Slot, wal};

/// It pauses while the slot has this much in parts that its client has not confirmed.
const MOST_WAITING_BYTES: u64 = 1 << 30;

/// After so many rounds that only chase rows, it locks them.
const ROUNDS_BEFORE_LOCKING: u32 = 5;

const NAP: Duration = Duration::from_millis(20);
const NOTICE_INTERVAL: Duration = Duration::from_secs(5);

/// A part whose logical message has been written. Its file is finished once that has committed.
struct OpenPart {
    draft: Draft,
    lsn: Lsn,
    kind: PartKind,
    /// Positions in [`Progress::leaves`].
    leaves: std::ops::Range<usize>,
}

struct Backfill<'a> {
    slot: &'a Slot,
    table: Oid,
    file: ProgressFile,
    /// `None` before the start.
    progress: Option<Progress>,
    rounds_of_chasing: u32,
    /// By the reader that was running at the call, or else by the stored options.
    reading: Reading,
}

/// What a reader's filter means for a backfill.
#[derive(Clone, Copy)]
struct Reading {
    may_hide_versions: bool,
    has_whole_rows: bool,
}

impl Reading {
    fn of(filter: &Filter) -> Self {
        Self { may_hide_versions: filter.may_hide_versions(), has_whole_rows: filter.whole_rows }
    }

    /// With the replica identity that the consumer sees.
    fn shown(self, schema: &TableSchema) -> TableSchema {
        if self.has_whole_rows { schema.clone().with_full_identity() } else { schema.clone() }
    }
}

pub fn backfill(procedure: &mut Procedure, slot: &Slot, table: Oid) -> Result<()> {
    let (name, reading) =
        procedure.transaction(|catalog| require_sendable(catalog, slot, table))?;
    let file = ProgressFile::open(slot.directory(), table)?;
    let mut backfill =
        Backfill { slot, table, progress: file.read()?, file, rounds_of_chasing: 0, reading };
    let mut noticed = Instant::now();
    loop {
        let now = slot.refreshed()?;
        now.require_valid()?;
        let has_room = backfill::prune(slot.directory(), now.restart_lsn(), now.confirmed_lsn())?
            < MOST_WAITING_BYTES;
        let (is_done, has_advanced) = backfill.step(procedure, has_room)?;
        let (rows, percent) =
            backfill.progress.as_ref().map_or((0, 0), |it| (it.rows_sent, it.percent()));
        if is_done {
            report::notice(&format!("walgate has backfilled table {name}: {rows} rows"), None);
            return Ok(());
        } else if noticed.elapsed() >= NOTICE_INTERVAL {
            noticed = Instant::now();
            let wait = match (has_room, has_advanced) {
                (false, _) => Some("It is waiting for the slot's client to catch up."),
                (_, false) => {
                    Some("It is waiting for open transactions that have written some of the rows.")
                }
                _ => None,
            };
            report::notice(
                &format!("walgate is backfilling table {name}: {rows} rows, {percent}% done"),
                wait,
            );
        }
        if !has_advanced {
            latch::sleep(NAP);
        }
    }
}

impl Backfill<'_> {
    /// Writes at most one part. Returns whether that was the end, and whether it got any further.
    fn step(&mut self, procedure: &mut Procedure, has_room: bool) -> Result<(bool, bool)> {
        let mut round = Round::new();
        let mut listed = vec![];
        let (part, end) = procedure.transaction(|catalog| {
            let part = self.prepare(catalog, has_room.then_some(&mut round), &mut listed)?;
            // From before the commit, so that no update of a row that this round sends is followed.
            Ok((part, wal::next_record()))
        })?;
        let Some(progress) = &mut self.progress else { return Ok((false, false)) };
        procedure.transaction(|catalog| round.check(catalog, &progress.leaves))?;
        wal::flush();
        let kind = part.as_ref().map(|part| part.kind);
        if let Some(OpenPart { draft, lsn, kind, leaves }) = part {
            match kind {
                PartKind::Start => (progress.run, progress.followed) = (lsn, lsn),
                // A second end would make a consumer delete every row, so a crash here loses the first.
                PartKind::End => self.file.write(None::<&Progress>)?,
                _ => {}
            }
            let oids = progress.leaves[leaves.clone()].iter().map(|leaf| leaf.oid).collect();
            let header = Header {
                kind,
                run: progress.run,
                number: progress.number,
                table: self.table,
                leaves: oids,
                relies_on_changes: !progress.stands_alone,
            };
            draft.finish(&header, round.tuples(&progress.leaves))?;
            progress.number += 1;
            if matches!(kind, PartKind::Start | PartKind::Join) {
                procedure.transaction(|catalog| {
                    progress.leaves[leaves].iter_mut().try_for_each(|leaf| measure(catalog, leaf))
                })?;
            }
        }
        if kind == Some(PartKind::End) {
            return Ok((true, true));
        }
        let has_advanced =
            kind.is_some() || !round.settled.is_empty() || listed != progress.listed();
        // A newer row version may have reused a TID since this round examined it.
        let found = progress.follow(end, &listed)?;
        round.settled.retain(|&(leaf, tid)| !found.contains(&(progress.leaves[leaf].oid, tid)));
        for (leaf, tid) in
            round.settled.into_iter().chain(round.rows.iter().map(|row| (row.leaf, row.tid)))
        {
            progress.leaves[leaf].unsent.remove(&tid);
        }
        progress.rows_sent += round.rows.len() as u64;
        if kind.is_some() {
            self.file.write(Some(progress))?;
        }
        Ok((false, has_advanced))
    }

    /// Decides on the next part, and writes its logical message. Without a `round`, no rows may be read.
    fn prepare(
        &mut self,
        catalog: Catalog,
        round: Option<&mut Round>,
        listed: &mut Vec<u32>,
    ) -> Result<Option<OpenPart>> {
        let mut found = source::leaves(catalog, self.table)?;
        found.iter().try_for_each(|(_, schema)| require_key(&self.reading.shown(schema)))?;
        let in_force = self.slot.refreshed()?.options_for(&[])?;
        let options: Vec<_> = in_force.settings().filter(|it| !it.is_for_gate()).cloned().collect();
        let plain =
            Options::parse(options.iter().filter(|it| !it.pins_columns()), &ServerLiterals)?;
        let follows_all = self.reading.may_hide_versions || plain.filter.may_hide_versions();
        let fits = |leaf: &mut Leaf| {
            let at = found.iter().position(|(oid, _)| *oid == leaf.oid);
            at.is_some_and(|at| leaf.still_fits(found.swap_remove(at).1))
        };
        if let Some(progress) = &mut self.progress
            && !(progress.options == options
                && (progress.follows_all || !follows_all)
                && progress.leaves.iter_mut().all(fits)
                && progress.can_follow()?)
        {
            report::notice(
                "the backfill starts again: the table or the options have been altered, or the WAL since its last part is gone",
                None,
            );
            self.progress = None;
            return Ok(None);
        }
        let is_start = self.progress.is_none();
        let progress = self.progress.get_or_insert(Progress {
            run: Lsn(0),
            number: 0,
            leaves: vec![],
            followed: Lsn(0),
            rows_sent: 0,
            options,
            follows_all,
            stands_alone: true,
            movers: Default::default(),
        });
        let known = progress.leaves.len();
        progress.leaves.extend(found.iter().map(|(_, schema)| Leaf::new(schema)));
        *listed = progress.listed();
        let all = progress.leaves.len();
        let (kind, leaves) = match round {
            _ if is_start => (PartKind::Start, 0..all),
            _ if known < all => (PartKind::Join, known..all),
            _ if progress.leaves.iter().all(Leaf::is_done) => (PartKind::End, 0..all),
            Some(round) => {
                read(catalog, progress, round, &mut self.rounds_of_chasing, listed)?;
                if round.rows.is_empty() {
                    return Ok(None);
                }
                (PartKind::Rows, 0..0)
            }
            None => return Ok(None),
        };
        if kind == PartKind::End && !progress.leaves.iter_mut().all(|leaf| lock(catalog, leaf)) {
            return Ok(None);
        }
        let lsn = note::write(&Note::Backfill);
        Ok(Some(OpenPart { draft: Draft::create(self.slot.directory(), lsn)?, lsn, kind, leaves }))
    }
}

/// Returns whether the leaf, now that it is locked, still fits.
fn lock(catalog: Catalog, leaf: &mut Leaf) -> bool {
    catalog.lock_for_reading(leaf.oid);
    catalog.streamed_schema(leaf.oid).is_some_and(|schema| leaf.still_fits(schema))
}

fn measure(catalog: Catalog, leaf: &mut Leaf) -> Result<()> {
    leaf.first_later_xid = transaction::next_xid();
    if lock(catalog, leaf) {
        leaf.blocks = Heap::open(catalog, leaf.oid)?.blocks();
    }
    Ok(())
}

fn read(
    catalog: Catalog,
    progress: &mut Progress,
    round: &mut Round,
    rounds_of_chasing: &mut u32,
    listed: &[u32],
) -> Result<()> {
    *rounds_of_chasing +=
        u32::from(progress.leaves.iter().all(|leaf| leaf.next_block >= leaf.blocks));
    let locks = *rounds_of_chasing > ROUNDS_BEFORE_LOCKING && rounds_of_chasing.is_multiple_of(2);
    if locks {
        // The version that this transaction's snapshot shows is then among the unsent ones.
        let end = wal::next_record();
        wal::flush();
        progress.follow(end, listed)?;
    }
    for (position, leaf) in
        progress.leaves.iter_mut().enumerate().filter(|(_, leaf)| !leaf.is_done())
    {
        if !round.is_full() && lock(catalog, leaf) {
            let heap = &mut Heap::open(catalog, leaf.oid)?;
            if locks {
                round.lock_one(heap, position, leaf)?
            } else {
                round.read(heap, position, leaf)?
            }
        }
    }
    Ok(())
}

fn refusal(schema: &TableSchema, reason: &str, hint: &str) -> Error {
    Error::Inexact {
        message: format!("cannot backfill table {}: {reason}", schema.name),
        detail: None,
        hint: hint.into(),
    }
}

/// Under a deferrable key, two rows can have one key for a moment, and an upsert would lose one.
fn require_key(schema: &TableSchema) -> Result<()> {
    let is_deferrable = schema.replica_identity == b'f'
        && schema.primary_key.as_ref().is_none_or(|key| key.is_deferrable);
    match schema.identity_key.is_empty() || is_deferrable {
        true => Err(refusal(
            schema,
            "its changes have no key",
            "Give it a primary key that is not deferrable or a replica identity index, or load it with walgate.snapshot.",
        )),
        false => Ok(()),
    }
}

/// Goes by the stored options and, while there is a reader, by its own. Returns the table's name, and
/// what that filter means.
fn require_sendable(catalog: Catalog, slot: &Slot, table: Oid) -> Result<(String, Reading)> {
    slot.require_this_database()?;
    let leaves = source::leaves(catalog, table)?;
    let schema = catalog.streamed_schema(table).ok_or(Error::NoSuchTable(table))?;
    let in_force = match slot.sent_lsn()? {
        Some(_) => slot.options_in_force()?,
        // A client that comes later can choose the format, unless one is stored.
        None => {
            slot.options_for(&[Setting { name: "format".into(), value: Some("json".into()) }])?
        }
    };
    if in_force.has_keep() {
        return Err(Error::KeptSlot(slot.name().into()));
    }
    let settings = in_force.settings();
    let (format, options) = Options::for_stream(settings.clone(), &slot.plugin(), &ServerLiterals)?;
    let check_options = "Change the slot's options, and have its reader reconnect.";
    let refuse = |reason: &str| Err(refusal(&schema, reason, check_options));
    if format != FormatName::Json {
        return refuse(&format!("the slot's format is {}, not json", format.as_str()));
    } else if !options.filter.origins.keeps_id(0, |_| Default::default()) {
        return refuse("the slot drops local transactions");
    } else if options.filter.tables.partition_root && schema.is_partition {
        return Err(refusal(
            &schema,
            "its rows go by its top-level table's name",
            "Backfill that table.",
        ));
    }
    let reading = Reading::of(&options.filter);
    let goes_by_root = options.filter.tables.partition_root;
    let (mut stage, at) = source::stage(catalog, slot, settings, options.filter)?;
    let mut is_sent = leaves.is_empty();
    for (leaf, stored) in &leaves {
        let stored = &reading.shown(stored);
        require_key(stored)?;
        let Some(verdict) = stage.judge(catalog, *leaf, at)? else { continue };
        let key =
            Vec::from_iter(stored.identity_key.iter().map(|&at| &stored.columns[at].name[..]));
        if verdict.left_out.iter().any(|name| key.contains(&&name[..])) {
            return refuse("the slot leaves out a column of its key");
        } else if goes_by_root && !catalog.decide_partition(*leaf, &key) {
            let hint = "Give the top-level table a primary key, or turn partition-root off.";
            return Err(refusal(&schema, "two of its partitions can have the same key", hint));
        }
        is_sent = true;
    }
    if is_sent { Ok((schema.name.to_string(), reading)) } else { refuse("the slot leaves it out") }
}
