//! The WAL records that write and remove rows, from `access/heapam_xlog.h`.

use super::bytes::u16_at;
use super::tuple;
use crate::model::{Action, Oid, RelFileNode, Tid};

const RM_HEAP2: u8 = 9;
const RM_HEAP: u8 = 10;

const OPERATION: u8 = 0x70;
const INSERT: u8 = 0x00;
const DELETE: u8 = 0x10;
const UPDATE: u8 = 0x20;
const HOT_UPDATE: u8 = 0x40;
const CONFIRM: u8 = 0x50;
const INPLACE: u8 = 0x70;
const MULTI_INSERT: u8 = 0x50;
const INIT_PAGE: u8 = 0x80;

const INSERT_LAST_IN_MULTI: u8 = 1 << 1;
const INSERT_IS_SPECULATIVE: u8 = 1 << 2;
const INSERT_CONTAINS_NEW_TUPLE: u8 = 1 << 3;
const INSERT_ON_TOAST_RELATION: u8 = 1 << 4;
const DELETE_CONTAINS_OLD_TUPLE: u8 = 1 << 1;
const DELETE_CONTAINS_OLD_KEY: u8 = 1 << 2;
const DELETE_IS_SUPER: u8 = 1 << 3;
const DELETE_IS_PARTITION_MOVE: u8 = 1 << 4;
const UPDATE_CONTAINS_OLD_TUPLE: u8 = 1 << 2;
const UPDATE_CONTAINS_OLD_KEY: u8 = 1 << 3;
const UPDATE_CONTAINS_NEW_TUPLE: u8 = 1 << 4;
const UPDATE_PREFIX_FROM_OLD: u8 = 1 << 5;
const UPDATE_SUFFIX_FROM_OLD: u8 = 1 << 6;

/// A page that a record refers to, with the bytes that the record has for it.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// 0 for a shared catalog.
    pub database: Oid,
    pub file: RelFileNode,
    pub number: u32,
    pub data: &'a [u8],
    pub has_image: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Insert,
    MultiInsert,
    /// `INSERT … ON CONFLICT` first inserts speculatively, and then confirms or abandons that row.
    SpeculativeInsert,
    Confirm,
    Abandon,
    Update,
    Delete,
    /// Overwrites a catalog row's statistics, outside any transaction.
    Inplace,
}

/// What a record has of a tuple. A whole one is in the form that [`super::tuple`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logged<'a> {
    /// It is in its page: in this record's image, or in an earlier record.
    Nothing,
    Whole(&'a [u8]),
    /// All but the first and last bytes of its data, which are the old tuple's.
    Middle {
        prefix: u16,
        suffix: u16,
        rest: &'a [u8],
    },
    /// Its data, without its header.
    Data(&'a [u8]),
}

impl<'a> Logged<'a> {
    pub fn whole(self) -> Option<&'a [u8]> {
        if let Self::Whole(tuple) = self { Some(tuple) } else { None }
    }
}

/// An insert has no `old`, and a delete no `new`. `old` is whole under `REPLICA IDENTITY FULL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowChange<'a> {
    pub old: Option<(Tid, Logged<'a>)>,
    pub new: Option<(Tid, Logged<'a>)>,
}

/// A record that changes rows.
#[derive(Clone, Copy)]
pub struct HeapRecord<'a> {
    pub operation: Operation,
    /// The page of the new rows, or of the deleted one.
    pub block: Block<'a>,
    /// An update's old row may be on another page.
    pub old_block: u32,
    flags: u8,
    starts_page: bool,
    data: &'a [u8],
}

impl<'a> HeapRecord<'a> {
    /// `None` for any other record. `block` gives a page of a relation's main fork, by its id.
    #[inline]
    pub fn parse(
        manager: u8,
        info: u8,
        data: &'a [u8],
        block: impl Fn(u8) -> Option<Block<'a>>,
    ) -> Option<Self> {
        let (operation, flags) = match (manager, info & OPERATION) {
            (RM_HEAP, INSERT) => match *data.get(2)? {
                flags if flags & INSERT_IS_SPECULATIVE != 0 => {
                    (Operation::SpeculativeInsert, flags)
                }
                flags => (Operation::Insert, flags),
            },
            (RM_HEAP, DELETE) => match *data.get(7)? {
                flags if flags & DELETE_IS_SUPER != 0 => (Operation::Abandon, flags),
                flags => (Operation::Delete, flags),
            },
            (RM_HEAP, UPDATE | HOT_UPDATE) => (Operation::Update, *data.get(7)?),
            (RM_HEAP, CONFIRM) => (Operation::Confirm, 0),
            (RM_HEAP, INPLACE) => (Operation::Inplace, 0),
            (RM_HEAP2, MULTI_INSERT) => (Operation::MultiInsert, *data.first()?),
            _ => return None,
        };
        let first = block(0)?;
        let old_block = match operation {
            Operation::Update => block(1).map_or(first.number, |block| block.number),
            _ => first.number,
        };
        let starts_page = info & INIT_PAGE != 0;
        Some(Self { operation, block: first, old_block, flags, starts_page, data })
    }

    /// What it adds to a table's counts. A speculative insert counts once it is confirmed.
    #[inline]
    pub fn action(self) -> Option<Action> {
        match self.operation {
            Operation::Insert | Operation::MultiInsert | Operation::Confirm => Some(Action::Insert),
            Operation::Update => Some(Action::Update),
            Operation::Delete => Some(Action::Delete),
            Operation::SpeculativeInsert | Operation::Abandon | Operation::Inplace => None,
        }
    }

    pub fn row_count(self) -> u16 {
        match self.operation {
            Operation::MultiInsert => u16_at(self.data, 2).unwrap_or(0),
            _ => 1,
        }
    }

    /// Whether it is the delete with which an UPDATE moves a row to another partition.
    pub fn is_partition_move(self) -> bool {
        self.operation == Operation::Delete && self.flags & DELETE_IS_PARTITION_MOVE != 0
    }

    /// Whether it inserts a chunk of a TOASTed value. This is known only at `wal_level = logical`.
    pub fn is_toast_insert(self) -> bool {
        self.operation == Operation::Insert && self.flags & INSERT_ON_TOAST_RELATION != 0
    }

    /// False for a part of a batch of inserts, whose TOASTed values were all written before its first part.
    #[inline]
    pub fn ends_batch(self) -> bool {
        self.operation != Operation::MultiInsert || self.flags & INSERT_LAST_IN_MULTI != 0
    }

    /// Whether it has the new rows that logical decoding needs, if it writes any.
    #[inline]
    pub fn is_decoded(self) -> bool {
        match self.operation {
            Operation::Insert | Operation::MultiInsert | Operation::SpeculativeInsert => {
                self.flags & INSERT_CONTAINS_NEW_TUPLE != 0
            }
            _ => !self.is_undecoded_update(),
        }
    }

    /// Whether it is an insert that logical decoding passes over, as all are below that `wal_level`.
    pub fn is_undecoded_insert(self) -> bool {
        self.operation == Operation::Insert && self.flags & INSERT_CONTAINS_NEW_TUPLE == 0
    }

    /// Whether it is an update that is not logged for decoding, and so has no old key even if that changes.
    pub fn is_undecoded_update(self) -> bool {
        self.operation == Operation::Update && self.flags & UPDATE_CONTAINS_NEW_TUPLE == 0
    }

    /// Whether it has the whole old row, as under `REPLICA IDENTITY FULL`.
    pub fn has_old_tuple(self) -> bool {
        match self.operation {
            Operation::Delete => self.flags & DELETE_CONTAINS_OLD_TUPLE != 0,
            Operation::Update => self.flags & UPDATE_CONTAINS_OLD_TUPLE != 0,
            _ => false,
        }
    }

    /// The old row with every column but its key null, if that is what the record has of it.
    pub fn old_key(self) -> Option<&'a [u8]> {
        let (start, flag) = match self.operation {
            Operation::Delete => (8, DELETE_CONTAINS_OLD_KEY),
            Operation::Update => (14, UPDATE_CONTAINS_OLD_KEY),
            _ => return None,
        };
        self.data.get(start..).filter(|_| self.flags & flag != 0)
    }

    /// One for each row. An item is `None` if the record is cut short.
    #[inline]
    pub fn changes(self) -> impl Iterator<Item = Option<RowChange<'a>>> {
        let mut at = 0;
        (0..self.row_count()).map(move |nth| match self.operation {
            Operation::MultiInsert => self.nth_insert(nth, &mut at),
            _ => self.single_change(),
        })
    }

    #[inline]
    fn single_change(self) -> Option<RowChange<'a>> {
        let Self { data, block, flags, .. } = self;
        let tid = |block, at| Some(Tid::new(block, u16_at(data, at)?));
        let old = |start, flag| match flags & flag {
            0 => Some(Logged::Nothing),
            _ => data.get(start..).map(Logged::Whole),
        };
        let written = match self.operation {
            _ if block.data.is_empty() => Logged::Nothing,
            Operation::Inplace => Logged::Data(block.data),
            Operation::Update => self.updated_tuple()?,
            _ => Logged::Whole(block.data),
        };
        Some(match self.operation {
            Operation::Delete | Operation::Abandon => RowChange {
                old: Some((tid(block.number, 4)?, old(8, DELETE_CONTAINS_OLD_TUPLE)?)),
                new: None,
            },
            Operation::Update => RowChange {
                old: Some((tid(self.old_block, 4)?, old(14, UPDATE_CONTAINS_OLD_TUPLE)?)),
                new: Some((tid(block.number, 12)?, written)),
            },
            _ => RowChange { old: None, new: Some((tid(block.number, 0)?, written)) },
        })
    }

    /// The server leaves out the bytes that both tuples share, unless the table is logically decoded.
    fn updated_tuple(self) -> Option<Logged<'a>> {
        if self.flags & (UPDATE_PREFIX_FROM_OLD | UPDATE_SUFFIX_FROM_OLD) == 0 {
            return Some(Logged::Whole(self.block.data));
        }
        let mut rest = self.block.data;
        let mut length_if = |flag: u8| match self.flags & flag {
            0 => Some(0),
            _ => u16_at(rest.split_off(..2)?, 0),
        };
        let prefix = length_if(UPDATE_PREFIX_FROM_OLD)?;
        let suffix = length_if(UPDATE_SUFFIX_FROM_OLD)?;
        Some(Logged::Middle { prefix, suffix, rest })
    }

    /// `at` is where the row starts in the block's data, and is moved to the next.
    fn nth_insert(self, nth: u16, at: &mut usize) -> Option<RowChange<'a>> {
        let offset = match self.starts_page {
            true => nth + 1,
            false => u16_at(self.data, 4 + 2 * usize::from(nth))?,
        };
        let mut written = Logged::Nothing;
        if !self.block.data.is_empty() {
            let end = *at + 2 + tuple::HEADER + usize::from(u16_at(self.block.data, *at)?);
            written = Logged::Whole(self.block.data.get(*at + 2..end)?);
            *at = end.next_multiple_of(2);
        }
        Some(RowChange { old: None, new: Some((Tid::new(self.block.number, offset), written)) })
    }
}

/// Puts the tuple that a record writes into `out`, from what it has and from the tuple that it replaces.
/// `None` if the two do not fit together.
pub fn rebuild(logged: Logged, old: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (old_header, old_data) = tuple::split(old)?;
    let parts: [&[u8]; 4] = match logged {
        Logged::Nothing => return None,
        Logged::Whole(tuple) => [tuple, &[], &[], &[]],
        Logged::Data(data) => [old_header, data, &[], &[]],
        Logged::Middle { prefix, suffix, rest } => {
            let (header, middle) = tuple::split(rest)?;
            let suffix = &old_data[old_data.len().checked_sub(suffix.into())?..];
            [header, old_data.get(..prefix.into())?, middle, suffix]
        }
    };
    out.clear();
    parts.into_iter().for_each(|part| out.extend_from_slice(part));
    Some(())
}
