//! The syntax of name lists: commas, dots, SQL's double quotes, and `*` outside them.

use std::fmt;

use crate::user_text;

/// How many of an identifier's bytes the server keeps, which depends on its encoding.
pub type Cut<'a> = &'a dyn Fn(&[u8]) -> usize;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("A name is empty.")]
    EmptyName,
    #[error("A double quote is not closed.")]
    UnclosedQuote,
    #[error("A name contains a space and is not in double quotes, or a comma is missing.")]
    UnquotedSpace,
    #[error("A name has too {0} dotted parts.")]
    Parts(&'static str),
}

/// Punctuation that separates, quotes or matches in the syntaxes that people mistake a list for.
const FOREIGN: &str = ";'`{}[]()|%?^\\‘’“”，；";
/// More of it, which is ordinary in the name of an origin.
const FOREIGN_TO_IDENTIFIERS: &str = ":=+!<>&/\u{a0}";

/// The foreign punctuation that `text` starts with.
pub fn foreign_punctuation(text: &[u8], is_identifier: bool) -> Option<char> {
    let more = if is_identifier { FOREIGN_TO_IDENTIFIERS } else { "" };
    let first = text[..text.len().min(4)].utf8_chunks().next()?.valid().chars().next()?;
    (FOREIGN.contains(first) || more.contains(first)).then_some(first)
}

/// The first foreign punctuation outside double quotes, which may be why a list does not parse.
pub fn first_foreign_punctuation(text: &[u8]) -> Option<char> {
    let mut unquoted = text.split(|&byte| byte == b'"').step_by(2);
    unquoted.find_map(|part| (0..part.len()).find_map(|at| foreign_punctuation(&part[at..], true)))
}

/// A name that may hold wildcards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// The literal text around the wildcards: one piece more than there are wildcards.
    pieces: Vec<Vec<u8>>,
    /// Whether any of it stood in double quotes.
    pub is_quoted: bool,
    /// The first character outside quotes that is punctuation in another syntax.
    pub foreign: Option<char>,
}

/// As it can be written in a list.
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_bare = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        let spell = |piece: &Vec<u8>| match user_text::from_bytes(piece) {
            text if !self.is_quoted || piece.iter().all(is_bare) => text,
            text => format!("\"{}\"", text.replace('"', "\"\"")),
        };
        f.write_str(&self.pieces.iter().map(spell).collect::<Vec<_>>().join("*"))
    }
}

impl Pattern {
    /// `*`.
    pub fn any() -> Self {
        Self { pieces: vec![vec![]; 2], is_quoted: false, foreign: None }
    }

    /// The name itself, if it has no wildcard.
    pub fn plain(&self) -> Option<&[u8]> {
        match &self.pieces[..] {
            [name] => Some(name),
            _ => None,
        }
    }

    pub fn is_bare_number(&self) -> bool {
        !self.is_quoted && self.plain().is_some_and(|name| name.iter().all(u8::is_ascii_digit))
    }

    /// Whether it is a bare `*`.
    pub fn matches_all(&self) -> bool {
        self.pieces.iter().all(Vec::is_empty)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        let [first, middle @ .., last] = &self.pieces[..] else {
            return self.plain() == Some(name);
        };
        let between = name.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
        let after = |rest: &'_ [u8], piece: &Vec<u8>| {
            memchr::memmem::find(rest, piece).map(|at| at + piece.len())
        };
        between.is_some_and(|between| {
            middle
                .iter()
                .try_fold(0, |at, piece| Some(at + after(&between[at..], piece)?))
                .is_some()
        })
    }

    /// The pattern as SQL would read it: unquoted letters in lower case.
    pub fn folded(&self) -> Self {
        let mut folded = self.clone();
        if !self.is_quoted {
            folded.pieces.iter_mut().for_each(|piece| piece.make_ascii_lowercase());
        }
        folded
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    /// Dots separate parts, unquoted letters fold, and a space needs quotes.
    Identifiers,
    /// Any text but commas and quotes, in its own letter case.
    Free,
}

/// A list of dotted SQL names, each as its parts.
pub fn qualified_list(text: &[u8], cut: Cut) -> Result<Vec<Vec<Pattern>>, SyntaxError> {
    let mut list = vec![];
    let mut parts = vec![];
    let mut rest = text;
    loop {
        let (mut part, separator) = read_name(&mut rest, Syntax::Identifiers)?;
        if let [name] = &mut part.pieces[..] {
            name.truncate(cut(name));
        }
        parts.push(part);
        if separator != Some(b'.') {
            list.push(std::mem::take(&mut parts));
        }
        if separator.is_none() {
            return Ok(list);
        }
    }
}

/// A list of names that are text rather than identifiers, as origins' are.
pub fn free_list(text: &[u8]) -> Result<Vec<Pattern>, SyntaxError> {
    let mut list = vec![];
    let mut rest = text;
    loop {
        let (name, separator) = read_name(&mut rest, Syntax::Free)?;
        list.push(name);
        if separator.is_none() {
            return Ok(list);
        }
    }
}

/// Reads one name off the front of `rest`, with the separator that ended it.
fn read_name(rest: &mut &[u8], syntax: Syntax) -> Result<(Pattern, Option<u8>), SyntaxError> {
    let is_identifier = syntax == Syntax::Identifiers;
    let is_separator = |byte: u8| byte == b',' || (byte == b'.' && is_identifier);
    let (mut pieces, mut piece, mut is_quoted) = (vec![], vec![], false);
    let mut foreign = None;
    *rest = rest.trim_ascii_start();
    let separator = loop {
        let spaces = rest.len() - rest.trim_ascii_start().len();
        let (gap, after_gap) = rest.split_at(spaces);
        let Some((&byte, after)) = after_gap.split_first() else { break None };
        *rest = after;
        if is_separator(byte) {
            break Some(byte);
        } else if is_identifier && !gap.is_empty() {
            return Err(SyntaxError::UnquotedSpace);
        }
        piece.extend(gap);
        foreign = foreign.or_else(|| foreign_punctuation(after_gap, is_identifier));
        match byte {
            b'"' => {
                is_quoted = true;
                read_quoted(rest, &mut piece)?;
            }
            b'*' => pieces.push(std::mem::take(&mut piece)),
            _ if is_identifier => piece.push(byte.to_ascii_lowercase()),
            _ => piece.push(byte),
        }
    };
    if pieces.is_empty() && piece.is_empty() {
        return Err(SyntaxError::EmptyName);
    }
    pieces.push(piece);
    Ok((Pattern { pieces, is_quoted, foreign }, separator))
}

fn read_quoted(rest: &mut &[u8], name: &mut Vec<u8>) -> Result<(), SyntaxError> {
    loop {
        let quote = memchr::memchr(b'"', rest).ok_or(SyntaxError::UnclosedQuote)?;
        name.extend(&rest[..quote]);
        *rest = &rest[quote + 1..];
        let Some(after_doubled_quote) = rest.strip_prefix(b"\"") else { return Ok(()) };
        name.push(b'"');
        *rest = after_doubled_quote;
    }
}

/// A list in which a backslash protects the next character, as message prefixes are given.
/// The backslashes stay until [`unescape`] removes them.
pub fn escaped_list(text: &[u8]) -> Result<Vec<Vec<u8>>, SyntaxError> {
    let mut list = vec![];
    if text.trim_ascii().is_empty() {
        return Ok(list);
    }
    let mut bytes = text.iter().copied();
    let (mut item, mut end) = (vec![], 0);
    loop {
        match bytes.next() {
            separator @ (None | Some(b',')) => {
                if end == 0 {
                    return Err(SyntaxError::EmptyName);
                }
                item.truncate(std::mem::take(&mut end));
                list.push(std::mem::take(&mut item));
                if separator.is_none() {
                    return Ok(list);
                }
            }
            Some(space) if space.is_ascii_whitespace() => item.extend((end > 0).then_some(space)),
            Some(byte) => {
                item.push(byte);
                if byte == b'\\' {
                    item.extend(bytes.next());
                }
                end = item.len();
            }
        }
    }
}

pub fn unescape(item: &mut Vec<u8>) {
    let mut bytes = std::mem::take(item).into_iter();
    while let Some(byte) = bytes.next() {
        item.push(if byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain_parts(text: &str) -> Vec<Vec<String>> {
        let plain = |part: &Pattern| String::from_utf8(part.plain().unwrap().into()).unwrap();
        let list = qualified_list(text.as_bytes(), &|_| 63).unwrap();
        list.iter().map(|parts| parts.iter().map(plain).collect()).collect()
    }

    fn matches(pattern: &str, name: &str) -> bool {
        free_list(pattern.as_bytes()).unwrap()[0].matches(name.as_bytes())
    }

    #[test]
    fn names_are_quoted_and_folded_as_in_sql() {
        assert_eq!(
            plain_parts(r#" Sales . "Order, ""Lines"".*" ,T "#),
            [vec!["sales", r#"Order, "Lines".*"#], vec!["t"]]
        );
        assert_eq!(plain_parts(&"e".repeat(70)), [["e".repeat(63)]]);
    }

    #[test]
    fn broken_lists_are_refused() {
        assert_eq!(qualified_list(b"a,,b", &|_| 63), Err(SyntaxError::EmptyName));
        assert_eq!(qualified_list(b"a.", &|_| 63), Err(SyntaxError::EmptyName));
        assert_eq!(qualified_list(b"", &|_| 63), Err(SyntaxError::EmptyName));
        assert_eq!(qualified_list(b"a b", &|_| 63), Err(SyntaxError::UnquotedSpace));
        assert_eq!(qualified_list(b"\"a", &|_| 63), Err(SyntaxError::UnclosedQuote));
    }

    #[test]
    fn a_wildcard_stands_for_any_text_outside_quotes_only() {
        assert!(
            matches("a*b*c", "a_b_b_c") && matches("*", "x") && matches("My App.*", "My App.1")
        );
        assert!(!matches("ab*ba", "aba") && !matches("a*b*c", "a_c") && !matches("\"*\"", "x"));
    }

    #[test]
    fn a_backslash_protects_commas_and_spaces_in_prefixes() {
        let mut list = escaped_list(br" a\,b , c d,e\ ").unwrap();
        assert_eq!(list[0], br"a\,b");
        list.iter_mut().for_each(unescape);
        assert_eq!(list, [&b"a,b"[..], b"c d", b"e "]);
    }
}
