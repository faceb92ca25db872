//! The undos that the transactions have had before. Twice is too often for a counter's difference, and for a
//! deleted row that has no key.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use walgate_core::error::Result;
use walgate_core::model::{Oid, Xid};

use super::request::Request;
use crate::past::{Past, Undo, who};

#[derive(Clone, Default)]
pub struct EarlierUndos {
    /// The transactions that have been undone whole.
    undone: RoaringBitmap,
    /// By table with no key: those of which all deleted rows have been put back.
    emptied: BTreeMap<Oid, RoaringBitmap>,
    /// The undos that have put back only some of such a table's rows.
    conditional: Vec<Undo>,
    /// The transactions that have undone any of the subjects, in whole or in part.
    pub undoers: RoaringBitmap,
}

impl EarlierUndos {
    pub fn read(past: &Past, request: &Request) -> Result<Self> {
        let mut found = Self::default();
        for undo in Undo::marks(&past.period)?.into_iter().rev() {
            if found.undone.contains(undo.commit.xid) {
                continue;
            } else if undo.xids.iter().any(|xid| request.xids.contains(xid)) {
                found.undoers.insert(undo.commit.xid);
            }
            // An undo that is undone with them cancels out.
            if request.xids.contains(&undo.commit.xid) && !request.choice.is_of_rows() {
                continue;
            }
            match &undo.part {
                None => found.undone.extend(&undo.xids),
                Some(part) if part.has_condition => found.conditional.push(undo),
                Some(part) => part
                    .keyless_tables
                    .iter()
                    .for_each(|&table| found.emptied.entry(table).or_default().extend(&undo.xids)),
            }
        }
        found.conditional.iter_mut().for_each(|undo| undo.xids.sort_unstable());
        Ok(found)
    }

    pub fn is_undone(&self, xid: Xid) -> bool {
        self.undone.contains(xid)
    }

    /// Whether a row that `xid` deleted from a table with no key is back. Fails if that cannot be told.
    pub fn has_put_back(&self, past: &Past, table: usize, xid: Xid) -> Result<bool> {
        let schema = &past.tables[table].schema;
        if self.is_undone(xid) || self.emptied.get(&schema.oid).is_some_and(|it| it.contains(xid)) {
            return Ok(true);
        }
        let has_some = |undo: &&Undo| {
            undo.part.as_ref().is_some_and(|it| it.keyless_tables.contains(&schema.oid))
                && undo.xids.binary_search(&xid).is_ok()
        };
        let Some(undo) = self.conditional.iter().find(has_some) else { return Ok(false) };
        let first = match undo.commit.is_own() {
            true => "Roll it back".into(),
            false => format!("Undo that first, with walgate.rescue({})", undo.commit.xid),
        };
        Err(past.period.scope.refuse_with_hint(
            &format!("some of the deleted rows of table {} are back already", schema.name),
            Some(format!(
                "{} put them back under a condition. With no primary key, it is not known which they are.",
                who(undo.commit)
            )),
            format!("{first}. Then choose all that you want back in one call."),
        ))
    }
}
