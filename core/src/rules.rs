//! The syntax of rule lists: `name: value` entries between semicolons. A value may be SQL, so a
//! semicolon or a colon inside SQL's quotes or comments separates nothing.

use std::rc::Rc;

use memchr::memmem;

/// A rule's SQL expression, with the names that the rule gives, unless they have wildcards.
pub struct Formula {
    pub option: &'static str,
    pub text: Rc<str>,
    pub table: Option<Vec<u8>>,
    pub column: Option<Vec<u8>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Rule<'a> {
    /// `None` for an entry with no colon.
    pub name: Option<&'a str>,
    pub value: &'a str,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("A quote or a comment is not closed.")]
pub struct Unclosed;

/// Entries that are empty, as after a last semicolon, are left out.
pub fn split(text: &str) -> Result<Vec<Rule<'_>>, Unclosed> {
    let (bytes, mut rules) = (text.as_bytes(), vec![]);
    let (mut at, mut start, mut name) = (0, 0, None);
    while at <= bytes.len() {
        at += match &bytes[at..] {
            [] | [b';', ..] => {
                let rule = Rule { name: name.take(), value: text[start..at].trim_ascii() };
                rules.extend((rule.name.is_some() || !rule.value.is_empty()).then_some(rule));
                start = at + 1;
                1
            }
            [b':', b':', ..] => 2,
            [b':', ..] if name.is_none() => {
                (name, start) = (Some(text[start..at].trim_ascii()), at + 1);
                1
            }
            rest => token_length(rest).ok_or(Unclosed)?,
        };
    }
    Ok(rules)
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii()
}

/// The length of the word, quoted text or comment that `text` starts with, or else 1.
fn token_length(text: &[u8]) -> Option<usize> {
    match text {
        [quote @ (b'\'' | b'"'), rest @ ..] => Some(memchr::memchr(*quote, rest)? + 2),
        [b'e' | b'E', b'\'', ..] => escape_string_length(text),
        [b'-', b'-', ..] => Some(memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())),
        [b'/', b'*', ..] => comment_length(text),
        [b'$', rest @ ..] => match rest.iter().take_while(|byte| is_word(byte)).count() {
            length if rest.get(length) == Some(&b'$') => {
                let (tag, body) = text.split_at(length + 2);
                Some(memmem::find(body, tag)? + 2 * tag.len())
            }
            _ => Some(1),
        },
        [first, ..] if is_word(first) => {
            Some(text.iter().take_while(|byte| is_word(byte) || **byte == b'$').count())
        }
        _ => Some(1),
    }
}

fn escape_string_length(text: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        at += match text.get(at..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => 2,
            [b'\'', ..] => return Some(at + 1),
            _ => 1,
        };
    }
}

/// SQL's comments nest.
fn comment_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        let (length, change) = match text.get(at..at + 2)? {
            b"/*" => (2, 1),
            b"*/" => (2, -1),
            _ => (1, 0),
        };
        (at, depth) = (at + length, depth + change);
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_punctuation_separates() {
        let values = [
            "a::text = ';'",
            r"E'\';''\';' = 'it''s;\'",
            "$x$;$$;$x$ = $$:;$$ AND a$b$ = tags[1:2]",
            "1 /* ; /* : */ ; */ -- ;\n + \"a;\"\"b\"",
        ];
        for value in values {
            let text = format!(" 5 ;; \"a:;b\".* : {value}; t:2;");
            let expected = [(None, "5"), (Some("\"a:;b\".*"), value), (Some("t"), "2")];
            assert_eq!(split(&text), Ok(expected.map(|(name, value)| Rule { name, value }).into()));
        }
    }

    #[test]
    fn an_open_quote_or_comment_is_an_error() {
        for text in ["t: 'a", "\"t: 1", r"t: E'\'", "t: E'\\", "t: $a$ $$", "t: /* /* */"] {
            assert_eq!(split(text), Err(Unclosed), "{text}");
        }
    }
}
