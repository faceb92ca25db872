//! Quoting text for JSON and for SQL.
//!
//! Working on bytes is right in every server encoding: none uses ASCII inside a longer character.

use crate::buffer::Buffer;

/// Writes a JSON string, with the same escapes as the server's `escape_json`.
pub fn json_string(out: &mut Buffer, text: &[u8]) {
    out.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend(&[b'\\', byte]),
            8 => out.extend(b"\\b"),
            12 => out.extend(b"\\f"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            0..0x20 => out.extend(format!("\\u{byte:04x}").as_bytes()),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}

/// Writes an SQL string for `standard_conforming_strings`: only quotes are doubled.
pub fn sql_string(out: &mut Buffer, text: &[u8]) {
    out.push(b'\'');
    for &byte in text {
        if byte == b'\'' {
            out.push(byte);
        }
        out.push(byte);
    }
    out.push(b'\'');
}
