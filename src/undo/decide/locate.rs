//! Finds the row that a line is about: where the plan saw it, or else by its key or its content.

use serde::{Deserialize, Serialize};
use walgate_core::error::Result;
use walgate_core::model::Tid;
use walgate_core::scratch::{Digest, DigestMap, Position, Scratch, SparseArray, Spilled};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::past::{Hasher, scratch};
use crate::pg::catalog::Catalog;
use crate::pg::executor::Finder;
use crate::undo::plan::{Loaded, TablePlan};

/// The rows of one table that lines have found. Each belongs to the first line that does.
pub struct Claims(SparseArray<u64>);

impl Claims {
    pub fn new(catalog: Catalog) -> Self {
        Self(SparseArray::new(scratch(catalog)))
    }

    /// A page has fewer than 2,048 line pointers.
    #[inline]
    fn bit(tid: Tid) -> (u64, u64) {
        (u64::from(tid.block) * 32 + u64::from(tid.offset / 64), 1 << (tid.offset % 64))
    }

    pub fn has(&mut self, tid: Tid) -> Result<bool> {
        let (index, bit) = Self::bit(tid);
        Ok(self.0.get(index)? & bit != 0)
    }

    /// Returns whether there is a row, and it was free.
    #[inline]
    pub fn take(&mut self, found: Option<Tid>) -> Result<bool> {
        let Some((index, bit)) = found.map(Self::bit) else { return Ok(false) };
        let word = self.0.get(index)?;
        self.0.set(index, &(word | bit)).map(|()| word & bit == 0)
    }
}

/// Whether the found row has an image's values, in all of its columns that are `compared`.
#[inline]
pub fn is_alike(
    finder: &Finder,
    table: &TablePlan,
    image: &Loaded,
    compared: impl Fn(usize) -> bool,
) -> bool {
    let is_compared = |&at: &usize| compared(at) && !table.schema.columns[at].is_generated;
    image.columns.iter().filter(is_compared).all(|at| finder.has(at, image.values[at].as_ref()))
}

/// The rows that have one content. They are linked in scratch, since there may be millions.
#[derive(Default, Serialize, Deserialize)]
struct Rows {
    count: i64,
    last: Position,
}

impl Spilled for Rows {
    fn size(&self) -> usize {
        0
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Link {
    earlier: Position,
    block: u32,
    offset: u16,
}

/// For the tables with no key: the rows that have each content that some line looks for.
pub struct Copies<'a> {
    catalog: Catalog<'a>,
    rows: Option<DigestMap<Rows>>,
    links: Scratch,
}

impl<'a> Copies<'a> {
    pub fn new(catalog: Catalog<'a>) -> Self {
        Self { catalog, rows: None, links: scratch(catalog) }
    }

    pub fn look_for(&mut self, content: Digest) -> Result<()> {
        let catalog = self.catalog;
        let rows = self.rows.get_or_insert_with(|| DigestMap::new(|| scratch(catalog)));
        rows.with(content, |rows| *rows = Rows::default())
    }

    /// Reads the whole table.
    pub fn gather(
        &mut self,
        finder: &mut Finder,
        table: &TablePlan,
        claims: &mut Claims,
    ) -> Result<()> {
        let Some(rows) = &mut self.rows else { return Ok(()) };
        finder.for_each(|row, tid| {
            if claims.has(tid)? {
                return Ok(());
            }
            let mut hasher = Hasher::new(table.schema.oid);
            for &position in &table.locators {
                hasher.add(row.value(position)?.as_ref());
            }
            let add = |rows: &mut Rows| {
                let link = Link { earlier: rows.last, block: tid.block, offset: tid.offset };
                *rows = Rows { count: rows.count + 1, last: self.links.add(&link)? };
                Ok(())
            };
            rows.if_present(hasher.finish(), add)?.unwrap_or(Ok(()))
        })
    }

    /// A row with this content, as long as that leaves the `bystanders`.
    pub fn take(&mut self, content: Option<Digest>, bystanders: i64) -> Result<Option<Tid>> {
        let Some((rows, content)) = self.rows.as_mut().zip(content) else { return Ok(None) };
        let take = |rows: &mut Rows| {
            if rows.count <= bystanders.max(0) {
                return Ok(None);
            }
            let link: Link = self.links.get(rows.last)?;
            *rows = Rows { count: rows.count - 1, last: link.earlier };
            Ok(Some(Tid::new(link.block, link.offset)))
        };
        rows.if_present(content, take)?.unwrap_or(Ok(None))
    }
}
