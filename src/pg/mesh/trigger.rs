//! The call of a row-level trigger.

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::model::Xid;

use super::constraints::{Checks, Rules};
use super::key::{Key, PrimaryKey};
use crate::pg::call::Call;
use crate::pg::catalog::scan::writers;
use crate::pg::datum::relation::Relation;
use crate::pg::executor::slot;

pub struct Trigger<'a> {
    data: &'a pg_sys::TriggerData,
    pub call: Call,
}

impl<'a> Trigger<'a> {
    /// # Safety
    /// The server is making this call, which lasts for `'a`.
    pub unsafe fn new(info: pg_sys::FunctionCallInfo) -> Result<Self> {
        // SAFETY: the caller's promise. A call's context is null or a node.
        unsafe {
            let context =
                (*info).context.as_ref().filter(|it| it.type_ == pg_sys::NodeTag::T_TriggerData);
            let data = context.map(|_| &*(*info).context.cast::<pg_sys::TriggerData>());
            let data = data.filter(|it| it.tg_event & pg_sys::TRIGGER_EVENT_ROW != 0);
            Ok(Self { data: data.ok_or_else(misplaced)?, call: Call::new(info) })
        }
    }

    pub fn relation(&self) -> Relation<'a> {
        // SAFETY: it is open during the call.
        unsafe { Relation::new(self.data.tg_relation) }
    }

    fn is(&self, operation: u32) -> bool {
        self.data.tg_event & pg_sys::TRIGGER_EVENT_OPMASK == operation
    }

    pub fn is_update(&self) -> bool {
        self.is(pg_sys::TRIGGER_EVENT_UPDATE)
    }

    /// Whether another trigger has made the change.
    pub fn is_nested(&self) -> bool {
        depth() > 1
    }

    pub fn require_after(&self) -> Result<()> {
        (self.data.tg_event & pg_sys::TRIGGER_EVENT_TIMINGMASK == pg_sys::TRIGGER_EVENT_AFTER)
            .then_some(())
            .ok_or_else(misplaced)
    }

    /// The transaction that wrote the row which is being updated or deleted.
    pub fn old_writer(&self) -> Option<Xid> {
        // SAFETY: a row-level trigger has a tuple.
        (!self.is(pg_sys::TRIGGER_EVENT_INSERT))
            .then(|| writers(unsafe { &*self.data.tg_trigtuple })[0])
    }

    /// The old key and the new. `key` must be the trigger's table's.
    pub fn keys<'k>(&'k self, key: &'k PrimaryKey) -> [Option<Key<'k>>; 2] {
        assert!(key.is_of(self.relation().oid()), "the key is another table's");
        // SAFETY: these slots have their rows during the call.
        self.slots().map(|slot| unsafe { key.in_slot(slot?) })
    }

    /// Adds the constraints that the write may have broken. For an AFTER trigger.
    pub fn note_checks(&self, checks: &mut Checks) {
        // SAFETY: these slots have their stored rows during the call.
        unsafe { Rules::of(self.relation()).note(self.relation(), self.slots(), checks) };
    }

    /// Those of the old row and the new.
    fn slots(&self) -> [Option<*mut pg_sys::TupleTableSlot>; 2] {
        let pg_sys::TriggerData { tg_trigslot: first, tg_newslot: second, .. } = *self.data;
        match () {
            () if self.is(pg_sys::TRIGGER_EVENT_INSERT) => [None, Some(first)],
            () if self.is(pg_sys::TRIGGER_EVENT_UPDATE) => [Some(first), Some(second)],
            () => [Some(first), None],
        }
    }

    /// The value of an inserted row that has one column, a `bytea`.
    pub fn inserted_bytes(&self) -> Result<&'a [u8]> {
        // SAFETY: the slot has the row, and the value is read as a varlena only if it is one.
        unsafe {
            let attributes = pgrx::PgTupleDesc::from_pg_unchecked((*self.data.tg_relation).rd_att);
            match slot::values(self.data.tg_trigslot) {
                ([value], [false])
                    if self.is(pg_sys::TRIGGER_EVENT_INSERT)
                        && attributes.iter().all(|it| it.atttypid == pg_sys::BYTEAOID) =>
                {
                    Ok(pgrx::varlena_to_byte_slice(pg_sys::pg_detoast_datum(value.cast_mut_ptr())))
                }
                _ => Err(Error::UnreadableParcel),
            }
        }
    }
}

/// How many triggers are running, one inside the other.
pub(super) fn depth() -> i32 {
    // SAFETY: the function takes no argument, and returns an integer.
    unsafe { pgrx::direct_function_call(pg_sys::pg_trigger_depth, &[]) }.unwrap_or(0)
}

fn misplaced() -> Error {
    Error::server("39P01", "a function of walgate_mesh was not called by its own trigger".into())
}
