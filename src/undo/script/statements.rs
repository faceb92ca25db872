//! The INSERT statements that load a script's documents.

use walgate_core::buffer::Buffer;
use walgate_core::error::Result;

/// Takes one statement of the script.
pub type Emit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// The server needs many times a statement's length to parse it.
const STATEMENT_LENGTH: usize = 32 << 10;

#[derive(Default)]
pub struct Statements {
    open: Buffer,
    pub count: u64,
}

impl Statements {
    /// Adds a document. Returns whether it fits in a statement.
    pub fn add(&mut self, document: &[u8], emit: Emit) -> Result<bool> {
        self.count += 1;
        let start: &[u8] =
            if self.open.is_empty() { b"INSERT INTO pg_temp.undo_plan VALUES (" } else { b", (" };
        self.open.extend(start);
        self.open.integer(self.count);
        self.open.push(b',');
        write_string(&mut self.open, document);
        self.open.push(b')');
        if self.open.len() >= STATEMENT_LENGTH || self.open.overflowed() {
            self.flush(emit)
        } else {
            Ok(true)
        }
    }

    /// Ends the open statement. Returns whether that was not too long.
    pub fn flush(&mut self, emit: Emit) -> Result<bool> {
        if self.open.is_empty() && !self.open.overflowed() {
            return Ok(true);
        }
        self.open.push(b';');
        if self.open.overflowed() {
            return Ok(false);
        }
        emit(self.open.as_slice())?;
        self.open.clear();
        self.open.shrink();
        Ok(true)
    }
}

/// Writes a string constant in printable ASCII. So it is on one line, and means the same under any
/// `client_encoding` and `standard_conforming_strings`, when the script is saved and when it is run.
pub fn write_string(out: &mut Buffer, text: &[u8]) {
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~') && byte != b'\\';
    if !text.iter().copied().all(is_plain) {
        out.push(b'E');
    }
    out.push(b'\'');
    for &byte in text {
        match byte {
            b'\'' | b'\\' => out.extend(&[byte, byte]),
            _ if is_plain(byte) => out.push(byte),
            _ => {
                out.extend(&[b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)])
            }
        }
    }
    out.push(b'\'');
}

#[cfg(test)]
mod tests {
    use super::*;

    fn string(text: &str) -> String {
        let mut out = Buffer::default();
        write_string(&mut out, text.as_bytes());
        String::from_utf8(out.into_vec()).unwrap()
    }

    #[test]
    fn strings_are_escaped_only_when_they_must_be() {
        assert_eq!(string("it's :plain"), "'it''s :plain'");
        assert_eq!(string("é1\n\\q"), r"E'\303\2511\012\\q'");
    }
}
