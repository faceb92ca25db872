//! The rows and values that other transactions have put into a table or column that an undo removes.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, Xid};

use super::objects::relation;
use super::reversal::Reversal;
use crate::past::{LaterChange, Past, Row, TableHistory, Values, unless_lost};
use crate::pg::system_catalog::Address;

#[derive(Default)]
pub struct Occupants {
    pub rows: u64,
    /// The transactions that wrote them.
    pub writers: RoaringBitmap,
}

impl Occupants {
    fn add(&mut self, writer: Xid) {
        self.rows += 1;
        self.writers.insert(writer);
    }
}

/// By table or column. A table that returns to an older file has its own account of later writes.
pub fn find(past: &Past, reversal: &Reversal) -> Result<BTreeMap<Address, Occupants>> {
    let mut found = BTreeMap::<_, Occupants>::new();
    let mut columns = vec![];
    for entry in reversal.changed().filter(|it| reversal.objects.kind(it.address.oid) == b'r') {
        let table: Oid = entry.address.oid;
        if entry.last.is_in("pg_class") && entry.is_removed() {
            past.later_writers(table, |it| found.entry(relation(table)).or_default().add(it))?;
        } else if entry.target.as_ref().is_some_and(|it| it.flag("attisdropped"))
            && !entry.last.flag("attisdropped")
            && !reversal.returns.contains_key(&table)
            && let Some(history) = past.tables.iter().find(|it| it.schema.oid == table)
            && let Some(write) = reversal.subject_writes(entry).next()
        {
            columns.push(((history, write.lsn), entry.address));
        }
    }
    found.append(&mut of_columns(past, columns)?);
    Ok(found)
}

/// Each column comes with its table, and the position after which a value counts.
pub fn of_columns(
    past: &Past,
    columns: Vec<((&TableHistory, Lsn), Address)>,
) -> Result<BTreeMap<Address, Occupants>> {
    let mut found = BTreeMap::<_, Occupants>::new();
    if columns.is_empty() {
        return Ok(found);
    }
    let (tables, columns): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let mut values = Values::new(past)?;
    past.later_changes(&tables, |place, change| {
        if sets_value(&mut values, &change, columns[place].column as usize - 1)? {
            found.entry(columns[place]).or_default().add(change.commit.xid);
        }
        Ok(())
    })?;
    Ok(found)
}

/// Whether the change has given the column a value, other than the one that all older rows got.
fn sets_value(values: &mut Values, change: &LaterChange, position: usize) -> Result<bool> {
    let is_same = match &change.rows {
        _ if change.is_delete => return Ok(false),
        Some([Some(old), Some(new)]) => values.is_same(old, new, position),
        Some([None, Some(new)]) => values.is_same(&Row::empty(new.table), new, position),
        _ => return Ok(true),
    };
    Ok(unless_lost(is_same)? != Some(true))
}
