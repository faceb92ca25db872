//! Who ran the noted statements of a slot's pending transactions.

use std::cell::RefCell;
use std::rc::Rc;

use walgate_core::error::Result;

use crate::decoder::{Observer, reading};
use crate::format::Authorship;
use crate::pg::catalog::Catalog;
use crate::pg::internals::required::record::Record;
use crate::pg::slot::Slot;

pub fn for_each(
    catalog: Catalog,
    slot: &Slot,
    mut visit: impl FnMut(Authorship) -> Result<()>,
) -> Result<()> {
    let (found, mut visited) = (Rc::new(RefCell::new(vec![])), Ok(()));
    let is_done = |_: Record| {
        visited = found.take().into_iter().try_for_each(&mut visit);
        visited.is_err()
    };
    reading::observe(catalog, slot, Box::new(Collector(Rc::clone(&found))), is_done, |_| Ok(()))?;
    visited
}

struct Collector(Rc<RefCell<Vec<Authorship>>>);

impl Observer for Collector {
    fn wants(&mut self, record: Record) -> bool {
        record.heap().is_none()
    }

    fn sees_prepares(&self) -> bool {
        true
    }

    fn author(&mut self, author: &Authorship) {
        self.0.borrow_mut().push(author.clone());
    }
}
