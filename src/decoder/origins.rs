//! The origin under which each open transaction wrote.
//!
//! The server gives a transaction the origin of its last record. That is not yet known for one
//! that is streamed, and is another session's for COMMIT PREPARED.

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, OriginId, Xid};

use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::record;

const SMALLEST_SWEEP: usize = 1024;

#[derive(Default)]
pub struct SeenOrigins {
    /// With the transaction's first position, which tells it from an earlier use of its xid.
    by_xid: FxHashMap<Xid, (Lsn, OriginId)>,
    size_after_sweep: usize,
}

impl SeenOrigins {
    /// Records the origin of a change that `xid`, a transaction or subtransaction, has made.
    pub fn note(&mut self, context: Context, xid: Xid, origin: OriginId) -> Result<()> {
        let Some(txn) = record::top_transaction(context, xid)? else { return Ok(()) };
        self.by_xid.insert(txn.xid(), (txn.first_lsn(), origin));
        // Aborted transactions end without a callback.
        if self.by_xid.len() > SMALLEST_SWEEP.max(2 * self.size_after_sweep) {
            self.by_xid.retain(|&xid, _| record::is_open(context, xid));
            self.size_after_sweep = self.by_xid.len();
        }
        Ok(())
    }

    /// 0 for a transaction whose changes are all local.
    pub fn of(&self, txn: Txn) -> OriginId {
        match self.by_xid.get(&txn.xid()) {
            Some(&(first_lsn, origin)) if first_lsn == txn.first_lsn() => origin,
            _ => 0,
        }
    }
}
