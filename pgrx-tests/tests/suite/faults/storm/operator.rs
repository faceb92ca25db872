//! The person on call: approves or skips whatever a row limit holds.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, SystemTime};

use walgate_tests::Rng;

use super::Storm;

pub struct Decision {
    pub is_skip: bool,
    /// Before the first attempt to store it.
    pub time: SystemTime,
}

/// By slot and xid.
pub type Decisions = HashMap<(String, u32), Decision>;

pub fn run(storm: &Storm, seed: u64) -> Decisions {
    let mut decisions = Decisions::new();
    // In turn rather than at random, so that the shortest run has both.
    let mut turn = Rng::with_seed(seed).u64(..3);
    storm.persevere(
        || true,
        |db| {
            let held =
                "SELECT slot_name, held_xid FROM walgate.slots WHERE held_reason LIKE 'hold-%'";
            for row in db.try_rows(held)? {
                let [Some(slot), Some(xid)] = &row[..] else { panic!("{row:?}") };
                let decision =
                    decisions.entry((slot.clone(), xid.parse().unwrap())).or_insert_with(|| {
                        turn += 1;
                        Decision { is_skip: turn.is_multiple_of(3), time: SystemTime::now() }
                    });
                let function = if decision.is_skip { "skip" } else { "approve" };
                match db.try_rows(&format!("SELECT walgate.{function}('{slot}', {xid})")) {
                    // The view can still show a hold that the last decision is about to end.
                    Err(report) if report.code == "55000" => {}
                    other => drop(other?),
                }
            }
            thread::sleep(Duration::from_millis(50));
            Ok(())
        },
    );
    decisions
}
