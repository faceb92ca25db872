//! The catalog before, during and after a transaction, in the order of the stream.
//!
//! The server decodes a transaction with the catalog of its first write, and lets other commits in as it
//! goes. Here all that the stream has sent before it counts from the start, so that two stages differ
//! only by the transaction's own changes.

use pgrx::pg_sys;
use walgate_core::model::{Xid, precedes};

use super::historic::{latest_snapshot, with_catalog};
use crate::pg::catalog::Catalog;
use crate::pg::decode::context::Context;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Before,
    /// With the commands before the change that is being decoded.
    SoFar,
    After,
}

/// The catalog at one stage. Only lookups that go past the system caches may use it directly.
#[derive(Clone, Copy)]
pub struct Staged<'a> {
    pub catalog: Catalog<'a>,
}

/// Tells apart the commands of the transaction whose change is being decoded.
pub fn current_command(_: Catalog) -> u32 {
    // SAFETY: a transaction is open, so there is a snapshot for the catalog.
    unsafe { (*pg_sys::GetCatalogSnapshot(pg_sys::RelationRelationId)).curcid }
}

/// `xids` are those of the transaction and its subtransactions.
pub fn at<R>(context: Context, xids: &[Xid], stage: Stage, f: impl FnOnce(Staged<'_>) -> R) -> R {
    struct Restore(pg_sys::Snapshot, *mut pg_sys::HTAB);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: this is what was set up before.
            unsafe { pg_sys::SetupHistoricSnapshot(self.0, self.1) };
        }
    }
    // SAFETY: a historic snapshot lists the transactions that have committed, sorted, and has those of
    // the decoded one in `subxip`. The new one is not marked as a copy, so each scan makes its own.
    with_catalog(context, |catalog| unsafe {
        let restore = Restore(
            pg_sys::GetCatalogSnapshot(pg_sys::RelationRelationId),
            pg_sys::HistoricSnapshotGetTupleCids(),
        );
        let mut snapshot = *latest_snapshot(context);
        let mut committed: Vec<Xid> = (0..snapshot.xcnt as usize)
            .map(|at| snapshot.xip.add(at).read().into_inner())
            .collect();
        committed.retain(|xid| !xids.contains(xid));
        match stage {
            Stage::Before => {}
            Stage::SoFar => {
                let own = &*restore.0;
                (snapshot.subxip, snapshot.subxcnt, snapshot.curcid) =
                    (own.subxip, own.subxcnt, own.curcid);
            }
            Stage::After => {
                committed.extend(xids);
                committed.sort_unstable();
                for &xid in xids {
                    if !precedes(xid, snapshot.xmax.into_inner()) {
                        snapshot.xmax = xid
                            .wrapping_add(1)
                            .max(pg_sys::FirstNormalTransactionId.into_inner())
                            .into();
                    }
                }
            }
        }
        (snapshot.xip, snapshot.xcnt, snapshot.copied) =
            (committed.as_mut_ptr().cast(), committed.len() as u32, false);
        pg_sys::SetupHistoricSnapshot(&mut snapshot, restore.1);
        let result = f(Staged { catalog });
        drop(restore);
        result
    })
}

impl<'a> Staged<'a> {
    /// For lookups that use the system caches, which must have no row of another stage.
    pub fn with_caches<R>(self, f: impl FnOnce(Catalog<'a>) -> R) -> R {
        struct Reset;
        impl Drop for Reset {
            fn drop(&mut self) {
                // SAFETY: the caches may be emptied at any time.
                unsafe { ResetCatalogCaches() };
            }
        }
        unsafe extern "C" {
            fn ResetCatalogCaches();
        }
        drop(Reset);
        let _reset = Reset;
        f(self.catalog)
    }
}
