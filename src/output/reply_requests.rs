//! When a batched stream asks its client for a reply.
//!
//! A Unix socket holds many times more records in batches than singly, so the keepalive that the
//! server sends after half of `wal_sender_timeout` can reach a slow client too late. Requests among
//! the records let it reply as it reads. They make `pg_recvlogical` sync its file, so a client that
//! is no subscription is asked only at the start, and after it was slow or idle.

use std::time::{Duration, Instant};

/// What the kernel charges for a short message on a Unix socket, beyond its length.
const MESSAGE_OVERHEAD: usize = 512;
/// A reply is asked for after this much of such charges: more than once for each socket's fill of
/// single messages.
const BYTES_PER_REQUEST: usize = 128 << 10;
/// Requests go on for so many bytes, which is more than a socket that is full of batches.
const BYTES_AFTER_PAUSE: usize = 512 << 10;

pub struct ReplyRequests {
    is_for_subscriber: bool,
    bytes: usize,
    left: usize,
    considered_at: Instant,
}

impl ReplyRequests {
    pub fn new(is_for_subscriber: bool) -> Self {
        Self { is_for_subscriber, bytes: 0, left: BYTES_AFTER_PAUSE, considered_at: Instant::now() }
    }

    /// Whether a request is to follow a message with so many records and bytes, under this `wal_sender_timeout`.
    #[inline]
    pub fn is_due_after(
        &mut self,
        (records, length): (usize, usize),
        timeout: impl FnOnce() -> Duration,
    ) -> bool {
        self.bytes += length + records * MESSAGE_OVERHEAD;
        self.left = self.left.saturating_sub(length);
        if self.bytes < BYTES_PER_REQUEST {
            return false;
        }
        let (now, timeout) = (Instant::now(), timeout());
        if now - std::mem::replace(&mut self.considered_at, now) > timeout / 16 {
            self.left = BYTES_AFTER_PAUSE;
        }
        self.bytes = 0;
        !timeout.is_zero() && (self.is_for_subscriber || self.left > 0)
    }
}
