//! The undos of a period, each of which has written its rows before its mark.

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Xid};

use super::commits::Commit;
use super::period::Period;

#[derive(Clone)]
pub struct Undo {
    pub commit: Commit,
    /// Of its mark.
    pub lsn: Lsn,
    /// The transactions that it has undone.
    pub xids: Vec<Xid>,
}

impl Undo {
    /// In the WAL's order.
    pub fn all(period: &Period) -> Result<Vec<Self>> {
        let mut found: Vec<Self> = vec![];
        let landmarks = &period.landmarks;
        for ((writer, xids), &lsn) in landmarks.undos.iter().zip(&landmarks.undo_lsns) {
            let Some(commit) = period.commit_of(*writer)? else { continue };
            // An undo of DDL has one mark after the catalog, and another after the rows.
            found.pop_if(|last| last.commit == commit && last.xids == *xids);
            found.push(Self { commit, lsn, xids: xids.clone() });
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
