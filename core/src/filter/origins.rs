//! `only-local`, `origins` and `exclude-origins`.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::model::{OriginId, OriginNames};
use crate::names::{self, Pattern, SyntaxError};

#[derive(Default)]
pub struct OriginFilter {
    pub only_local: bool,
    pub include: Option<OriginList>,
    pub exclude: Option<OriginList>,
    /// wal2json's `filter-origins`.
    pub dropped_ids: Vec<OriginId>,
    /// pgoutput's `origin = none`.
    pub drops_every_id: bool,
    /// The last verdict on each origin, so that the lists' length is no cost per transaction.
    judged: RefCell<FxHashMap<OriginId, (OriginNames, bool)>>,
}

impl OriginFilter {
    pub fn goes_by_name(&self) -> bool {
        self.include.is_some() || self.exclude.is_some()
    }

    /// Whether wal2json or pgoutput would have the server pass over a WAL record of this origin.
    pub fn drops_records_of(&self, id: OriginId) -> bool {
        id != 0 && (self.drops_every_id || self.dropped_ids.contains(&id))
    }

    /// `names` tells what an origin is called now, as ids are reused.
    #[inline]
    pub fn keeps_id(&self, id: OriginId, names: impl FnOnce(OriginId) -> OriginNames) -> bool {
        match (id, self.goes_by_name()) {
            (_, false) => id == 0 || !self.only_local,
            (0, true) => self.keeps(None),
            (_, true) => self.keeps_named(id, names(id)),
        }
    }

    fn keeps_named(&self, id: OriginId, names: OriginNames) -> bool {
        let mut judged = self.judged.borrow_mut();
        match judged.get(&id) {
            Some((known, is_kept)) if *known == names => *is_kept,
            _ => {
                let is_kept = self.keeps(Some(&names));
                judged.insert(id, (names, is_kept));
                is_kept
            }
        }
    }

    /// `origin` is `None` for a local transaction.
    fn keeps(&self, origin: Option<&OriginNames>) -> bool {
        let covers = |list: &OriginList| list.covers(origin);
        let is_excluded =
            (self.only_local && origin.is_some()) || self.exclude.as_ref().is_some_and(covers);
        !is_excluded && self.include.as_ref().is_none_or(covers)
    }
}

pub struct OriginList {
    local: bool,
    entries: Vec<Entry>,
}

/// An origin's name is text, and a subscription's is an identifier: an entry is read both ways.
pub struct Entry {
    pub as_typed: Pattern,
    pub as_identifier: Pattern,
}

impl OriginList {
    pub fn parse(text: &[u8]) -> Result<Self, SyntaxError> {
        let is_local = |name: &Pattern| !name.is_quoted && name.folded().plain() == Some(b"local");
        let (local, named): (Vec<_>, _) = names::free_list(text)?.into_iter().partition(is_local);
        let entry = |name: Pattern| Entry { as_identifier: name.folded(), as_typed: name };
        Ok(Self { local: !local.is_empty(), entries: named.into_iter().map(entry).collect() })
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn covers(&self, origin: Option<&OriginNames>) -> bool {
        origin.map_or(self.local, |names| self.entries.iter().any(|entry| entry.matches(names)))
    }
}

impl Entry {
    pub fn matches(&self, names: &OriginNames) -> bool {
        // An origin whose name is gone still matches a bare wildcard.
        self.as_typed.matches(names.origin.as_deref().unwrap_or_default())
            || names.subscription.as_deref().is_some_and(|subscription| {
                self.as_typed.matches(subscription) || self.as_identifier.matches(subscription)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(include: &str, exclude: &str) -> OriginFilter {
        let list = |text: &str| OriginList::parse(text.as_bytes()).ok();
        OriginFilter { include: list(include), exclude: list(exclude), ..Default::default() }
    }

    fn named(origin: &str, subscription: Option<&str>) -> OriginNames {
        OriginNames { origin: Some(origin.into()), subscription: subscription.map(Into::into) }
    }

    #[test]
    fn a_wildcard_covers_every_origin_but_not_local() {
        assert!(filter("", "*").keeps(None));
        assert!(!filter("", "*").keeps(Some(&OriginNames::default())));
        assert!(filter("*, LOCAL", "").keeps(None));
        assert!(!filter("\"local\"", "").keeps(None));
    }

    #[test]
    fn only_subscription_names_fold() {
        assert!(filter("From_PG1", "").keeps(Some(&named("pg_16400", Some("from_pg1")))));
        assert!(!filter("App1", "").keeps(Some(&named("app1", None))));
    }

    #[test]
    fn exclusion_wins() {
        assert!(!filter("App*", "App2").keeps(Some(&named("App2", None))));
    }
}
