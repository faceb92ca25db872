//! Notices that show how far a long call has come.

use std::cell::Cell;
use std::time::Duration;

use crate::pg::backend::{progress, report, time};

pub struct Progress {
    due: Cell<Duration>,
}

impl Progress {
    pub fn start() -> Self {
        Self { due: Cell::new(time::coarse_uptime() + progress::interval()) }
    }

    /// Cheap enough for each record. `activity` completes "walgate is".
    pub fn note(&self, activity: &str, done: u64, total: u64) {
        if self.is_due() {
            let percent = (u128::from(done) * 100 / u128::from(total.max(1))).min(100);
            report::notice(&format!("walgate is {activity}: {percent}% done"), None);
        }
    }

    /// For work whose size is not known.
    pub fn note_bytes(&self, activity: &str, done: u64) {
        if self.is_due() {
            report::notice(&format!("walgate is {activity}: {} MB so far", done >> 20), None);
        }
    }

    fn is_due(&self) -> bool {
        let now = time::coarse_uptime();
        let is_due = now >= self.due.get();
        if is_due {
            self.due.set(now + progress::interval());
        }
        is_due
    }
}
