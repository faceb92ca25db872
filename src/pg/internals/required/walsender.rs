//! The walsenders' entries in shared memory.

use pgrx::pg_sys;
use pgrx::pg_sys::WalSndState::{WALSNDSTATE_CATCHUP, WALSNDSTATE_STREAMING};
use walgate_core::error::Result;
use walgate_core::model::Lsn;

use super::spinlock::spinlocked;
use crate::pg::decode::context::Context;
use crate::pg::internals::layout;

/// Whether commits on this server may wait for this reader.
pub fn is_synchronous_standby(context: Context) -> Result<bool> {
    if !context.is_replication_stream() {
        return Ok(false);
    }
    let own = layout::own_walsender()?;
    // SAFETY: only this process writes the priority. The server works it out only after the plugin
    // has started, so that is done here.
    unsafe {
        pg_sys::SyncRepInitConfig();
        Ok((*own).sync_standby_priority > 0)
    }
}

/// The end of the last WAL record that a process has dealt with, if it is a streaming walsender.
/// `pg_stat_replication` has this too, but hides it from a role that has only `REPLICATION`.
pub fn sent_lsn(pid: u32) -> Result<Option<Lsn>> {
    let (first, count) = layout::walsenders()?;
    // SAFETY: the array has `count` entries of this size, each guarded by its spinlock.
    Ok((0..count).find_map(|at| unsafe {
        let entry = first.add(at);
        let (owner, state, sent) = spinlocked(&raw mut (*entry).mutex, || {
            ((*entry).pid, (*entry).state, (*entry).sentPtr)
        });
        let is_streaming = matches!(state, WALSNDSTATE_CATCHUP | WALSNDSTATE_STREAMING);
        (owner as u32 == pid && is_streaming).then_some(Lsn(sent))
    }))
}
