//! What rows have lost to a dropped column, which the caller's rescue has made live again.
//!
//! A row keeps its value until its first update after the drop. The version that this replaces is the
//! *donor* of the value. A row that was inserted after the drop has none.

use walgate_core::error::Result;
use walgate_core::scratch::{Position, Scratch, SparseArray};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::pg::datum::tuple_store::TupleId;

/// The table's drops are numbered in the WAL's order, and a version's *epoch* is how many came before it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Latest {
    epoch: u64,
    donor: Position,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Donor {
    earlier: Position,
    /// It has the columns of the drops from this one up to those of the next donor.
    epoch: u64,
    tuple: TupleId,
}

pub struct Donors {
    rows: SparseArray<Latest>,
    lists: Scratch,
}

impl Donors {
    pub fn new(mut scratch: impl FnMut() -> Scratch) -> Self {
        Self { rows: SparseArray::new(scratch()), lists: scratch() }
    }

    /// For each new version of a row. `old` stores the one that it replaces, which is none for an insert.
    pub fn note(
        &mut self,
        row: u32,
        epoch: usize,
        old: impl FnOnce() -> Result<TupleId>,
    ) -> Result<()> {
        let latest = self.rows.get(row.into())?;
        if latest.epoch == epoch as u64 {
            return Ok(());
        }
        let donor = Donor { earlier: latest.donor, epoch: latest.epoch, tuple: old()? };
        self.rows.set(row.into(), &Latest { epoch: epoch as u64, donor: self.lists.add(&donor)? })
    }

    /// Each drop that the row's latest version comes after, with its donor.
    pub fn of(&mut self, row: u32) -> Result<Vec<(usize, TupleId)>> {
        let Latest { mut epoch, mut donor } = self.rows.get(row.into())?;
        let mut found = vec![];
        while donor != 0 {
            let next: Donor = self.lists.get(donor)?;
            found.extend((next.epoch..epoch).map(|drop| (drop as usize, next.tuple)));
            (epoch, donor) = (next.epoch, next.earlier);
        }
        Ok(found)
    }
}
