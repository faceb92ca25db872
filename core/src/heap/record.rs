//! The WAL records that write and remove rows, from `access/heapam_xlog.h`.

use serde::{Deserialize, Serialize};

use super::u16_at;
use crate::model::{Action, Oid};

const RM_HEAP2: u8 = 9;
const RM_HEAP: u8 = 10;

const OPERATION: u8 = 0x70;
const INSERT: u8 = 0x00;
const DELETE: u8 = 0x10;
const UPDATE: u8 = 0x20;
const HOT_UPDATE: u8 = 0x40;
const CONFIRM: u8 = 0x50;
const MULTI_INSERT: u8 = 0x50;
const INIT_PAGE: u8 = 0x80;

const INSERT_IS_SPECULATIVE: u8 = 1 << 2;
const INSERT_ON_TOAST_RELATION: u8 = 1 << 4;
const DELETE_CONTAINS_OLD_TUPLE: u8 = 1 << 1;
const DELETE_CONTAINS_OLD_KEY: u8 = 1 << 2;
const DELETE_IS_SUPER: u8 = 1 << 3;
const DELETE_IS_PARTITION_MOVE: u8 = 1 << 4;
const UPDATE_CONTAINS_OLD_TUPLE: u8 = 1 << 2;
const UPDATE_CONTAINS_OLD_KEY: u8 = 1 << 3;
const UPDATE_SHARES_BYTES_WITH_OLD: u8 = 1 << 5 | 1 << 6;

/// The file that holds a relation's rows. A rewrite gives the relation another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub tablespace: Oid,
    pub number: Oid,
}

/// A page that a record refers to, with the bytes that the record has for it.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub file: FileId,
    pub number: u32,
    pub data: &'a [u8],
    pub has_image: bool,
}

/// A version of a row at its `ctid`. `tuple` is in the form that [`super::tuple`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version<'a> {
    pub block: u32,
    pub offset: u16,
    pub tuple: Option<&'a [u8]>,
}

/// `INSERT … ON CONFLICT` first inserts speculatively, and then confirms or abandons that row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ordinary,
    ToastInsert,
    Speculative,
    Confirm,
    Abandon,
}

/// An insert has no `old`, and a delete no `new`. `old` has its tuple under `REPLICA IDENTITY FULL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowChange<'a> {
    pub kind: Kind,
    pub old: Option<Version<'a>>,
    pub new: Option<Version<'a>>,
}

/// A record that changes rows.
#[derive(Clone, Copy)]
pub struct HeapRecord<'a> {
    is_multi_insert: bool,
    info: u8,
    data: &'a [u8],
    /// The page of the new rows, or of the deleted one.
    pub block: Block<'a>,
    /// An update's old row may be on another page.
    old_block: u32,
}

impl<'a> HeapRecord<'a> {
    /// `None` for any other record. `block` gives a page of a relation's main fork, by its id.
    #[inline]
    pub fn new(
        manager: u8,
        info: u8,
        data: &'a [u8],
        block: impl Fn(u8) -> Option<Block<'a>>,
    ) -> Option<Self> {
        let is_multi_insert = match (manager, info & OPERATION) {
            (RM_HEAP, INSERT | DELETE | UPDATE | HOT_UPDATE | CONFIRM) => false,
            (RM_HEAP2, MULTI_INSERT) => true,
            _ => return None,
        };
        let first = block(0)?;
        let old_block = block(1).map_or(first.number, |block| block.number);
        Some(Self { is_multi_insert, info, data, block: first, old_block })
    }

    /// `None` if the record is cut short.
    pub fn changes(self) -> Option<Vec<RowChange<'a>>> {
        if self.is_multi_insert { self.multi_insert() } else { Some(vec![self.single_change()?]) }
    }

    /// `None` for the records that only settle a speculative insert.
    #[inline]
    pub fn action(self) -> Option<Action> {
        match self.info & OPERATION {
            _ if self.is_multi_insert => Some(Action::Insert),
            INSERT => Some(Action::Insert),
            DELETE => (self.data.get(7)? & DELETE_IS_SUPER == 0).then_some(Action::Delete),
            CONFIRM => None,
            _ => Some(Action::Update),
        }
    }

    /// Whether it is the delete with which an UPDATE moves a row to another partition.
    pub fn is_partition_move(self) -> bool {
        self.action() == Some(Action::Delete)
            && self.data.get(7).is_some_and(|flags| flags & DELETE_IS_PARTITION_MOVE != 0)
    }

    /// The old row with every column but its key null, if that is what the record has of it.
    pub fn old_key(self) -> Option<&'a [u8]> {
        let (start, flag) = match self.action()? {
            Action::Delete => (8, DELETE_CONTAINS_OLD_KEY),
            Action::Update => (14, UPDATE_CONTAINS_OLD_KEY),
            _ => return None,
        };
        self.data.get(start..).filter(|_| self.data[7] & flag != 0)
    }

    pub fn kind(self) -> Kind {
        self.single_change().filter(|_| !self.is_multi_insert).map_or(Kind::Ordinary, |it| it.kind)
    }

    fn single_change(self) -> Option<RowChange<'a>> {
        let Self { data, block, .. } = self;
        let written = Some(block.data).filter(|bytes| !bytes.is_empty());
        let version = |block, at, tuple| Some(Version { block, offset: u16_at(data, at)?, tuple });
        let (kind, old, new) = match self.info & OPERATION {
            INSERT => {
                let kind = match *data.get(2)? {
                    flags if flags & INSERT_ON_TOAST_RELATION != 0 => Kind::ToastInsert,
                    flags if flags & INSERT_IS_SPECULATIVE != 0 => Kind::Speculative,
                    _ => Kind::Ordinary,
                };
                (kind, None, Some(version(block.number, 0, written)?))
            }
            DELETE => {
                let flags = *data.get(7)?;
                let kind =
                    if flags & DELETE_IS_SUPER != 0 { Kind::Abandon } else { Kind::Ordinary };
                let tuple = data.get(8..).filter(|_| flags & DELETE_CONTAINS_OLD_TUPLE != 0);
                (kind, Some(version(block.number, 4, tuple)?), None)
            }
            CONFIRM => (Kind::Confirm, None, None),
            _ => {
                let flags = *data.get(7)?;
                let old = data.get(14..).filter(|_| flags & UPDATE_CONTAINS_OLD_TUPLE != 0);
                // The server leaves out shared bytes only while `wal_level` is below `logical`.
                let new = written.filter(|_| flags & UPDATE_SHARES_BYTES_WITH_OLD == 0);
                let (old, new) =
                    (version(self.old_block, 4, old)?, version(block.number, 12, new)?);
                (Kind::Ordinary, Some(old), Some(new))
            }
        };
        Some(RowChange { kind, old, new })
    }

    fn multi_insert(self) -> Option<Vec<RowChange<'a>>> {
        let (mut changes, mut at) = (vec![], 0);
        for nth in 0..u16_at(self.data, 2)? {
            let offset = match self.info & INIT_PAGE {
                0 => u16_at(self.data, 4 + 2 * usize::from(nth))?,
                _ => nth + 1,
            };
            let mut tuple = None;
            if !self.block.data.is_empty() {
                let length = super::tuple::HEADER + usize::from(u16_at(self.block.data, at)?);
                tuple = Some(self.block.data.get(at + 2..at + 2 + length)?);
                at = (at + 2 + length).next_multiple_of(2);
            }
            let new = Some(Version { block: self.block.number, offset, tuple });
            changes.push(RowChange { kind: Kind::Ordinary, old: None, new });
        }
        Some(changes)
    }
}
