//! The columns that subjects dropped, and that the calling transaction has made live again.

use walgate_core::model::Lsn;
use walgate_core::schema::Difference;

use super::commits::Commit;
use super::context::Past;
use super::scope::Scope;
use super::table::TableHistory;

#[derive(Clone, Copy)]
pub struct Revival {
    pub position: usize,
    /// Of the drop.
    pub lsn: Lsn,
    pub commit: Commit,
}

impl Revival {
    /// In the order of their drops. Only an undo has any.
    pub fn of(past: &Past, table: &TableHistory) -> Vec<Self> {
        let is_undo = matches!(past.period.scope, Scope::Transactions(_));
        let last = |difference| table.incidents.iter().rfind(|it| it.difference == difference);
        let restored = table.incidents.iter().filter_map(|it| match it.difference {
            Difference::ColumnRestored(position) if is_undo && it.commit.is_own() => Some(position),
            _ => None,
        });
        let revival = |position: usize| {
            let drop = last(Difference::ColumnDropped(position))?;
            let is_stored = !table.is_dropped && table.schema.columns[position].is_stored();
            let revival = Self { position, lsn: drop.lsn, commit: drop.commit };
            (is_stored && past.is_subject(drop)).then_some(revival)
        };
        let mut found = Vec::from_iter(restored.filter_map(revival));
        found.sort_by_key(|it| (it.lsn, it.position));
        found.dedup_by_key(|it| it.position);
        found
    }

    /// Tells each table of its first such drop, from which on everyone's changes matter.
    pub fn note_all(past: &mut Past) {
        for position in 0..past.tables.len() {
            let table = &past.tables[position];
            if let Some(first) =
                Self::of(past, table).first().filter(|_| table.schema.file.is_some())
            {
                past.tables[position].note_change(first.lsn, first.commit);
            }
        }
    }
}
