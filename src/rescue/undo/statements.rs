//! The INSERT statements that load one of the script's temporary tables.

use std::fmt::Write;

use walgate_core::buffer::Buffer;
use walgate_core::error::Result;

use crate::output::Spool;
use crate::pg::catalog::Catalog;

/// Takes one statement of the script.
pub type Emit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// The server needs many times a statement's length to parse it.
const STATEMENT_LENGTH: usize = 32 << 10;

#[derive(Clone, Copy)]
pub enum Constant<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Text(&'a [u8]),
}

pub struct Statements {
    table: &'static str,
    open: Buffer,
    finished: Spool,
    lines: u64,
}

impl Statements {
    pub fn new(catalog: Catalog, table: &'static str) -> Self {
        Self { table, open: Buffer::default(), finished: Spool::new(catalog), lines: 0 }
    }

    /// Adds a line to the table. Returns whether it fits in a statement.
    pub fn add(&mut self, line: &[Constant]) -> Result<bool> {
        if self.open.is_empty() {
            let _ = write!(self.open, "INSERT INTO pg_temp.{} VALUES ", self.table);
        } else {
            self.open.truncate(self.open.len() - ";".len());
            self.open.extend(b", ");
        }
        for (position, &constant) in line.iter().enumerate() {
            self.open.push(if position == 0 { b'(' } else { b',' });
            match constant {
                Constant::Null => self.open.extend(b"NULL"),
                Constant::Bool(value) => self.open.extend(if value { b"true" } else { b"false" }),
                Constant::Integer(value) => self.open.integer(value),
                Constant::Text(text) => write_string(&mut self.open, text),
            }
        }
        self.open.extend(b");");
        self.lines += 1;
        if self.open.overflowed() {
            return Ok(false);
        }
        if self.open.len() >= STATEMENT_LENGTH {
            self.finish_statement()?;
        }
        Ok(true)
    }

    fn finish_statement(&mut self) -> Result<()> {
        self.finished.push(self.open.as_slice())?;
        self.open.clear();
        self.open.shrink();
        Ok(())
    }

    /// Returns the number of lines that the statements insert.
    pub fn emit(&mut self, emit: Emit) -> Result<u64> {
        if !self.open.is_empty() {
            self.finish_statement()?;
        }
        self.finished.drain(|statement| emit(statement))?;
        Ok(self.lines)
    }
}

/// Writes a string constant in printable ASCII. So it is on one line, and means the same under any
/// `client_encoding` and `standard_conforming_strings`, when the script is saved and when it is run.
fn write_string(out: &mut Buffer, text: &[u8]) {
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
