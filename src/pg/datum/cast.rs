//! A stored value in another type.
//!
//! No role's code runs here. A cast goes between base types, so no domain is checked, and only by
//! functions that come with the server or that a superuser has installed in C.

use std::ptr;

use pgrx::pg_sys::{self, CoercionContext, CoercionForm, CoercionPathType, Datum};
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::schema::{Column, Declared};

use super::evaluate::evaluate;
use super::stored::StoredType;
use super::tuple::PlainValue;
use crate::pg::backend::guard;
use crate::pg::backend::memory::{MemoryContext, check_stack_depth};
use crate::pg::catalog::Catalog;

/// The oids of the languages `internal` and `c`.
const SUPERUSERS_LANGUAGES: [u32; 2] = [12, 13];

/// How well a value has survived a cast.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fidelity {
    Lossy,
    /// It is the same number, with another scale.
    Equal,
    /// Casting it back gives the very bytes.
    Exact,
}

pub struct Cast {
    types: [StoredType; 2],
    /// There and back.
    expressions: [*mut pg_sys::ExprState; 2],
    context: *mut pg_sys::ExprContext,
    is_from_numeric: bool,
    is_between_strings: bool,
    values: MemoryContext,
    _memory: MemoryContext,
}

/// A type with its modifier, and without its domains.
#[derive(Clone, Copy)]
struct Base(pg_sys::Oid, i32);

impl Cast {
    /// Why there may be none.
    pub const LACK: &str =
        "The type is gone, may have been altered, or has no cast that can be trusted.";

    /// `None` if there is no such cast, or if the column's type is gone or may have been altered.
    pub fn new(catalog: Catalog, from: &Column, to: Declared) -> Option<Self> {
        let (old, new) = (Base::of(from.ty)?, Base::of(to)?);
        let memory = MemoryContext::new(c"walgate cast");
        // SAFETY: both types exist, and all that is made is in `memory`.
        let (expressions, context, is_between_strings) = memory.run(|| unsafe {
            if usize::try_from(pg_sys::get_typlen(old.0)).ok() != from.layout.length {
                return None;
            }
            let is_string = |it: &Base| pg_sys::TypeCategory(it.0) as u8 == b'S';
            let expressions = [expression(old, new)?, expression(new, old)?];
            let context = pg_sys::CreateStandaloneExprContext();
            Some((expressions, context, [old, new].iter().all(is_string)))
        })?;
        Some(Self {
            types: [old, new].map(|it| StoredType::new(catalog, it.0.to_u32())),
            expressions,
            context,
            is_from_numeric: old.0 == pg_sys::NUMERICOID,
            is_between_strings,
            values: MemoryContext::new(c"walgate cast value"),
            _memory: memory,
        })
    }

    pub fn is_between_strings(&self) -> bool {
        self.is_between_strings
    }

    /// The caller has read `value` from the column. If it cannot be cast, the error is `refuse`'s, which
    /// is given the server's message. That must end the transaction or a subtransaction.
    pub fn apply(
        &mut self,
        value: &PlainValue,
        refuse: impl FnOnce(String) -> Error,
    ) -> Result<(Option<PlainValue<'static>>, Fidelity)> {
        self.values.reset();
        guard::catch(|| self.values.run(|| self.there_and_back(value))).map_err(|error| {
            if error.sqlstate().starts_with("22") { refuse(error.to_string()) } else { error }
        })
    }

    fn there_and_back(
        &self,
        value: &PlainValue,
    ) -> Result<(Option<PlainValue<'static>>, Fidelity)> {
        let [old, new] = self.types;
        // SAFETY: each expression is given a datum of the type that it takes, and gives one of the other.
        unsafe {
            let run = |nth: usize, datum: Datum| {
                (*self.context).caseValue_datum = datum;
                (*self.context).caseValue_isNull = false;
                let (result, is_null) = evaluate(self.expressions[nth], self.context);
                (!is_null).then_some(result)
            };
            let given = old.datum(value)?;
            let Some(cast) = run(0, given) else { return Ok((None, Fidelity::Lossy)) };
            let result = new.value(cast)?;
            let is_equal = |back| {
                let arguments = [Some(given), Some(back)];
                pgrx::direct_function_call::<bool>(pg_sys::numeric_eq, &arguments) == Some(true)
            };
            let fidelity = match run(1, cast) {
                Some(back) if old.with_bytes(back, |it| it == value.bytes()) => Fidelity::Exact,
                Some(back) if self.is_from_numeric && is_equal(back) => Fidelity::Equal,
                _ => Fidelity::Lossy,
            };
            Ok((Some(result), fidelity))
        }
    }
}

/// The type without its domains, as far as that is known.
pub fn base_type(_: Catalog, ty: Declared) -> Oid {
    Base::of(ty).map_or(ty.oid, |base| base.0.to_u32())
}

/// Whether a value of a base type is the same in any unit. A numeric zero has only a header, as has NaN.
pub fn is_zero(ty: Oid, value: &PlainValue) -> bool {
    match pg_sys::Oid::from(ty) {
        pg_sys::NUMERICOID => value.bytes().len() <= 2,
        pg_sys::TEXTOID | pg_sys::VARCHAROID => value.bytes().iter().all(|it| b"0.".contains(it)),
        _ => value.bytes().iter().all(|&byte| byte == 0),
    }
}

impl Base {
    fn of(Declared { oid, mut typmod }: Declared) -> Option<Self> {
        // SAFETY: lookups by oid, of which the first bears a type that does not exist.
        unsafe {
            let exists = pg_sys::get_typisdefined(oid.into());
            let base = exists.then(|| pg_sys::getBaseTypeAndTypmod(oid.into(), &mut typmod))?;
            is_simple(base).then_some(Self(base, typmod))
        }
    }
}

/// Whether it has no composite in it, whose attributes can change, and no domain.
fn is_simple(ty: pg_sys::Oid) -> bool {
    check_stack_depth();
    // SAFETY: lookups by oid.
    let (element, kind) = unsafe { (pg_sys::get_element_type(ty), pg_sys::get_typtype(ty) as u8) };
    match kind {
        pg_sys::TYPTYPE_BASE if element != pg_sys::InvalidOid => is_simple(element),
        pg_sys::TYPTYPE_BASE | pg_sys::TYPTYPE_ENUM => true,
        pg_sys::TYPTYPE_RANGE | pg_sys::TYPTYPE_MULTIRANGE => {
            ty.to_u32() < pg_sys::FirstNormalObjectId
        }
        _ => false,
    }
}

/// Whether there is a cast, and it calls no function that a role could have written.
fn has_trusted_cast(from: pg_sys::Oid, to: pg_sys::Oid) -> bool {
    let mut function = pg_sys::InvalidOid;
    let explicit = CoercionContext::COERCION_EXPLICIT;
    // SAFETY: lookups by oid. The row is one of pg_proc, and is released once it has been read.
    unsafe {
        match pg_sys::find_coercion_pathway(to, from, explicit, &mut function) {
            CoercionPathType::COERCION_PATH_NONE => false,
            CoercionPathType::COERCION_PATH_ARRAYCOERCE => {
                has_trusted_cast(pg_sys::get_element_type(from), pg_sys::get_element_type(to))
            }
            _ if function.to_u32() < pg_sys::FirstNormalObjectId => true,
            _ => {
                let cache = pg_sys::SysCacheIdentifier::PROCOID as _;
                let row = pg_sys::SearchSysCache1(cache, function.into());
                !row.is_null() && {
                    let form = pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(row);
                    let language = (*form).prolang.to_u32();
                    pg_sys::ReleaseSysCache(row);
                    SUPERUSERS_LANGUAGES.contains(&language)
                }
            }
        }
    }
}

/// It reads its context's `caseValue_datum`. Where there is no trusted cast, it goes by way of text.
fn expression(from: Base, to: Base) -> Option<*mut pg_sys::ExprState> {
    let way = match has_trusted_cast(from.0, to.0) {
        true => vec![from, to],
        false => vec![from, Base(pg_sys::TEXTOID, -1), to],
    };
    // SAFETY: the node is filled in, and each cast is given the type that its argument has.
    unsafe {
        let given =
            pg_sys::palloc0(size_of::<pg_sys::CaseTestExpr>()).cast::<pg_sys::CaseTestExpr>();
        (*given).xpr.type_ = pg_sys::NodeTag::T_CaseTestExpr;
        ((*given).typeId, (*given).typeMod) = (from.0, from.1);
        (*given).collation = pg_sys::get_typcollation(from.0);
        let mut node = given.cast::<pg_sys::Node>();
        for (&Base(old, _), &Base(new, typmod)) in way.iter().zip(&way[1..]) {
            if node.is_null() || !has_trusted_cast(old, new) {
                return None;
            }
            let (context, form) =
                (CoercionContext::COERCION_EXPLICIT, CoercionForm::COERCE_EXPLICIT_CAST);
            node = pg_sys::coerce_to_target_type(
                ptr::null_mut(),
                node,
                old,
                new,
                typmod,
                context,
                form,
                -1,
            );
        }
        (!node.is_null()).then(|| {
            pg_sys::assign_expr_collations(ptr::null_mut(), node);
            pg_sys::ExecInitExpr(node.cast(), ptr::null_mut())
        })
    }
}
