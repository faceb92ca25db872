//! Which transactions have written since the subjects, for the rows that an undo finds in its way.

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Xid};

use super::commits::Commits;
use super::period::scratch;
use crate::pg::catalog::Catalog;
use crate::pg::slot::wal;
use crate::wal::Wal;

pub struct LaterCommits {
    wal: Wal,
    commits: Commits,
}

impl LaterCommits {
    pub fn since(catalog: Catalog, start: Lsn) -> Result<Self> {
        wal::flush();
        let mut wal = Wal::open()?;
        wal.reach_for(|wal| Ok((wal.oldest <= start).then_some(())))?;
        Ok(Self { commits: Commits::new(start.max(wal.oldest), scratch(catalog)), wal })
    }

    /// The top-level transaction of a row's `xmin`, if that is one of these.
    pub fn of(&mut self, writer: Xid) -> Result<Option<Xid>> {
        Ok(self.commits.of(&self.wal, writer)?.map(|commit| commit.xid))
    }
}
