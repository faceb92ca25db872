//! The tuples that the WAL has put on some heap pages so far.
//!
//! A line pointer is used again only by a logged insert, so what is kept here is never out of date,
//! and pruning need not be followed.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use walgate_core::error::Result;
use walgate_core::scratch::{Scratch, SpillMap, Spilled};
use walgate_core::wal::tuple;

use super::reader::PageImage;
use crate::pg::datum::tuple::{OwnedTuple, StoredTuple};

/// The caller gives each page a number.
pub struct Pages(SpillMap<Page>);

#[derive(Default, Serialize, Deserialize)]
struct Page {
    image: ByteBuf,
    /// By offset, the tuples that have been written since the image. An empty one is not known.
    later: Vec<Option<ByteBuf>>,
    later_size: usize,
}

impl Spilled for Page {
    fn size(&self) -> usize {
        self.image.len() + self.later.len() * size_of::<Option<ByteBuf>>() + self.later_size
    }
}

impl Pages {
    pub fn new(scratch: impl FnMut() -> Scratch) -> Self {
        Self(SpillMap::new(scratch))
    }

    /// The memory that it may take.
    pub fn with_budget(self, bytes: usize) -> Self {
        Self(self.0.with_budget(bytes))
    }

    pub fn set_image(&mut self, page: u64, image: PageImage) -> Result<()> {
        self.0.with(page, |page| *page = Page { image: image.0.into(), ..Page::default() })
    }

    /// With no tuple, the one at that offset is no longer known.
    pub fn set(&mut self, page: u64, offset: u16, tuple: Option<StoredTuple>) -> Result<()> {
        let bytes = tuple.map_or(&[][..], StoredTuple::bytes);
        let offset = usize::from(offset);
        self.0.with(page, |page| {
            page.later.resize(page.later.len().max(offset + 1), None);
            let replaced = page.later[offset].replace(ByteBuf::from(bytes));
            page.later_size += bytes.len();
            page.later_size -= replaced.map_or(0, |it| it.len());
        })
    }

    /// Copies a tuple to `out`, and returns whether it is known.
    #[inline]
    pub fn get(&mut self, page: u64, offset: u16, out: &mut OwnedTuple) -> Result<bool> {
        self.look_up(page, offset, out).map(|is_known| is_known == Some(true))
    }

    /// As [`Self::get`]. `None` if it has been given neither an image of the page nor that tuple.
    #[inline]
    pub fn look_up(
        &mut self,
        page: u64,
        offset: u16,
        out: &mut OwnedTuple,
    ) -> Result<Option<bool>> {
        self.0.with(page, |page| {
            let found = match page.later.get(usize::from(offset)) {
                Some(Some(later)) => Some(&later[..]).filter(|it| !it.is_empty()),
                _ if page.image.is_empty() => return None,
                _ => tuple::in_page(&page.image, offset),
            };
            // SAFETY: only stored tuples and pages have been put here.
            Some(found.map(|bytes| out.set(unsafe { StoredTuple::new(bytes) })).is_some())
        })
    }

    pub fn forget(&mut self, page: u64) -> Result<()> {
        self.0.remove(page)
    }
}
