//! When a stream that sends nothing is due a record that carries its position.
//!
//! The server makes no callback for another database's WAL, so this runs from the connection's flush hook.

use std::time::Duration;

use walgate_core::buffer::Buffer;
use walgate_core::model::Lsn;

use crate::pg::backend::time;

#[derive(Clone, Copy)]
pub struct Heartbeat {
    interval: Duration,
    pub spell: fn(&mut Buffer, Lsn),
    /// When something was last sent, and how far the WAL had been decoded.
    last: (Duration, Lsn),
}

impl Heartbeat {
    pub fn new(interval: Duration, spell: fn(&mut Buffer, Lsn)) -> Self {
        Self { interval, spell, last: (time::coarse_uptime(), Lsn(0)) }
    }

    /// For a walsender that is between two records, and has sent all that ends at or before `decoded`.
    pub fn is_due(&mut self, decoded: Lsn, has_sent: bool) -> bool {
        let now = time::coarse_uptime();
        let is_due = !has_sent && decoded > self.last.1 && now >= self.last.0 + self.interval;
        if is_due || has_sent {
            self.last = (now, decoded);
        }
        is_due
    }
}
