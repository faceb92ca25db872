//! Which transactions the WAL from some position on is enough to undo.

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Timestamp, Xid, precedes};
use walgate_core::wal::index::{Summary, is_gap};
use walgate_core::wal::record::{Checkpoint, Outcome, Record};

use crate::pg::backend::{time, transaction};
use crate::pg::slot::wal;
use crate::wal::Wal;

pub struct Window {
    /// Whatever has committed after this moment began after a checkpoint had started in that WAL.
    pub reaches_back: Timestamp,
    /// An earlier transaction may have begun before that checkpoint.
    pub first_xid: Xid,
}

/// `None` until a checkpoint has started there, with full page writes on since.
pub fn from(wal: &Wal, start: Lsn) -> Result<Option<Window>> {
    let start = after_last_gap(wal, start.max(wal.oldest))?;
    let now = time::now();
    let Some(checkpoint) = first_checkpoint(wal, start)? else {
        // A checkpoint writes its record only when it ends.
        let Some(redo) = wal::redo_point().filter(|&redo| redo >= start) else { return Ok(None) };
        return Ok(Some(Window { reaches_back: now, first_xid: next_xid_after(wal, redo)? }));
    };
    let (mut reaches_back, first_xid) = (checkpoint.time, checkpoint.next_xid);
    let ends_earlier = |chunk: &Summary| {
        chunk
            .ended
            .iter()
            .any(|(first, last)| precedes(first, first_xid) || precedes(last, first_xid))
    };
    let mut scan = wal.scan(checkpoint.redo..wal.end);
    while scan.next_chunk(ends_earlier)? {
        while let Some(it) = scan.read()? {
            if let Record::End(it) = it.record
                && it.outcome == Outcome::Commit
                && precedes(it.xid, first_xid)
            {
                reaches_back = reaches_back.max(it.time);
            }
        }
    }
    Ok(Some(Window { reaches_back: reaches_back.min(now), first_xid }))
}

/// The record of the checkpoint that started at `redo`, if that has ended.
pub fn checkpoint_at(wal: &Wal, redo: Lsn) -> Result<Option<Checkpoint>> {
    let mut scan = wal.scan(redo..wal.end);
    while scan.next_chunk(|chunk| chunk.first_redo.is_some())? {
        while let Some(it) = scan.read()? {
            match it.record {
                Record::Checkpoint(it) if it.redo == redo => return Ok(Some(it)),
                _ => {}
            }
        }
    }
    Ok(None)
}

fn after_last_gap(wal: &Wal, mut start: Lsn) -> Result<Lsn> {
    let mut scan = wal.scan(start..wal.end);
    while scan.next_chunk(|chunk| chunk.has_gap)? {
        while let Some(it) = scan.read()? {
            start = if is_gap(&it.record) { it.end } else { start };
        }
    }
    Ok(start)
}

/// At `wal_level = minimal` the server lists no running transactions, so such checkpoints are passed over.
fn first_checkpoint(wal: &Wal, start: Lsn) -> Result<Option<Checkpoint>> {
    let (mut found, mut has_list) = (None, false);
    let mut scan = wal.scan(start..wal.end);
    while scan.next_chunk(|chunk| chunk.first_redo.is_some() || chunk.next_xid.is_some())? {
        while let Some(it) = scan.read()? {
            match it.record {
                Record::Checkpoint(it) if it.redo >= start => found = Some(it),
                Record::RunningXacts(_) => has_list = true,
                _ => {}
            }
            if has_list && found.is_some() {
                return Ok(found);
            }
        }
    }
    Ok(found)
}

/// An xid that had not been assigned at `lsn`.
fn next_xid_after(wal: &Wal, lsn: Lsn) -> Result<Xid> {
    let mut scan = wal.scan(lsn..wal.end);
    while scan.next_chunk(|chunk| chunk.next_xid.is_some())? {
        while let Some(it) = scan.read()? {
            if let Record::RunningXacts(running) = it.record {
                return Ok(running.next_xid);
            }
        }
    }
    Ok(transaction::next_xid())
}
