//! Forms the row that is to be written: its values, its defaults, its generated columns and its checks.

use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, CmdType, TupleTableSlot};
use walgate_core::error::{Error, Result};
use walgate_core::user_text::quoted_bytes;

use super::slot;
use super::write::{NewValue, TableWriter};
use crate::pg::datum::evaluate::evaluate;

unsafe extern "C-unwind" {
    fn ExecComputeStoredGenerated(
        result: *mut pg_sys::ResultRelInfo,
        state: *mut pg_sys::EState,
        slot: *mut TupleTableSlot,
        command: CmdType::Type,
    );
}

impl TableWriter<'_, '_> {
    /// Puts a row in the next free slot, over the one that was found or over the defaults.
    #[inline]
    pub(super) fn fill<'v>(
        &mut self,
        row: impl Fn(usize) -> NewValue<'v>,
        is_update: bool,
    ) -> Result<*mut TupleTableSlot> {
        // SAFETY: the slots have the table's descriptor, and each value has its column's type.
        unsafe {
            if self.slots.len() == self.batched {
                self.slots.push(pg_sys::table_slot_create(self.finder.relation, ptr::null_mut()));
            }
            let slot = self.slots[self.batched];
            let (values, nulls) = slot::fresh_row(slot);
            (*slot).tts_tableOid = self.schema.oid.into();
            for position in self.schema.stored_columns() {
                (values[position], nulls[position]) = match row(position) {
                    NewValue::Given(None) => continue,
                    NewValue::Given(Some(value)) => {
                        let ty = self.finder.types[position];
                        (self.finder.memory.run(|| ty.datum(value))?, false)
                    }
                    NewValue::Unspecified if is_update => {
                        let (found, found_nulls) = slot::values(self.finder.found_slot());
                        (found[position], found_nulls[position])
                    }
                    NewValue::Unspecified | NewValue::Default => self.default(position),
                };
            }
            Ok(slot)
        }
    }

    /// Whether the column or its domain has a default, or it is an identity.
    pub fn has_default(&mut self, position: usize) -> bool {
        !self.default_expression(position).is_null()
    }

    /// The column's default, and whether that is null.
    fn default(&mut self, position: usize) -> (pg_sys::Datum, bool) {
        let expression = self.default_expression(position);
        // SAFETY: the expression is null, or has been prepared by this executor.
        self.finder
            .memory
            .run(|| unsafe { evaluate(expression, (*self.state).es_per_tuple_exprcontext) })
    }

    fn default_expression(&mut self, position: usize) -> *mut pg_sys::ExprState {
        // SAFETY: the expression is that column's, and lives in the executor's memory.
        unsafe {
            *self.defaults[position].get_or_insert_with(|| {
                let given = match self.schema.columns[position].is_generated {
                    true => ptr::null_mut(),
                    false => {
                        pg_sys::build_column_default(self.finder.relation, position as i32 + 1)
                    }
                };
                if given.is_null() {
                    given.cast()
                } else {
                    pg_sys::ExecPrepareExpr(given.cast(), self.state)
                }
            })
        }
    }

    pub(super) fn has_generated(&self) -> bool {
        // SAFETY: the table is open.
        unsafe { (*(*self.finder.relation).rd_att).constr.as_ref() }
            .is_some_and(|it| it.has_generated_stored)
    }

    /// # Safety
    /// The slot has a row of the table.
    #[inline]
    pub(super) unsafe fn generate(&mut self, slot: *mut TupleTableSlot) {
        if self.has_generated() {
            let (result, state, command) = (self.result, self.state, self.command);
            // SAFETY: the caller's promise.
            unsafe {
                pg_guard_ffi_boundary(|| ExecComputeStoredGenerated(result, state, slot, command))
            };
        }
    }

    /// Computes the generated columns, and checks the row as the executor would.
    ///
    /// # Safety
    /// The slot has a row of the table.
    #[inline]
    pub(super) unsafe fn complete(&mut self, slot: *mut TupleTableSlot) {
        // SAFETY: the caller's promise. What the checks cache goes in the executor's memory.
        unsafe {
            self.generate(slot);
            for (position, cache) in &mut self.domains {
                let (values, nulls) = slot::values(slot);
                let ty = self.schema.columns[*position].ty.oid.into();
                let memory = (*self.state).es_query_cxt;
                pg_sys::domain_check(values[*position], nulls[*position], ty, cache, memory);
            }
            if !(*(*self.finder.relation).rd_att).constr.is_null() {
                pg_sys::ExecConstraints(self.result, slot, self.state);
            }
            if self.schema.is_partition {
                pg_sys::ExecPartitionCheck(self.result, slot, self.state, true);
            }
        }
    }

    /// A function that only claims to be immutable can give another value, as when it uses TimeZone.
    ///
    /// # Safety
    /// The slot has a row of the table.
    pub(super) unsafe fn require_generated<'v>(
        &self,
        slot: *mut TupleTableSlot,
        row: impl Fn(usize) -> NewValue<'v>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let (values, nulls) = unsafe { slot::values(slot) };
        let differs = |&at: &usize| match (row(at).given(), nulls[at]) {
            _ if !self.schema.columns[at].is_generated => false,
            (None, _) => false,
            // SAFETY: the datum is that column's.
            (Some(Some(old)), false) => self.finder.memory.run(|| unsafe {
                self.finder.types[at].with_bytes(values[at], |new| new != old.bytes())
            }),
            (Some(old), is_null) => old.is_none() != is_null,
        };
        let Some(position) = self.schema.stored_columns().find(differs) else { return Ok(()) };
        let column = quoted_bytes(&self.schema.columns[position].name);
        Err(Error::Inexact {
            message: format!(
                "generated column {column} of table {} would not get its old value",
                self.schema.name
            ),
            detail: None,
            hint: "Nothing was changed. Use the settings, such as TimeZone, under which the row \
                   was written."
                .into(),
        })
    }
}
