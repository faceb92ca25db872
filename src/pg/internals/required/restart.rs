//! Keeps a slot's `restart_lsn` back, at the floor of [`walgate_core::wal::restart`].
//!
//! The server asks no plugin before it advances that position. It takes it from the oldest transaction in
//! the reorder buffer. So the buffer is given an empty transaction that never ends, the *anchor*. A stream
//! can go for hours with no callback, so the anchor is tended whenever the server's reader takes a page.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_int};
use std::mem::offset_of;

use pgrx::pg_sys::{self, ReorderBuffer, ReorderBufferTXN, XLogReaderState, XLogRecPtr};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Xid};
use walgate_core::wal::page;
use walgate_core::wal::restart::{Floor, Points};

use super::spinlock::spinlocked;
use crate::pg::backend::local::Local;
use crate::pg::backend::strings::{c_string, name_bytes};
use crate::pg::backend::{guard, transaction};
use crate::pg::decode::context::{Context, RawContext};
use crate::pg::internals::layout;

/// How far the anchor's xid is ahead of the next. It is renewed at each restart point, so no record has it.
const LEAD: Xid = 1 << 29;

struct State {
    context: RawContext,
    /// The server's own way to read a page.
    read_page: pg_sys::XLogPageReadCB,
    oldest_affordable: fn() -> Lsn,
    points: Points,
    floor: Floor,
    anchor: Xid,
    /// The server's latest restart point when the anchor was added.
    anchored_at: XLogRecPtr,
}

/// A process decodes with one context at a time.
static STATE: Local<RefCell<Option<State>>> = Local(RefCell::new(None));

/// Where the changes start that are being decoded without the reorder buffer.
static UNQUEUED: Local<Cell<Option<Lsn>>> = Local(Cell::new(None));

/// Until the result is dropped, changes from `start` on may be yet to be decoded, wherever the reader stands.
pub(in crate::pg) fn note_unqueued_changes(start: Lsn) -> impl Drop {
    struct Noted;
    impl Drop for Noted {
        fn drop(&mut self) {
            UNQUEUED.set(None);
        }
    }
    UNQUEUED.set(Some(start));
    Noted
}

/// Shows that the slot is held back. That lasts as long as the decoding context.
pub struct Anchor(());

impl Anchor {
    /// Once for a context, in its startup callback or in one for a change.
    /// The slot is not held back before `oldest_affordable`.
    pub fn cast(context: Context, oldest_affordable: fn() -> Lsn) -> Self {
        // SAFETY: the context is alive, and the server looks the reader's routine up for each page.
        unsafe {
            let mut state = State {
                context: context.raw,
                read_page: (*context.fields().reader).routine.page_read.replace(read_page),
                oldest_affordable,
                points: Points::default(),
                floor: Floor::default(),
                anchor: 0,
                anchored_at: 0,
            };
            state.tend();
            STATE.replace(Some(state));
        }
        Self(())
    }

    /// A redo point before every change that is yet to be decoded, if one is known.
    #[inline]
    pub fn redo(&self) -> Option<Lsn> {
        STATE.borrow().as_ref()?.floor.redo
    }
}

impl State {
    /// # Safety
    /// The context is alive, and the server is not walking its list of transactions.
    unsafe fn tend(&mut self) {
        // SAFETY: the caller's promise. The anchor is added and removed as any transaction is.
        unsafe {
            let (buffer, reader) = ((*self.context).reorder, (*self.context).reader);
            let latest = (*buffer).current_restart_decoding_lsn;
            self.points.add_restart(Lsn(latest));
            let oldest = transactions(buffer).find(|&it| (*it).xid.into_inner() != self.anchor);
            let oldest =
                oldest.map(|it| (*it).first_lsn).into_iter().chain(UNQUEUED.get().map(|it| it.0));
            let oldest = oldest.min().unwrap_or((*reader).ReadRecPtr);
            let floor = self.points.floor(Lsn(oldest), (self.oldest_affordable)());
            if self.anchor != 0 && (floor, latest) == (self.floor, self.anchored_at) {
                return;
            }
            (self.floor, self.anchored_at) = (floor, latest);
            // It goes to the end of the list, since the server clears away the transactions that a
            // crash has ended only up to the first that may be running.
            if self.anchor != 0 {
                pg_sys::ReorderBufferForget(buffer, self.anchor.into(), 0);
            }
            let first_normal = pg_sys::FirstNormalTransactionId.into_inner();
            self.anchor = transaction::next_xid().wrapping_add(LEAD).max(first_normal);
            let last = transactions(buffer).last().map_or(0, |it| (*it).first_lsn);
            pg_sys::ReorderBufferProcessXid(buffer, self.anchor.into(), last + 1);
            // Any of them may come to be the oldest. With 0, the server leaves the slot where it is.
            let restart = floor.restart.unwrap_or_default();
            transactions(buffer).for_each(|it| (*it).restart_decoding_lsn = restart.0);
        }
    }
}

/// The top-level transactions, oldest first.
///
/// # Safety
/// The buffer is alive, and its list stays as it is while the iterator is used.
unsafe fn transactions(buffer: *mut ReorderBuffer) -> impl Iterator<Item = *mut ReorderBufferTXN> {
    // SAFETY: the list is circular, and each node is inside a transaction.
    unsafe {
        let head = &raw mut (*buffer).toplevel_by_lsn.head;
        let nodes = std::iter::successors(Some((*head).next), |&node| Some((*node).next));
        let nodes = nodes.take_while(move |&node| node != head);
        nodes.map(|node| node.byte_sub(offset_of!(ReorderBufferTXN, node)).cast())
    }
}

unsafe extern "C-unwind" fn read_page(
    reader: *mut XLogReaderState,
    page: XLogRecPtr,
    wanted: c_int,
    record: XLogRecPtr,
    buffer: *mut c_char,
) -> c_int {
    // SAFETY: the server calls this between two records, for a reader whose private data is its context.
    // The frame owns nothing, and the server's routine fills as much of the buffer as it says.
    unsafe {
        let original = guard::entry(|| {
            let mut state = STATE.borrow_mut();
            let state = state.as_mut().filter(|it| it.context == (*reader).private_data.cast());
            let state = state.ok_or(Error::NoStream)?;
            state.tend();
            state.read_page.ok_or(Error::NoStream)
        });
        let length = original(reader, page, wanted, record, buffer);
        let bytes = std::slice::from_raw_parts(buffer.cast(), length.max(0) as usize);
        if let Some(state) = STATE.borrow_mut().as_mut() {
            page::redo_points(bytes).for_each(|redo| state.points.add_redo(redo));
        }
        length
    }
}

/// Moves this process's slot back to `target`, where a record starts, unless that is before the last redo
/// point. Decoding from there passes the slot's present position, and so is consistent no later than it was.
pub fn move_back(target: Lsn) -> Result<()> {
    let lock = layout::named_lock(c"ReplicationSlotAllocation")?;
    // SAFETY: only the process that has a slot moves it, under its spinlock. After an error, the abort
    // releases the lock.
    unsafe {
        let slot = pg_sys::MyReplicationSlot;
        let Some(data) = slot.as_ref().map(|slot| slot.data) else { return Ok(()) };
        layout::check_slot(slot, &c_string(name_bytes(&data.name)))?;
        let place = |lsn| {
            spinlocked(&raw mut (*slot).mutex, || (*slot).data.restart_lsn = lsn);
            pg_sys::ReplicationSlotsComputeRequiredLSN();
        };
        // A checkpoint takes this lock between setting its redo point and removing the WAL before that.
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
        place(target.0.min(data.restart_lsn));
        if pg_sys::GetRedoRecPtr() > target.0 {
            place(data.restart_lsn);
        }
        pg_sys::LWLockRelease(lock);
        // An earlier reader's proposal would take the slot forward again at the next confirmation.
        spinlocked(&raw mut (*slot).mutex, || {
            ((*slot).candidate_restart_lsn, (*slot).candidate_restart_valid) = (0, 0);
        });
        pg_sys::ReplicationSlotMarkDirty();
        pg_sys::ReplicationSlotSave();
    }
    Ok(())
}
