//! Decodes from the walsender's flush hook, for as long as its own loop would have nothing else to do.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use walgate_core::error::Result;
use walgate_core::model::Lsn;

use super::queue::{STATE, is_waiting_for_client};
use crate::pg::backend::{guard, socket, time};
use crate::pg::decode::context::Context;
use crate::pg::internals::fast::batch::Batch;
use crate::pg::internals::fast::read_ahead;
use crate::pg::internals::fast::simple::Shortcut;

/// The walsender's own loop, which looks at signals and at the client, gets a turn this often.
const LONGEST_TURN: Duration = Duration::from_millis(50);

/// Decodes as many records as can be had without the walsender's loop.
///
/// # Safety
/// The walsender is in that loop, and no frame from here to the server owns a value to drop.
#[inline]
pub(super) unsafe fn decode_ahead(context: Context) {
    let mut turn_ends = None;
    // SAFETY: the caller's promise. The walsender would itself go on under these conditions.
    unsafe {
        while read_ahead::has_record(context)
            && !STATE.is_client_done.get()
            && !is_waiting_for_client()
        {
            if Shortcut::is_worth_a_try(context) && guard::entry(|| take_shortcut(context)) {
                let now = time::coarse_uptime();
                if now >= *turn_ends.get_or_insert(now + LONGEST_TURN) {
                    break;
                }
            } else if let Some(end) = read_ahead::decode_next(context) {
                note_decoded(end);
            } else {
                break;
            }
        }
    }
}

/// # Safety
/// As [`Shortcut::decode`].
unsafe fn take_shortcut(context: Context) -> Result<bool> {
    let mut shortcut = STATE.shortcut.take().unwrap_or_else(|| Box::new(Shortcut::new()));
    STATE.is_taking_shortcut.set(true);
    // SAFETY: the caller's promise.
    let has_decoded = unsafe { shortcut.decode(context, note_decoded) }?;
    if has_decoded && STATE.batch.get().is_some_and(Batch::is_overdue) {
        socket::flush();
    }
    STATE.is_taking_shortcut.set(false);
    STATE.shortcut.set(Some(shortcut));
    Ok(has_decoded)
}

/// For a record that the walsender's loop has not seen. `walgate.skip` reads the shared position.
#[inline]
fn note_decoded(end: Lsn) {
    STATE.read_ahead_to.set(end);
    let walsender = STATE.walsender.get();
    if !walsender.is_null() {
        // SAFETY: it is this process's checked entry. One aligned store needs none of its spinlock.
        unsafe {
            AtomicU64::from_ptr(&raw mut (*walsender).sentPtr).store(end.0, Ordering::Release)
        };
    }
}
