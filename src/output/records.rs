//! The record that a format is writing, and its way to a sink.

use walgate_core::buffer::Buffer;
use walgate_core::error::{Culprit, Error, Result};
use walgate_core::model::{Lsn, Xid};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::sink::{Address, HEADROOM, Sink};
use super::spool::Spool;
use crate::pg::backend::encoding;
use crate::pg::catalog::conversion::Utf8Conversion;

/// What lasts from one event to the next: an unfinished record, and those in the spool.
pub struct Records {
    record: Buffer,
    streamed_lsn: Lsn,
    given_lsn: Option<Lsn>,
    /// `Some` for a JSON format.
    conversion: Option<Utf8Conversion>,
    /// How much of the record is UTF-8 already; `None` if all of it always is.
    converted: Option<usize>,
    spool: Spool,
}

/// Where a format writes the records of one event.
pub struct Output<'a> {
    records: &'a mut Records,
    sink: &'a mut dyn Sink,
    position: (Lsn, Xid),
    is_spooling: bool,
}

impl Records {
    pub fn new(conversion: Option<Utf8Conversion>, spool: Spool) -> Self {
        Self {
            record: Buffer::default(),
            streamed_lsn: Lsn::default(),
            given_lsn: None,
            converted: (conversion.is_some() && !encoding::is_utf8()).then_some(0),
            conversion,
            spool,
        }
    }

    /// `position` is the event's. With `is_spooling`, its records wait in the spool.
    #[inline]
    pub fn output<'a>(
        &'a mut self,
        sink: &'a mut dyn Sink,
        position: (Lsn, Xid),
        is_spooling: bool,
    ) -> Output<'a> {
        Output { records: self, sink, position, is_spooling }
    }

    /// Sends the spooled records, each at its own position. An unfinished record stays as it is.
    pub fn send_spooled(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.spool.drain(|record| sink.take(load_address(record), record))
    }

    pub fn discard_spooled(&mut self) {
        self.spool.clear();
    }

    /// Whether a JSON format can send these bytes as a string.
    pub fn is_text(&self, bytes: &[u8]) -> bool {
        self.conversion.as_ref().is_some_and(|conversion| conversion.is_text(bytes))
    }
}

impl Output<'_> {
    /// Starts a record at the event's position.
    #[inline]
    pub fn start(&mut self) -> &mut Buffer {
        self.restart(self.position.0, None)
    }

    /// Starts a record that has another behind it at the same position. A replication client is
    /// told no position for it, so that it cannot acknowledge the rest unseen.
    #[inline]
    pub fn start_partial(&mut self) -> &mut Buffer {
        self.restart(Lsn::default(), None)
    }

    /// Starts a record at `lsn`, for a BEGIN that is written when the first change arrives.
    #[inline]
    pub fn start_at(&mut self, lsn: Lsn) -> &mut Buffer {
        self.restart(lsn, Some(lsn))
    }

    /// The record that an earlier event started. In an SQL function's result it will have the
    /// position of the event that sends it.
    #[inline]
    pub fn buffer(&mut self) -> &mut Buffer {
        self.records.given_lsn = None;
        &mut self.records.record
    }

    #[inline]
    fn restart(&mut self, streamed_lsn: Lsn, given_lsn: Option<Lsn>) -> &mut Buffer {
        let records = &mut *self.records;
        records.streamed_lsn = streamed_lsn;
        records.given_lsn = given_lsn;
        records.converted = records.converted.and(Some(HEADROOM));
        records.record.clear();
        records.record.extend(&[0; HEADROOM]);
        &mut records.record
    }

    pub fn is_text(&self, bytes: &[u8]) -> bool {
        self.records.is_text(bytes)
    }

    /// Fails if what has been written so far could not be sent.
    #[inline]
    pub fn check(&mut self) -> Result<()> {
        if self.records.converted.is_some() && self.sink.takes_utf8() {
            self.convert()?;
        }
        if self.records.record.overflowed() {
            return Err(Error::RecordTooLarge(Culprit::default()));
        }
        Ok(())
    }

    #[inline(never)]
    fn convert(&mut self) -> Result<()> {
        if let Records {
            record, conversion: Some(conversion), converted: Some(converted), ..
        } = self.records
        {
            if !conversion.convert_in_place(record, *converted) {
                return Err(Error::NotUtf8(Culprit::default()));
            }
            *converted = record.len();
        }
        Ok(())
    }

    #[inline]
    pub fn send(&mut self) -> Result<()> {
        self.check()?;
        let Records { record, streamed_lsn, given_lsn, spool, .. } = &mut *self.records;
        let (lsn, xid) = self.position;
        let address = Address { streamed: *streamed_lsn, lsn: given_lsn.unwrap_or(lsn), xid };
        if self.is_spooling {
            store_address(address, record.as_mut_slice());
            spool.push(record.as_slice())?;
        } else {
            self.sink.take(address, record.as_mut_slice())?;
        }
        record.clear();
        record.shrink();
        Ok(())
    }
}

/// An [`Address`] as a spooled record has it, at the start of its headroom.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct SpooledAddress {
    streamed: u64,
    lsn: u64,
    xid: Xid,
}

const _: () = assert!(size_of::<SpooledAddress>() <= HEADROOM);

fn store_address(address: Address, record: &mut [u8]) {
    let spooled =
        SpooledAddress { streamed: address.streamed.0, lsn: address.lsn.0, xid: address.xid };
    record[..size_of::<SpooledAddress>()].copy_from_slice(spooled.as_bytes());
}

fn load_address(record: &[u8]) -> Address {
    let (spooled, _) =
        SpooledAddress::read_from_prefix(record).expect("a record starts with its headroom");
    Address { streamed: Lsn(spooled.streamed), lsn: Lsn(spooled.lsn), xid: spooled.xid }
}
