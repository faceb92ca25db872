//! The kept files, for those who read them or give them back to a relation.

use std::collections::{HashMap, HashSet};

use walgate_core::error::{Error, Result};
use walgate_core::model::{RelFileNode, Xid};
use walgate_core::retention::dropped::Entry;

use super::ledger::{self, Stored};
use crate::pg::backend::{transaction, worker};
use crate::pg::catalog::Catalog;
use crate::pg::storage::{files, pins};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    File,
    /// It was truncated when it had no pages, so there was nothing to keep.
    Empty,
}

/// What some transactions of this database have dropped. A tablespace of 0 stands for the default.
pub struct KeptFiles<'a> {
    catalog: Catalog<'a>,
    droppers: HashSet<u64>,
    files: HashMap<RelFileNode, Kept>,
}

impl<'a> KeptFiles<'a> {
    /// `droppers` are top-level transactions. Their files stay until the calling transaction ends.
    pub fn of(catalog: Catalog<'a>, droppers: impl IntoIterator<Item = Xid>) -> Result<Self> {
        let pinned = droppers.into_iter().inspect(|&xid| pins::pin(catalog, xid));
        let droppers = pinned.map(transaction::widen).collect();
        let mut kept = Self { catalog, droppers, files: HashMap::new() };
        for file in kept.entries()?.into_iter().flat_map(|stored| stored.entry.files) {
            let node = files::resolved(file.node);
            if !file.is_on_disk() {
                kept.files.insert(node, Kept::Empty);
            } else if files::size(worker::this_database(), node).is_some() {
                kept.files.insert(node, Kept::File);
            }
        }
        Ok(kept)
    }

    fn entries(&self) -> Result<Vec<Stored>> {
        if self.droppers.is_empty() {
            return Ok(vec![]);
        }
        let is_wanted =
            |it: &Entry| it.database == worker::this_database() && self.droppers.contains(&it.xid);
        ledger::read(self.catalog, is_wanted)
    }

    /// As it was when these were looked up.
    pub fn get(&self, file: RelFileNode) -> Option<Kept> {
        self.files.get(&files::resolved(file)).copied()
    }

    /// Takes files out of the ledger, as relations own them again. A rollback puts them back.
    pub fn take(&self, taken: &[RelFileNode]) -> Result<()> {
        let mut left = HashSet::<_>::from_iter(taken.iter().copied().map(files::as_stored));
        for mut stored in self.entries()? {
            let count = left.len();
            stored.entry.files.retain(|file| !(file.is_on_disk() && left.remove(&file.node)));
            if left.len() < count {
                stored.save(self.catalog)?;
            }
        }
        left.iter().next().map_or(Ok(()), |file| {
            Err(Error::refusal(
                "55000",
                format!("the dropped file {} is no longer kept", file.number),
                "Check whether another session has undone the transaction.",
            ))
        })
    }
}
