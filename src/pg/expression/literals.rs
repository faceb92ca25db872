//! Literals that the server would accept, and that would not mean what their writer does.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Node, NodeTag};
use walgate_core::user_text::quoted_bytes;

use super::tree::{self, Form};
use crate::pg::backend::list;
use crate::pg::backend::strings::copied;

/// The values of `op`, in the order of [`walgate_core::model::Action`].
pub(super) const ACTIONS: [&CStr; 4] = [c"insert", c"update", c"delete", c"truncate"];

/// A literal's text, by its place in the expression.
pub(super) type Texts = Vec<(i32, Vec<u8>)>;

/// The strings with a word that a date or a time reads from the clock.
///
/// # Safety
/// `raw` is an expression that has not been analysed.
pub(super) unsafe fn with_clock_words(raw: *mut Node) -> Texts {
    const WORDS: [&[u8]; 4] = [b"now", b"today", b"tomorrow", b"yesterday"];
    // SAFETY: each node is cast to what its tag says.
    let string = |node: *mut Node| unsafe {
        let literal =
            ((*node).type_ == NodeTag::T_A_Const).then(|| &*node.cast::<pg_sys::A_Const>())?;
        let text = cfg_select! {
            feature = "pg14" => (literal.val.type_ == NodeTag::T_String).then_some(literal.val.val.str_),
            _ => (!literal.isnull && literal.val.node.type_ == NodeTag::T_String).then_some(literal.val.sval.sval),
        };
        Some((literal.location, copied(text?)?))
    };
    let has_word = |(_, text): &(i32, Vec<u8>)| {
        let mut words = text.split(|byte| !byte.is_ascii_alphabetic());
        words.any(|word| WORDS.iter().any(|it| it.eq_ignore_ascii_case(word)))
    };
    // SAFETY: the caller's promise.
    unsafe { tree::nodes(raw, Form::Raw) }.into_iter().filter_map(string).filter(has_word).collect()
}

/// The complaint, if the node is one of `texts` and has been read as a date or a time.
///
/// # Safety
/// `node` has been analysed.
pub(super) unsafe fn moving_moment(node: *mut Node, texts: &Texts) -> Option<String> {
    // SAFETY: the node is cast to what its tag says.
    let constant =
        unsafe { ((*node).type_ == NodeTag::T_Const).then(|| &*node.cast::<pg_sys::Const>()) }?;
    let (_, text) = texts.iter().find(|it| it.0 == constant.location)?;
    has_moment(constant.consttype).then(|| {
        format!(
            "{} would mean another moment each time that the rule is read, so give a date",
            quoted_bytes(text)
        )
    })
}

fn has_moment(ty: pg_sys::Oid) -> bool {
    use pg_sys::{DATEOID, TIMEOID, TIMESTAMPOID, TIMESTAMPTZOID, TIMETZOID};
    // SAFETY: lookups of a type that exists, and a copy of its descriptor if it is composite.
    unsafe {
        let ty = pg_sys::getBaseType(ty);
        let mut parts = vec![
            pg_sys::get_element_type(ty),
            pg_sys::get_range_subtype(ty),
            pg_sys::get_multirange_range(ty),
        ];
        if pg_sys::get_typtype(ty) as u8 == b'c' {
            let fields =
                pgrx::PgTupleDesc::from_pg_unchecked(pg_sys::lookup_rowtype_tupdesc_copy(ty, -1));
            parts.extend(fields.iter().map(|field| field.atttypid));
        }
        [DATEOID, TIMEOID, TIMETZOID, TIMESTAMPOID, TIMESTAMPTZOID].contains(&ty)
            || parts.into_iter().any(|part| part != pg_sys::InvalidOid && has_moment(part))
    }
}

/// If the node compares `op` with literals, respells those as `op` is spelled. `op` is a parameter's
/// number. The error has a literal that is no value of it.
///
/// # Safety
/// `node` has been analysed, and not yet planned.
pub(super) unsafe fn respell_actions(node: *mut Node, op: i32) -> Result<(), (*mut Node, String)> {
    // SAFETY: each node is cast to what its tag says, and each list has nodes.
    unsafe {
        let items =
            |list| Vec::from_iter(list::cells(list).iter().map(|it| it.ptr_value.cast::<Node>()));
        let is_equality = |operator| {
            matches!(copied(pg_sys::get_opname(operator)).as_deref(), Some(b"=" | b"<>"))
        };
        let operands = match (*node).type_ {
            NodeTag::T_OpExpr | NodeTag::T_DistinctExpr | NodeTag::T_NullIfExpr => {
                let it = &*node.cast::<pg_sys::OpExpr>();
                if is_equality(it.opno) { items(it.args) } else { vec![] }
            }
            NodeTag::T_ScalarArrayOpExpr => {
                let it = &*node.cast::<pg_sys::ScalarArrayOpExpr>();
                if is_equality(it.opno) { items(it.args) } else { vec![] }
            }
            NodeTag::T_CaseExpr => {
                let it = &*node.cast::<pg_sys::CaseExpr>();
                let tests = items(it.args)
                    .into_iter()
                    .map(|it| (*it.cast::<pg_sys::CaseWhen>()).expr.cast::<Node>());
                let values = tests
                    .filter(|&it| (*it).type_ == NodeTag::T_OpExpr)
                    .flat_map(|it| items((*it.cast::<pg_sys::OpExpr>()).args));
                if it.arg.is_null() { vec![] } else { values.chain([it.arg.cast()]).collect() }
            }
            _ => vec![],
        };
        let is_op = |&it: &*mut Node| {
            (*it).type_ == NodeTag::T_Param && (*it.cast::<pg_sys::Param>()).paramid == op
        };
        if !operands.iter().any(is_op) {
            return Ok(());
        }
        let elements = |it: *mut Node| match (*it).type_ {
            NodeTag::T_ArrayExpr => items((*it.cast::<pg_sys::ArrayExpr>()).elements),
            _ => vec![it],
        };
        for literal in
            operands.into_iter().flat_map(elements).filter(|&it| (*it).type_ == NodeTag::T_Const)
        {
            respell(&mut *literal.cast()).map_err(|message| (literal, message))?;
        }
        Ok(())
    }
}

/// # Safety
/// The constant's value has its type.
unsafe fn respell(constant: &mut pg_sys::Const) -> Result<(), String> {
    // SAFETY: the datum is a text.
    let action = |datum: pg_sys::Datum| unsafe {
        let text = copied(pg_sys::text_to_cstring(datum.cast_mut_ptr())).unwrap_or_default();
        match ACTIONS.iter().find(|it| it.to_bytes().eq_ignore_ascii_case(text.trim_ascii())) {
            Some(action) => Ok(pg_sys::Datum::from(pg_sys::cstring_to_text(action.as_ptr()))),
            None => Err(format!(
                "op is never {}, but insert, update, delete or truncate",
                quoted_bytes(&text)
            )),
        }
    };
    match constant.consttype {
        _ if constant.constisnull => {}
        pg_sys::TEXTOID => constant.constvalue = action(constant.constvalue)?,
        // SAFETY: the datum is an array of text, and the server gives that many elements and flags.
        pg_sys::TEXTARRAYOID => unsafe {
            let (mut values, mut nulls, mut count) =
                (std::ptr::null_mut(), std::ptr::null_mut(), 0);
            let array = pg_sys::pg_detoast_datum(constant.constvalue.cast_mut_ptr()).cast();
            let alignment = pg_sys::TYPALIGN_INT as _;
            pg_sys::deconstruct_array(
                array,
                pg_sys::TEXTOID,
                -1,
                false,
                alignment,
                &mut values,
                &mut nulls,
                &mut count,
            );
            for at in 0..count as usize {
                if *nulls.add(at) {
                    return Err("op is never null".into());
                }
                *values.add(at) = action(*values.add(at))?;
            }
            constant.constvalue =
                pg_sys::construct_array(values, count, pg_sys::TEXTOID, -1, false, alignment)
                    .into();
        },
        _ => {}
    }
    Ok(())
}
