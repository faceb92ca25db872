//! Lends a value from the WAL to the code that prints a stream's values.

use pgrx::pg_sys;
use walgate_core::error::Result;
use walgate_core::model::Oid;

use super::row::Memory;
use super::stored::StoredType;
use super::tuple::PlainValue;
use super::types::Types;
use super::value::{Cell, Value};
use crate::pg::backend::memory::MemoryContext;
use crate::pg::catalog::Catalog;

pub struct Lender<'a> {
    catalog: Catalog<'a>,
    types: Types,
    memory: MemoryContext,
}

impl<'a> Lender<'a> {
    pub fn new(catalog: Catalog<'a>) -> Self {
        Self { catalog, types: Types::new(false), memory: MemoryContext::new(c"walgate values") }
    }

    /// Whether the type exists, and no `ALTER TYPE` can have changed how its values are stored.
    pub fn is_unalterable(&self, ty: Oid) -> bool {
        // SAFETY: lookups by oid, of which the first bears a type that does not exist.
        unsafe {
            if !pg_sys::get_typisdefined(ty.into()) {
                return false;
            }
            let base = pg_sys::getBaseType(ty.into());
            match pg_sys::get_element_type(base) {
                _ if base.to_u32() < pg_sys::FirstNormalObjectId => true,
                pg_sys::InvalidOid => [pg_sys::TYPTYPE_BASE, pg_sys::TYPTYPE_ENUM]
                    .contains(&(pg_sys::get_typtype(base) as u8)),
                element => self.is_unalterable(element.to_u32()),
            }
        }
    }

    /// The caller has read `value` from a column of this type.
    pub fn with<R>(
        &mut self,
        ty: Oid,
        value: &PlainValue,
        f: impl FnOnce(Value) -> R,
    ) -> Result<R> {
        self.memory.reset();
        let datum = self.memory.run(|| StoredType::new(self.catalog, ty).datum(value))?;
        let ty = self.types.get(self.catalog, ty);
        Ok(f(Value { datum, ty: &ty, memory: &self.memory }))
    }

    /// As [`Self::with`], for several values, each with its type. `None` is a null.
    pub fn with_cells<R>(
        &mut self,
        values: &[(Oid, Option<PlainValue>)],
        f: impl for<'c> FnOnce(Memory<'c>, &[Cell<'c>]) -> Result<R>,
    ) -> Result<R> {
        self.memory.reset();
        let types = Vec::from_iter(values.iter().map(|(ty, _)| self.types.get(self.catalog, *ty)));
        let mut cells = Vec::with_capacity(values.len());
        for ((oid, value), ty) in values.iter().zip(&types) {
            let datum = |it| self.memory.run(|| StoredType::new(self.catalog, *oid).datum(it));
            let datum = value.as_ref().map(datum).transpose()?;
            let present = |datum| Cell::Present(Value { datum, ty, memory: &self.memory });
            cells.push(datum.map_or(Cell::Null, present));
        }
        f(Memory::new(&self.memory, self.catalog), &cells)
    }
}
