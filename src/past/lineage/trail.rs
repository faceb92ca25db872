//! The writes that others have made to a row since a subject first did.

use walgate_core::error::Result;
use walgate_core::model::Xid;
use walgate_core::scratch::Position;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Entry, Lineage, Story};
use crate::past::values::{Values, Version};
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::datum::tuple_store::TupleId;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Link {
    earlier: Position,
    old: TupleId,
    new: TupleId,
    xid: Xid,
}

impl Lineage<'_, '_> {
    /// For before the entry gets its new version.
    #[inline]
    pub(super) fn note_other(&mut self, entry: &mut Entry, xid: Xid, new: TupleId) -> Result<()> {
        if self.keeps_trails && entry.subject != 0 {
            let link = Link { earlier: entry.trail, old: entry.latest, new, xid };
            entry.trail = self.others.add(&link)?;
        }
        Ok(())
    }

    /// Visits each with its top-level transaction, its old version and its new one, from the last to the first.
    /// They are known only if trails were asked for.
    pub fn for_each_other(
        &mut self,
        story: &Story,
        mut visit: impl FnMut(&mut Values, Xid, [Option<Version>; 2]) -> Result<()>,
    ) -> Result<()> {
        let mut next = story.trail;
        while next != 0 {
            check_for_interrupts();
            let Link { earlier, old, new, xid } = self.others.get(next)?;
            let versions = [self.values.load(old)?, self.values.load(new)?];
            visit(self.values, xid, versions)?;
            next = earlier;
        }
        Ok(())
    }
}
