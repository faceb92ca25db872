//! Reads records in order, from any position.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use walgate_core::error::{Error, Result};
use walgate_core::model::Lsn;
use walgate_core::wal::page::PageHeader;

use super::files::Segments;
use crate::pg::xlog::cluster::PAGE_SIZE;
use crate::pg::xlog::reader::{PageSource, WalRecord, XLogReader};

/// One read of this many bytes costs little more than one of a page.
const READ_AHEAD: u64 = 128 << 10;

pub struct Reader(XLogReader<Window>);

/// The part of one segment that has last been read.
struct Window {
    segments: Rc<Segments>,
    open: Option<(u64, File)>,
    covers: Range<u64>,
    bytes: Vec<u8>,
}

impl Reader {
    /// It reads what has been flushed by now. `start` is where a record starts or ends.
    pub fn new(start: Lsn) -> Result<Self> {
        let mut reader = Self::of(Rc::new(Segments::now()))?;
        reader.seek(start);
        Ok(reader)
    }

    pub(super) fn of(segments: Rc<Segments>) -> Result<Self> {
        XLogReader::new(Window { segments, open: None, covers: 0..0, bytes: vec![] }).map(Self)
    }

    pub fn seek(&mut self, start: Lsn) {
        self.0.seek(start);
    }

    /// As [`Self::seek`], and goes on into the WAL that has been flushed since the reader was made.
    pub fn renew(&mut self, start: Lsn) {
        let window = self.0.source();
        (window.segments, window.open, window.covers) = (Rc::new(Segments::now()), None, 0..0);
        self.seek(start);
    }

    /// Where the first record starts that does so in `pages`.
    pub fn first_record(&mut self, pages: Range<Lsn>) -> Result<Option<Lsn>> {
        for page in (pages.start.0..pages.end.0).step_by(PAGE_SIZE as usize) {
            let bytes = self.0.source().page(Lsn(page))?;
            let Some(header) = PageHeader::parse(bytes) else { break };
            if header.address != page {
                let problem = format!("the page at {} has been overwritten", Lsn(page));
                return Err(Error::UnreadableWal(problem));
            } else if let Some(start) = header.first_record(PAGE_SIZE) {
                // A switch record that ends in this segment leaves the rest of it as zeros.
                let length = bytes.get((start.0 - page) as usize..).and_then(<[u8]>::first_chunk);
                return Ok(Some(start).filter(|_| length != Some(&[0; 4])));
            }
        }
        Ok(None)
    }

    /// The next record, unless the WAL has ended.
    #[inline]
    pub fn read(&mut self) -> Result<Option<WalRecord<'_>>> {
        self.0.read()
    }
}

impl PageSource for Window {
    fn page(&mut self, Lsn(page): Lsn) -> Result<&[u8]> {
        if page >= self.segments.end.0 {
            return Ok(&[]);
        } else if !self.covers.contains(&page) {
            self.load(page)?;
        }
        let rest = &self.bytes[(page - self.covers.start) as usize..];
        Ok(&rest[..rest.len().min(PAGE_SIZE as usize)])
    }
}

impl Window {
    fn load(&mut self, page: u64) -> Result<()> {
        let Segments { size, end, .. } = *self.segments;
        let number = page / size;
        let file = match self.open.take() {
            Some((open, file)) if open == number => file,
            _ => self.segments.open(number)?,
        };
        // The server's reader looks at a segment's first page on its way to any other.
        let is_in_order = page == self.covers.end || !page.is_multiple_of(size);
        let length = if is_in_order { READ_AHEAD } else { PAGE_SIZE };
        let last = (page + length).min((number + 1) * size).min(end.0);
        self.covers = 0..0;
        self.bytes.resize((last - page) as usize, 0);
        let read = file.read_exact_at(&mut self.bytes, page % size);
        read.map_err(|source| self.segments.unreadable(number, source))?;
        self.covers = page..last;
        self.open = Some((number, file));
        Ok(())
    }
}
