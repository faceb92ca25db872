//! A file of pages in the tablespace `pg_global`, which standbys and backups get like any relation's.
//!
//! Writing it takes no transaction ID. So it does not roll back, shows in no stream, and does not keep
//! the caller from creating a slot afterwards. A row of a table or a catalog would do all three.

use std::mem::{offset_of, transmute};
use std::{ptr, slice};

use pgrx::pg_sys::{self, ForkNumber, PageHeaderData};
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;

use super::files::Locator;
use crate::pg::catalog::Catalog;

/// No release assigns this OID, and the server numbers its new files from 16384.
const FILE: Oid = 9940;
const FORK: ForkNumber::Type = ForkNumber::MAIN_FORKNUM;
const PAGE_SIZE: usize = pg_sys::BLCKSZ as usize;
const HEADER_SIZE: usize = offset_of!(PageHeaderData, pd_linp);

/// Direct I/O needs this alignment.
#[repr(C, align(4096))]
struct AlignedPage([u8; PAGE_SIZE]);

fn locator() -> Locator {
    // SAFETY: every version has the tablespace, the database and the number in this order.
    unsafe { transmute::<[Oid; 3], Locator>([pg_sys::GLOBALTABLESPACE_OID.to_u32(), 0, FILE]) }
}

/// The server may close it at any invalidation, so it is looked up for each use.
fn storage() -> pg_sys::SMgrRelation {
    // SAFETY: this only makes an entry in a hash table. -1 stands for a file that is not temporary.
    unsafe { pg_sys::smgropen(locator(), -1) }
}

/// `None` if there is no file yet.
fn count_pages() -> Option<u32> {
    // SAFETY: the size is asked only of a file that exists, and nothing removes it.
    unsafe { pg_sys::smgrexists(storage(), FORK).then(|| pg_sys::smgrnblocks(storage(), FORK)) }
}

/// Pins a page and locks it. The abort of the open transaction would release both.
fn lock_page(_: Catalog, number: u32, lock: u32) -> pg_sys::Buffer {
    let mode = pg_sys::ReadBufferMode::RBM_NORMAL;
    // SAFETY: the server raises an error for a page that it cannot read. PostgreSQL 14 reads with no
    // relation only in recovery, and needs no more of one than its storage and its persistence.
    unsafe {
        let buffer = cfg_select! {
            feature = "pg14" => {{
                let relpersistence = pg_sys::RELPERSISTENCE_PERMANENT as _;
                let mut class = pg_sys::FormData_pg_class { relpersistence, ..Default::default() };
                let mut relation = pg_sys::RelationData {
                    rd_smgr: storage(),
                    rd_rel: &raw mut class,
                    ..Default::default()
                };
                pg_sys::ReadBufferExtended(&mut relation, FORK, number, mode, ptr::null_mut())
            }}
            _ => pg_sys::ReadBufferWithoutRelcache(locator(), FORK, number, mode, ptr::null_mut(), true),
        };
        pg_sys::LockBuffer(buffer, lock as _);
        buffer
    }
}

/// The content of each page.
pub fn read(catalog: Catalog) -> Vec<Vec<u8>> {
    let content = |number| {
        let buffer = lock_page(catalog, number, pg_sys::BUFFER_LOCK_SHARE);
        // SAFETY: the page is pinned and locked while it is copied.
        unsafe {
            let page = pg_sys::BufferGetPage(buffer);
            let end = (*page.cast::<PageHeaderData>()).pd_lower as usize;
            let bytes = slice::from_raw_parts(page.cast::<u8>(), PAGE_SIZE);
            let content = bytes.get(HEADER_SIZE..end).unwrap_or_default().to_vec();
            pg_sys::UnlockReleaseBuffer(buffer);
            content
        }
    };
    (0..count_pages().unwrap_or(0)).map(content).collect()
}

/// For a primary. `change` sees all pages, and may return the number and the new content of one of them
/// or of the next. That is durable when this returns.
pub fn update(
    catalog: Catalog,
    change: impl FnOnce(&[Vec<u8>]) -> Result<Option<(usize, Vec<u8>)>>,
) -> Result<()> {
    let (class, mode) = (pg_sys::TableSpaceRelationId, pg_sys::ExclusiveLock as _);
    // SAFETY: a transaction is open, whose abort releases the lock.
    unsafe { pg_sys::LockSharedObject(class, FILE.into(), 0, mode) };
    let outcome = change(&read(catalog)).and_then(|changed| {
        changed.map_or(Ok(()), |(number, content)| write(catalog, number as u32, &content))
    });
    // SAFETY: the lock was taken above.
    unsafe { pg_sys::UnlockSharedObject(class, FILE.into(), 0, mode) };
    outcome
}

fn write(catalog: Catalog, number: u32, content: &[u8]) -> Result<()> {
    let end = HEADER_SIZE + content.len();
    if end > PAGE_SIZE {
        let message = "the list of slots with stored options does not fit its page".to_owned();
        return Err(Error::refusal("54000", message, "Use a server with pages of 8 kB or more."));
    }
    // SAFETY: the caller's lock keeps other writers out, and the content fits. The page is changed and
    // logged in a critical section, and replaying its image creates and extends the file by itself.
    unsafe {
        if count_pages().is_none() {
            pg_sys::smgrcreate(storage(), FORK, false);
        }
        let mut empty = Box::new(AlignedPage([0; PAGE_SIZE]));
        for new in count_pages().unwrap_or(0)..=number {
            pg_sys::smgrextend(storage(), FORK, new, empty.0.as_mut_ptr().cast(), false);
        }
        let buffer = lock_page(catalog, number, pg_sys::BUFFER_LOCK_EXCLUSIVE);
        let page = pg_sys::BufferGetPage(buffer);
        pg_sys::CritSectionCount += 1;
        pg_sys::PageInit(page, PAGE_SIZE, 0);
        ptr::copy_nonoverlapping(content.as_ptr(), page.add(HEADER_SIZE).cast(), content.len());
        (*page.cast::<PageHeaderData>()).pd_lower = end as u16;
        pg_sys::MarkBufferDirty(buffer);
        let lsn = pg_sys::log_newpage_buffer(buffer, true);
        pg_sys::CritSectionCount -= 1;
        pg_sys::UnlockReleaseBuffer(buffer);
        pg_sys::XLogFlush(lsn);
    }
    Ok(())
}
