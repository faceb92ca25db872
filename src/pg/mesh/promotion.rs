//! When this server's timeline began.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use walgate_core::model::Timestamp;

const UNIX_TIME_OF_2000: Duration = Duration::from_secs(946_684_800);

/// A promotion writes the timeline's history file. A copy of that is later, and a file that is gone
/// counts as the latest, so the result is never too early. `None` for the first timeline.
pub fn time_of(timeline: u32) -> Option<Timestamp> {
    let written = || {
        let file = fs::metadata(format!("pg_wal/{timeline:08X}.history")).ok()?;
        let age = file.modified().ok()?.duration_since(UNIX_EPOCH + UNIX_TIME_OF_2000).ok()?;
        age.as_micros().try_into().ok().map(Timestamp)
    };
    (timeline > 1).then(|| written().unwrap_or(Timestamp::INFINITY))
}
