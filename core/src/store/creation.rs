//! How a slot was created, where that means that it may stand for another. The mark is a file's existence.

use super::directory::SlotDirectory;
use crate::error::Result;

#[derive(Clone, Copy)]
pub enum Creation {
    /// By `pg_upgrade`, which leaves the old slot's stored state behind.
    Upgrade,
    /// On a server that has been promoted, where its client may have read another slot before.
    AfterPromotion,
}

impl Creation {
    fn file(self) -> &'static str {
        match self {
            Self::Upgrade => "walgate.upgraded",
            Self::AfterPromotion => "walgate.anew",
        }
    }

    pub fn mark(self, directory: &SlotDirectory) -> Result<()> {
        directory.replace(self.file(), b"").map(drop)
    }

    /// False only if the slot is known to have no such mark.
    pub fn is_marked(self, directory: &SlotDirectory) -> bool {
        !matches!(directory.read(self.file()), Ok(None))
    }
}
