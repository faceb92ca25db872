//! Rows of a table's own type, made from stored values.

use std::ptr;

use pgrx::pg_sys::{self, Datum};
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;

use super::evaluate::evaluate;
use super::stored::StoredType;
use super::tuple::PlainValue;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::catalog::Catalog;

pub struct RowType {
    descriptor: pg_sys::TupleDesc,
    /// `None` for a dropped column.
    columns: Vec<Option<StoredType>>,
    /// The position and the expression of each virtual generated column.
    virtuals: Vec<(usize, *mut pg_sys::ExprState)>,
    /// Its slot is the row that those expressions read.
    context: *mut pg_sys::ExprContext,
    _memory: MemoryContext,
}

impl RowType {
    /// The caller has locked the table.
    pub fn of_table(_: Catalog, table: Oid) -> Self {
        let memory = MemoryContext::new(c"walgate row type");
        // SAFETY: the relation is open while it is read, and all that is kept is in `memory`.
        let (descriptor, columns, virtuals, context) = memory.run(|| unsafe {
            let relation = pg_sys::table_open(table.into(), pg_sys::NoLock as i32);
            let descriptor = pg_sys::CreateTupleDescCopy((*relation).rd_att);
            let mut columns = vec![];
            let mut virtuals = vec![];
            for attribute in pgrx::PgTupleDesc::from_pg_unchecked((*relation).rd_att).iter() {
                if attribute.attgenerated as u8 == b'v' && !attribute.attisdropped {
                    let given = pg_sys::build_column_default(relation, attribute.attnum.into());
                    let planned = pg_sys::expression_planner(given.cast());
                    virtuals.push((columns.len(), pg_sys::ExecInitExpr(planned, ptr::null_mut())));
                }
                columns.push((!attribute.attisdropped).then(|| StoredType::of(attribute)));
            }
            pg_sys::table_close(relation, pg_sys::NoLock as i32);
            let context = pg_sys::CreateStandaloneExprContext();
            (*context).ecxt_scantuple =
                pg_sys::MakeSingleTupleTableSlot(descriptor, &raw const pg_sys::TTSOpsVirtual);
            (descriptor, columns, virtuals, context)
        });
        Self { descriptor, columns, virtuals, context, _memory: memory }
    }

    pub(in crate::pg) fn oid(&self) -> pg_sys::Oid {
        // SAFETY: the descriptor lives as long as `self`.
        unsafe { (*self.descriptor).tdtypeid }
    }

    /// The row in the current memory context.
    pub(in crate::pg) fn tuple(&self, row: &TableRow) -> Result<pg_sys::HeapTuple> {
        if row.values.len() != self.columns.len() {
            return Err(Error::MismatchedDeclaration);
        }
        // SAFETY: each attribute gets a datum of its type or a null, and the expressions read this slot.
        unsafe {
            let slot = pg_sys::ExecStoreAllNullTuple((*self.context).ecxt_scantuple);
            (*slot).tts_tableOid = row.table.into();
            let set = |position: usize, datum: Datum, is_null: bool| {
                (*slot).tts_values.add(position).write(datum);
                (*slot).tts_isnull.add(position).write(is_null);
            };
            for (position, column) in self.columns.iter().zip(&row.values).enumerate() {
                if let (Some(ty), Some(value)) = column {
                    set(position, ty.datum(value)?, false);
                }
            }
            for &(position, expression) in &self.virtuals {
                let (datum, is_null) = evaluate(expression, self.context);
                set(position, datum, is_null);
            }
            Ok(pg_sys::heap_form_tuple(self.descriptor, (*slot).tts_values, (*slot).tts_isnull))
        }
    }
}

/// A value for each attribute of a [`RowType`], dropped or not.
pub struct TableRow<'a> {
    /// The partition or child that stores the row.
    pub table: Oid,
    pub values: Vec<Option<PlainValue<'a>>>,
}
