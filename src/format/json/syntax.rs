//! JSON's punctuation.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::escape::json_string;

pub fn write_flag(record: &mut Buffer, label: &[u8], flag: bool) {
    record.extend(label);
    record.extend(if flag { b"true" } else { b"false" });
}

pub fn write_text_or_null(record: &mut Buffer, label: &[u8], text: Option<&[u8]>) {
    record.extend(label);
    match text {
        Some(text) => json_string(record, text),
        None => record.extend(b"null"),
    }
}

pub fn write_list<T>(
    record: &mut Buffer,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Buffer, T),
) {
    record.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            record.push(b',');
        }
        write(record, item);
    }
    record.push(b']');
}
