//! The sequences to which the subjects gave a new file, as `TRUNCATE … RESTART IDENTITY` does.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, RelFileNode, Xid};
use walgate_core::wal::tuple::{self, Layout, Stored};

use super::catalog::CatalogHistory;
use super::period::Period;
use crate::pg::catalog::Catalog;
use crate::pg::datum::kept_file::KeptFile;
use crate::retention::dropped::{Kept, KeptFiles};

/// `last_value`, `log_cnt` and `is_called`.
const COLUMNS: [Layout; 3] = [
    Layout { length: Some(8), alignment: 8 },
    Layout { length: Some(8), alignment: 8 },
    Layout { length: Some(1), alignment: 1 },
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SequenceState {
    pub last_value: i64,
    pub is_called: bool,
}

pub struct Restart {
    pub sequence: Oid,
    subject: Xid,
    old_file: RelFileNode,
}

impl Restart {
    /// In the order of the sequences' oids.
    pub(super) fn all(period: &Period, history: &CatalogHistory) -> Vec<Self> {
        let mut found = vec![];
        for (&sequence, writes) in &history.classes {
            let mut maker = history.creation(sequence);
            for write in writes {
                let (Some(old), Some(new)) = (&write.old, &write.new) else { continue };
                let Some(old_file) = old.file.filter(|_| old.is_sequence() && new.file != old.file)
                else {
                    continue;
                };
                // What a transaction has made and dropped, nobody else has seen.
                if maker.replace(write.commit) != Some(write.commit)
                    && period.scope.is_subject(write.commit)
                {
                    found.push(Self { sequence, subject: write.commit.xid, old_file });
                }
            }
        }
        found.sort_by_key(|restart| restart.sequence);
        found
    }

    /// The state that each sequence which still exists had before, if its file is kept.
    pub fn old_states(catalog: Catalog, all: &[Self]) -> Result<Vec<(Oid, Option<SequenceState>)>> {
        let kept = KeptFiles::of(catalog, all.iter().map(|restart| restart.subject))?;
        let state = |restart: &Self| match kept.get(restart.old_file) {
            Some(Kept::File) => Ok((restart.sequence, read(catalog, restart.old_file)?)),
            _ => Ok((restart.sequence, None)),
        };
        all.iter().filter(|it| catalog.table_name(it.sequence).is_some()).map(state).collect()
    }
}

fn read(catalog: Catalog, file: RelFileNode) -> Result<Option<SequenceState>> {
    let mut state = None;
    KeptFile::open(catalog, file).for_each_version(|row| {
        let values = tuple::values(row.tuple.bytes(), &COLUMNS).unwrap_or_default();
        let [Some(Stored::Plain(last)), _, Some(Stored::Plain(&[is_called]))] = values[..] else {
            return Err(Error::UnknownLayout("sequence"));
        };
        let last_value = i64::from_ne_bytes(last.first_chunk().copied().unwrap_or_default());
        state = Some(SequenceState { last_value, is_called: is_called != 0 });
        Ok(())
    })?;
    Ok(state)
}
