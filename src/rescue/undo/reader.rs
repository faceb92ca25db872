//! Passes what is read from the slot on to the work, which the caller has too.

use std::cell::RefCell;
use std::rc::Rc;

use walgate_core::error::Result;
use walgate_core::model::Boundary;

use super::work::Work;
use crate::decoder::Observer;
use crate::format::{Change, Transaction, Truncate};
use crate::pg::catalog::Catalog;
use crate::pg::decode::txn::Txn;

pub struct Reader(pub Rc<RefCell<Work>>);

impl Observer for Reader {
    fn reads_rows(&self) -> bool {
        true
    }

    fn sees_prepares(&self) -> bool {
        false
    }

    fn names_origins(&self) -> bool {
        false
    }

    fn begin(&mut self, _: &Transaction, txn: Txn, catalog: Catalog) {
        self.0.borrow_mut().begin(txn, catalog);
    }

    fn end(&mut self, _: &Transaction, _: Boundary) {
        self.0.borrow_mut().commit();
    }

    fn change(&mut self, change: &Change) -> Result<()> {
        self.0.borrow_mut().change(change)
    }

    fn truncate(&mut self, truncate: &Truncate) -> Result<()> {
        truncate.tables.iter().try_for_each(|table| self.0.borrow_mut().truncate(table))
    }
}
