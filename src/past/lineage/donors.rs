//! What rows have lost to a dropped column that is live again.
//!
//! A row keeps its value until its first update after the drop. The version that this replaces is the
//! *donor* of the value. A row that was inserted after the drop has none, unless an undo put it back.

use walgate_core::error::Result;
use walgate_core::scratch::{Position, Scratch, SparseArray};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::pg::datum::tuple_store::TupleId;

/// A run of a row's versions that lack one column.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Lack {
    earlier: Position,
    pub position: u64,
    pub donor: TupleId,
    /// The first of them, and the version that ended the run.
    pub from: TupleId,
    pub until: TupleId,
    /// The number, from 1, of an undo that put the row back from a version which is not known.
    pub undo: u64,
}

/// Where a new version has its values from.
#[derive(Clone, Copy)]
pub enum Source {
    /// The one that it replaces, which is none for an insert.
    Replaced(TupleId),
    /// One that an undo has put back, with what [`Donors::state`] said of that.
    PutBack(TupleId, Position),
    /// The place of an undo.
    Unknown(usize),
}

/// A version's *epoch* is how many drops and restorations of the table's columns came before it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Latest {
    epoch: u64,
    lacks: Position,
}

/// A list only grows at its head, so an older head still shows the row as it was.
pub struct Donors {
    rows: SparseArray<Latest>,
    lists: Scratch,
}

impl Donors {
    pub fn new(mut scratch: impl FnMut() -> Scratch) -> Self {
        Self { rows: SparseArray::new(scratch()), lists: scratch() }
    }

    /// Of the row's latest version.
    pub fn epoch(&mut self, row: u32) -> Result<usize> {
        Ok(self.rows.get(row.into())?.epoch as usize)
    }

    pub fn state(&mut self, row: u32) -> Result<Position> {
        Ok(self.rows.get(row.into())?.lacks)
    }

    /// For a version in another epoch than the last, or one that has been put back. It lacks `dropped`.
    pub fn note(
        &mut self,
        row: u32,
        epoch: usize,
        dropped: &[usize],
        new: TupleId,
        source: Source,
    ) -> Result<()> {
        let mut head = self.state(row)?;
        let mut known = self.open(head)?;
        let is_ended = |lack: &mut Lack| {
            !matches!(source, Source::Replaced(_)) || !dropped.contains(&(lack.position as usize))
        };
        for lack in known.extract_if(.., is_ended) {
            head = self.lists.add(&Lack { earlier: head, until: new, ..lack })?;
        }
        let (donor, undo, inherited) = match source {
            Source::Replaced(old) => (old, 0, vec![]),
            Source::PutBack(version, state) => (version, 0, self.open(state)?),
            Source::Unknown(undo) => (TupleId::default(), undo as u64 + 1, vec![]),
        };
        for position in dropped.iter().map(|&it| it as u64) {
            let find = |lacks: &[Lack]| lacks.iter().find(|it| it.position == position).copied();
            if find(&known).is_none() {
                let (donor, undo) =
                    find(&inherited).map_or((donor, undo), |it| (it.donor, it.undo));
                let until = TupleId::default();
                let lack = Lack { earlier: head, position, donor, from: new, until, undo };
                head = self.lists.add(&lack)?;
            }
        }
        self.rows.set(row.into(), &Latest { epoch: epoch as u64, lacks: head })
    }

    /// Newest first.
    pub fn all(&mut self, mut state: Position) -> Result<Vec<Lack>> {
        let mut found: Vec<Lack> = vec![];
        while state != 0 {
            let lack: Lack = self.lists.get(state)?;
            if !found.iter().any(|it| (it.position, it.from) == (lack.position, lack.from)) {
                found.push(lack);
            }
            state = lack.earlier;
        }
        Ok(found)
    }

    fn open(&mut self, state: Position) -> Result<Vec<Lack>> {
        let mut lacks = self.all(state)?;
        lacks.retain(|it| it.until.get().is_none());
        Ok(lacks)
    }
}
