//! The script that reverses a pending transaction.
//!
//! It has two parts: the versions of rows that the transaction wrote and removed, which it loads
//! into temporary tables, and a fixed program (`sql/`) that checks and reverses them in one call.
//! So names and values are only ever string constants, and memory does not grow with the rows.

mod copies;
mod image;
mod program;
mod reader;
mod refusal;
mod statements;
mod work;

use std::cell::RefCell;
use std::rc::Rc;

use walgate_core::error::{Error, Result};
use walgate_core::model::Xid;

use self::reader::Reader;
use self::refusal::Refusal;
use self::statements::Emit;
use self::work::Work;
use crate::decoder::reading;
use crate::pg::catalog::Catalog;
use crate::pg::datum::snapshot::Snapshot;
use crate::pg::slot::Slot;

/// Emits nothing until it is known that the whole transaction can be undone.
pub fn script(catalog: Catalog, slot: &Slot, xid: Xid, emit: Emit) -> Result<()> {
    // From before the WAL is read, so that every transaction that it shows is met there.
    let (snapshot, visibility) = Snapshot::take(catalog);
    if visibility.is_running(xid) {
        return Err(Refusal::Uncommitted.of(xid));
    }
    let work = Rc::new(RefCell::new(Work::new(catalog, xid, visibility)));
    reading::observe(catalog, slot, Box::new(Reader(Rc::clone(&work))), || {
        work.borrow().is_complete()
    })?;
    let mut work = work.borrow_mut();
    if !work.has_committed {
        return Err(Error::NotPending { slot: slot.name().into(), xid });
    }
    let counts = work.counts;
    let statements = work.finish(catalog, &snapshot)?;

    program::emit_opening(xid, counts, emit)?;
    let lines = statements.into_iter().map(|table| table.emit(emit)).sum::<Result<u64>>()?;
    program::emit_closing(lines, emit)
}
