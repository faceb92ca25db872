//! How many copies of a row the transaction left in a table with no primary key.
//!
//! The WAL does not say, yet nothing else tells a script that it has been run before. The number is
//! that of the copies in the table now, less what later transactions added. The script sums the
//! terms by a digest of the row, so it discloses no row but the transaction's own.

use walgate_core::error::Result;

use super::statements::Constant::Integer;
use super::statements::Statements;
use crate::pg::catalog::Catalog;
use crate::pg::datum::text::hash_text;

pub struct Copies {
    changed: DigestFilter,
    pub statements: Statements,
}

impl Copies {
    pub fn new(catalog: Catalog) -> Self {
        Self {
            changed: DigestFilter::default(),
            statements: Statements::new(catalog, "undo_copies"),
        }
    }

    /// Notes a row that the transaction wrote or removed.
    pub fn watch(&mut self, image: &[u8]) {
        self.changed.insert(hash_text(image));
    }

    pub fn add(&mut self, table_id: i64, image: &[u8], copies: i64) -> Result<()> {
        let digest = hash_text(image);
        if self.changed.may_contain(digest) {
            self.statements.add(&[Integer(table_id), Integer(digest), Integer(copies)])?;
        }
        Ok(())
    }
}

/// A Bloom filter. A false match only costs a line that the script ignores.
#[derive(Default)]
struct DigestFilter(Vec<u64>);

impl DigestFilter {
    /// 4 MB, which gives under one false match in a thousand at a million rows.
    const WORDS: usize = 1 << 19;

    fn probes(digest: i64) -> impl Iterator<Item = (usize, u64)> {
        let bits = [0, 19, 38].map(|shift| (digest >> shift) as usize);
        bits.into_iter().map(|bit| (bit / 64 % Self::WORDS, 1 << (bit % 64)))
    }

    fn insert(&mut self, digest: i64) {
        self.0.resize(Self::WORDS, 0);
        Self::probes(digest).for_each(|(word, mask)| self.0[word] |= mask);
    }

    fn may_contain(&self, digest: i64) -> bool {
        Self::probes(digest).all(|(word, mask)| self.0.get(word).is_some_and(|w| w & mask != 0))
    }
}
