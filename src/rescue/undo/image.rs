//! A row as the text of its table's row type: exactly what `record_out` writes.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::escape::FIELD;

use crate::format::value::write_portable_text;
use crate::pg::datum::text::is_space;
use crate::pg::datum::value::Cell;

#[derive(Default)]
pub struct Image {
    text: Buffer,
    field: Buffer,
}

pub enum Unwritable {
    MissingValue,
    TooLarge,
}

impl Image {
    pub fn of<'a>(&mut self, cells: impl Iterator<Item = Cell<'a>>) -> Result<&[u8], Unwritable> {
        self.text.clear();
        self.text.push(b'(');
        for (position, cell) in cells.enumerate() {
            if position > 0 {
                self.text.push(b',');
            }
            self.field.clear();
            match cell {
                Cell::Null => continue,
                Cell::Unchanged | Cell::Omitted => return Err(Unwritable::MissingValue),
                Cell::Present(value) => write_portable_text(&mut self.field, value),
            }
            if self.field.overflowed() {
                return Err(Unwritable::TooLarge);
            }
            write_field(&mut self.text, self.field.as_slice());
        }
        self.text.push(b')');
        if self.text.overflowed() { Err(Unwritable::TooLarge) } else { Ok(self.text.as_slice()) }
    }
}

fn write_field(out: &mut Buffer, field: &[u8]) {
    let needs_quotes = |&byte: &u8| b"\"\\(),".contains(&byte) || is_space(byte);
    if !field.is_empty() && !field.iter().any(needs_quotes) {
        return out.extend(field);
    }
    out.push(b'"');
    FIELD.write(out, field);
    out.push(b'"');
}
