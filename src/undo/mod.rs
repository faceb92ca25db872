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

use self::reader::Reader;
use self::refusal::Refusal;
use self::work::Work;
use crate::error::{Error, Result};
use crate::model::Xid;
use crate::pg::reading;
use crate::pg::slot::Slot;

/// Takes one statement of the script.
type Emit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// Emits nothing until it is known that the whole transaction can be undone.
pub fn script(slot: &Slot, xid: Xid, emit: Emit) -> Result<()> {
    let work = Rc::new(RefCell::new(Work::new(xid)));
    if work.borrow().snapshot.is_running(xid) {
        return Err(Refusal::Uncommitted.of(xid));
    }
    reading::inspect(slot, Box::new(Reader(Rc::downgrade(&work))), || work.borrow().is_complete())?;
    let mut work = work.borrow_mut();
    if !work.has_committed {
        return Err(Error::NotPending { slot: slot.name().into(), xid });
    }
    let counts = work.counts;
    let statements = work.finish()?;

    program::emit_opening(xid, counts, emit)?;
    let lines = statements.into_iter().map(|table| table.emit(emit)).sum::<Result<u64>>()?;
    program::emit_closing(lines, emit)
}
