//! Follows rows through the times for which a column was dropped, and through the undos in those.

use walgate_core::error::Result;
use walgate_core::model::Lsn;

use super::donors::Source;
use super::{Entry, Gift, Lineage, Loss, TableState, position};
use crate::past::graves::Grave;
use crate::past::replay::Change;
use crate::past::table::Detour;
use crate::past::values::{Row, unless_lost};
use crate::pg::datum::tuple_store::TupleId;

impl TableState {
    /// Whether a row that was written then lacks a column.
    pub(super) fn lacks_at(&self, lsn: Lsn) -> bool {
        self.revivals.iter().any(|it| it.covers(lsn))
    }

    pub(super) fn epoch(&self, lsn: Lsn) -> usize {
        let ends = self.revivals.iter().flat_map(|it| [it.dropped_at, it.restored_at]);
        ends.filter(|&end| end < lsn).count()
    }
}

impl Lineage<'_, '_> {
    /// For a change that `undos` have undone, before the new version is noted. `old` is stored.
    /// A row that is not followed has the number 0.
    pub(super) fn bury(
        &mut self,
        undos: &[usize],
        number: u32,
        entry: &Entry,
        old: TupleId,
    ) -> Result<()> {
        let (Some(&first), Some(_)) = (undos.first(), old.get()) else { return Ok(()) };
        let table = &self.values.past.tables[entry.table as usize];
        self.graves.note_reach(undos, table);
        if entry.undo as usize != first + 1
            && let Some(version) = self.values.load(old)?
        {
            let state = self.donors.state(number)?;
            let grave = Grave { version: old, row: number.into(), state };
            self.graves.bury(self.values, undos, &Row::of(table, &version)?, grave)?;
        }
        Ok(())
    }

    /// An undo leaves a dropped column out, so what an undone update wrote there is still in the row.
    pub(super) fn note_stale(
        &mut self,
        place: usize,
        undos: &[usize],
        change: &Change,
    ) -> Result<()> {
        let past = self.values.past;
        let [Some(old), Some(new)] = [change.old, change.new].map(|it| it?.tuple) else {
            return Ok(());
        };
        let table = &past.tables[place];
        let [old, new] = [old, new].map(|it| Row::new(table, it, change.writer));
        let (old, new) = (old?, new?);
        for revival in self.tables[place].revivals.iter().filter(|it| it.is_current) {
            let position = revival.position;
            let is_standing = |&&undo: &&usize| {
                let undo = &self.graves.undos[undo];
                revival.covers(undo.lsn)
                    && !self.undone.contains(undo.commit.xid)
                    && !past.period.scope.is_subject(undo.commit)
            };
            if let Some(&undo) = undos.iter().find(is_standing)
                && table.dropped_at(position, change.lsn).is_none()
                && !table.schema.columns[position].is_generated
                && !self.losses.contains_key(&(place, position))
                && unless_lost(self.values.is_same(&old, &new, position))? != Some(true)
            {
                self.losses.insert((place, position), Loss::Stale(self.graves.undos[undo].clone()));
            }
        }
        Ok(())
    }

    /// For each new version of a row. `old` is stored if it is in another epoch.
    pub(super) fn note_version(
        &mut self,
        place: usize,
        number: u32,
        change: &Change,
        [old, new]: [TupleId; 2],
    ) -> Result<()> {
        let put_back = match self.carried_over(place, change)? {
            Some(undo) => Some(Source::Unknown(undo)),
            None => self.put_back(place, change)?,
        };
        let state = &self.tables[place];
        let epoch = state.epoch(change.lsn);
        if put_back.is_none() && self.donors.epoch(number)? == epoch {
            return Ok(());
        }
        let dropped = state.revivals.iter().filter(|it| it.covers(change.lsn));
        let dropped = Vec::from_iter(dropped.map(|it| it.position));
        self.donors.note(number, epoch, &dropped, new, put_back.unwrap_or(Source::Replaced(old)))
    }

    /// Where later writes have exchanged unique values, the undo of a rewrite carries them over as deletes
    /// and inserts. This notes such a delete, and returns the undo for an insert with the same key.
    pub(super) fn carried_over(&mut self, place: usize, change: &Change) -> Result<Option<usize>> {
        let table = &self.values.past.tables[place];
        let is_return = |it: &Detour| it.rescue == change.commit && it.until < change.lsn;
        if !table.detours.iter().any(is_return) {
            return Ok(None);
        }
        // With no key, any insert may be one of the deleted rows.
        let key = table.key().unwrap_or_default();
        let mut undos = self.graves.undos.iter();
        let undo = undos.rposition(|it| it.commit == change.commit && it.lsn < change.lsn);
        let ((Some(row), None) | (None, Some(row))) = (change.old, change.new) else {
            return Ok(None);
        };
        let is_undone_row = self.graves.author(change.commit, change.lsn, |_| true).is_some();
        let (Some(undo), Some(tuple), false) = (undo, row.tuple, is_undone_row) else {
            return Ok(None);
        };
        let row = Row::new(table, tuple, change.writer)?;
        let Some(key) = unless_lost(self.values.digest(&row, key.iter().copied()))? else {
            return Ok(None);
        };
        match change.new {
            None => self.vacated.with(key, |it| *it = undo as i64).map(|()| None),
            Some(_) => {
                Ok(self.vacated.if_present(key, |it| *it as usize)?.filter(|&it| it == undo))
            }
        }
    }

    /// With `overwrite`, an undo puts a row back by updating the one that has its key.
    fn put_back(&mut self, place: usize, change: &Change) -> Result<Option<Source>> {
        let past = self.values.past;
        let (table, state) = (&past.tables[place], &self.tables[place]);
        let undo = self.graves.author(change.commit, change.lsn, |lsn| state.lacks_at(lsn));
        let (Some(undo), Some(tuple)) = (undo, change.new.and_then(|it| it.tuple)) else {
            return Ok(None);
        };
        let is_insert = change.old.is_none();
        let is_live = |&at: &usize| table.dropped_at(at, change.lsn).is_none();
        if !is_insert && !table.key().is_some_and(|key| key.iter().all(is_live)) {
            return Ok(None);
        }
        let entries = &mut self.entries;
        let is_gone = |grave: Grave| {
            Ok(grave.row == 0 || entries.get::<Entry>(position(grave.row as u32))?.is_gone != 0)
        };
        let row = Row::new(table, tuple, change.writer)?;
        Ok(match self.graves.take(self.values, undo, &row, is_gone)? {
            Some(grave) => Some(Source::PutBack(grave.version, grave.state)),
            None if is_insert && self.graves.may_reach(&past.period, undo, table)? => {
                Some(Source::Unknown(undo))
            }
            None => None,
        })
    }

    pub(super) fn gifts(&mut self, place: usize, number: u32) -> Result<Vec<Gift>> {
        let revivals = &self.tables[place].revivals;
        if revivals.is_empty() {
            return Ok(vec![]);
        }
        let state = self.donors.state(number)?;
        let mut gifts = vec![];
        for lack in self.donors.all(state)? {
            let position = lack.position as usize;
            let undo = (lack.undo as usize).checked_sub(1);
            gifts.push(Gift {
                position,
                donor: self.values.load(lack.donor)?,
                from: lack.from,
                until: lack.until.get(),
                is_due: lack.until.get().is_none()
                    && revivals.iter().any(|it| it.is_current && it.position == position),
                lost_by: undo.map(|undo| self.graves.undos[undo].clone()),
            });
        }
        Ok(gifts)
    }
}
