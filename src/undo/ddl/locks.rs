//! The locks that the undone DDL took, and those that keep what it refers to from being dropped.

use std::collections::BTreeMap;

use walgate_core::error::Result;

use super::footprint::Footprint;
use super::objects::relation;
use super::reversal::Reversal;
use crate::pg::catalog::Catalog;
use crate::pg::system_catalog::{Address, LockMode};
use crate::undo::apply::lock_in_rounds;

#[derive(Default)]
pub struct Locks(Option<BTreeMap<Address, LockMode>>);

impl Locks {
    /// Returns whether all were held already. If not, the catalog may have changed since it was read.
    pub fn take(
        &mut self,
        catalog: Catalog,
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
        // No other session can see what is gone.
        let is_new = |(object, mode): &(Address, LockMode)| {
            reversal.entry(*object).is_none_or(|it| it.exists)
                && held.get(object).is_none_or(|it| it < mode)
        };
        let new = Vec::from_iter(wanted.into_iter().filter(is_new));
        held.extend(new.iter().copied());
        let has_all = is_repeated && new.is_empty();
        lock_in_rounds(new, |(object, mode), patience| {
            catalog.lock_object(object, mode, patience)
        })?;
        Ok(has_all)
    }
}
