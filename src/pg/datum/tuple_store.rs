//! Stored tuples that wait in a temporary file.

use serde::{Deserialize, Serialize};
use walgate_core::error::{Error, Result};
use walgate_core::model::Xid;
use walgate_core::scratch::{Position, Scratch};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::tuple::{OwnedTuple, StoredTuple};

/// The default stands for no tuple. One that was added later is greater.
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    FromBytes,
    IntoBytes,
    Immutable,
    Serialize,
    Deserialize,
)]
#[repr(transparent)]
pub struct TupleId(Position);

impl TupleId {
    pub fn get(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }
}

pub struct TupleStore(Scratch);

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    /// Shows that a tuple starts here.
    position: u32,
    length: u32,
    seen_by: Xid,
}

impl TupleStore {
    pub fn new(scratch: Scratch) -> Self {
        Self(scratch)
    }

    /// `seen_by` is a transaction that wrote or removed it, or 0.
    #[inline]
    pub fn add(&mut self, tuple: StoredTuple, seen_by: Xid) -> Result<TupleId> {
        let position = self.0.allocate(size_of::<Header>());
        let length = tuple.bytes().len() as u32;
        self.0.set(position, &Header { position: position as u32, length, seen_by })?;
        self.0.add(tuple.bytes()).map(|_| TupleId(position))
    }

    /// Copies the tuple to `out`, and returns the transaction that it was added with.
    #[inline]
    pub fn load(&mut self, TupleId(position): TupleId, out: &mut OwnedTuple) -> Result<Xid> {
        let header: Header = self.0.get(position)?;
        if position == 0 || header.position != position as u32 {
            let source = std::io::ErrorKind::InvalidData.into();
            return Err(Error::Spool { action: "read", source });
        }
        let start = position + size_of::<Header>() as u64;
        // SAFETY: `add` has put a stored tuple there.
        self.0.load(start, header.length as usize, unsafe { out.bytes_mut() })?;
        Ok(header.seen_by)
    }
}
