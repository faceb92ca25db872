//! Ctrl-C and SIGTERM. They cancel a statement that is running, and otherwise end the process, for which
//! the server rolls back.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{io, process, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::failure::Failure;
use crate::libpq::Canceller;

/// The server ignores a request that arrives before its statement, so the request is repeated.
const REPEAT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Idle,
    /// The prompt restores the terminal, and then reports the interrupt itself.
    Password,
    Statement,
    /// From COMMIT on it is too late, and the user must get the outcome.
    Committing,
}

static PHASE: Mutex<Phase> = Mutex::new(Phase::Idle);
static IS_REQUESTED: AtomicBool = AtomicBool::new(false);
static CANCELLER: OnceLock<Option<Canceller>> = OnceLock::new();

fn phase() -> MutexGuard<'static, Phase> {
    PHASE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `show` reports the failure with which the process ends.
pub fn watch(show: impl Fn(&Failure) + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::spawn(move || {
        for _ in signals.forever() {
            // The lock is held to the end, so that no COMMIT can start meanwhile.
            let phase = phase();
            let is_repeated = IS_REQUESTED.swap(true, Ordering::SeqCst);
            let failure = match *phase {
                Phase::Statement if !is_repeated => {
                    thread::spawn(cancel);
                    continue;
                }
                Phase::Password | Phase::Committing if !is_repeated => continue,
                Phase::Committing => Failure::unknown_outcome(),
                _ => Failure::interrupted(),
            };
            show(&failure);
            process::exit(failure.exit as i32);
        }
    });
    Ok(())
}

fn cancel() {
    while let Some(Some(canceller)) = CANCELLER.get() {
        canceller.cancel();
        thread::sleep(REPEAT);
    }
}

pub fn cancel_with(canceller: Option<Canceller>) {
    CANCELLER.get_or_init(|| canceller);
}

/// Fails, and stays in the present phase, if the user has interrupted.
pub fn enter(next: Phase) -> Result<(), Failure> {
    let mut phase = phase();
    if *phase == Phase::Committing {
        return Ok(());
    } else if IS_REQUESTED.load(Ordering::SeqCst) {
        return Err(Failure::interrupted());
    }
    *phase = next;
    Ok(())
}
