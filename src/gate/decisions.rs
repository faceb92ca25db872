//! The approvals, skips and rescues that are in force.

use rustc_hash::FxHashSet;
use walgate_core::model::{Lsn, Xid};
use walgate_core::store::state::{Decision, Rescue, State};

use crate::pg::backend::transaction;

/// The approved and the skipped transactions, for a slot at this position.
pub fn in_force(state: &State, restart_lsn: Lsn, catalog_xmin: Xid) -> [FxHashSet<Xid>; 2] {
    let current = |decisions: &[Decision]| -> FxHashSet<Xid> {
        decisions.iter().filter(|it| it.still_applies(restart_lsn)).map(|it| it.xid).collect()
    };
    let mut approved = current(&state.approved);
    approved.extend(committed_rescues(state, catalog_xmin).flat_map(|rescue| &rescue.approved));
    [approved, current(&state.skipped)]
}

pub(super) fn committed_rescues(state: &State, catalog_xmin: Xid) -> impl Iterator<Item = &Rescue> {
    // The server may have forgotten an older caller, but the slot is past that one too.
    state.rescues.iter().filter(move |rescue| {
        rescue.caller >= transaction::widen(catalog_xmin)
            && transaction::has_committed(rescue.caller as Xid)
    })
}
