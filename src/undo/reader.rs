//! The format through which the slot is read. It writes no records.

use std::cell::RefCell;
use std::rc::Weak;

use super::work::Work;
use crate::error::{Error, Result};
use crate::format::{Boundary, Format, Traits};
use crate::pg::change::{Change, Message, Truncate};
use crate::pg::output::Output;
use crate::pg::txn::Txn;

/// Weak, because after an error the decoder outlives the call, and the work's snapshot must not.
pub struct Reader(pub Weak<RefCell<Work>>);

impl Reader {
    fn with_work(&self, step: impl FnOnce(&mut Work) -> Result<()>) -> Result<()> {
        step(&mut self.0.upgrade().ok_or(Error::NoStream)?.borrow_mut())
    }
}

impl Format for Reader {
    /// Without `two_phase`, a prepared transaction arrives whole at its COMMIT PREPARED.
    fn traits(&self) -> Traits {
        Traits { reads_rows: true, ..Traits::default() }
    }

    fn boundary(&mut self, _: &mut Output, txn: Txn, boundary: Boundary) -> Result<()> {
        self.with_work(|work| {
            match boundary {
                Boundary::Begin => work.begin(txn),
                _ => work.commit(),
            }
            Ok(())
        })
    }

    fn change(&mut self, _: &mut Output, _: Txn, change: &Change) -> Result<()> {
        self.with_work(|work| work.change(change))
    }

    fn truncate(&mut self, _: &mut Output, _: Txn, truncate: &Truncate) -> Result<()> {
        self.with_work(|work| truncate.tables.iter().try_for_each(|table| work.truncate(table)))
    }

    fn message(&mut self, _: &mut Output, _: Option<Txn>, _: &Message) -> Result<()> {
        Ok(())
    }
}
