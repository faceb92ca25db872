//! The arguments of an SQL function.

use std::ffi::CStr;
use std::{ptr, slice};

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::model::Xid;
use walgate_core::user_text;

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
        let (mut output, mut is_varlena) = (pg_sys::InvalidOid, false);
        // SAFETY: the datum has this type, and an output function returns a C string.
        let printed = unsafe {
            pg_sys::getTypeOutputInfo(type_oid, &mut output, &mut is_varlena);
            CStr::from_ptr(pg_sys::OidOutputFunctionCall(output, datum))
        };
        Ok(user_text::from_bytes(printed.to_bytes()))
    }

    /// The elements of a `text[]` argument.
    pub fn texts(&self, index: usize, name: &'static str) -> Result<Vec<String>> {
        let (datum, pg_sys::TEXTARRAYOID) = self.argument(index, name)? else {
            return Err(Error::MismatchedDeclaration);
        };
        let (mut elements, mut nulls, mut count) = (ptr::null_mut(), ptr::null_mut(), 0);
        // SAFETY: the datum is an array of text, for which the server fills in `count` entries.
        unsafe {
            pg_sys::deconstruct_array(
                pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast(),
                pg_sys::TEXTOID,
                -1,
                false,
                pg_sys::TYPALIGN_INT as _,
                &mut elements,
                &mut nulls,
                &mut count,
            );
            (0..count as usize)
                .map(|at| {
                    if *nulls.add(at) {
                        return Err(Error::NullElement(name));
                    }
                    let element = pg_sys::text_to_cstring((*elements.add(at)).cast_mut_ptr());
                    Ok(user_text::from_bytes(CStr::from_ptr(element).to_bytes()))
                })
                .collect()
        }
    }

    fn argument(&self, index: usize, name: &'static str) -> Result<(pg_sys::Datum, pg_sys::Oid)> {
        let (mut types, mut count) = (ptr::null_mut(), 0);
        // SAFETY: the call is in progress, and has an argument of each type in its signature.
        let (argument, type_oid) = unsafe {
            let call = &*self.0;
            pg_sys::get_func_signature((*call.flinfo).fn_oid, &mut types, &mut count);
            let arguments = call.args.as_slice(call.nargs as usize);
            let mut typed = arguments.iter().zip(slice::from_raw_parts(types, count as usize));
            typed.nth(index).ok_or(Error::MismatchedDeclaration)?
        };
        if argument.isnull {
            return Err(Error::NullArgument(name));
        }
        Ok((argument.value, *type_oid))
    }
}

/// The xid that a 64-bit transaction ID has in the stream. `None` if it is of another epoch, and
/// so would stand for a different transaction.
pub fn current_xid(full: u64) -> Option<Xid> {
    // SAFETY: the function has no preconditions.
    let next = unsafe { pg_sys::ReadNextFullTransactionId() }.value;
    (next.abs_diff(full) <= u64::from(Xid::MAX / 2)).then_some(full as Xid)
}
