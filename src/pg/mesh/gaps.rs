//! The columns of a shared table for which a sender at another migration has no value.

use pgrx::pg_sys::{self, Datum};
use walgate_core::mesh::Gap;

use super::values::{self, UnsentColumn};
use crate::pg::executor::slot;

pub(super) struct GapColumn {
    attribute: pg_sys::FormData_pg_attribute,
    kind: Kind,
    /// Planned when it is first needed.
    default: Option<UnsentColumn>,
}

/// As [`Gap`]. The new row already has the initial value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Initial,
    Unknown,
    Leaving,
    Unfilled,
}

impl GapColumn {
    /// `None` if there can be nothing to fill in.
    pub fn new(attribute: pg_sys::FormData_pg_attribute, gap: &Gap) -> Option<Self> {
        let kind = match gap {
            Gap::Initial(_) => Kind::Initial,
            Gap::Unknown(_) => Kind::Unknown,
            Gap::Leaving => Kind::Leaving,
            Gap::Unfilled => attribute.attnotnull.then_some(Kind::Unfilled)?,
        };
        Some(Self { attribute, kind, default: None })
    }

    /// Whether the sender's rows say nothing of the column with this number.
    pub fn hides(&self, number: i16) -> bool {
        self.attribute.attnum == number && self.kind != Kind::Unfilled
    }

    /// Keeps the value of the row that was found, or else chooses one. Returns whether the sender will have another.
    ///
    /// # Safety
    /// The slots have rows of the table, which `state` writes to.
    pub unsafe fn fill(
        &mut self,
        table: pg_sys::Relation,
        state: *mut pg_sys::EState,
        new: *mut pg_sys::TupleTableSlot,
        found: Option<*mut pg_sys::TupleTableSlot>,
    ) -> bool {
        let at = self.attribute.attnum as usize - 1;
        // SAFETY: the caller's promise. Each value has the column's type.
        unsafe {
            let field = |slot| {
                let (values, nulls) = slot::values(slot);
                (!nulls[at]).then(|| values[at])
            };
            let given = field(new);
            let fits = given.is_some() || !self.attribute.attnotnull;
            let chosen = match (self.kind, found) {
                (Kind::Unfilled, _) if fits => return false,
                (_, Some(found)) => field(found),
                (Kind::Initial, None) if fits => given,
                (_, None) => self.default(table, state).or(given),
            };
            let (values, nulls) = slot::values(new);
            (values[at], nulls[at]) = (chosen.unwrap_or(Datum::null()), chosen.is_none());
            let pg_sys::FormData_pg_attribute { attbyval, attlen, .. } = self.attribute;
            match (self.kind, given.zip(chosen)) {
                (Kind::Leaving, _) => false,
                (Kind::Unknown, _) => true,
                (_, Some((given, chosen))) => {
                    !values::are_identical(given, chosen, attbyval, attlen)
                }
                (_, None) => given.is_some() != chosen.is_some(),
            }
        }
    }

    /// # Safety
    /// As for [`Self::fill`].
    unsafe fn default(
        &mut self,
        table: pg_sys::Relation,
        state: *mut pg_sys::EState,
    ) -> Option<Datum> {
        // SAFETY: the caller's promise. The plan lives in the executor's memory.
        unsafe {
            let outer = (&raw mut pg_sys::CurrentMemoryContext).replace((*state).es_query_cxt);
            let default =
                self.default.get_or_insert_with(|| UnsentColumn::new(table, self.attribute, true));
            pg_sys::CurrentMemoryContext = outer;
            let (value, is_null) = default.default(state);
            (!is_null).then_some(value)
        }
    }
}
