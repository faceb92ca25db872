//! What the names in an expression stand for. Each value that it reads becomes a parameter.

use std::ffi::CStr;
use std::ptr;

use pgrx::pg_sys::{self, Node, NodeTag};
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::user_text::quoted_bytes;

use crate::pg::backend::strings::{c_string, copied};
use crate::pg::backend::{guard, list};
use crate::pg::catalog::Catalog;

pub struct Scope<'a> {
    pub table: Oid,
    /// The names that stand for the row.
    pub row_names: Vec<&'a [u8]>,
    /// Whether it is about a change, with `op`, `old` and `new`, and not about one row.
    pub has_sides: bool,
    /// A name, and the column that it stands for.
    pub alias: Option<(&'a [u8], &'a [u8])>,
}

/// An expression about one row reads it as `New`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
}

/// A parameter: a column's number, or `op` if there is none, and its type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Input {
    pub column: Option<(Side, i16)>,
    pub ty: pg_sys::Oid,
}

pub(super) struct Resolver<'a> {
    pub catalog: Catalog<'a>,
    pub scope: &'a Scope<'a>,
    pub inputs: Vec<Input>,
    /// Where the name that is being resolved starts, in bytes. It stays if that fails.
    pub location: Option<i32>,
}

/// The parser's hook. Its state is a [`Resolver`].
pub(super) unsafe extern "C-unwind" fn resolve(
    state: *mut pg_sys::ParseState,
    name: *mut pg_sys::ColumnRef,
) -> *mut Node {
    // SAFETY: the parser calls this with a name. This frame owns nothing.
    unsafe {
        guard::entry(|| {
            let resolver = &mut *(*state).p_ref_hook_state.cast::<Resolver>();
            resolver.location = Some((*name).location);
            resolver.resolve(&parts(name)).inspect(|_| resolver.location = None)
        })
    }
}

/// # Safety
/// `name` stays valid for `'a`.
pub(super) unsafe fn parts<'a>(name: *mut pg_sys::ColumnRef) -> Vec<&'a [u8]> {
    // SAFETY: the parts of a name are strings or a star.
    unsafe { list::cells((*name).fields).iter().map(|cell| part(cell.ptr_value.cast())).collect() }
}

/// # Safety
/// `node` is a part of a column reference, and stays valid for `'a`.
unsafe fn part<'a>(node: *mut Node) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe {
        if (*node).type_ != NodeTag::T_String {
            return b"*";
        }
        CStr::from_ptr(cfg_select! {
            feature = "pg14" => (*node.cast::<pg_sys::Value>()).val.str_,
            _ => (*node.cast::<pg_sys::String>()).sval,
        })
        .to_bytes()
    }
}

impl Resolver<'_> {
    fn resolve(&mut self, parts: &[&[u8]]) -> Result<*mut Node> {
        let scope = self.scope;
        let side = |name: &[u8]| match name {
            b"old" if scope.has_sides => Some(Side::Old),
            b"new" if scope.has_sides => Some(Side::New),
            _ => (!scope.has_sides && scope.row_names.contains(&name)).then_some(Side::New),
        };
        let (side, number) = match *parts {
            [b"op"] if scope.has_sides => {
                let text = (pg_sys::TEXTOID, -1, pg_sys::DEFAULT_COLLATION_OID);
                return Ok(self.parameter(None, text));
            }
            [name] => match self.number(name).filter(|_| !scope.has_sides) {
                Some(number) => (Some(Side::New), Some(number)),
                None => match side(name) {
                    Some(side) => return self.whole_row(side),
                    None => (None, None),
                },
            },
            [row, name] => (side(row), self.number(name)),
            _ => (None, None),
        };
        let Some((side, number)) = side.zip(number) else {
            let hint = if scope.has_sides && parts.len() == 1 {
                " (write old. or new. before a column)"
            } else {
                ""
            };
            let name = quoted_bytes(&parts.join(&b'.'));
            return Err(Error::server("42703", format!("column {name} does not exist{hint}")));
        };
        self.column(side, number)
    }

    fn number(&self, name: &[u8]) -> Option<i16> {
        let name = self.scope.alias.filter(|alias| alias.0 == name).map_or(name, |alias| alias.1);
        // SAFETY: a lookup by name, in an open transaction.
        let number =
            unsafe { pg_sys::get_attnum(self.scope.table.into(), c_string(name).as_ptr()) };
        (number > 0).then_some(number)
    }

    fn column(&mut self, side: Side, number: i16) -> Result<*mut Node> {
        let table = self.scope.table.into();
        let mut ty = (pg_sys::InvalidOid, -1, pg_sys::InvalidOid);
        // SAFETY: lookups of a column that exists.
        unsafe {
            if pg_sys::get_attgenerated(table, number) as u8 == b'v' {
                let name = quoted_bytes(
                    &copied(pg_sys::get_attname(table, number, false)).unwrap_or_default(),
                );
                return Err(Error::server(
                    "0A000",
                    format!("column {name} is virtual, so the WAL lacks its value"),
                ));
            }
            pg_sys::get_atttypetypmodcoll(table, number, &mut ty.0, &mut ty.1, &mut ty.2);
        }
        Ok(self.parameter(Some((side, number)), ty))
    }

    /// As the parser does for a cast of `ROW(…)`, with a null for each dropped column.
    fn whole_row(&mut self, side: Side) -> Result<*mut Node> {
        let table = self.scope.table;
        let columns = self.catalog.columns(table);
        // SAFETY: the node is new, and is given an argument for each attribute of its type.
        unsafe {
            let ty = pg_sys::get_rel_type_id(table.into());
            let descriptor = pg_sys::lookup_rowtype_tupdesc_copy(ty, -1);
            let mut row = pg_sys::RowExpr { row_typeid: ty, location: -1, ..Default::default() };
            row.xpr.type_ = NodeTag::T_RowExpr;
            row.row_format = pg_sys::CoercionForm::COERCE_IMPLICIT_CAST;
            for number in 1..=(*descriptor).natts as i16 {
                let argument = match columns.iter().any(|column| column.0 == number) {
                    true => self.column(side, number)?,
                    false => pg_sys::makeNullConst(pg_sys::INT4OID, -1, pg_sys::InvalidOid).cast(),
                };
                row.args = pg_sys::lappend(row.args, argument.cast());
            }
            Ok(allocated(row))
        }
    }

    fn parameter(
        &mut self,
        column: Option<(Side, i16)>,
        (ty, typmod, collation): (pg_sys::Oid, i32, pg_sys::Oid),
    ) -> *mut Node {
        let input = Input { column, ty };
        let position = self.inputs.iter().position(|it| *it == input).unwrap_or_else(|| {
            self.inputs.push(input);
            self.inputs.len() - 1
        });
        allocated(pg_sys::Param {
            xpr: pg_sys::Expr { type_: NodeTag::T_Param },
            paramkind: pg_sys::ParamKind::PARAM_EXTERN,
            paramid: position as i32 + 1,
            paramtype: ty,
            paramtypmod: typmod,
            paramcollid: collation,
            location: self.location.unwrap_or(-1),
        })
    }
}

/// Moves a node to the current memory context.
fn allocated<T>(node: T) -> *mut Node {
    // SAFETY: the allocation has the node's size, and the server's strictest alignment.
    unsafe {
        let place = pg_sys::palloc(size_of::<T>()).cast::<T>();
        ptr::write(place, node);
        place.cast()
    }
}
