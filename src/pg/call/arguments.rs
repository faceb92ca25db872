//! The arguments of an SQL function.

use std::any::Any;
use std::cell::Cell;
use std::ffi::CStr;
use std::{ptr, slice};

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, Timestamp, Xid};
use walgate_core::user_text;

use crate::pg::backend::strings::c_string;
use crate::pg::catalog::Catalog;

pub struct Call(pub(super) pg_sys::FunctionCallInfo);

impl Call {
    /// # Safety
    /// The server is making this call, which lasts as long as the value.
    pub unsafe fn new(info: pg_sys::FunctionCallInfo) -> Self {
        Self(info)
    }

    pub fn catalog(&self) -> Catalog<'_> {
        // SAFETY: an SQL function runs in a transaction.
        unsafe { Catalog::assume_open() }
    }

    /// An argument of any type, as its type prints it. `name` is for the error if it is null.
    pub fn text(&self, index: usize, name: &'static str) -> Result<String> {
        let (datum, type_oid) = self.argument(index, name)?;
        // SAFETY: the datum has this type.
        Ok(unsafe { print(datum, type_oid) })
    }

    /// The elements of a `text[]` argument.
    pub fn texts(&self, index: usize, name: &'static str) -> Result<Vec<String>> {
        let (datum, pg_sys::TEXTARRAYOID) = self.argument(index, name)? else {
            return Err(Error::MismatchedDeclaration);
        };
        // SAFETY: the datum is an array.
        unsafe { print_elements(datum, name) }
    }

    /// An argument that is one value or an array of any type, with each value as its type prints it.
    /// A quoted array literal arrives as `text`, and counts as an array too.
    pub fn one_or_many(&self, index: usize, name: &'static str) -> Result<Vec<String>> {
        let (datum, type_oid) = self.argument(index, name)?;
        // SAFETY: an SQL function runs in a transaction, and a type with an element type is an array.
        unsafe {
            if pg_sys::get_base_element_type(type_oid) != pg_sys::InvalidOid {
                return print_elements(datum, name);
            }
        }
        let text = self.text(index, name)?;
        if !text.trim_ascii_start().starts_with(['{', '[']) {
            return Ok(vec![text]);
        }
        let literal = c_string(&user_text::to_bytes(&text));
        // SAFETY: `array_in` only reads the string, and returns an array or raises an error.
        unsafe {
            let array = pg_sys::OidInputFunctionCall(
                pg_sys::F_ARRAY_IN.into(),
                literal.as_ptr().cast_mut(),
                pg_sys::TEXTOID,
                -1,
            );
            print_elements(array, name)
        }
    }

    pub fn argument_count(&self) -> usize {
        // SAFETY: the call is in progress.
        unsafe { (*self.0).nargs as usize }
    }

    /// Whether the call has this argument, and it is not null.
    pub fn is_given(&self, index: usize) -> bool {
        // SAFETY: the call is in progress, and has `nargs` arguments.
        let arguments = unsafe { (*self.0).args.as_slice(self.argument_count()) };
        arguments.get(index).is_some_and(|it| !it.isnull)
    }

    /// The type of an argument in this call, which may be null.
    pub fn argument_type(&self, index: usize) -> Result<Oid> {
        let mut types = ptr::null_mut();
        let mut count = 0;
        // SAFETY: the call is in progress, and the server fills in `count` types.
        unsafe {
            let function = (*self.0).flinfo;
            let actual = pg_sys::get_fn_expr_argtype(function, index as i32);
            if actual != pg_sys::InvalidOid {
                return Ok(actual.to_u32());
            }
            // A client's fast-path call has no expression.
            pg_sys::get_func_signature((*function).fn_oid, &mut types, &mut count);
            let declared = slice::from_raw_parts(types, count as usize).get(index);
            let declared =
                declared.filter(|&&ty| pg_sys::get_typtype(ty) as u8 != pg_sys::TYPTYPE_PSEUDO);
            declared.map(|ty| ty.to_u32()).ok_or(Error::MismatchedDeclaration)
        }
    }

    pub fn table(&self, index: usize, name: &'static str) -> Result<Oid> {
        match self.argument(index, name)? {
            (datum, pg_sys::REGCLASSOID) => Ok(datum.value() as Oid),
            _ => Err(Error::MismatchedDeclaration),
        }
    }

    pub fn timestamp(&self, index: usize, name: &'static str) -> Result<Timestamp> {
        match self.argument(index, name)? {
            (datum, pg_sys::TIMESTAMPTZOID) => Ok(Timestamp(datum.value() as i64)),
            _ => Err(Error::MismatchedDeclaration),
        }
    }

    /// Lends a value that lasts from this call to the next one from the same place in the query.
    pub fn with_cache<T: Default + 'static, R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: `fn_extra` is ours. It is null or points to what was put there below, which is
        // dropped with the function's memory. The value is taken out while `f` runs.
        let cell = unsafe {
            let function = (*self.0).flinfo;
            if (*function).fn_extra.is_null() {
                let mut memory = pgrx::PgMemoryContexts::For((*function).fn_mcxt);
                (*function).fn_extra = memory.leak_and_drop_on_delete(Cache::default()).cast();
            }
            &*(*function).fn_extra.cast::<Cache>()
        };
        let mut value: Box<T> = cell.take().and_then(|any| any.downcast().ok()).unwrap_or_default();
        let result = f(&mut value);
        cell.set(Some(value));
        result
    }

    pub(in crate::pg) fn argument(
        &self,
        index: usize,
        name: &'static str,
    ) -> Result<(pg_sys::Datum, pg_sys::Oid)> {
        // SAFETY: the call is in progress, and has `nargs` arguments.
        let arguments = unsafe { (*self.0).args.as_slice(self.argument_count()) };
        let argument = arguments.get(index).ok_or(Error::MismatchedDeclaration)?;
        if argument.isnull {
            return Err(Error::NullArgument(name));
        }
        Ok((argument.value, self.argument_type(index)?.into()))
    }
}

type Cache = Cell<Option<Box<dyn Any>>>;

/// # Safety
/// `datum` has this type, and a transaction is open.
unsafe fn print(datum: pg_sys::Datum, type_oid: pg_sys::Oid) -> String {
    let mut output = pg_sys::InvalidOid;
    let mut is_varlena = false;
    // SAFETY: the caller's promise, and an output function returns a C string.
    let printed = unsafe {
        pg_sys::getTypeOutputInfo(type_oid, &mut output, &mut is_varlena);
        CStr::from_ptr(pg_sys::OidOutputFunctionCall(output, datum))
    };
    user_text::from_bytes(printed.to_bytes())
}

/// `name` is the argument's, for the error if an element is null.
///
/// # Safety
/// `array` is an array, and a transaction is open.
unsafe fn print_elements(array: pg_sys::Datum, name: &'static str) -> Result<Vec<String>> {
    let mut length = 0;
    let mut is_by_value = false;
    let mut alignment = 0;
    let mut elements = ptr::null_mut();
    let mut nulls = ptr::null_mut();
    let mut count = 0;
    // SAFETY: an array names the type of its elements, and the server fills in `count` of them.
    unsafe {
        let array = pg_sys::pg_detoast_datum(array.cast_mut_ptr()).cast::<pg_sys::ArrayType>();
        let element_type = (*array).elemtype;
        pg_sys::get_typlenbyvalalign(element_type, &mut length, &mut is_by_value, &mut alignment);
        pg_sys::deconstruct_array(
            array,
            element_type,
            length.into(),
            is_by_value,
            alignment,
            &mut elements,
            &mut nulls,
            &mut count,
        );
        (0..count as usize)
            .map(|at| match *nulls.add(at) {
                true => Err(Error::NullElement(name)),
                false => Ok(print(*elements.add(at), element_type)),
            })
            .collect()
    }
}

/// The xid that a 64-bit transaction ID has in the stream. `None` if it is of another epoch, and
/// so would stand for a different transaction.
pub fn current_xid(full: u64) -> Option<Xid> {
    // SAFETY: the function has no preconditions.
    let next = unsafe { pg_sys::ReadNextFullTransactionId() }.value;
    (next.abs_diff(full) <= u64::from(Xid::MAX / 2)).then_some(full as Xid)
}
