//! How many copies of a row there are in a table with no primary key.
//!
//! Nothing else shows that a deleted row is back, or that a script has been run before. The script gets
//! two counts for each digest that it mentions: now, and as the undone transactions left the table.
//! It gets only digests, so it discloses no row but theirs.

use walgate_core::error::{Error, Result};
use walgate_core::model::Lsn;

use super::image::Columns;
use super::statements::Constant::{Integer, Null};
use super::statements::Statements;
use crate::rescue::past::{Commit, Pass, Row, Source, Values, replay};

/// A Bloom filter of digests. A false match only costs a line that the script ignores.
#[derive(Default)]
pub struct Mentioned(Vec<u64>);

impl Mentioned {
    /// 4 MB, which gives under one false match in a thousand at a million rows.
    const WORDS: usize = 1 << 19;

    fn probes(digest: i64) -> impl Iterator<Item = (usize, u64)> {
        let bits = [0, 19, 38].map(|shift| (digest >> shift) as usize);
        bits.into_iter().map(|bit| (bit / 64 % Self::WORDS, 1 << (bit % 64)))
    }

    pub fn insert(&mut self, digest: i64) {
        self.0.resize(Self::WORDS, 0);
        Self::probes(digest).for_each(|(word, mask)| self.0[word] |= mask);
    }

    fn may_contain(&self, digest: i64) -> bool {
        Self::probes(digest).all(|(word, mask)| self.0.get(word).is_some_and(|w| w & mask != 0))
    }
}

/// `tables` has the columns of each table that the undo changes.
pub fn count(
    values: &mut Values,
    tables: &mut [Option<Columns>],
    mentioned: &Mentioned,
) -> Result<Statements> {
    let past = values.past;
    let mut lines = Statements::new(past.catalog, "undo_copies");
    let is_keyless: Vec<_> =
        tables.iter().map(|it| it.as_ref().is_some_and(|it| it.is_keyless)).collect();
    let mut add = |position: usize, tuple: &[u8], seen_at: Lsn, [now, as_left]: [i64; 2]| {
        let (Some(columns), row) =
            (&mut tables[position], Row::new(&past.tables[position], tuple, seen_at)?)
        else {
            return Ok(());
        };
        match columns.digest(values, |_| Some(&row)) {
            Ok(digest) if mentioned.may_contain(digest) => {
                let counts = [position as i64 + 1, digest, now, as_left].map(Integer);
                let changed_at = if now == 0 { Integer(seen_at.0.cast_signed()) } else { Null };
                lines.add(&[&counts[..], &[changed_at]].concat()).map(drop)
            }
            // A count that is off for want of a value can only show a conflict where there is none.
            Ok(_) | Err(Error::Inexact { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    };
    for (position, table) in past.tables.iter().enumerate().filter(|&(at, _)| is_keyless[at]) {
        past.snapshot
            .scan(table.oid, |live| add(position, live.bytes, Commit::TO_COME.lsn, [1, 1]))?;
    }
    if is_keyless.contains(&true) {
        let is_later = |source: Source, commit: Commit| {
            is_keyless[source.table]
                && !commit.is_subject
                && past.tables[source.table].since < Some(commit.lsn)
        };
        let end = past.extent.end;
        replay(
            past,
            Pass { of_toast: false, needs: &is_later, needs_through: end, visits_through: end },
            |event| {
                for (version, sign) in [(event.old, 1), (event.new, -1)] {
                    if let Some(tuple) = version
                        .and_then(|it| it.tuple)
                        .filter(|_| is_later(event.source, event.commit))
                    {
                        add(event.source.table, tuple, event.commit.lsn, [0, sign])?;
                    }
                }
                Ok(0)
            },
        )?;
    }
    Ok(lines)
}
