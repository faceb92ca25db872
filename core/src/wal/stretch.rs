//! Finds the *simple* transactions in a stretch of WAL: those that need nothing of the reorder buffer.
//!
//! One is simple if it starts and commits within the stretch, and only changes rows: it has no DDL,
//! subtransaction, origin or message. A stretch ends before any record that could change the catalog or
//! move the slot, and before any that is unknown or damaged. So all its simple transactions see one catalog.

use rustc_hash::FxHashMap;

use super::bytes::u32_at;
use super::framing::{self, Compression, Framed};
use super::heap::{HeapRecord, Operation};
use super::page::PageHeader;
use crate::model::{Lsn, Oid, Timestamp, Xid};

pub const PAGE: u64 = 8192;
const PAGE_HEADER: u64 = 24;
const PAYLOAD: u64 = PAGE - PAGE_HEADER;

/// So much is read at once. A stretch of this length ends where no transaction is open, to stay in the cache.
const SHORTEST: usize = 128 << 10;
const LONGEST: usize = 4 << 20;
/// The reorder buffer charges less than this for a row, besides its values.
const ROW_OVERHEAD: usize = 256;

/// The server that a stretch is read from.
pub trait Source {
    const COMPRESSION: Compression;

    /// Fills the start of `pages` with whole flushed pages, from the one at `start`. Returns how many bytes.
    fn read(&mut self, start: Lsn, pages: &mut [u8]) -> usize;

    /// Whether the reorder buffer has the transaction, which then began before the stretch.
    fn is_open(&self, xid: Xid) -> bool;
}

/// What is to be done for a stretch, in the order of the WAL.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// The server decodes the record that starts here.
    Decode(Lsn),
    Send(Simple<'a>),
}

/// A simple transaction, at its commit.
#[derive(Clone, Copy)]
pub struct Simple<'a> {
    stretch: &'a Stretch,
    transaction: &'a Transaction,
    pub commit_lsn: Lsn,
}

#[derive(Default)]
pub struct Stretch {
    pages: Pages,
    /// The records that anything depends on.
    entries: Vec<Entry>,
    transactions: Vec<Transaction>,
    by_xid: FxHashMap<Xid, u32>,
    /// How many transactions have the state [`State::Open`].
    open: usize,
}

struct Entry {
    offset: u32,
    transaction: u32,
    /// The transaction's next entry that has rows. 0 for none.
    next: u32,
    is_commit: bool,
}

struct Transaction {
    xid: Xid,
    state: State,
    /// Its first entry, and the last that is linked from that.
    first: u32,
    last: u32,
    has_rows: bool,
    database: Oid,
    time: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// It is simple so far.
    Open,
    Simple,
    /// It is left to the server.
    Other,
}

enum Kind {
    /// The server would only note that its transaction exists.
    Inert,
    Rows(u16),
    Commit(Oid, Timestamp),
    /// It needs the server, and concerns no other transaction.
    Other,
}

impl Stretch {
    /// Reads the stretch that follows the record at `previous`, which ends at `start`. Its rows would take
    /// less than `room` in the reorder buffer. Returns where its last record starts, unless it is empty.
    pub fn scan<S: Source>(
        &mut self,
        source: &mut S,
        (mut previous, start): (Lsn, Lsn),
        mut room: usize,
    ) -> Option<Lsn> {
        self.entries.clear();
        self.transactions.clear();
        self.by_xid.clear();
        self.open = 0;
        let first = self.pages.move_to(start);
        let mut offset = first;
        let mut current = None;
        while offset - first < SHORTEST || self.open > 0 {
            let Some(length) = self.pages.load_record(source, offset, first + LONGEST) else {
                break;
            };
            let bytes = &self.pages.bytes[offset..offset + length];
            let Some(record) = Framed::parse(bytes, S::COMPRESSION) else { break };
            let Some(kind) = kind(&record).filter(|_| record.previous == previous) else { break };
            let rows = if let Kind::Rows(count) = kind { count.into() } else { 0 };
            let Some(left) = room.checked_sub(length + (rows + 1) * ROW_OVERHEAD) else { break };
            let (xid, top_xid) = (record.xid, record.top_xid);
            let known = current.filter(|&(last, _)| last == xid).map(|(_, index)| index);
            let known = known.or_else(|| self.by_xid.get(&xid).copied());
            // The server checks the records that it decodes.
            let is_decoded = !matches!(kind, Kind::Inert)
                && known
                    .is_some_and(|index| self.transactions[index as usize].state == State::Other);
            if !is_decoded && !framing::is_intact(bytes) {
                break;
            }
            if xid != 0 || !matches!(kind, Kind::Inert) {
                let index = known.unwrap_or_else(|| self.begin(xid, source));
                current = Some((xid, index));
                self.add(index, offset as u32, kind, known.is_none());
            }
            if let Some(top) = top_xid {
                let index = self.by_xid.get(&top).copied();
                let index = index.unwrap_or_else(|| self.begin(top, source));
                self.leave_to_server(index);
            }
            (previous, room) = (self.pages.lsn(offset), left);
            offset += length.next_multiple_of(8);
        }
        (offset > first).then_some(previous)
    }

    fn begin(&mut self, xid: Xid, source: &impl Source) -> u32 {
        let state = if xid == 0 || source.is_open(xid) { State::Other } else { State::Open };
        self.open += usize::from(state == State::Open);
        let (index, first) = (self.transactions.len() as u32, self.entries.len() as u32);
        let (database, time) = (0, Timestamp(0));
        self.transactions.push(Transaction {
            xid,
            state,
            first,
            last: first,
            has_rows: false,
            database,
            time,
        });
        self.by_xid.insert(xid, index);
        index
    }

    /// A transaction's first record is always an entry, since the server must learn where it began.
    #[inline(always)]
    fn add(&mut self, index: u32, offset: u32, kind: Kind, is_first: bool) {
        let (transaction, entry) =
            (&mut self.transactions[index as usize], self.entries.len() as u32);
        let mut is_commit = false;
        match kind {
            Kind::Inert if !is_first => return,
            Kind::Inert => {}
            Kind::Rows(_) if transaction.state == State::Open => {
                transaction.has_rows = true;
                if !is_first {
                    self.entries[transaction.last as usize].next = entry;
                    transaction.last = entry;
                }
            }
            Kind::Commit(database, time)
                if transaction.state == State::Open && transaction.has_rows =>
            {
                (transaction.database, transaction.time) = (database, time);
                transaction.state = State::Simple;
                self.open -= 1;
                is_commit = true;
            }
            _ => self.leave_to_server(index),
        }
        self.entries.push(Entry { offset, transaction: index, next: 0, is_commit });
    }

    fn leave_to_server(&mut self, index: u32) {
        let earlier = std::mem::replace(&mut self.transactions[index as usize].state, State::Other);
        self.open -= usize::from(earlier == State::Open);
    }

    pub fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        self.entries.iter().filter_map(|entry| {
            let transaction = &self.transactions[entry.transaction as usize];
            let lsn = || self.pages.lsn(entry.offset as usize);
            match transaction.state {
                State::Simple if entry.is_commit => {
                    Some(Step::Send(Simple { stretch: self, transaction, commit_lsn: lsn() }))
                }
                State::Simple => None,
                State::Open | State::Other => Some(Step::Decode(lsn())),
            }
        })
    }
}

impl<'a> Simple<'a> {
    pub fn xid(self) -> Xid {
        self.transaction.xid
    }

    pub fn database(self) -> Oid {
        self.transaction.database
    }

    pub fn commit_time(self) -> Timestamp {
        self.transaction.time
    }

    pub fn first_lsn(self) -> Lsn {
        let first = &self.stretch.entries[self.transaction.first as usize];
        self.stretch.pages.lsn(first.offset as usize)
    }

    /// Its records that change rows, each with its position.
    #[inline]
    pub fn records(self, compression: Compression) -> impl Iterator<Item = (Lsn, HeapRecord<'a>)> {
        let Stretch { pages, entries, .. } = self.stretch;
        let first = entries.get(self.transaction.first as usize);
        let linked = std::iter::successors(first, |it| {
            entries.get(it.next as usize).filter(|_| it.next != 0)
        });
        linked.filter_map(move |entry| {
            let bytes = &pages.bytes[entry.offset as usize..];
            let record = Framed::parse(&bytes[..u32_at(bytes, 0)? as usize], compression)?;
            Some((pages.lsn(entry.offset as usize), record.heap()?))
        })
    }
}

/// `None` for a record that ends the stretch.
#[inline(always)]
fn kind(record: &Framed) -> Option<Kind> {
    const XLOG: u8 = 0;
    const XACT: u8 = 1;
    const SMGR: u8 = 2;
    const CLOG: u8 = 3;
    const MULTIXACT: u8 = 6;
    const STANDBY: u8 = 8;
    const HEAP2: u8 = 9;
    const HEAP: u8 = 10;
    // The indexes, sequences and commit timestamps lie between these two.
    const BTREE: u8 = 11;
    const COMMIT_TS: u8 = 18;
    const GENERIC: u8 = 20;
    const MESSAGE: u8 = 21;

    let kind = match (record.manager, record.info & 0xf0) {
        (BTREE..=COMMIT_TS | CLOG | MULTIXACT | GENERIC, _) => Kind::Inert,
        // A mark, the next oid, and two kinds of page image.
        (XLOG, 0x20 | 0x30 | 0xa0 | 0xb0) => Kind::Inert,
        // A row's lock; pruning, freezing and the visibility map.
        (HEAP, 0x60) | (HEAP2, 0x10..=0x40 | 0x60) => Kind::Inert,
        (HEAP | HEAP2, _) => match record.heap() {
            Some(heap) if heap.operation != Operation::Inplace && heap.is_decoded() => {
                Kind::Rows(heap.row_count())
            }
            _ => Kind::Other,
        },
        (XACT, 0x00 | 0x80) => commit(record)?,
        // An abort, an assignment of subtransactions and invalidations; an exclusive lock.
        (XACT, 0x20 | 0xa0 | 0x50 | 0x60) | (STANDBY, 0x00) | (SMGR | MESSAGE, _) => Kind::Other,
        _ => return None,
    };
    Some(if record.has_origin || record.top_xid.is_some() { Kind::Other } else { kind })
}

/// `xl_xact_commit` has the time, then flags if the record's info says so, and then the database.
fn commit(record: &Framed) -> Option<Kind> {
    const HAS_FLAGS: u8 = 0x80;
    const HAS_DATABASE: u32 = 1 << 0;
    const HAS_INVALIDATIONS: u32 = 1 << 3;
    const WANTS_FEEDBACK: u32 = 1 << 29;

    let time = Timestamp(i64::from_ne_bytes(*record.data.first_chunk()?));
    let flags = if record.info & HAS_FLAGS != 0 { u32_at(record.data, 8)? } else { 0 };
    match flags & !WANTS_FEEDBACK {
        HAS_DATABASE => Some(Kind::Commit(u32_at(record.data, 12)?, time)),
        flags => (flags & HAS_INVALIDATIONS == 0).then_some(Kind::Other),
    }
}

/// Consecutive pages without their headers, so that each record is in one piece. The longer header of a
/// segment's first page leaves 16 bytes here, which no record has.
#[derive(Default)]
struct Pages {
    start: u64,
    bytes: Vec<u8>,
    /// Room for pages as they are read.
    read: Vec<u8>,
}

impl Pages {
    /// Lets go of what lies well before `lsn`, and returns its offset.
    fn move_to(&mut self, Lsn(lsn): Lsn) -> usize {
        let page = lsn - lsn % PAGE;
        let before = page.checked_sub(self.start).map_or(u64::MAX, |it| it / PAGE * PAYLOAD);
        if before >= (self.bytes.len() / 2) as u64 {
            self.bytes.drain(..before.min(self.bytes.len() as u64) as usize);
            self.start = page;
        }
        ((page - self.start) / PAGE * PAYLOAD + (lsn % PAGE).saturating_sub(PAGE_HEADER)) as usize
    }

    #[inline]
    fn lsn(&self, offset: usize) -> Lsn {
        let offset = offset as u64;
        Lsn(self.start + offset + (offset / PAYLOAD + 1) * PAGE_HEADER)
    }

    /// The length of the record at `offset`, if all of it can be had and it ends by `limit`.
    #[inline(always)]
    fn load_record(
        &mut self,
        source: &mut impl Source,
        offset: usize,
        limit: usize,
    ) -> Option<usize> {
        while self.bytes.len() < offset + framing::HEADER {
            self.read_more(source)?;
        }
        let length = u32_at(&self.bytes, offset)? as usize;
        (length <= limit.checked_sub(offset)?).then_some(())?;
        while self.bytes.len() < offset + length {
            self.read_more(source)?;
        }
        Some(length)
    }

    #[inline(never)]
    fn read_more(&mut self, source: &mut impl Source) -> Option<()> {
        let held = self.bytes.len();
        let start = self.start + held as u64 / PAYLOAD * PAGE;
        // On some processors the kernel copies a file five times as slowly to just past the start of a page.
        self.read.resize(SHORTEST + PAGE as usize, 0);
        let padding = self.read.as_ptr().addr().wrapping_neg() % PAGE as usize;
        let read = &mut self.read[padding..][..SHORTEST];
        let length = source.read(Lsn(start), read);
        for (nth, page) in read[..length].chunks_exact(PAGE as usize).enumerate() {
            let address = start + nth as u64 * PAGE;
            if !PageHeader::parse(page)
                .is_some_and(|it| it.address == address && !it.follows_torn_record())
            {
                break;
            }
            self.bytes.extend_from_slice(&page[PAGE_HEADER as usize..]);
        }
        (self.bytes.len() > held).then_some(())
    }
}
