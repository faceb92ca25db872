//! The times for which columns were dropped, until a rescue made them live again.

use walgate_core::error::Result;
use walgate_core::model::Lsn;

use super::commits::Commit;
use super::context::Past;
use super::scope::Scope;
use super::table::{ColumnName, TableHistory};

#[derive(Clone, Copy)]
pub struct Revival {
    pub position: usize,
    /// `None` if that is before the period.
    pub dropper: Option<Commit>,
    pub dropped_at: Lsn,
    pub rescue: Commit,
    pub restored_at: Lsn,
    /// Whether that is the caller's rescue, which has yet to give the rows their values.
    pub is_current: bool,
}

impl Revival {
    /// Those of each column that the caller is restoring, or that a subject's rows may lack. Only an undo
    /// has any.
    pub fn of(past: &Past, table: &TableHistory) -> Result<Vec<Self>> {
        let Scope::Transactions(xids) = &past.period.scope else { return Ok(vec![]) };
        let mut found = vec![];
        for position in table.schema.stored_columns().filter(|_| !table.is_dropped) {
            let revival = |pair: &[ColumnName]| {
                let (drop, rescue) = (&pair[0], pair[1].commit?);
                drop.name.is_none().then(|| Self {
                    position,
                    dropper: drop.commit,
                    dropped_at: drop.lsn,
                    rescue,
                    restored_at: pair[1].lsn,
                    is_current: rescue.is_own()
                        && drop.commit.is_some_and(|it| past.period.scope.is_subject(it)),
                })
            };
            let own = Vec::from_iter(table.origins[position].names.windows(2).filter_map(revival));
            let mut matters = own.iter().any(|it| it.is_current);
            for it in own.iter().filter(|it| it.follows_a_change(table)) {
                for &xid in xids {
                    let commit = past.period.commit_of(xid)?;
                    matters |= commit.is_some_and(|commit| commit.lsn > it.dropped_at);
                }
            }
            found.extend(own.into_iter().filter(|_| matters));
        }
        Ok(found)
    }

    /// Whether a subject had changed the table by its end.
    pub fn follows_a_change(&self, table: &TableHistory) -> bool {
        table.first_change.is_some_and(|(first, _)| first < self.restored_at)
    }

    /// Whether a row that was written then has no value for the column.
    pub fn covers(&self, lsn: Lsn) -> bool {
        self.dropper.is_some() && (self.dropped_at..self.restored_at).contains(&lsn)
    }

    /// Tells each table of the drops that the caller is undoing, from which on everyone's changes matter.
    pub fn note_all(past: &mut Past) -> Result<()> {
        for place in 0..past.tables.len() {
            for it in Self::of(past, &past.tables[place])? {
                let table = &mut past.tables[place];
                if let (Some(dropper), true, Some(_)) =
                    (it.dropper, it.is_current, table.schema.file)
                {
                    table.note_change(it.dropped_at, dropper);
                }
            }
        }
        Ok(())
    }
}
