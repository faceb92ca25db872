//! When a batched stream asks its client for a reply.
//!
//! A Unix socket holds many times more records in batches than singly, so the keepalive that the
//! server sends after half of `wal_sender_timeout` can reach a slow client too late. Requests among
//! the records let it reply as it reads. They make `pg_recvlogical` sync its file, so a client that
//! cannot be a subscriber is asked only at the start, and after it was slow or idle.

use std::time::{Duration, Instant};

/// What the kernel charges for a short message on a Unix socket, beyond its length.
const MESSAGE_OVERHEAD: usize = 512;
/// A reply is asked for after this much of such charges: more than once for each socket's fill of
/// single messages.
const BYTES_PER_REQUEST: usize = 128 << 10;
/// Enough requests to cover a socket that is full of batches.
const REQUESTS_AFTER_PAUSE: u32 = 64;

pub struct ReplyRequests {
    is_for_subscriber: bool,
    bytes: usize,
    left: u32,
    considered_at: Instant,
}

impl ReplyRequests {
    pub fn new(is_for_subscriber: bool) -> Self {
        Self {
            is_for_subscriber,
            bytes: 0,
            left: REQUESTS_AFTER_PAUSE,
            considered_at: Instant::now(),
        }
    }

    /// Whether a request is to follow a message of this length, under this `wal_sender_timeout`.
    #[inline]
    pub fn is_due_after(&mut self, length: usize, timeout: impl FnOnce() -> Duration) -> bool {
        self.bytes += length + MESSAGE_OVERHEAD;
        if self.bytes < BYTES_PER_REQUEST {
            return false;
        }
        let (now, timeout) = (Instant::now(), timeout());
        if now - std::mem::replace(&mut self.considered_at, now) > timeout / 16 {
            self.left = REQUESTS_AFTER_PAUSE;
        }
        (self.bytes, self.left) = (0, self.left.saturating_sub(1));
        !timeout.is_zero() && (self.is_for_subscriber || self.left > 0)
    }
}
