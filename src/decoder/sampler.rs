//! Spares the server most changes, for an observer that only needs to know which tables were changed.

use rustc_hash::FxHashSet;
use walgate_core::heap::record::{FileId, Kind};
use walgate_core::model::Xid;

use crate::pg::internals::required::record::Record;

/// Forgetting a sample only makes the server decode one more change.
const MOST_SAMPLES: usize = 4096;

/// Picks one change by each subtransaction to each file.
#[derive(Default)]
pub struct Sampler(FxHashSet<(Xid, FileId)>);

impl Sampler {
    /// For [`super::Observer::wants`].
    pub fn wants(&mut self, record: Record) -> bool {
        let Some(heap) = record.heap() else { return true };
        if self.0.len() >= MOST_SAMPLES {
            self.0.clear();
        }
        match heap.kind() {
            Kind::Ordinary => self.0.insert((record.xid(), heap.block.file)),
            Kind::ToastInsert => false,
            // The server needs all of these to know whether there is a change.
            Kind::Speculative | Kind::Confirm | Kind::Abandon => true,
        }
    }

    /// For each WAL record. A table's file or columns can change in the middle of a transaction.
    pub fn note(&mut self, record: Record) {
        if record.is_catalog_change() {
            self.0.clear();
        }
    }
}
