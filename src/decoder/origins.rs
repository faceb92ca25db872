//! The origin under which each open transaction wrote.
//!
//! The server gives a transaction the origin of its last record. That is not yet known for one
//! that is streamed, and is another session's for COMMIT PREPARED.

use rustc_hash::FxHashMap;

use crate::model::{Lsn, OriginId, Xid};
use crate::pg::context::Context;
use crate::pg::txn::Txn;

const SMALLEST_SWEEP: usize = 1024;

#[derive(Default)]
pub struct SeenOrigins {
    /// With the transaction's first position, which tells it from an earlier use of its xid.
    by_xid: FxHashMap<Xid, (Lsn, OriginId)>,
    size_after_sweep: usize,
}

impl SeenOrigins {
    /// Notes the origin of the change that the reader stands on.
    pub fn note(&mut self, context: Context, origin: OriginId) {
        let Some((xid, first_lsn)) = context.top_transaction(context.record_xid()) else { return };
        self.by_xid.insert(xid, (first_lsn, origin));
        // Aborted transactions end without a callback.
        if self.by_xid.len() > SMALLEST_SWEEP.max(2 * self.size_after_sweep) {
            self.by_xid.retain(|&xid, _| context.top_transaction(xid).is_some());
            self.size_after_sweep = self.by_xid.len();
        }
    }

    /// 0 for a transaction whose changes are all local.
    pub fn of(&self, txn: Txn) -> OriginId {
        match self.by_xid.get(&txn.xid()) {
            Some(&(first_lsn, origin)) if first_lsn == txn.first_lsn() => origin,
            _ => 0,
        }
    }
}
