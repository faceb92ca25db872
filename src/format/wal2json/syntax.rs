//! Small pieces of JSON that both versions write.

use walgate_core::buffer::Buffer;
use walgate_core::model::Lsn;
use walgate_core::spelling::escape::json_string;
use walgate_core::spelling::hex;

use crate::format::event::Transaction;
use crate::pg::backend::time;

/// The bytes that `write` gives.
pub fn built(write: impl FnOnce(&mut Buffer)) -> Vec<u8> {
    let mut buffer = Buffer::default();
    write(&mut buffer);
    let mut bytes = buffer.into_vec();
    bytes.shrink_to_fit();
    bytes
}

pub fn quoted(text: &[u8]) -> Vec<u8> {
    built(|out| json_string(out, text))
}

pub fn write_lsn(out: &mut Buffer, lsn: Lsn) {
    out.push(b'"');
    hex::write_lsn(out, lsn.0);
    out.push(b'"');
}

/// The commit time, which is the origin's if there is one, in the session's time zone.
pub fn write_timestamp(out: &mut Buffer, txn: &Transaction) {
    out.push(b'"');
    time::write_iso(out, txn.reported_time);
    out.push(b'"');
}
