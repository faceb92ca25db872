//! The members of a logical message, which are the same in both versions.

use super::column::write_hex_string;
use crate::buffer::Buffer;
use crate::format::escape::json_string;
use crate::pg::change::Message;
use crate::pg::encoding;

/// Writes the members. `next` writes the comma and the key that go before each value.
///
/// `content` ends at the first zero byte, as in wal2json, and is null if that much is not valid
/// text. Whenever it is not the whole message, `content_hex` is.
pub fn write_members(out: &mut Buffer, message: &Message, next: impl Fn(&mut Buffer, &str)) {
    next(out, "transactional");
    out.extend(if message.is_transactional { b"true" } else { b"false" });
    next(out, "prefix");
    json_string(out, message.prefix.to_bytes());

    let content = message.content;
    let text = &content[..memchr::memchr(0, content).unwrap_or(content.len())];
    let is_text = encoding::is_text(text);
    next(out, "content");
    match is_text {
        true => json_string(out, text),
        false => out.extend(b"null"),
    }
    if !is_text || text.len() < content.len() {
        next(out, "content_hex");
        write_hex_string(out, content);
    }
}
