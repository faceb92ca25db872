//! Waiting for a condition.

use std::time::{Duration, Instant};

/// How long anything may take before its test fails. Generous, for loaded machines.
const PATIENCE: Duration = Duration::from_secs(60);

/// `PATIENCE`, unless `WALGATE_PATIENCE` gives the seconds for a server that is slowed on purpose.
pub fn patience() -> Duration {
    std::env::var("WALGATE_PATIENCE").map_or(PATIENCE, |seconds| {
        Duration::from_secs(seconds.parse().expect("WALGATE_PATIENCE is not a number"))
    })
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        let waited = start.elapsed();
        assert!(waited < patience(), "timed out waiting for: {what}");
        std::thread::sleep((waited / 8).clamp(Duration::from_millis(5), Duration::from_millis(50)));
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
