//! The transactions of which the WAL lacks an old row of the catalog.
//!
//! Most calls are refused for one. An alert and a listing must go on, and say what they cannot know.

use std::cell::RefCell;

use roaring::RoaringBitmap;
use walgate_core::model::Xid;

/// `None` while a gap is an error.
#[derive(Default)]
pub struct Gaps(RefCell<Option<RoaringBitmap>>);

impl Gaps {
    pub fn allow(&self) {
        self.0.borrow_mut().get_or_insert_default();
    }

    /// Notes a gap in a top-level transaction, and returns whether the caller can bear it.
    pub fn note(&self, xid: Xid) -> bool {
        self.0.borrow_mut().as_mut().map(|xids| xids.insert(xid)).is_some()
    }

    pub fn has(&self, xid: Xid) -> bool {
        self.0.borrow().as_ref().is_some_and(|xids| xids.contains(xid))
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().as_ref().is_none_or(RoaringBitmap::is_empty)
    }
}
