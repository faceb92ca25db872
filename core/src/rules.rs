//! The syntax of rule lists: `name: value` entries between semicolons. A value may be SQL, so a
//! semicolon or a colon inside SQL's quotes or comments separates nothing.

use std::ops::Range;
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

/// A query in parentheses within an expression.
#[derive(Debug, PartialEq, Eq)]
pub struct Subquery<'a> {
    /// Where it is, with its `IN` or `NOT IN`.
    pub place: Range<usize>,
    pub query: &'a str,
    pub kind: SubqueryKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubqueryKind {
    In,
    NotIn,
    Value,
}

/// The outermost ones that stand for a list or a value. Those of `EXISTS` and the like are left out.
pub fn subqueries(text: &str) -> Vec<Subquery<'_>> {
    let (bytes, mut tokens, mut at) = (text.as_bytes(), vec![], 0);
    while let Some(length) = (at < bytes.len()).then(|| token_length(&bytes[at..])).flatten() {
        let token = &bytes[at..at + length];
        let is_blank =
            token[0].is_ascii_whitespace() || token.starts_with(b"--") || token.starts_with(b"/*");
        tokens.extend((!is_blank).then_some((at, token)));
        at += length;
    }
    let is = |nth: Option<usize>, words: &[&str]| {
        let token = nth.and_then(|nth| tokens.get(nth));
        token.is_some_and(|it| words.iter().any(|word| it.1.eq_ignore_ascii_case(word.as_bytes())))
    };
    let (mut found, mut next) = (vec![], 0);
    while let Some(open) = (next..tokens.len())
        .find(|&nth| is(Some(nth), &["("]) && is(Some(nth + 1), &["select", "with"]))
    {
        let mut depth = 0;
        let Some(close) = (open..tokens.len()).find(|&nth| {
            depth += i32::from(tokens[nth].1 == b"(") - i32::from(tokens[nth].1 == b")");
            depth == 0
        }) else {
            break;
        };
        next = close + 1;
        let (kind, first) = match open.checked_sub(1) {
            last if is(last, &["exists", "array", "any", "some", "all"]) => continue,
            last if !is(last, &["in"]) => (SubqueryKind::Value, open),
            _ if is(open.checked_sub(2), &["not"]) => (SubqueryKind::NotIn, open - 2),
            _ => (SubqueryKind::In, open - 1),
        };
        let query = &text[tokens[open].0 + 1..tokens[close].0];
        found.push(Subquery { place: tokens[first].0..tokens[close].0 + 1, query, kind });
    }
    found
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
    fn subqueries_are_found_outside_quotes_with_what_they_stand_for() {
        let text = "a NOT in ( select ')' FROM (SELECT 1) é) OR '(select 2)' = (WITH x) OR EXISTS (SELECT) OR b IN (select";
        let found = subqueries(text).into_iter().map(|it| (&text[it.place], it.query, it.kind));
        assert_eq!(
            Vec::from_iter(found),
            [
                (
                    "NOT in ( select ')' FROM (SELECT 1) é)",
                    " select ')' FROM (SELECT 1) é",
                    SubqueryKind::NotIn
                ),
                ("(WITH x)", "WITH x", SubqueryKind::Value)
            ]
        );
    }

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
