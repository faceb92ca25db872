//! From the fields of a message to the values of a row, as an apply worker does it.

use std::ffi::CStr;
use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum};
use walgate_core::error::{Error, Result};
use walgate_core::protocol::ColumnValue;

use crate::pg::backend::strings::name_bytes;
use crate::pg::datum::evaluate::evaluate;

/// # Safety
/// Both are values of a type with this layout.
pub(super) unsafe fn are_identical(a: Datum, b: Datum, by_value: bool, length: i16) -> bool {
    unsafe extern "C-unwind" {
        fn datum_image_eq(a: Datum, b: Datum, by_value: bool, length: i32) -> bool;
    }
    // SAFETY: the caller's promise.
    unsafe { pg_guard_ffi_boundary(|| datum_image_eq(a, b, by_value, length.into())) }
}

/// The row as `row_to_json` gives it.
///
/// # Safety
/// The slot has a row of a table.
pub(super) unsafe fn as_json(slot: *mut pg_sys::TupleTableSlot) -> Vec<u8> {
    // SAFETY: the caller's promise. The function takes a row, and returns text.
    unsafe {
        let json = pgrx::direct_function_call_as_datum(
            pg_sys::row_to_json,
            &[Some(pg_sys::ExecFetchSlotHeapTupleDatum(slot))],
        );
        json.map_or(vec![], |json| {
            CStr::from_ptr(pg_sys::text_to_cstring(json.cast_mut_ptr())).to_bytes().into()
        })
    }
}

/// A column of the table that the publisher sends.
pub(super) struct SentColumn {
    pub position: usize,
    pub attribute: pg_sys::FormData_pg_attribute,
    /// The input function and, once a binary value has come, the receive function.
    readers: [pg_sys::FmgrInfo; 2],
    memory: pg_sys::MemoryContext,
    parameter: pg_sys::Oid,
}

impl SentColumn {
    /// # Safety
    /// The current memory context outlives the result.
    pub unsafe fn new(attribute: pg_sys::FormData_pg_attribute) -> Self {
        // SAFETY: a backend has one thread.
        let memory = unsafe { pg_sys::CurrentMemoryContext };
        Self {
            position: attribute.attnum as usize - 1,
            attribute,
            readers: Default::default(),
            memory,
            parameter: pg_sys::InvalidOid,
        }
    }

    pub fn name(&self) -> &[u8] {
        name_bytes(&self.attribute.attname)
    }

    /// The value, in the current memory context. `None` for a null.
    #[inline]
    pub fn read(&mut self, field: ColumnValue) -> Result<Option<Datum>> {
        let (bytes, is_binary) = match field {
            ColumnValue::Text(bytes) => (bytes, false),
            ColumnValue::Binary(bytes) => (bytes, true),
            ColumnValue::Null | ColumnValue::Unchanged => return Ok(None),
        };
        let reader = &mut self.readers[usize::from(is_binary)];
        let typmod = self.attribute.atttypmod;
        // SAFETY: the functions are those of the column's type. Both want a terminated copy, which a value may point into.
        unsafe {
            if reader.fn_oid == pg_sys::InvalidOid {
                let mut function = pg_sys::InvalidOid;
                let look_up = if is_binary {
                    pg_sys::getTypeBinaryInputInfo
                } else {
                    pg_sys::getTypeInputInfo
                };
                look_up(self.attribute.atttypid, &mut function, &mut self.parameter);
                pg_sys::fmgr_info_cxt(function, reader, self.memory);
            }
            let copy = pg_sys::palloc(bytes.len() + 1).cast::<u8>();
            ptr::copy_nonoverlapping(bytes.as_ptr(), copy, bytes.len());
            copy.add(bytes.len()).write(0);
            if !is_binary {
                return Ok(Some(pg_sys::InputFunctionCall(
                    reader,
                    copy.cast(),
                    self.parameter,
                    typmod,
                )));
            }
            let length = bytes.len() as i32;
            let mut message = pg_sys::StringInfoData {
                data: copy.cast(),
                len: length,
                maxlen: length + 1,
                cursor: 0,
            };
            let value = pg_sys::ReceiveFunctionCall(reader, &mut message, self.parameter, typmod);
            match message.cursor == length {
                true => Ok(Some(value)),
                false => Err(Error::server("22P03", "incorrect binary data format".into())),
            }
        }
    }
}

/// A column of the table whose value does not come from the publisher.
pub(super) struct UnsentColumn {
    pub attribute: pg_sys::FormData_pg_attribute,
    /// Whether an update gives it its default, in place of keeping its value.
    pub is_reset: bool,
    /// Null if it has none.
    default: *mut pg_sys::ExprState,
}

impl UnsentColumn {
    /// # Safety
    /// The attribute is that open table's, and the current memory context outlives the result.
    pub unsafe fn new(
        table: pg_sys::Relation,
        attribute: pg_sys::FormData_pg_attribute,
        is_reset: bool,
    ) -> Self {
        let mut default = ptr::null_mut();
        // SAFETY: the caller's promise. The executor computes a generated column itself.
        unsafe {
            if attribute.attgenerated == 0
                && let Some(given) =
                    pg_sys::build_column_default(table, attribute.attnum.into()).as_mut()
            {
                default = pg_sys::ExecInitExpr(
                    pg_sys::expression_planner(ptr::from_mut(given).cast()),
                    ptr::null_mut(),
                );
            }
        }
        Self { attribute, is_reset, default }
    }

    /// The default, and whether that is null.
    ///
    /// # Safety
    /// `state` has its context for expressions.
    pub unsafe fn default(&self, state: *mut pg_sys::EState) -> (Datum, bool) {
        // SAFETY: the caller's promise.
        unsafe { evaluate(self.default, (*state).es_per_tuple_exprcontext) }
    }
}
