//! The members of a logical message, which are the same in both versions.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::escape::json_string;

use super::column::write_hex_string;
use crate::output::Output;
use crate::pg::decode::change::Message;

/// The content up to its first zero byte, where wal2json ends it. `None` if that is not valid text.
pub fn text_of<'a>(message: &Message<'a>, out: &Output) -> Option<&'a [u8]> {
    let content = message.content;
    Some(&content[..memchr::memchr(0, content).unwrap_or(content.len())])
        .filter(|text| out.is_text(text))
}

/// Writes the members. `next` writes the comma and the key that go before each value.
///
/// `content` is the message's [`text_of`]. Whenever that is not the whole message, `content_hex` is.
pub fn write_members(
    out: &mut Buffer,
    message: &Message,
    text: Option<&[u8]>,
    next: impl Fn(&mut Buffer, &str),
) {
    next(out, "transactional");
    out.extend(if message.is_transactional { b"true" } else { b"false" });
    next(out, "prefix");
    json_string(out, message.prefix.to_bytes());

    next(out, "content");
    match text {
        Some(text) => json_string(out, text),
        None => out.extend(b"null"),
    }
    if text.is_none_or(|text| text.len() < message.content.len()) {
        next(out, "content_hex");
        write_hex_string(out, message.content);
    }
}
