//! Spares the server most changes, for a stream that only needs to know which tables were changed.

use rustc_hash::FxHashSet;
use walgate_core::model::{RelFileNode, Xid};
use walgate_core::wal::heap::Operation;
use walgate_core::wal::record::Record;

use crate::pg::internals::required::record::RawRecord;

/// Forgetting a sample only makes the server decode one more change.
const MOST_SAMPLES: usize = 4096;

/// Picks one change by each subtransaction to each file.
#[derive(Default)]
pub struct Sampler(FxHashSet<(Xid, RelFileNode)>);

impl Sampler {
    /// Whether the server is to decode this WAL record's change.
    pub fn wants(&mut self, record: RawRecord) -> bool {
        let Record::Heap(heap) = record.parse() else { return true };
        if self.0.len() >= MOST_SAMPLES {
            self.0.clear();
        }
        match heap.operation {
            _ if heap.is_toast_insert() => false,
            // The server needs all of these to know whether there is a change.
            Operation::SpeculativeInsert | Operation::Confirm | Operation::Abandon => true,
            _ => self.0.insert((record.xid(), heap.block.file)),
        }
    }

    /// For each WAL record. A table's file or columns can change in the middle of a transaction.
    pub fn note(&mut self, record: RawRecord) {
        if matches!(record.parse(), Record::NewCommandId) {
            self.0.clear();
        }
    }
}
