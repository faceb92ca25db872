//! The undos of a period, each of which has written its rows before its mark.

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Xid};
use walgate_core::wal::mark::Part;

use super::commits::Commit;
use super::period::Period;

#[derive(Clone)]
pub struct Undo {
    pub commit: Commit,
    /// Of its mark.
    pub lsn: Lsn,
    /// The transactions that it has undone.
    pub xids: Vec<Xid>,
    /// `None` if it has undone them whole.
    pub part: Option<Part>,
}

impl Undo {
    /// One for each mark that has committed, in the WAL's order.
    pub fn marks(period: &Period) -> Result<Vec<Self>> {
        let mut found = vec![];
        for mark in &period.landmarks.undos {
            let Some(commit) = period.commit_of(mark.writer)? else { continue };
            let (xids, part) = (mark.xids.clone(), mark.part.clone());
            found.push(Self { commit, lsn: mark.lsn, xids, part });
        }
        Ok(found)
    }

    /// In the WAL's order.
    pub fn all(period: &Period) -> Result<Vec<Self>> {
        let mut found: Vec<Self> = vec![];
        for undo in Self::marks(period)? {
            // An undo of DDL has one mark after the catalog, and another after the rows.
            found.pop_if(|last| {
                last.commit == undo.commit
                    && last.xids == undo.xids
                    && last.part.is_none() == undo.part.is_none()
            });
            found.push(undo);
        }
        Ok(found)
    }

    /// What it has undone before the period began.
    pub fn earlier_xids(&self, period: &Period) -> Result<Vec<Xid>> {
        let earlier = |&xid: &Xid| Ok(period.commit_of(xid)?.is_none().then_some(xid));
        self.xids.iter().map(earlier).filter_map(Result::transpose).collect()
    }

    /// Adds each undo of one of `xids`, with all else that it has undone. Undone with them, it cancels out.
    pub fn complete(period: &Period, xids: &mut BTreeSet<Xid>) -> Result<()> {
        for undo in Self::all(period)?.into_iter().filter(|it| !it.commit.is_own()) {
            if undo.xids.iter().any(|xid| xids.contains(xid)) {
                xids.extend(undo.xids.into_iter().chain([undo.commit.xid]));
            }
        }
        Ok(())
    }
}
