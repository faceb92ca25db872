//! Quoting text for JSON and for SQL.
//!
//! Working on bytes is right in every server encoding: none uses ASCII inside a longer character.

use std::ptr;

use wide::u8x16;

use crate::buffer::Buffer;

/// Writes a JSON string, with the same escapes as the server's `escape_json`.
pub fn json_string(out: &mut Buffer, text: &[u8]) {
    JSON.write_quoted(out, b'"', text);
}

/// Writes an SQL string for `standard_conforming_strings`: only quotes are doubled.
pub fn sql_string(out: &mut Buffer, text: &[u8]) {
    SQL.write_quoted(out, b'\'', text);
}

pub static JSON: Escapes = Escapes::json();
pub static SQL: Escapes = Escapes::new(false, *b"'''").with(b'\'', b"''");
/// For a field of a composite, or a bound of a range.
pub static FIELD: Escapes = Escapes::backslashed(false).with(b'"', b"\"\"");
pub static ARRAY_ELEMENT: Escapes = Escapes::backslashed(false);
/// For a string of a JSON document that is itself inside a string.
pub static JSON_IN_JSON: Escapes = Escapes::json().inside(&JSON, *b"\"\\\\");
pub static JSON_IN_SQL: Escapes = Escapes::json().inside(&SQL, *b"\"\\'");

/// Long texts are searched this many bytes at a time.
const BLOCK: usize = 32;

/// What each byte becomes inside one kind of quotes.
pub struct Escapes {
    /// The bytes that are replaced: those below 0x20 if `controls`, and `marks`.
    controls: bool,
    marks: [u8; 3],
    replacements: [Replacement; 256],
}

/// Up to seven bytes, and in the eighth their number.
type Replacement = [u8; 8];

const fn spelling(replacement: &Replacement) -> &[u8] {
    replacement.split_at(replacement[7] as usize).0
}

const fn append(replacement: &mut Replacement, bytes: &[u8]) {
    let mut index = 0;
    while index < bytes.len() {
        replacement[replacement[7] as usize] = bytes[index];
        replacement[7] += 1;
        index += 1;
    }
}

impl Escapes {
    const fn new(controls: bool, marks: [u8; 3]) -> Self {
        let mut replacements = [[0; 8]; 256];
        let mut byte = 0;
        while byte < 256 {
            append(&mut replacements[byte], &[byte as u8]);
            byte += 1;
        }
        Self { controls, marks, replacements }
    }

    const fn with(mut self, byte: u8, replacement: &[u8]) -> Self {
        self.replacements[byte as usize] = [0; 8];
        append(&mut self.replacements[byte as usize], replacement);
        self
    }

    const fn backslashed(controls: bool) -> Self {
        Self::new(controls, *b"\"\\\\").with(b'"', b"\\\"").with(b'\\', b"\\\\")
    }

    const fn json() -> Self {
        let mut escapes = Self::backslashed(true);
        let mut byte = 0;
        while byte < 0x20 {
            let low = b"0123456789abcdef"[byte as usize % 16];
            escapes = escapes.with(byte, &[b'\\', b'u', b'0', b'0', b'0' + byte / 16, low]);
            byte += 1;
        }
        (escapes.with(0x08, b"\\b").with(0x0c, b"\\f"))
            .with(b'\n', b"\\n")
            .with(b'\r', b"\\r")
            .with(b'\t', b"\\t")
    }

    /// These escapes followed by `outer`'s, in one pass.
    const fn inside(mut self, outer: &Self, marks: [u8; 3]) -> Self {
        let mut byte = 0;
        while byte < 256 {
            let inner = self.replacements[byte];
            self.replacements[byte] = [0; 8];
            let mut index = 0;
            while index < spelling(&inner).len() {
                let escaped = spelling(&outer.replacements[inner[index] as usize]);
                append(&mut self.replacements[byte], escaped);
                index += 1;
            }
            byte += 1;
        }
        self.marks = marks;
        self
    }

    // Inlined, here and below, so that the comparisons are with constants.
    #[inline(always)]
    fn write_quoted(&self, out: &mut Buffer, quote: u8, text: &[u8]) {
        let is_written = match text.len() {
            2..4 => self.write_if_plain::<2>(out, quote, text),
            4..8 => self.write_if_plain::<4>(out, quote, text),
            8..=16 => self.write_if_plain::<8>(out, quote, text),
            _ => false,
        };
        if !is_written {
            out.push(quote);
            self.write(out, text);
            out.push(quote);
        }
    }

    /// Tests and copies a text of `N` to `2 * N` bytes as its two ends, with no loop or call.
    #[inline(always)]
    fn write_if_plain<const N: usize>(&self, out: &mut Buffer, quote: u8, text: &[u8]) -> bool {
        let (Some(first), Some(last)) = (text.first_chunk::<N>(), text.last_chunk::<N>()) else {
            return false;
        };
        let is_plain = |end: &[u8; N]| {
            let mut word = [b' '; 8];
            word[..N].copy_from_slice(end);
            self.find_in_word(&word).is_none()
        };
        if !(is_plain(first) & is_plain(last)) {
            return false;
        }
        out.extend_with(|room: &mut [u8; 18]| {
            let end = 1 + text.len();
            room[0] = quote;
            room[1..=N].copy_from_slice(first);
            room[end - N..end].copy_from_slice(last);
            room[end] = quote;
            end + 1
        });
        true
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Buffer, mut text: &[u8]) {
        if text.len() >= 2 * BLOCK {
            text = self.write_long(out, text);
        }
        loop {
            let (plain, rest) = text.split_at(self.plain_len(text));
            out.extend(plain);
            let Some((&byte, rest)) = rest.split_first() else {
                return;
            };
            self.write_byte(out, byte);
            text = rest;
        }
    }

    /// [`Self::write_blocks`], compiled apart for the two common tables, whose constants save tests.
    #[inline(never)]
    fn write_long<'a>(&self, out: &mut Buffer, text: &'a [u8]) -> &'a [u8] {
        if ptr::eq(self, &SQL) {
            SQL.write_blocks(out, text)
        } else if ptr::eq(self, &JSON) {
            JSON.write_blocks(out, text)
        } else {
            self.write_blocks(out, text)
        }
    }

    /// Writes all but the end of a long text, and returns that. Each block is searched once however
    /// many escapes it has, and the next one lets every copy have a fixed size.
    #[inline(always)]
    fn write_blocks<'a>(&self, out: &mut Buffer, mut text: &'a [u8]) -> &'a [u8] {
        let [a, b, c] = self.marks.map(u8x16::splat);
        let least_plain = u8x16::splat(if self.controls { 0x20 } else { 0 });
        let find = |bytes: [u8; 16]| {
            let bytes = u8x16::from_array(bytes);
            let is_mark = bytes.simd_eq(a) | bytes.simd_eq(b) | bytes.simd_eq(c);
            (is_mark | !bytes.max(least_plain).simd_eq(bytes)).to_bitmask()
        };
        while let Some(pair) = text.first_chunk::<{ 2 * BLOCK }>() {
            let from = |at: usize| pair[at..].first_chunk().unwrap_or(&[0; BLOCK]);
            let halves = pair.as_chunks().0;
            let (mut at, mut found) = (0, find(halves[0]) | find(halves[1]) << 16);
            while found != 0 {
                let index = found.trailing_zeros() as usize;
                out.extend_prefix(from(at), index - at);
                self.write_byte(out, pair[index]);
                (at, found) = (index + 1, found & (found - 1));
            }
            out.extend_prefix(from(at), BLOCK - at);
            text = &text[BLOCK..];
        }
        text
    }

    #[inline(always)]
    fn write_byte(&self, out: &mut Buffer, byte: u8) {
        let replacement = &self.replacements[usize::from(byte)];
        out.extend_prefix(replacement, replacement[7].into());
    }

    /// Escapes what has been written since `start`, where it is.
    #[inline(always)]
    pub fn rewrite(&self, out: &mut Buffer, start: usize) {
        let first = start + self.plain_len(&out.as_slice()[start..]);
        if first < out.len() {
            self.expand(out, first);
        }
    }

    fn expand(&self, out: &mut Buffer, start: usize) {
        let replacement = |byte: u8| spelling(&self.replacements[usize::from(byte)]);
        let text = &out.as_slice()[start..];
        let len = text.len();
        let mut end: usize = text.iter().map(|&byte| replacement(byte).len()).sum();
        if out.fill(0, end - len).is_none() {
            return;
        }
        let text = &mut out.as_mut_slice()[start..];
        for index in (0..len).rev() {
            for &byte in replacement(text[index]).iter().rev() {
                end -= 1;
                text[end] = byte;
            }
        }
    }

    /// The number of leading bytes that stand for themselves.
    #[inline(always)]
    fn plain_len(&self, text: &[u8]) -> usize {
        let (Some(first), Some(last)) = (text.first_chunk(), text.last_chunk()) else {
            let escaped = |&byte| self.replacements[usize::from(byte)][7] > 1;
            return text.iter().position(escaped).unwrap_or(text.len());
        };
        if let Some(index) = self.find_in_word(first) {
            return index;
        }
        let mut at = 8;
        // With no branch inside a block, the compiler tests it with vector instructions.
        while let Some(block) = text[at..].first_chunk::<BLOCK>()
            && !(block.iter()).fold(false, |any, &byte| any | self.is_escaped(byte))
        {
            at += BLOCK;
        }
        while let Some(word) = text[at..].first_chunk() {
            if let Some(index) = self.find_in_word(word) {
                return at + index;
            }
            at += 8;
        }
        text.len() - 8 + self.find_in_word(last).unwrap_or(8)
    }

    #[inline(always)]
    fn is_escaped(&self, byte: u8) -> bool {
        let [a, b, c] = self.marks;
        (self.controls & (byte < 0x20)) | (byte == a) | (byte == b) | (byte == c)
    }

    #[inline(always)]
    fn find_in_word(&self, bytes: &[u8; 8]) -> Option<usize> {
        let each = |byte: u8| u64::from_le_bytes([byte; 8]);
        // Sets the top bit of the first byte below `limit`. Its borrow may set later ones too.
        let below = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word & each(0x80);
        let word = u64::from_le_bytes(*bytes);
        let [a, b, c] = self.marks.map(|mark| below(word ^ each(mark), 1));
        let found = a | b | c | if self.controls { below(word, 0x20) } else { 0 };
        (found != 0).then(|| found.trailing_zeros() as usize / 8)
    }
}

/// Puts what has been written since `start` in double quotes, where it is.
#[inline(always)]
pub fn quote_in_place(out: &mut Buffer, start: usize, escapes: &Escapes) -> Option<()> {
    escapes.rewrite(out, start);
    let end = out.len();
    out.fill(b'"', 2)?;
    let bytes = out.as_mut_slice();
    bytes.copy_within(start..end, start + 1);
    bytes[start] = b'"';
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(escapes: &Escapes, text: &[u8]) -> Vec<u8> {
        let mut out = Buffer::default();
        escapes.write(&mut out, text);
        out.into_vec()
    }

    #[test]
    fn json_strings_are_spelled_as_serde_json_spells_them() {
        let text: String = ('\0'..='\u{17f}').collect();
        let mut out = Buffer::default();
        json_string(&mut out, text.as_bytes());
        assert_eq!(out.into_vec(), serde_json::to_vec(&text).unwrap());
    }

    #[test]
    fn every_byte_is_found_at_every_position_of_a_word_or_block() {
        for escapes in [&JSON, &SQL, &ARRAY_ELEMENT, &JSON_IN_JSON, &JSON_IN_SQL] {
            for len in [1, 2, 3, 4, 7, 8, 13, 16, 17, 40, 51, 64, 97] {
                for (at, byte) in (0..len).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
                    let mut text = vec![b'x'; len];
                    text[at] = byte;
                    let replacement = spelling(&escapes.replacements[usize::from(byte)]);
                    let expected = [&text[..at], replacement, &text[at + 1..]].concat();
                    let mut out = Buffer::default();
                    escapes.write_quoted(&mut out, b'|', &text);
                    assert_eq!(out.as_slice(), [b"|", &expected[..], b"|"].concat());
                }
            }
        }
    }

    #[test]
    fn escaping_in_place_or_twice_at_once_gives_the_same_bytes() {
        let text: Vec<u8> = (0..=255).collect();
        for (outer, both) in [(&JSON, &JSON_IN_JSON), (&SQL, &JSON_IN_SQL)] {
            let mut out = Buffer::default();
            out.extend(b"'\"");
            JSON.write(&mut out, &text);
            outer.rewrite(&mut out, 2);
            assert_eq!(out.into_vec(), [b"'\"", &written(both, &text)[..]].concat());
        }
    }
}
