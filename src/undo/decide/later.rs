//! Who wrote the rows that an undo finds in its way.

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Xid, oldest, precedes};

use crate::past::LaterCommits;
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;
use crate::undo::plan::Plan;

pub const MOST_NAMED: usize = 10;

pub struct LaterWriters<'a> {
    catalog: Catalog<'a>,
    undone: BTreeSet<Xid>,
    first_commit: Option<Lsn>,
    commits: Option<LaterCommits>,
}

impl<'a> LaterWriters<'a> {
    pub fn new(catalog: Catalog<'a>, plan: &Plan) -> Self {
        Self { catalog, undone: plan.xids.clone(), first_commit: plan.first_commit, commits: None }
    }

    /// The transaction of a row's `xmin`, unless that is undone or came before those that are. A script
    /// has no WAL to ask, and goes by the order of the xids.
    pub fn of(&mut self, writer: Xid) -> Result<Option<Xid>> {
        let top = match (self.first_commit, &mut self.commits) {
            _ if transaction::is_current(writer) => transaction::own_xid(),
            (_, Some(commits)) => commits.of(writer)?,
            (Some(start), none) => {
                none.insert(LaterCommits::since(self.catalog, start)?).of(writer)?
            }
            (None, _) => {
                let first = oldest(self.undone.iter().copied());
                first.is_none_or(|first| precedes(first, writer)).then_some(writer)
            }
        };
        Ok(top.filter(|xid| !self.undone.contains(xid)))
    }

    /// A sentence that names some of the writers' transactions, or nothing.
    pub fn sentence(&mut self, writers: impl IntoIterator<Item = Xid>) -> Result<String> {
        let mut named = BTreeSet::new();
        for writer in writers.into_iter().filter(|&it| !transaction::is_current(it)) {
            named.extend(self.of(writer)?);
        }
        let list = Vec::from_iter(named.iter().map(Xid::to_string)).join(", ");
        Ok(match self.first_commit.is_none() || named.is_empty() {
            true => String::new(),
            false => format!(" Later transactions that wrote such rows include {list}."),
        })
    }
}
