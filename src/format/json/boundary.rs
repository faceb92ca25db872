//! The records that open and close a transaction, or a block of one.

use walgate_core::buffer::Buffer;
use walgate_core::mesh::COPIED;
use walgate_core::model::Boundary::{self, *};
use walgate_core::model::{Lsn, Timestamp};
use walgate_core::spelling::digits::write_integer;
use walgate_core::spelling::escape::json_string;
use walgate_core::spelling::hex::write_lsn;

use crate::format::event::{Origin, Transaction};
use crate::format::value::write_json_timestamptz;
use crate::pg::backend::note;

#[inline]
pub fn write_op(record: &mut Buffer, boundary: Boundary) {
    match boundary {
        Begin => record.extend(b"{\"op\":\"begin\""),
        Commit => record.extend(b"{\"op\":\"commit\""),
        BeginPrepare => record.extend(b"{\"op\":\"begin_prepare\""),
        Prepare => record.extend(b"{\"op\":\"prepare\""),
        CommitPrepared => record.extend(b"{\"op\":\"commit_prepared\""),
        RollbackPrepared { .. } => record.extend(b"{\"op\":\"rollback_prepared\""),
        StreamStart { .. } => record.extend(b"{\"op\":\"stream_start\""),
        StreamStop => record.extend(b"{\"op\":\"stream_stop\""),
        StreamAbort { .. } => record.extend(b"{\"op\":\"stream_abort\""),
        StreamCommit => record.extend(b"{\"op\":\"stream_commit\""),
        StreamPrepare => record.extend(b"{\"op\":\"stream_prepare\""),
    }
}

/// Writes the fields that follow `op`, each after a comma.
pub fn write_fields(
    record: &mut Buffer,
    txn: &Transaction,
    boundary: Boundary,
    include_xids: bool,
) {
    if include_xids {
        record.extend(b",\"xid\":");
        write_integer(record, txn.xid.into());
        if matches!(boundary, StreamAbort { .. }) {
            record.extend(b",\"top_xid\":");
            write_integer(record, txn.top_xid.into());
        }
    }
    if let BeginPrepare | Prepare | StreamPrepare | CommitPrepared | RollbackPrepared { .. } =
        boundary
    {
        record.extend(b",\"gid\":");
        json_string(record, txn.gid);
    }
    if let Begin | StreamCommit | CommitPrepared = boundary {
        write_position(record, b",\"commit_lsn\":", Some(txn.commit_lsn));
        write_time(record, b",\"commit_time\":", Some(txn.local_time));
    } else if let BeginPrepare | StreamPrepare = boundary {
        write_position(record, b",\"prepare_lsn\":", Some(txn.commit_lsn));
        write_time(record, b",\"prepare_time\":", Some(prepare_time(txn)));
    }
    if !matches!(
        boundary,
        Begin | BeginPrepare | StreamStart { .. } | StreamStop | StreamAbort { .. }
    ) {
        write_position(record, b",\"end_lsn\":", Some(txn.end_lsn));
    }
    if let Some(origin) = &txn.origin {
        write_origin(record, origin);
    }
}

/// A PREPARE from before two-phase decoding began is sent when its commit is read, and then the
/// local time is the commit's.
fn prepare_time(txn: &Transaction) -> Timestamp {
    if txn.reported_origin == 0 { txn.reported_time } else { txn.local_time }
}

fn write_origin(record: &mut Buffer, origin: &Origin) {
    record.extend(b",\"origin\":{\"name\":");
    match &origin.name {
        Some(name) => json_string(record, name),
        None => record.extend(b"null"),
    }
    write_position(record, b",\"lsn\":", origin.lsn);
    // A session that gave neither is recorded with the time of an earlier commit of its own.
    write_time(record, b",\"time\":", origin.lsn.and(origin.time));
    if let Some(subscription) = &origin.subscription {
        record.extend(b",\"subscription\":");
        json_string(record, subscription);
    }
    for (at, hop) in origin.path.iter().enumerate().filter(|_| origin.shows_path) {
        record.extend(if at == 0 { b",\"path\":[{\"node\":" } else { b",{\"node\":" });
        json_string(record, &note::shown(&hop.node));
        write_position(record, b",\"lsn\":", Some(hop.lsn).filter(|it| it.0 != 0));
        write_time(record, b",\"time\":", Some(hop.time).filter(|&it| it != COPIED));
        record.extend(if at + 1 == origin.path.len() { b"}]" } else { b"}" });
    }
    record.push(b'}');
}

#[inline(always)]
fn write_position(record: &mut Buffer, label: &[u8], lsn: Option<Lsn>) {
    record.extend(label);
    let Some(lsn) = lsn else { return record.extend(b"null") };
    record.push(b'"');
    write_lsn(record, lsn.0);
    record.push(b'"');
}

#[inline(always)]
fn write_time(record: &mut Buffer, label: &[u8], time: Option<Timestamp>) {
    record.extend(label);
    match time {
        Some(time) => write_json_timestamptz(record, time.0),
        None => record.extend(b"null"),
    }
}

/// The record that stands for a stretch of WAL with nothing to send.
pub fn heartbeat(record: &mut Buffer, end: Lsn) {
    write_position(record, b"{\"op\":\"heartbeat\",\"end_lsn\":", Some(end));
    record.push(b'}');
}
