//! Links the changes to each row in a detour. A rewrite moves every row, so they go by its identity.

use serde::{Deserialize, Serialize};
use walgate_core::error::{Error, Result};
use walgate_core::model::Xid;
use walgate_core::scratch::{Digest, DigestMap, List, Position, Scratch, Spilled};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::columns::Columns;
use crate::past::{Grave, Graves, Past, Returns, Row, Undo, Values, Write, scratch};
use crate::pg::datum::tuple_store::TupleId;

/// One change to a row. A flag is 0 or 1.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct Step {
    pub earlier: Position,
    pub old: TupleId,
    pub new: TupleId,
    pub lsn: u64,
    /// Its place among the past's tables.
    pub era: u32,
    generation: u32,
    pub writer: Xid,
    pub is_subjects: u8,
    pub is_move: u8,
    /// Whether it inserts a row that an undo may have put back.
    pub is_untraced: u8,
    /// The number, from 1, of its first undo.
    undo: u32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Chain {
    last: Position,
    /// The next row that has the same identity.
    next: Position,
    /// Whether the row is older than its first step.
    is_older: u64,
}

/// The rows that have had one identity.
#[derive(Default, Serialize, Deserialize)]
struct Holders {
    top: Position,
    count: u64,
    /// Whether one of them was updated or deleted.
    is_followed: bool,
}

/// What the undo of the rows has done to one that was in the older file.
#[derive(Default, Serialize, Deserialize)]
pub struct Displaced {
    /// The version that has its new key, or none if it was deleted.
    pub by: TupleId,
}

impl Spilled for Holders {
    fn size(&self) -> usize {
        0
    }
}

impl Spilled for Displaced {
    fn size(&self) -> usize {
        0
    }
}

#[derive(Default)]
pub struct TableChains {
    pub chains: List<Position>,
    /// Whether the undo of the rows has updated or deleted any in the older file.
    pub is_reverted: bool,
    /// The versions from before the detour that have a value of their own in a withdrawn column.
    pub losers: List<TupleId>,
}

pub struct Chains {
    pub scratch: Scratch,
    pub tables: Vec<TableChains>,
    holders: DigestMap<Holders>,
    graves: Graves,
    /// By the key that it had.
    pub displaced: DigestMap<Displaced>,
}

impl Chains {
    pub fn trace(returns: &Returns, values: &mut Values, columns: &mut [Columns]) -> Result<Self> {
        let scratch = || scratch(returns.past.period.catalog);
        let period = &returns.past.period;
        let mut undos = Undo::all(period)?;
        undos.retain(|it| !period.scope.is_subject(it.commit));
        let mut chains = Self {
            graves: Graves::new(period, undos),
            scratch: scratch(),
            tables: columns.iter().map(|_| TableChains::default()).collect(),
            holders: DigestMap::new(scratch),
            displaced: DigestMap::new(scratch),
        };
        returns.for_each_write(|write| {
            let place = returns.tables.partition_point(|it| it.eras.end <= write.era);
            let columns = &mut columns[place];
            let is_home = returns.tables[place].home == write.era;
            if is_home && !write.commit.is_own() {
                return chains.note_older(values, place, columns, &write);
            }
            let [old, new] = write.tuples.map(|tuple| {
                let Some(tuple) = tuple else { return Ok(None) };
                let row = Row::new(&returns.past.tables[write.era], tuple, write.writer)?;
                columns
                    .identity_of(values, write.era, &row, write.writer)
                    .map(|it| Some(columns.digest(&it)))
            });
            match is_home {
                true => chains.note_undo(&returns.past, place, &write, [old?, new?]),
                false => chains.note(values, place, columns, &write, [old?, new?]),
            }
        })?;
        Ok(chains)
    }

    /// With whether the row is older than its first step.
    pub fn last_step(&mut self, chain: Position) -> Result<(Step, bool)> {
        let Chain { last, is_older, .. } = self.scratch.get(chain)?;
        Ok((self.scratch.get(last)?, is_older != 0))
    }

    /// Counts a row of the older file. Returns whether that may have been taken for another.
    pub fn is_ambiguous(&mut self, identity: Digest) -> Result<bool> {
        let count = |it: &mut Holders| {
            it.count += 1;
            it.is_followed && it.count > 1
        };
        Ok(self.holders.if_present(identity, count)? == Some(true))
    }

    fn note_older(
        &mut self,
        values: &mut Values,
        place: usize,
        columns: &Columns,
        write: &Write,
    ) -> Result<()> {
        let [old, new] = write
            .tuples
            .map(|it| it.map(|it| Row::new(columns.home, it, write.writer)).transpose());
        let (old, Some(new)) = (old?, new?) else { return Ok(()) };
        for &position in &columns.withdrawn {
            if columns.loses(values, (old.as_ref(), &new), position, write.lsn)? == Some(true) {
                return self.tables[place]
                    .losers
                    .push(&mut self.scratch, &store(values.past, write, 1)?);
            }
        }
        Ok(())
    }

    fn note_undo(
        &mut self,
        past: &Past,
        place: usize,
        write: &Write,
        [old, new]: [Option<Digest>; 2],
    ) -> Result<()> {
        self.tables[place].is_reverted |= old.is_some();
        let Some(old) = old.filter(|_| old != new) else { return Ok(()) };
        if self.displaced.if_present(old, |_| ())?.is_none() {
            let by = store(past, write, 1)?;
            self.displaced.with(old, |it| it.by = by)?;
        }
        Ok(())
    }

    fn note(
        &mut self,
        values: &mut Values,
        place: usize,
        columns: &Columns,
        write: &Write,
        [old, new]: [Option<Digest>; 2],
    ) -> Result<()> {
        let past = values.past;
        let is_subjects = past.period.scope.is_subject(write.commit);
        let era = &past.tables[write.era];
        if old.is_some() {
            let undos = self.graves.undos_of(write.commit, |_| true);
            self.graves.note_reach(&undos, era);
        }
        let is_partial = !columns.is_keyed && !columns.are_all_intact;
        let top = old.map_or(Ok(None), |old| self.holders.if_present(old, |it| it.top))?;
        let known = top.filter(|&top| top != 0);
        // What a subject does to a row of the older file matters only if that changes its identity.
        if is_subjects && known.is_none() && (new.is_none() || old == new) {
            return Ok(());
        }
        let is_in_era = |lsn| lsn < era.until;
        let author = self.graves.author(write.commit, write.lsn, is_in_era);
        let grave =
            author.map_or(Ok(None), |undo| self.put_back(values, columns, write, undo, known))?;
        let is_untraced = old.is_none()
            && grave.is_none()
            && author.map_or(Ok(false), |undo| self.graves.may_reach(&past.period, undo, era))?;
        let (position, mut chain) = match grave.map(|it| it.row).or(known) {
            Some(position) => (position, self.scratch.get(position)?),
            None => {
                let position = self.scratch.add(&Chain::new_zeroed())?;
                self.tables[place].chains.push(&mut self.scratch, &position)?;
                (position, Chain { is_older: old.is_some().into(), ..Chain::new_zeroed() })
            }
        };
        // A key is not unique for a while if it is deferrable, or if the subjects dropped it.
        if known.is_some() && columns.is_keyed {
            let last: Step = self.scratch.get(chain.last)?;
            if (last.era as usize, last.generation as usize) == (write.era, write.generation)
                && let Some((latest, old)) = values.load(last.new)?.zip(write.tuples[0])
                && !latest.tuple.as_stored().has_same_data(old)
            {
                return Err(ambiguity(past, columns));
            }
        }
        // A row that is as it was before the undone changes has had none of them.
        let (earlier, replaced) = match grave {
            Some(grave) => (grave.state, grave.version),
            None => (chain.last, store(past, write, 0)?),
        };
        let mut undos = self.graves.undos_of(write.commit, is_in_era);
        undos.retain(|_| !is_subjects);
        let undo = undos.first().map_or(0, |&undo| undo as u32 + 1);
        if let Some(tuple) = write.tuples[0].filter(|_| undo != 0)
            && (earlier == 0 || { self.scratch.get::<Step>(earlier)?.undo } != undo)
        {
            let grave = Grave { version: replaced, row: position, state: earlier };
            self.graves.bury(values, &undos, &Row::new(era, tuple, write.writer)?, grave)?;
        }
        chain.last = self.scratch.add(&Step {
            earlier,
            undo,
            is_untraced: is_untraced.into(),
            old: replaced,
            new: store(past, write, 1)?,
            lsn: write.lsn.0,
            era: write.era as u32,
            generation: write.generation as u32,
            writer: write.writer,
            is_subjects: is_subjects.into(),
            is_move: write.is_move.into(),
        })?;
        let mut is_ambiguous = false;
        if let Some(old) = old {
            self.holders.with(old, |it| {
                (it.top, it.is_followed) = (chain.next, true);
                is_ambiguous |= it.count > 1;
            })?;
        }
        if let Some(new) = new {
            self.holders.with(new, |it| {
                chain.next = std::mem::replace(&mut it.top, position);
                it.count += u64::from(old != Some(new) && grave.is_none());
                is_ambiguous |= it.is_followed && it.count > 1;
            })?;
        }
        if is_ambiguous && is_partial {
            return Err(ambiguity(past, columns));
        }
        self.scratch.set(position, &chain)
    }

    /// The version that an undo's write restores: of a row that is gone, or of the one that it updates.
    fn put_back(
        &mut self,
        values: &mut Values,
        columns: &Columns,
        write: &Write,
        undo: usize,
        updated: Option<Position>,
    ) -> Result<Option<Grave>> {
        let [old, Some(new)] = write.tuples else { return Ok(None) };
        if old.is_some() && !columns.is_keyed {
            return Ok(None);
        }
        let scratch = &mut self.scratch;
        let fits = |grave: Grave| {
            let last = scratch.get::<Chain>(grave.row)?.last;
            let last: Step = scratch.get(last)?;
            let is_gone = { last.new }.get().is_none() && last.is_subjects == 0;
            Ok(if old.is_some() { updated == Some(grave.row) } else { is_gone })
        };
        let row = Row::new(&values.past.tables[write.era], new, write.writer)?;
        self.graves.take(values, undo, &row, fits)
    }
}

fn store(past: &Past, write: &Write, nth: usize) -> Result<TupleId> {
    let add = |tuple| past.period.tuples.borrow_mut().add(tuple, write.writer);
    write.tuples[nth].map_or(Ok(TupleId::default()), add)
}

pub fn ambiguity(past: &Past, columns: &Columns) -> Error {
    let name = &columns.home.schema.name;
    let reason = format!("the rows of table {name} that were changed since cannot be told apart");
    let detail = "It has no primary key that was unique and kept its values throughout.";
    past.refuse(reason, Some(detail.into()))
}
