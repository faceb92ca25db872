//! Arrays: the walk over their dimensions, and the text that `array_out` gives.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::escape::{ARRAY_ELEMENT, quote_in_place};

use crate::pg::backend::memory::check_stack_depth;
use crate::pg::datum::array::{Array, Elements};
use crate::pg::datum::types::Kind;
use crate::pg::datum::value::Value;

/// Writes an array's elements between `open`, `separator` and `close`, one pair per dimension.
/// Stops at the first element for which `write` gives `None`, and for an array whose subscripts
/// do not start at 1 writes nothing.
pub(super) fn walk<'a>(
    out: &mut Buffer,
    array: Array<'a>,
    punctuation: [u8; 3],
    mut write: impl FnMut(&mut Buffer, Option<Value<'a>>) -> Option<()>,
) -> Option<()> {
    if !array.starts_at_one() {
        return None;
    }
    if matches!(array.element_type().kind(), Kind::Array(_)) {
        check_stack_depth();
    }
    walk_dimension(out, array.lengths(), &mut array.elements(), punctuation, &mut write)
}

fn walk_dimension<'a>(
    out: &mut Buffer,
    mut lengths: impl ExactSizeIterator<Item = u32> + Clone,
    elements: &mut Elements<'a>,
    punctuation @ [open, separator, close]: [u8; 3],
    write: &mut impl FnMut(&mut Buffer, Option<Value<'a>>) -> Option<()>,
) -> Option<()> {
    out.push(open);
    for index in 0..lengths.next().unwrap_or(0) {
        if index > 0 {
            out.push(separator);
        }
        if lengths.len() == 0 {
            write(out, elements.take())?;
        } else {
            walk_dimension(out, lengths.clone(), elements, punctuation, write)?;
        }
    }
    out.push(close);
    Some(())
}

/// `write` gives the text of one element.
pub(super) fn write_array_text(
    out: &mut Buffer,
    array: Array,
    write: impl Fn(&mut Buffer, Value),
) -> Option<()> {
    let element_type = array.element_type();
    let delimiter = element_type.delimiter();
    let is_never_quoted = delimiter == b','
        && (element_type.kind().is_number()
            || matches!(element_type.kind(), Kind::Bool | Kind::Uuid));
    walk(out, array, [b'{', delimiter, b'}'], |out, element| {
        let start = out.len();
        match element {
            None => out.extend(b"NULL"),
            Some(element) => {
                write(out, element);
                if !is_never_quoted && needs_quotes(&out.as_slice()[start..], delimiter) {
                    quote_in_place(out, start, &ARRAY_ELEMENT)?;
                }
            }
        }
        Some(())
    })
}

fn needs_quotes(text: &[u8], delimiter: u8) -> bool {
    let is_syntax = |byte| matches!(byte, b'"' | b'\\' | b'{' | b'}' | b' ' | b'\t'..=b'\r');
    text.is_empty()
        || text.eq_ignore_ascii_case(b"null")
        || (text.iter()).any(|&byte| byte == delimiter || is_syntax(byte))
}
