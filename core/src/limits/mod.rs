//! The row limits: which transactions change too much to pass unseen.

mod hold_rules;
mod row_limit;
mod tally;
mod window;

use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use self::hold_rules::HoldRules;
pub use self::row_limit::RowLimit;
pub use self::tally::{Charge, Counter, Limit, Lineage, Tally};
pub use self::window::{Buckets, Window};
use crate::filter::tables::TablePattern;
use crate::model::{Lsn, Span, Timestamp};

#[derive(Clone, Default)]
pub struct Limits {
    pub deletes: Option<Rc<RowLimit>>,
    pub updates: Option<Rc<RowLimit>>,
    pub truncates: Option<bool>,
    pub drops: Option<bool>,
    pub conditions: Option<Rc<HoldRules>>,
    pub window: Option<Span>,
}

impl Limits {
    /// Whether they can hold a transaction.
    pub fn are_active(&self) -> bool {
        Limit::ALL.into_iter().any(|limit| self.has(limit))
    }

    pub fn has(&self, limit: Limit) -> bool {
        match limit {
            Limit::Drops => self.drops == Some(true),
            Limit::Where => self.conditions.is_some(),
            Limit::Truncates => self.truncates == Some(true),
            _ => self.counts(limit).is_some_and(RowLimit::has_count),
        }
    }

    pub fn counts(&self, limit: Limit) -> Option<&RowLimit> {
        match limit {
            Limit::Deletes => self.deletes.as_deref(),
            Limit::Updates => self.updates.as_deref(),
            Limit::Drops | Limit::Truncates | Limit::Where => None,
        }
    }

    /// The tables that the rules name.
    pub fn named_tables(&self) -> impl Iterator<Item = (Limit, &TablePattern)> {
        let rules = |limit| self.counts(limit).into_iter().flat_map(|it| &it.tables);
        let counted = Limit::ALL
            .into_iter()
            .flat_map(move |limit| rules(limit).map(move |rule| (limit, &rule.0)));
        counted.chain(
            self.conditions.iter().flat_map(|it| &it.rules).map(|rule| (Limit::Where, &rule.0)),
        )
    }

    /// In microseconds. `None` if each transaction is counted alone.
    pub fn window_length(&self) -> Option<i64> {
        self.window.map(Span::total_micros).filter(|&it| it > 0)
    }

    /// What a transaction adds to each counter, in the order of [`Limit::ALL`].
    pub fn charges(&self, tally: &Tally) -> Vec<Charge> {
        let mut charges = Vec::<Charge>::new();
        let mut positions = FxHashMap::default();
        for limit in Limit::ALL.into_iter().filter(|&it| self.has(it) && !tally.is_expected) {
            for (lineage, rows) in tally.of(limit, self.conditions.as_deref()) {
                let allowance = self.counts(limit).map_or(Some((0, 0)), |it| it.of(lineage));
                let Some((table, most)) = allowance else { continue };
                let counter = Counter { limit, table };
                let position = *positions.entry(counter).or_insert_with(|| {
                    charges.push(Charge {
                        counter,
                        most,
                        rows: 0,
                        largest: (Rc::clone(lineage), 0),
                    });
                    charges.len() - 1
                });
                charges[position].add(lineage, rows);
            }
        }
        charges
    }

    /// The first charge that is over its limit, for a transaction that ends at `lsn` and `time`.
    pub fn breach<'a>(
        &self,
        charges: &'a [Charge],
        window: &Window,
        (lsn, time): (Lsn, Timestamp),
    ) -> Option<&'a Charge> {
        let length = self.window_length().filter(|_| !window.has_passed(lsn));
        let earlier = |charge: &Charge| length.map_or(0, |it| window.sum(charge.counter, time, it));
        charges.iter().find(|charge| charge.rows + earlier(charge) > charge.most)
    }
}
