//! The rows in a heap's or a sequence's file that no relation has any more.
//!
//! Everyone who wrote to such a file has ended, so its rows need no snapshot. But VACUUM does not freeze
//! them, and so the server may have forgotten the transactions that they name.

use std::ptr;

use pgrx::pg_sys::{self, ForkNumber};
use walgate_core::error::{Error, Result};
use walgate_core::model::{RelFileNode, Tid, Xid};
use walgate_core::wal::tuple::{self, UNLOGGED};

use super::tuple::StoredTuple;
use super::versions::LiveTuple;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;

const PAGE: usize = pg_sys::BLCKSZ as usize;
/// The place of `XactTruncationLock` in `MainLWLockArray`.
const XACT_TRUNCATION_LOCK: usize = 44;

#[repr(C, align(8))]
struct Page([u8; PAGE]);

/// The caller keeps the file from being removed, and knows that it has a heap's pages.
pub struct KeptFile<'a> {
    _catalog: Catalog<'a>,
    file: RelFileNode,
    blocks: u32,
    is_logged: bool,
    strategy: pg_sys::BufferAccessStrategy,
    /// A copy of the block that was read last, so that nothing stays pinned.
    page: Box<Page>,
    block: Option<u32>,
    /// The last transaction that was looked up, and whether it committed.
    known: (Xid, bool),
}

impl<'a> KeptFile<'a> {
    pub fn open(catalog: Catalog<'a>, file: RelFileNode) -> Self {
        // SAFETY: the server raises an error if there is no such file. The strategy lasts as long as the
        // transaction, which the token does not outlive.
        let (is_logged, blocks, strategy) = unsafe {
            let is_logged = !pg_sys::smgrexists(storage(file), ForkNumber::INIT_FORKNUM);
            let blocks = pg_sys::smgrnblocks(storage(file), ForkNumber::MAIN_FORKNUM);
            let memory = pg_sys::MemoryContextSwitchTo(pg_sys::CurTransactionContext);
            let strategy =
                pg_sys::GetAccessStrategy(pg_sys::BufferAccessStrategyType::BAS_BULKREAD);
            pg_sys::MemoryContextSwitchTo(memory);
            (is_logged, blocks, strategy)
        };
        let page = Box::new(Page([0; PAGE]));
        Self {
            _catalog: catalog,
            file,
            blocks,
            is_logged,
            strategy,
            page,
            block: None,
            known: (0, false),
        }
    }

    pub fn blocks(&self) -> u32 {
        self.blocks
    }

    /// Visits the rows that it had at its end, in the order of their TIDs. An [`Error::Inexact`] if the
    /// server no longer knows whether a row is one of them.
    pub fn for_each_live(&mut self, mut visit: impl FnMut(LiveTuple) -> Result<()>) -> Result<()> {
        self.for_each_tid(|file, tid| match file.is_live(tid)? {
            true => file.version(tid).map_or(Ok(()), &mut visit),
            false => Ok(()),
        })
    }

    /// Visits dead versions too. That is how a TOAST table is read, whose rows seldom have hint bits.
    pub fn for_each_version(
        &mut self,
        mut visit: impl FnMut(LiveTuple) -> Result<()>,
    ) -> Result<()> {
        self.for_each_tid(|file, tid| file.version(tid).map_or(Ok(()), &mut visit))
    }

    /// The version at `tid`, live or dead.
    pub fn version(&mut self, tid: Tid) -> Option<LiveTuple<'_>> {
        if tid.block >= self.blocks {
            return None;
        }
        self.read(tid.block);
        self.at(tid).map(|(header, tuple)| {
            // SAFETY: a stored tuple has these fields, and not a datum's.
            let xmin = unsafe { header.t_choice.t_heap.t_xmin }.into_inner();
            LiveTuple { tid, xmin, tuple }
        })
    }

    fn for_each_tid(&mut self, mut visit: impl FnMut(&mut Self, Tid) -> Result<()>) -> Result<()> {
        for block in 0..self.blocks {
            self.read(block);
            for offset in 1..=tuple::last_offset(&self.page.0) {
                visit(self, Tid::new(block, offset))?;
            }
        }
        Ok(())
    }

    fn read(&mut self, block: u32) {
        if self.block == Some(block) {
            return;
        }
        check_for_interrupts();
        // SAFETY: the block is within the file, and is copied under its buffer's lock.
        unsafe {
            let buffer = self.pin(block);
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
            self.page.0.as_mut_ptr().copy_from(pg_sys::BufferGetPage(buffer).cast(), PAGE);
            pg_sys::UnlockReleaseBuffer(buffer);
        }
        self.block = Some(block);
    }

    fn pin(&self, block: u32) -> pg_sys::Buffer {
        let (fork, mode) = (ForkNumber::MAIN_FORKNUM, pg_sys::ReadBufferMode::RBM_NORMAL);
        // SAFETY: the server raises an error for a block that it cannot read. PostgreSQL 14 reads with no
        // relation only in recovery, and needs no more of one than its storage and its persistence.
        unsafe {
            cfg_select! {
                feature = "pg14" => {
                    let persistence = match self.is_logged {
                        true => pg_sys::RELPERSISTENCE_PERMANENT,
                        false => pg_sys::RELPERSISTENCE_UNLOGGED,
                    };
                    let mut class = pg_sys::FormData_pg_class {
                        relpersistence: persistence as _,
                        ..Default::default()
                    };
                    let mut relation = pg_sys::RelationData {
                        rd_smgr: storage(self.file),
                        rd_rel: &raw mut class,
                        ..Default::default()
                    };
                    pg_sys::ReadBufferExtended(&mut relation, fork, block, mode, self.strategy)
                }
                _ => {
                    let (file, is_logged) = (locator(self.file), self.is_logged);
                    pg_sys::ReadBufferWithoutRelcache(file, fork, block, mode, self.strategy, is_logged)
                }
            }
        }
    }

    /// The tuple at `tid`, whose block has been read.
    fn at(&self, tid: Tid) -> Option<(pg_sys::HeapTupleHeaderData, StoredTuple<'_>)> {
        let bytes = tuple::in_page(&self.page.0, tid.offset)?;
        let start = bytes.as_ptr().addr() - self.page.0.as_ptr().addr() - UNLOGGED;
        let header = self.page.0.get(start..start + size_of::<pg_sys::HeapTupleHeaderData>())?;
        // SAFETY: any bytes are a header, and the server has written these as a tuple.
        Some(unsafe { (ptr::read_unaligned(header.as_ptr().cast()), StoredTuple::new(bytes)) })
    }

    fn is_live(&mut self, tid: Tid) -> Result<bool> {
        let Some((header, _)) = self.at(tid) else { return Ok(false) };
        // SAFETY: a page is aligned and starts with this header, and a stored tuple has these fields.
        let (flags, writers) = unsafe {
            let page = &*self.page.0.as_ptr().cast::<pg_sys::PageHeaderData>();
            (page.pd_flags, header.t_choice.t_heap)
        };
        if u32::from(flags) & pg_sys::PD_ALL_VISIBLE != 0 {
            return Ok(true);
        }
        let mask = u32::from(header.t_infomask);
        let has = |bits: u32| mask & bits != 0;
        let (xmin, xmax) = (writers.t_xmin.into_inner(), writers.t_xmax.into_inner());
        // Before PostgreSQL 9.3 an exclusive lock had only its own bit.
        let is_only_locked = has(pg_sys::HEAP_XMAX_LOCK_ONLY)
            || mask & (pg_sys::HEAP_XMAX_IS_MULTI | pg_sys::HEAP_LOCK_MASK)
                == pg_sys::HEAP_XMAX_EXCL_LOCK;
        let is_deleted = if has(pg_sys::HEAP_XMAX_INVALID) || is_only_locked {
            false
        } else if has(pg_sys::HEAP_XMAX_IS_MULTI) {
            let updater = self.updater(xmax, header)?;
            self.has_committed(updater)?
        } else {
            has(pg_sys::HEAP_XMAX_COMMITTED) || self.has_committed(xmax)?
        };
        // A frozen row has both of the bits for its xmin.
        Ok(match () {
            _ if is_deleted => false,
            _ if has(pg_sys::HEAP_XMIN_COMMITTED) => true,
            _ if has(pg_sys::HEAP_XMIN_INVALID) => false,
            _ if has(pg_sys::HEAP_MOVED) => return Err(self.forgotten("transaction", xmin)),
            _ => self.has_committed(xmin)?,
        })
    }

    fn updater(&self, multi: Xid, mut header: pg_sys::HeapTupleHeaderData) -> Result<Xid> {
        let (mut oldest, mut next) = (0.into(), 0.into());
        // SAFETY: the header names a multixact with an updater. If that is truncated after this check,
        // the server raises an error.
        unsafe {
            pg_sys::ReadMultiXactIdRange(&mut oldest, &mut next);
            match is_between(multi, oldest.into_inner(), next.into_inner()) {
                true => Ok(pg_sys::HeapTupleGetUpdateXid(&raw mut header).into_inner()),
                false => Err(self.forgotten("multixact", multi)),
            }
        }
    }

    /// The calling transaction counts as committed.
    fn has_committed(&mut self, xid: Xid) -> Result<bool> {
        if xid < pg_sys::FirstNormalTransactionId.into_inner() {
            return Ok(xid != 0);
        } else if self.known.0 != xid {
            let status = transaction::is_current(xid).then_some(true).or_else(|| status(xid));
            self.known = (xid, status.ok_or_else(|| self.forgotten("transaction", xid))?);
        }
        Ok(self.known.1)
    }

    fn forgotten(&self, what: &str, id: Xid) -> Error {
        Error::Inexact {
            message: format!("cannot tell which rows of kept file {} are live", self.file.number),
            detail: Some(format!("A row names {what} {id}, whose status the server has removed.")),
            hint: "Restore the table from a backup.".into(),
        }
    }
}

/// Whether `xid` committed, if the commit log still has it.
fn status(xid: Xid) -> Option<bool> {
    let next = transaction::next_xid();
    // SAFETY: the lock keeps the commit log from being truncated. After an error, the abort releases it.
    unsafe {
        let lock = &raw mut (*pg_sys::MainLWLockArray.add(XACT_TRUNCATION_LOCK)).lock;
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_SHARED);
        let is_known = is_between(xid, transaction::oldest_with_status(), next);
        let status = is_known.then(|| transaction::has_committed(xid));
        pg_sys::LWLockRelease(lock);
        status
    }
}

fn is_between(id: Xid, oldest: Xid, next: Xid) -> bool {
    id.wrapping_sub(oldest) < next.wrapping_sub(oldest)
}

/// The server may close it at any invalidation, so it is looked up for each use.
fn storage(file: RelFileNode) -> pg_sys::SMgrRelation {
    // SAFETY: this only makes an entry in a hash table. -1 stands for a file that is not temporary.
    unsafe { pg_sys::smgropen(locator(file), -1) }
}

cfg_select! {
    any(feature = "pg14", feature = "pg15") => {
        pub(in crate::pg) fn locator(file: RelFileNode) -> pg_sys::RelFileNode {
            // SAFETY: a backend has one thread.
            let database = unsafe { pg_sys::MyDatabaseId };
            pg_sys::RelFileNode { spcNode: file.tablespace.into(), dbNode: database, relNode: file.number.into() }
        }
    }
    _ => {
        pub(in crate::pg) fn locator(file: RelFileNode) -> pg_sys::RelFileLocator {
            // SAFETY: a backend has one thread.
            let database = unsafe { pg_sys::MyDatabaseId };
            pg_sys::RelFileLocator { spcOid: file.tablespace.into(), dbOid: database, relNumber: file.number.into() }
        }
    }
}
