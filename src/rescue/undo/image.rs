//! Rows as text, in the form that `record_out` writes and `record_in` reads.

use std::fmt::Write;

use walgate_core::buffer::Buffer;
use walgate_core::error::Result;
use walgate_core::spelling::escape::FIELD;
use walgate_core::spelling::hex;

use crate::pg::datum::stored::Printer;
use crate::pg::datum::text::{hash_text, is_space};
use crate::rescue::past::{Row, TableHistory, Values};

pub struct Column {
    pub position: usize,
    printer: Printer,
    /// Whether it helps to find a row: a column of the key or, with no key, of the digest.
    pub is_locator: bool,
    /// Whether some row has a value in it that goes as its stored bytes.
    pub has_stored: bool,
    /// Whether some row must still have the value that the transactions left in it.
    pub is_checked: bool,
    /// Whether it was added since, and some row that is put back has no value for it.
    pub gets_default: bool,
}

/// The columns of one table, as the script numbers them.
pub struct Columns {
    pub all: Vec<Column>,
    pub is_keyless: bool,
}

impl Columns {
    pub fn new(values: &Values, table: &TableHistory) -> Self {
        let key = &table.definition.key;
        let is_keyless = key.is_empty() || !key.iter().all(|&position| table.always_has(position));
        let column = |position: usize| Column {
            position,
            printer: Printer::new(
                values.past.catalog,
                table.definition.attributes[position].ty.oid,
            ),
            is_locator: if is_keyless {
                table.always_has(position)
            } else {
                key.contains(&position)
            },
            has_stored: false,
            is_checked: false,
            gets_default: false,
        };
        Self { all: table.stored_columns().map(column).collect(), is_keyless }
    }

    /// A row with the values that `pick` chooses, and nulls elsewhere. A value whose text would not
    /// read back exactly is added to `stored` instead, as a member of a JSON object.
    pub fn image<'r, 'a: 'r>(
        &mut self,
        values: &mut Values,
        (name, stored): (&str, &mut Buffer),
        pick: impl Fn(&Column) -> Option<&'r Row<'a>>,
    ) -> Result<Buffer> {
        write_row(self.all.iter_mut().enumerate().map(|(nth, column)| {
            let Some(row) = pick(column) else { return Ok(None) };
            let Some(bytes) = values.get(row, column.position)? else { return Ok(None) };
            let text = column.printer.exact_text(&bytes)?;
            if text.is_none() {
                column.has_stored = true;
                stored.push(if stored.is_empty() { b'{' } else { b',' });
                let _ = write!(stored, "\"{name} {}\":\"{:08x}", nth + 1, column.printer.ty.oid);
                hex::write_hex(stored, &bytes);
                stored.push(b'"');
            }
            Ok(text)
        }))
    }

    /// What the script gets from `hashtextextended(ROW(…)::text, 0)` for a row with this content.
    pub fn digest<'r, 'a: 'r>(
        &mut self,
        values: &mut Values,
        pick: impl Fn(usize) -> Option<&'r Row<'a>>,
    ) -> Result<i64> {
        Ok(hash_text(self.locators(values, pick)?.as_slice()))
    }

    /// The text that a digest is made from.
    pub fn locators<'r, 'a: 'r>(
        &mut self,
        values: &mut Values,
        pick: impl Fn(usize) -> Option<&'r Row<'a>>,
    ) -> Result<Buffer> {
        write_row(self.all.iter_mut().filter(|column| column.is_locator).map(|column| {
            let bytes =
                pick(column.position).map_or(Ok(None), |row| values.get(row, column.position))?;
            bytes.map(|bytes| column.printer.text(&bytes)).transpose()
        }))
    }
}

fn write_row(fields: impl Iterator<Item = Result<Option<Vec<u8>>>>) -> Result<Buffer> {
    let mut out = Buffer::default();
    out.push(b'(');
    for (nth, field) in fields.enumerate() {
        if nth > 0 {
            out.push(b',');
        }
        field?.inspect(|field| write_field(&mut out, field));
    }
    out.push(b')');
    Ok(out)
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
