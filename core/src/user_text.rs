//! Users' text inside messages and stored options.
//!
//! Names and option values are bytes in the database's encoding, which need not be UTF-8. To pass
//! through a `String` unharmed, each byte that is not UTF-8 stands as a private-use character.

const FIRST_STAND_IN: u32 = 0x10_FF00;

fn stand_in(byte: u8) -> char {
    char::from_u32(FIRST_STAND_IN + u32::from(byte)).unwrap_or(char::REPLACEMENT_CHARACTER)
}

fn byte_behind(character: char) -> Option<u8> {
    let offset = u32::from(character).checked_sub(FIRST_STAND_IN)?;
    u8::try_from(offset).ok()
}

/// A string from which [`to_bytes`] gets exactly these bytes back.
pub fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match byte_behind(character) {
                None => text.push(character),
                Some(_) => text.extend(character.encode_utf8(&mut [0; 4]).bytes().map(stand_in)),
            }
        }
        text.extend(chunk.invalid().iter().copied().map(stand_in));
    }
    text
}

pub fn to_bytes(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match byte_behind(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}

/// Text for a message, with its control characters escaped so that it cannot forge a log entry.
pub fn on_one_line(text: &str) -> String {
    let escaped =
        |it: char| if it.is_ascii_control() { it.escape_default().to_string() } else { it.into() };
    text.chars().map(escaped).collect()
}

/// Text in double quotes for a message: on one line, so that it cannot forge a log entry.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 200;
    let mut quoted = String::from('"');
    for (count, character) in text.chars().enumerate() {
        // Cutting at an ASCII character never splits a character of another encoding.
        if count >= LONGEST && (character.is_ascii() || count >= 2 * LONGEST) {
            quoted.push_str("...");
            break;
        } else if character.is_ascii_control() {
            quoted.extend(character.escape_default());
        } else {
            quoted.push(character);
        }
    }
    quoted.push('"');
    quoted
}

/// [`quoted`] for bytes in the database's encoding.
pub fn quoted_bytes(bytes: &[u8]) -> String {
    quoted(&from_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_unchanged() {
        let stand_in_itself = "\u{10FFE9}".as_bytes();
        for bytes in [b"caf\xe9", "café".as_bytes(), b"\xa4\xa2\xff", stand_in_itself] {
            assert_eq!(to_bytes(&from_bytes(bytes)), bytes);
        }
    }

    #[test]
    fn quoted_text_is_one_short_line() {
        assert_eq!(quoted("a\nLOG:  b"), r#""a\nLOG:  b""#);
        assert_eq!(quoted(&"x".repeat(5000)).len(), 205);
    }
}
