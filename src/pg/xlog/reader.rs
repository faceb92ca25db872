//! The server's `XLogReader`, which puts records together and checks them, on pages that we supply.

use std::ffi::{c_char, c_int};
use std::ptr::{self, NonNull};
use std::slice;

use pgrx::pg_sys::{self, XLogReaderState, XLogRecPtr};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, OriginId, Tid, Xid};
use walgate_core::user_text;
use walgate_core::wal::heap::{self, Block, Logged};
use walgate_core::wal::record::Record;
use walgate_core::wal::tuple;

use super::cluster;
use crate::pg::backend::guard;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::strings::copied;
use crate::pg::datum::tuple::{OwnedTuple, StoredTuple};
use crate::pg::internals::required::record::{RawRecord, start_after};

pub trait PageSource {
    /// As much of the page that starts at `page` as has been written.
    fn page(&mut self, page: Lsn) -> Result<&[u8]>;
}

pub struct XLogReader<S> {
    raw: *mut XLogReaderState,
    /// A box that the server's reader points to as well.
    supplier: NonNull<Supplier<S>>,
    /// Holds the reader and its buffers.
    memory: MemoryContext,
}

struct Supplier<S> {
    source: S,
    /// Why the last page could not be had. The server's reader has no place for that.
    error: Option<Error>,
}

/// The record on which a reader stands.
pub struct WalRecord<'a> {
    pub lsn: Lsn,
    pub end: Lsn,
    /// The subtransaction that wrote it, or 0.
    pub xid: Xid,
    pub origin: OriginId,
    pub record: Record<'a>,
    raw: RawRecord<'a>,
    reader: *mut XLogReaderState,
}

impl<S: PageSource> XLogReader<S> {
    pub fn new(source: S) -> Result<Self> {
        let memory = MemoryContext::new(c"walgate WAL reader");
        let mut routine =
            pg_sys::XLogReaderRoutine { page_read: Some(read_page::<S>), ..Default::default() };
        let size = cluster::segment_size() as i32;
        // SAFETY: the server copies the routine. The reader is null if there is no memory for it.
        let raw = memory.run(|| unsafe {
            pg_sys::XLogReaderAllocate(size, ptr::null(), &mut routine, ptr::null_mut()).as_mut()
        });
        let raw = raw.ok_or(Error::OutOfMemory)?;
        let supplier = NonNull::from(Box::leak(Box::new(Supplier { source, error: None })));
        raw.private_data = supplier.as_ptr().cast();
        // With this, the server refuses a segment of another cluster.
        raw.system_identifier = cluster::system_identifier();
        Ok(Self { raw, supplier, memory })
    }

    pub fn source(&mut self) -> &mut S {
        // SAFETY: the server uses its pointer only during `read`, which also borrows `self`.
        unsafe { &mut self.supplier.as_mut().source }
    }

    /// `start` is where a record starts or ends.
    pub fn seek(&mut self, start: Lsn) {
        // SAFETY: the reader is alive.
        unsafe { pg_sys::XLogBeginRead(self.raw, start_after(start.0)) };
    }

    /// The next record, unless the source has ended.
    #[inline]
    pub fn read(&mut self) -> Result<Option<WalRecord<'_>>> {
        check_for_interrupts();
        // SAFETY: the reader is alive, and the record borrows it.
        unsafe {
            let end = match self.memory.run(|| read_record(self.raw)) {
                Ok(Some(end)) => end,
                other => {
                    return self.supplier.as_mut().error.take().map_or(other, Err).map(|_| None);
                }
            };
            let raw = RawRecord::of(&*self.raw);
            Ok(Some(WalRecord {
                lsn: Lsn((*self.raw).ReadRecPtr),
                end,
                xid: raw.xid(),
                origin: raw.origin,
                record: raw.parse(),
                raw,
                reader: self.raw,
            }))
        }
    }
}

impl<S> Drop for XLogReader<S> {
    fn drop(&mut self) {
        // SAFETY: it came from a box. The server's reader has no file, and goes with its memory.
        drop(unsafe { Box::from_raw(self.supplier.as_ptr()) });
    }
}

/// A change to one row, as far as its record has it.
pub struct LoggedChange<'a> {
    /// With the tuple only under `REPLICA IDENTITY FULL`.
    pub old: Option<(Tid, Option<StoredTuple<'a>>)>,
    pub new: Option<(Tid, LoggedTuple<'a>)>,
}

#[derive(Clone, Copy)]
pub struct LoggedTuple<'a>(Logged<'a>);

impl<'a> LoggedTuple<'a> {
    pub fn whole(self) -> Option<StoredTuple<'a>> {
        // SAFETY: the bytes are from a record of this server's.
        self.0.whole().map(|bytes| unsafe { StoredTuple::new(bytes) })
    }

    /// Fills `out` with the tuple, given the one that it replaces. Returns whether that has worked.
    pub fn rebuild(self, old: StoredTuple, out: &mut OwnedTuple) -> bool {
        // SAFETY: recovery puts the same bytes together. Otherwise the tuple is left as it was.
        heap::rebuild(self.0, old.bytes(), unsafe { out.bytes_mut() }).is_some()
    }
}

/// A heap's page, as it was after a record's change or when it was read.
pub struct PageImage(pub(super) Vec<u8>);

impl PageImage {
    pub fn tuple(&self, offset: u16) -> Option<StoredTuple<'_>> {
        // SAFETY: the page is from a record or a table of this server's.
        tuple::in_page(&self.0, offset).map(|bytes| unsafe { StoredTuple::new(bytes) })
    }

    /// As [`tuple::writers_in_page`].
    pub fn writers(&self, offset: u16) -> Option<[Xid; 2]> {
        tuple::writers_in_page(&self.0, offset)
    }

    pub fn has_changed_since(&self, lsn: Lsn) -> bool {
        tuple::page_lsn(&self.0).is_none_or(|own| own > lsn)
    }

    pub fn offsets(&self) -> impl Iterator<Item = u16> + use<> {
        1..=tuple::last_offset(&self.0)
    }
}

impl<'a> WalRecord<'a> {
    /// The pages of which it has an image, each with its id for [`Self::image`].
    #[inline]
    pub fn images(&self) -> impl Iterator<Item = (u8, Block<'a>)> + use<'a> {
        self.raw.images()
    }

    pub fn image(&self, id: u8) -> Result<PageImage> {
        let mut page = vec![0; pg_sys::BLCKSZ as usize];
        // SAFETY: the server writes one page, and says so if the block has no image.
        match unsafe { pg_sys::RestoreBlockImage(self.reader, id, page.as_mut_ptr().cast()) } {
            true => Ok(PageImage(page)),
            false => Err(self.damaged()),
        }
    }

    /// None unless it is a heap record.
    #[inline]
    pub fn changes(&self) -> impl Iterator<Item = Result<LoggedChange<'a>>> {
        let heap = if let Record::Heap(heap) = self.record { Some(heap) } else { None };
        heap.into_iter().flat_map(|heap| heap.changes()).map(|change| {
            let change = change.ok_or_else(|| self.damaged())?;
            Ok(LoggedChange {
                old: change.old.map(|(tid, logged)| (tid, LoggedTuple(logged).whole())),
                new: change.new.map(|(tid, logged)| (tid, LoggedTuple(logged))),
            })
        })
    }

    /// The old row with every column but its key null, if that is what the record has of it.
    pub fn old_key(&self) -> Option<StoredTuple<'a>> {
        let Record::Heap(heap) = self.record else { return None };
        LoggedTuple(Logged::Whole(heap.old_key()?)).whole()
    }

    #[cold]
    fn damaged(&self) -> Error {
        Error::UnreadableWal(format!("the record at {} is not understood", self.lsn))
    }
}

/// Moves to the next record and returns its end. `None` if not all of it can be read yet.
///
/// # Safety
/// The reader is alive.
#[inline]
pub(in crate::pg) unsafe fn read_record(reader: *mut XLogReaderState) -> Result<Option<Lsn>> {
    let mut problem = ptr::null_mut();
    // SAFETY: the reader leaves a string or null.
    unsafe {
        let record = pg_sys::XLogReadRecord(reader, &mut problem);
        match copied(problem) {
            Some(problem) => Err(Error::UnreadableWal(user_text::from_bytes(&problem))),
            None => Ok((!record.is_null()).then(|| Lsn((*reader).EndRecPtr))),
        }
    }
}

unsafe extern "C-unwind" fn read_page<S: PageSource>(
    reader: *mut XLogReaderState,
    page: XLogRecPtr,
    wanted: c_int,
    _: XLogRecPtr,
    buffer: *mut c_char,
) -> c_int {
    // SAFETY: `new` has set the pointer, and the buffer has room for a page.
    let (supplier, buffer) = unsafe {
        let buffer = slice::from_raw_parts_mut(buffer.cast::<u8>(), cluster::PAGE_SIZE as usize);
        (&mut *(*reader).private_data.cast::<Supplier<S>>(), buffer)
    };
    let copied = guard::catch(|| {
        let bytes = supplier.source.page(Lsn(page))?;
        buffer[..bytes.len()].copy_from_slice(bytes);
        Ok(bytes.len() as c_int)
    });
    match copied {
        Ok(length) if length >= wanted => length,
        other => {
            supplier.error = other.err();
            -1
        }
    }
}
