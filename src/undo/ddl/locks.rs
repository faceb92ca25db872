//! The locks that the undone DDL took, and those that keep what it refers to from being dropped.

use std::collections::BTreeMap;

use walgate_core::error::Result;

use super::footprint::Footprint;
use super::objects::{is_own_row, relation};
use super::reversal::Reversal;
use crate::past::Period;
use crate::pg::system_catalog::{Address, LockMode};
use crate::undo::apply::lock_in_rounds;

#[derive(Default)]
pub struct Locks(Option<BTreeMap<Address, LockMode>>);

impl Locks {
    /// Returns whether the period still shows all that has been done to what is locked.
    pub fn take(
        &mut self,
        period: &Period,
        reversal: &Reversal,
        footprint: &Footprint,
    ) -> Result<bool> {
        let is_repeated = self.0.is_some();
        let held = self.0.get_or_insert_default();
        let objects = reversal.objects;
        let mut wanted = BTreeMap::from_iter(
            footprint.needed.objects().map(|it| (objects.whole(it), LockMode::AccessShare)),
        );
        let removed = reversal.changed().filter(|it| it.last.is_in("pg_class") && it.is_removed());
        let changed = footprint.altered.objects().chain(footprint.linked.objects());
        let changed = changed.chain(removed.map(|it| relation(it.address.oid)));
        wanted.extend(changed.map(|it| (it, LockMode::AccessExclusive)));
        // No other session can see what is gone, except one that is undoing the same transaction.
        wanted.retain(|&object, _| reversal.entry(object).is_none_or(|it| it.exists));
        let gone = reversal.changed().filter(|it| !it.exists && is_own_row(it.last));
        let gone = BTreeMap::from_iter(gone.map(|it| (it.last_write().commit.xid, it.address)));
        wanted.extend(gone.into_values().map(|it| (objects.whole(it), LockMode::AccessExclusive)));
        let is_new =
            |(object, mode): &(Address, LockMode)| held.get(object).is_none_or(|it| it < mode);
        let new = Vec::from_iter(wanted.into_iter().filter(is_new));
        held.extend(new.iter().copied());
        if is_repeated && new.is_empty() {
            return Ok(true);
        }
        let needs_rows = new.iter().any(|(object, mode)| {
            *mode == LockMode::AccessExclusive && reversal.entry(*object).is_none_or(|it| it.exists)
        });
        lock_in_rounds(new, |(object, mode), patience| {
            period.catalog.lock_object(object, mode, patience)
        })?;
        Ok(!period.has_missed_commits(!needs_rows)?)
    }
}
