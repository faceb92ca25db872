//! Where a period starts: at a slot's first pending transaction or, with no slot, as far back as it needs
//! in all the WAL that the server can reach.

use std::collections::BTreeSet;

use roaring::RoaringBitmap;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Timestamp, Xid, oldest, precedes};
use walgate_core::wal::record::{Outcome, Record};

use super::period::{Now, Period};
use super::scope::Scope;
use crate::pg::backend::transaction::{self, is_assigned};
use crate::pg::backend::{report, time};
use crate::pg::slot::{Slot, settings};
use crate::pg::xlog::cluster;
use crate::wal::Wal;

const HOUR_MICROS: i64 = 3_600_000_000;

#[derive(Clone, Copy)]
pub enum Since {
    /// The commits after this, or an error.
    Moment(Timestamp),
    /// Those of the last hour, or as much of that as the WAL has.
    Default,
}

/// Some transactions' subtransactions, and the first and the last of their commits.
pub struct Subjects {
    pub writers: RoaringBitmap,
    pub first: Lsn,
    pub last: Lsn,
}

impl<'a> Period<'a> {
    pub fn since(mut now: Now<'a>, scope: Scope, since: Since) -> Result<Self> {
        let moment = match since {
            Since::Moment(moment) => moment,
            Since::Default => Timestamp(time::now().0 - HOUR_MICROS),
        };
        let found = now.wal.reach_for(|wal| wal.first_commit_after(moment))?;
        let writer = found.map_or(Ok(None), |first| now.wal.oldest_ended(first))?;
        let writer = oldest(writer.into_iter().chain(transaction::own_xid()));
        let start = found.map_or(Ok(None), |first| reach_start(&mut now.wal, writer, first))?;
        let (mut first, start) = match (found.zip(start), since) {
            (Some(found), _) => found,
            (None, Since::Default) => what_there_is(&now.wal, &scope, found)?,
            (None, Since::Moment(_)) if found.is_none() => {
                return Err(out_of_reach(&now.wal, &scope, "the WAL does not reach back so far")?);
            }
            (None, Since::Moment(_)) => {
                let reason = "a transaction that was open then began before the WAL does";
                return Err(out_of_reach(&now.wal, &scope, reason)?);
            }
        };
        if let (Since::Default, false) = (since, cluster::is_minimal())
            && let Some(until) = now.wal.minimal_until(first)?
        {
            let message = "this starts where wal_level was last raised from minimal, as it is after pg_upgrade";
            report::notice(message, None);
            first = until;
        }
        Self::without_slot(now, scope, first, start)
    }

    /// The period of these transactions, which are pending on the slot if there is one.
    pub fn of_transactions(
        mut now: Now<'a>,
        slot: Option<&Slot>,
        xids: &BTreeSet<Xid>,
    ) -> Result<(Self, Subjects)> {
        let scope = Scope::Transactions(xids.clone());
        let is_running = |xid: Xid| {
            transaction::is_current(xid) || (is_assigned(xid) && !now.snapshot.has_ended(xid))
        };
        if let Some(xid) = xids.iter().find(|&&xid| is_running(xid)) {
            return Err(Error::Inexact {
                message: format!("cannot undo transaction {xid}: it has not committed"),
                detail: None,
                hint: "Roll it back instead: with ROLLBACK PREPARED, if it is prepared.".into(),
            });
        }
        let assigned = RoaringBitmap::from_iter(xids.iter().filter(|&&xid| is_assigned(xid)));
        if let Some(slot) = slot {
            let found = find(&now.wal, slot.confirmed_lsn(), Some(slot), assigned)?;
            if let Some(&xid) = xids.iter().find(|&&xid| !found.writers.contains(xid)) {
                return Err(Error::NotPending { slot: slot.name().into(), xid });
            }
            return Ok((Self::new(now, scope, found.first, slot.restart_lsn())?, found));
        }
        if let Some(&xid) = xids.iter().find(|&&xid| !assigned.contains(xid)) {
            return Err(no_such_commit(xid));
        }
        // What another transaction did before these began has no bearing on their rows.
        let end = now.wal.end;
        let Some(start) = reach_start(&mut now.wal, oldest(&assigned), end)? else {
            return Err(out_of_reach(
                &now.wal,
                &scope,
                "the WAL does not reach back to its start",
            )?);
        };
        let found = find(&now.wal, start, None, assigned)?;
        if let Some(&xid) = xids.iter().find(|&&xid| !found.writers.contains(xid)) {
            return Err(no_such_commit(xid));
        }
        Ok((Self::without_slot(now, scope, found.first, start)?, found))
    }

    fn without_slot(now: Now<'a>, scope: Scope, first_commit: Lsn, start: Lsn) -> Result<Self> {
        let wal = &now.wal;
        if wal.minimal_until(first_commit)?.is_some() {
            let detail = "At that level the server does not log every row.".into();
            let hint = "Only what has committed since it was last raised can be read.".into();
            let reason = "wal_level has been minimal since then";
            return Err(scope.refuse_with_hint(reason, Some(detail), hint));
        }
        wal.save(wal.redo_before(start)?.unwrap_or(wal.oldest).max(wal.oldest), kept_from()?)?;
        Self::new(now, scope, first_commit, start)
    }
}

/// Reaches back to a position before `end`, and before every record of the transactions from `xid` on. If it
/// can, it goes on to the checkpoint before that, whose page images have their old rows.
fn reach_start(wal: &mut Wal, xid: Option<Xid>, end: Lsn) -> Result<Option<Lsn>> {
    let Some(xid) = xid else { return Ok(Some(end)) };
    let start = wal.reach_for(|wal| {
        Ok(wal.start_of(xid, wal.oldest..end)?.or(wal.is_whole().then_some(wal.oldest)))
    })?;
    if let Some(start) = start {
        wal.reach_for(|wal| Ok(wal.redo_before(start)?.filter(|&redo| redo >= wal.oldest)))?;
    }
    Ok(start)
}

fn find(wal: &Wal, floor: Lsn, slot: Option<&Slot>, xids: RoaringBitmap) -> Result<Subjects> {
    let mut found = Subjects { writers: RoaringBitmap::new(), first: wal.end, last: Lsn(0) };
    wal.for_each_ending(floor, xids, |lsn, ending, rest| {
        if ending.outcome == Outcome::Commit
            && rest.remove(ending.xid)
            && slot.is_none_or(|slot| [0, slot.database()].contains(&ending.database))
        {
            found.writers.extend(ending.xids());
            found.first = found.first.min(lsn);
            found.last = found.last.max(lsn);
        }
        Ok(())
    })?;
    Ok(found)
}

/// The first commit and the start of a period that has no transaction of which the WAL has only a part.
/// A list of transactions is of use even so, and it keeps those.
fn what_there_is(wal: &Wal, scope: &Scope, asked: Option<Lsn>) -> Result<(Lsn, Lsn)> {
    let Some((redo, mut time)) = wal.first_checkpoint()? else {
        return Err(out_of_reach(wal, scope, "the WAL has no checkpoint")?);
    };
    let mut first = asked.unwrap_or(redo).max(redo);
    let known = wal.first_known_xid(redo)?;
    let is_cut = |xid: Xid| known.is_none_or(|known| precedes(xid, known));
    let mut cut = vec![];
    let mut scan = wal.scan(first..wal.end);
    while scan.next_chunk(|chunk| chunk.ended.iter().any(|(a, b)| is_cut(a) || is_cut(b)))? {
        while let Some(it) = scan.read()? {
            if let Record::End(ending) = it.record
                && ending.outcome == Outcome::Commit
                && is_cut(ending.xid)
            {
                cut.push(ending.xid);
                if !matches!(scope, Scope::Everything) {
                    (first, time) = (it.end, ending.time);
                }
            }
        }
    }
    let (detail, hint) = how_far(wal, Some(time));
    report::notice(&format!("the WAL covers less than the last hour. {detail}"), Some(&hint));
    if let (Scope::Everything, Some(last)) = (scope, cut.last()) {
        let count = cut.len();
        let message = format!(
            "{count} transactions, of which the last is {last}, may have begun before the WAL does"
        );
        report::notice(&message, Some("Their counts may be too low."));
    }
    Ok((first, redo))
}

/// Where the WAL starts that some slot has promised to keep.
fn kept_from() -> Result<Option<Lsn>> {
    let keeps = |slot: &Slot| {
        slot.require_valid().is_ok()
            && (slot.is_physical() || slot.options_for(&[]).is_ok_and(|it| it.has_keep()))
    };
    Ok(Slot::all()?.flatten().filter(keeps).map(|slot| slot.restart_lsn()).min())
}

fn no_such_commit(xid: Xid) -> Error {
    Error::Inexact {
        message: format!("cannot undo transaction {xid}: the WAL has no commit of it"),
        detail: Some("It has rolled back, has not begun, or is a subtransaction.".into()),
        hint: "List the transactions with SELECT * FROM walgate.log().".into(),
    }
}

fn out_of_reach(wal: &Wal, scope: &Scope, reason: &str) -> Result<Error> {
    let (detail, hint) = how_far(wal, wal.reaches_back()?);
    Ok(scope.refuse_with_hint(reason, Some(detail), hint))
}

/// How far the WAL reaches, and how to reach further.
fn how_far(wal: &Wal, reach: Option<Timestamp>) -> (String, String) {
    let segment = wal.missing_segment();
    let reach = match reach {
        Some(reach) => format!("It reaches back to {}.", time::iso(reach)),
        None => format!("It starts at {}.", wal.oldest),
    };
    let (lack, remedy) = match cluster::has_restore_command() {
        true => ("restore_command does not find", "Check the archive and the server's log"),
        false => ("the server no longer has", "If WAL is archived, set restore_command and reload"),
    };
    let prevention = if settings::keep().is_some() { "raise" } else { "set" };
    (
        format!("{reach} Before that comes segment {segment}, which {lack}."),
        format!("{remedy}. To keep more WAL from now on, {prevention} walgate.keep."),
    )
}
