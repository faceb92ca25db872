//! The entries of `add-tables` and `filter-tables`, in wal2json's syntax.

use std::fmt;

use crate::model::TableName;
use crate::names;
use crate::user_text;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("An entry is empty.")]
    EmptyEntry,
    #[error("An entry has no schema.")]
    NoSchema,
    #[error("A space has no backslash before it, or a comma is missing.")]
    UnescapedSpace,
}

/// An entry of `add-tables` or `filter-tables`. Letter case counts, and `None` is `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableChoice {
    schema: Option<Vec<u8>>,
    table: Option<Vec<u8>>,
    /// The first character with no backslash before it that is punctuation in another syntax.
    pub foreign: Option<char>,
}

impl fmt::Display for TableChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |part: &Option<Vec<u8>>| user_text::from_bytes(part.as_deref().unwrap_or(b"*"));
        write!(f, "{}.{}", spell(&self.schema), spell(&self.table))
    }
}

/// A byte of a list. One that followed a backslash has no special meaning.
#[derive(Clone, Copy, PartialEq)]
enum Symbol {
    Plain(u8),
    Escaped(u8),
    /// A backslash at the very end, which wal2json leaves out of the name.
    Dangling,
}

impl Symbol {
    fn read_all(text: &[u8]) -> Vec<Self> {
        let mut bytes = text.iter().copied();
        let next = || match bytes.next()? {
            b'\\' => Some(bytes.next().map_or(Self::Dangling, Self::Escaped)),
            byte => Some(Self::Plain(byte)),
        };
        std::iter::from_fn(next).collect()
    }

    fn is_space(&self) -> bool {
        matches!(self, Self::Plain(b' ' | b'\t'..=b'\r'))
    }

    fn byte(&self) -> Option<u8> {
        match *self {
            Self::Plain(byte) | Self::Escaped(byte) => Some(byte),
            Self::Dangling => None,
        }
    }
}

impl TableChoice {
    pub fn parse_list(text: &[u8]) -> Result<Vec<Self>, SyntaxError> {
        let symbols = Symbol::read_all(text);
        if symbols.iter().all(Symbol::is_space) {
            return Ok(vec![]);
        }
        symbols.split(|&symbol| symbol == Symbol::Plain(b',')).map(Self::parse).collect()
    }

    fn parse(entry: &[Symbol]) -> Result<Self, SyntaxError> {
        let mut words = entry.split(Symbol::is_space).filter(|word| !word.is_empty());
        let name = words.next().ok_or(SyntaxError::EmptyEntry)?;
        if words.next().is_some() {
            return Err(SyntaxError::UnescapedSpace);
        }
        let dot = name.iter().position(|&symbol| symbol == Symbol::Plain(b'.'));
        let dot = dot.ok_or(SyntaxError::NoSchema)?;
        let part = |symbols: &[Symbol]| {
            (symbols != [Symbol::Plain(b'*')])
                .then(|| symbols.iter().filter_map(Symbol::byte).collect())
        };
        let unescaped =
            |symbol: &Symbol| if let Symbol::Plain(byte) = *symbol { byte } else { b'_' };
        let plain: Vec<_> = name.iter().map(unescaped).collect();
        let quote = plain.contains(&b'"').then_some('"');
        let foreign = quote.or_else(|| names::first_foreign_punctuation(&plain));
        Ok(Self { schema: part(&name[..dot]), table: part(&name[dot + 1..]), foreign })
    }

    pub fn matches(&self, name: &TableName) -> bool {
        self.schema.as_ref().is_none_or(|schema| *schema == name.schema)
            && self.table.as_ref().is_none_or(|table| *table == name.table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(schema: Option<&str>, table: Option<&str>) -> TableChoice {
        TableChoice { schema: schema.map(Into::into), table: table.map(Into::into), foreign: None }
    }

    #[test]
    fn a_backslash_takes_the_meaning_from_any_character() {
        assert_eq!(
            TableChoice::parse_list(br" *.T , \*.* ,a\.b.c\ \,d.\\,s.t*").unwrap(),
            [
                choice(None, Some("T")),
                choice(Some("*"), None),
                choice(Some("a.b"), Some(r"c ,d.\")),
                choice(Some("s"), Some("t*")),
            ]
        );
    }

    #[test]
    fn broken_lists_are_refused() {
        assert_eq!(TableChoice::parse_list(b"t"), Err(SyntaxError::NoSchema));
        assert_eq!(TableChoice::parse_list(b"s.t,"), Err(SyntaxError::EmptyEntry));
        assert_eq!(TableChoice::parse_list(b"s.t s.u"), Err(SyntaxError::UnescapedSpace));
    }
}
