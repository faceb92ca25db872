//! The keys that have passed from one row of a table to another.
//!
//! While a row's children are gone, nothing keeps it from being deleted and its key from being given to a
//! new row. The foreign key of a child that comes back is then valid, and wrong.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Oid, Tid, Xid};
use walgate_core::scratch::{Digest, DigestMap, Spilled};

use super::context::Past;
use super::demand::Demand;
use super::later_rows::LaterChange;
use super::period::scratch;
use super::table::TableHistory;
use super::undos::Undo;
use super::values::{Hasher, Row, Values, unless_lost};
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::tuple::Unpacked;

/// How many rows a caller is shown at once.
const BATCH: usize = 10_000;

/// Some columns of a table, which children have referred to until `since`.
pub struct Key<'h> {
    pub table: &'h TableHistory,
    pub positions: Vec<usize>,
    pub since: Lsn,
}

/// How a key, or all of a table's keys, were given up.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Loss {
    lsn: u64,
    xid: Xid,
    is_by_subject: bool,
    /// Of the whole row. An identical one counts as the same.
    content: Option<Digest>,
}

#[derive(Default, Serialize, Deserialize)]
struct Holder {
    /// `None` while the first row has the key.
    loss: Option<Loss>,
    /// When that row last came back.
    returned_at: u64,
}

impl Spilled for Holder {
    fn size(&self) -> usize {
        0
    }
}

pub struct ReusedKeys {
    pub table: Oid,
    positions: Vec<usize>,
    holders: DigestMap<Holder>,
    /// Each time that any key may have been given up: a `TRUNCATE`, or a change whose old row is not known.
    sweeps: Vec<Loss>,
    has_lost_keys: bool,
    has_reused_keys: bool,
    /// Whether a row that is not known may have taken any of them.
    has_unknown_keys: bool,
}

/// Each rescue, with each transaction that it has undone.
type Rescues = FxHashSet<(Xid, Xid)>;

impl ReusedKeys {
    /// For each key, its values that have been reused, if there are any.
    pub fn find(past: &Past, keys: &[Key]) -> Result<Vec<Option<Self>>> {
        let period = &past.period;
        let mut found = Vec::from_iter(keys.iter().map(|key| Self::new(past, key)));
        let files = keys.iter().flat_map(|key| &key.table.generations).map(|it| it.file);
        let is_other =
            |writer| Ok(period.commit_of(writer)?.is_some_and(|it| !period.scope.is_subject(it)));
        // The undo removes the rows that the subjects have written, so only others can have taken a key.
        if !keys.is_empty() && !Demand::of_files(period, files, is_other)?.files.is_empty() {
            let mut rescues = Rescues::default();
            for undo in Undo::all(period)? {
                rescues.extend(undo.xids.iter().map(|&xid| (undo.commit.xid, xid)));
            }
            let tables = Vec::from_iter(keys.iter().map(|key| (key.table, Lsn(0))));
            let mut values = Values::new(past)?;
            past.changes_to(&tables, true, |place, change| {
                let is_by_subject = period.scope.is_subject(change.commit);
                match is_by_subject || change.lsn > keys[place].since {
                    true => found[place].note(&mut values, &rescues, &change, is_by_subject),
                    false => Ok(()),
                }
            })?;
        }
        let has_any = |it: &Self| it.has_reused_keys || it.has_unknown_keys;
        Ok(found.into_iter().map(|it| Some(it).filter(has_any)).collect())
    }

    fn new(past: &Past, key: &Key) -> Self {
        let emptied = key.table.generations.iter().filter(|it| it.is_emptied);
        let sweeps = emptied.filter_map(|it| {
            let maker = it.maker?;
            let is_by_subject = past.period.scope.is_subject(maker);
            let loss = Loss { lsn: it.from.0, xid: maker.xid, is_by_subject, content: None };
            (is_by_subject || it.from > key.since).then_some(loss)
        });
        Self {
            table: key.table.schema.oid,
            positions: key.positions.clone(),
            holders: DigestMap::new(|| scratch(past.period.catalog)),
            sweeps: sweeps.collect(),
            has_lost_keys: false,
            has_reused_keys: false,
            has_unknown_keys: false,
        }
    }

    fn note(
        &mut self,
        values: &mut Values,
        rescues: &Rescues,
        change: &LaterChange,
        is_by_subject: bool,
    ) -> Result<()> {
        let (lsn, xid) = (change.lsn.0, change.commit.xid);
        let loss = Loss { lsn, xid, is_by_subject, content: None };
        let Some((rows, [old_key, new_key])) = self.keys_of(values, change)? else {
            self.note_unknown(change, loss);
            return Ok(());
        };
        let mut content = |row: &Option<Row>| match row {
            Some(row) => unless_lost(values.digest(row, row.table.content())),
            None => Ok(None),
        };
        if let Some(key) = old_key.filter(|_| old_key != new_key) {
            let loss = Loss { content: content(&rows[0])?, ..loss };
            self.holders.with(key, |it| _ = it.loss.get_or_insert(loss))?;
            self.has_lost_keys = true;
        }
        let Some(key) = new_key else { return Ok(()) };
        let (own, returned_at) =
            self.holders.if_present(key, |it| (it.loss, it.returned_at))?.unwrap_or_default();
        let is_since = |it: &&Loss| old_key != new_key && (returned_at..lsn).contains(&it.lsn);
        let Some(loss) = own.or_else(|| self.sweeps.iter().find(is_since).copied()) else {
            return Ok(());
        };
        let is_back = rescues.contains(&(xid, loss.xid))
            || (loss.content.is_some() && loss.content == content(&rows[1])?);
        self.has_reused_keys |= !is_back;
        self.holders.with(key, |it| match is_back {
            true => *it = Holder { loss: None, returned_at: lsn },
            false => it.loss = Some(loss),
        })
    }

    /// The old and the new row with their keys, if those are known.
    fn keys_of<'c, 'r>(
        &self,
        values: &mut Values,
        change: &'c LaterChange<'r>,
    ) -> Result<Option<Keyed<'c, 'r>>> {
        let Some(rows) = &change.rows else { return Ok(None) };
        let mut key = |row: &Option<Row>| {
            row.as_ref().map(|it| values.digest(it, self.positions.iter().copied())).transpose()
        };
        let keys = key(&rows[0]).and_then(|old| Ok([old, key(&rows[1])?]));
        Ok(unless_lost(keys)?.map(|keys| (rows, keys)))
    }

    fn note_unknown(&mut self, change: &LaterChange, loss: Loss) {
        let place = self.sweeps.partition_point(|it| it.lsn < loss.lsn);
        // An update that has kept its key has taken none, so only an insert is sure to need one.
        self.has_unknown_keys |=
            change.is_insert && !loss.is_by_subject && (self.has_lost_keys || place > 0);
        if !change.is_insert && place == 0 {
            self.sweeps.insert(0, loss);
        }
    }

    /// Shows `find` the rows that have taken a key, until it returns something. It is for after the undo
    /// has written its rows. `with_subjects` also counts the keys that the undo has not got back for them.
    pub fn find_in_rows<T>(
        &mut self,
        catalog: Catalog,
        with_subjects: bool,
        find: impl FnMut(&[Tid]) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.find_as_of(&Snapshot::take(catalog), with_subjects, find)
    }

    /// As [`Self::find_in_rows`], among the rows that a snapshot shows.
    pub fn find_as_of<T>(
        &mut self,
        snapshot: &Snapshot,
        with_subjects: bool,
        mut find: impl FnMut(&[Tid]) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let catalog = snapshot.catalog;
        let schema = catalog.table_schema(self.table).ok_or(Error::NoSuchTable(self.table))?;
        let layouts = schema.layouts();
        let (mut tids, mut found) = (vec![], None);
        snapshot.scan(self.table, true, |row| {
            let values = row.tuple.values(&layouts).unwrap_or_default();
            let (mut hasher, mut is_known) = (Hasher::new(self.table), true);
            for &position in &self.positions {
                match values.get(position).copied().flatten().map(|it| it.unpack()).transpose()? {
                    Some(Unpacked::Value(value)) => hasher.add(Some(&value)),
                    _ => is_known = false,
                }
            }
            let is_restored = transaction::is_current(row.xmin);
            let is_new = match self.holders.if_present(hasher.finish(), |it| it.loss)?.flatten() {
                Some(loss) => !loss.is_by_subject || (with_subjects && !is_restored),
                None => (self.has_unknown_keys || !is_known) && !is_restored,
            };
            tids.extend((is_new && found.is_none()).then_some(row.tid));
            if tids.len() == BATCH {
                found = find(&std::mem::take(&mut tids))?;
            }
            Ok(())
        })?;
        if found.is_some() || tids.is_empty() { Ok(found) } else { find(&tids) }
    }
}

type Keyed<'c, 'r> = (&'c [Option<Row<'r>>; 2], [Option<Digest>; 2]);
