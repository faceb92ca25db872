//! Values of type `json`, which keep the text that they were given.

use walgate_core::buffer::Buffer;

/// A string cannot hold a bare line break, so every one is between tokens.
pub(super) fn write_on_one_line(out: &mut Buffer, text: &[u8]) {
    let start = out.len();
    out.extend(text);
    let written = &mut out.as_mut_slice()[start..];
    if let Some(first) = memchr::memchr2(b'\n', b'\r', written) {
        for byte in &mut written[first..] {
            *byte = if matches!(*byte, b'\n' | b'\r') { b' ' } else { *byte };
        }
    }
}

/// Whether `json_populate_record` returns this text as it is. It drops surrounding spaces, takes
/// `null` for SQL's, respells a lone string, and refuses escapes that stand for no character.
pub(super) fn reads_back(text: &[u8]) -> bool {
    if text == b"null" || text.trim_ascii().len() != text.len() {
        return false;
    }
    let is_respelled = text.starts_with(b"\"");
    let mut rest = text;
    while let Some(at) = memchr::memchr(b'\\', rest) {
        let escape = &rest[at..];
        let len = match code_unit(escape) {
            None if is_respelled && escape.starts_with(b"\\/") => return false,
            None => 2,
            Some(unit) if is_respelled && !is_servers_spelling(unit, escape) => return false,
            Some(0xd800..0xdc00) if matches!(code_unit(&escape[6..]), Some(0xdc00..0xe000)) => 12,
            Some(0 | 0xd800..0xe000) => return false,
            Some(_) => 6,
        };
        rest = escape.get(len..).unwrap_or_default();
    }
    true
}

/// The number in a leading `\uXXXX`.
fn code_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// The server uses `\u`, in lowercase, for the control characters that have no letter.
fn is_servers_spelling(unit: u16, escape: &[u8]) -> bool {
    matches!(unit, 0x01..=0x07 | 0x0b | 0x0e..=0x1f) && !escape[5].is_ascii_uppercase()
}
