//! Drops a slot and creates it again, while others keep writing its stored state.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use super::{RETRY, Storm};

/// A new slot has only the state that was stored for it, and keeps all of that.
pub fn run(storm: &Storm) {
    let mut round = 0;
    storm.persevere(
        || storm.writing.load(SeqCst),
        |db| {
            round += 1;
            db.try_rows(
                "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
                 WHERE slot_name = 'recreated'",
            )?;
            // A copy need not wait for the writers' open transactions, as a new slot would.
            db.try_rows(&format!(
                "SELECT pg_copy_logical_replication_slot('{}', 'recreated', false, 'walgate')",
                super::verdict::ORACLE
            ))?;
            db.try_rows("SELECT walgate.pause('recreated')")?;
            db.try_rows(&format!("SELECT walgate.configure('recreated', 'delay', '{round}')"))?;
            let state = db.try_rows(
                "SELECT concat(paused, options->>'delay') FROM walgate.slots
                 WHERE slot_name = 'recreated'",
            )?;
            assert_eq!(state, [[Some(format!("t{round}"))]]);
            storm.add("faults: slot dropped and created", 1);
            Ok(())
        },
    );
}

pub fn meddle(storm: &Storm) {
    storm.persevere(
        || storm.writing.load(SeqCst),
        |db| match db.try_rows("SELECT walgate.reset('recreated', 'only-local')") {
            Err(no_slot) if no_slot.code == "42704" => {
                thread::sleep(RETRY);
                Ok(())
            }
            other => other.map(drop),
        },
    );
}
