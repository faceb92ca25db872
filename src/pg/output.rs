//! Where a format's records go: to the client, to an SQL function's result, or to the spool.

use super::context::Context;
use super::encoding;
use super::memory::OwnedContext;
use super::result::{self, FunctionResult};
use super::spool::Spool;
use super::wire::Wire;
use crate::buffer::Buffer;
use crate::error::{Culprit, Error, Result};
use crate::format::Traits;
use crate::model::{Lsn, Timestamp, Xid};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// A replication connection.
    Stream,
    /// One of the server's `pg_logical_slot_*_changes` functions, or another extension's like them.
    ServerFunction,
    /// One of walgate's functions, whose rows are text in the database's encoding.
    Text,
}

/// Each record is written behind room for the start of a result's row. The spool and the
/// replication protocol use that room for their own headers.
const HEADER: usize = result::ROOM;
const PROTOCOL_HEADER: usize = 25;

/// Where a record stands in the WAL.
#[derive(Clone, Copy, Default)]
struct Address {
    /// What a replication client is told. The server fixes it when a record is started.
    streamed: Lsn,
    /// The `lsn` and `xid` columns of an SQL function, fixed when it is sent.
    lsn: Lsn,
    xid: Xid,
}

pub struct Output {
    context: Context,
    sink: Sink,
    record: Buffer,
    streamed_lsn: Lsn,
    given_lsn: Option<Lsn>,
    /// How much of the record is UTF-8 already; `None` if no conversion is wanted.
    converted: Option<usize>,
    spool: Spool,
    is_spooling: bool,
}

enum Sink {
    Wire(Wire),
    Result(FunctionResult),
    OwnWriter,
    /// Another extension's, with memory for whatever it leaves behind.
    OtherWriter(OwnedContext),
}

impl Output {
    pub fn new(context: Context, route: Route, traits: &Traits, spool: Spool) -> Self {
        let sink = match route {
            Route::Stream => Sink::Wire(Wire::attach(context, traits.has_subscribers)),
            Route::ServerFunction => match FunctionResult::attach(context) {
                Some(result) => Sink::Result(result),
                None => Sink::OtherWriter(OwnedContext::new(c"walgate writer")),
            },
            Route::Text => Sink::OwnWriter,
        };
        Self {
            context,
            sink,
            record: Buffer::default(),
            streamed_lsn: Lsn::default(),
            given_lsn: None,
            converted: (traits.is_json && !encoding::is_utf8()).then_some(0),
            spool,
            is_spooling: false,
        }
    }

    /// Starts a record at the current callback's position. The buffer already holds a header.
    #[inline]
    pub fn start(&mut self) -> &mut Buffer {
        self.restart(self.context.write_position().0, None)
    }

    /// Starts a record that has another behind it at the same position. A replication client is
    /// told no position for it, so that it cannot acknowledge the rest unseen.
    #[inline]
    pub fn start_partial(&mut self) -> &mut Buffer {
        self.restart(Lsn::default(), None)
    }

    /// Starts a record at `lsn`, for an opening boundary that may be written late.
    #[inline]
    pub fn start_at(&mut self, lsn: Lsn) -> &mut Buffer {
        self.restart(lsn, Some(lsn))
    }

    /// The record that an earlier callback started. In an SQL function's result it will have the
    /// position of the callback that sends it.
    #[inline]
    pub fn buffer(&mut self) -> &mut Buffer {
        self.given_lsn = None;
        &mut self.record
    }

    #[inline]
    fn restart(&mut self, streamed_lsn: Lsn, given_lsn: Option<Lsn>) -> &mut Buffer {
        (self.streamed_lsn, self.given_lsn) = (streamed_lsn, given_lsn);
        self.converted = self.converted.and(Some(HEADER));
        self.record.clear();
        self.record.extend(&[0; HEADER]);
        &mut self.record
    }

    /// Fails if what has been written so far could not be sent.
    #[inline]
    pub fn check(&mut self) -> Result<()> {
        if self.converted.is_some() {
            self.convert()?;
        }
        if self.record.overflowed() {
            return Err(Error::RecordTooLarge(Culprit::default()));
        }
        Ok(())
    }

    #[inline(never)]
    fn convert(&mut self) -> Result<()> {
        if let Some(converted) = self.converted.as_mut().filter(|_| self.sink.takes_utf8()) {
            if !encoding::convert_to_utf8(&mut self.record, *converted) {
                return Err(Error::NotUtf8(Culprit::default()));
            }
            *converted = self.record.len();
        }
        Ok(())
    }

    pub fn send(&mut self) -> Result<()> {
        self.check()?;
        let (lsn, xid) = self.context.write_position();
        let address =
            Address { streamed: self.streamed_lsn, lsn: self.given_lsn.unwrap_or(lsn), xid };
        if self.is_spooling {
            address.store(self.record.as_mut_slice());
            self.spool.push(self.record.as_slice())?;
        } else {
            self.sink.deliver(self.context, address, self.record.as_mut_slice())?;
        }
        self.record.clear();
        self.record.shrink();
        Ok(())
    }

    /// Keeps the send time of the next records from being before `moment`, which has passed.
    #[inline]
    pub fn date_after(&mut self, moment: impl FnOnce() -> Timestamp) {
        if let Sink::Wire(wire) = &mut self.sink {
            wire.date_after(moment);
        }
    }

    /// Tells a replication client that is waiting for a transaction to get ready for one.
    #[inline]
    pub fn wake_client(&mut self) {
        if let Sink::Wire(wire) = &mut self.sink {
            wire.wake_client();
        }
    }

    /// Whether a record given to the context's writer would end up where `send` puts it.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        !matches!(self.sink, Sink::Wire(_)) && !self.is_spooling
    }

    /// Keeps the records from here on until they are sent or discarded together.
    pub fn start_spooling(&mut self) {
        self.spool.clear();
        self.is_spooling = true;
    }

    /// Sends the spooled records, each at its own position. An unfinished record stays as it is.
    pub fn send_spooled(&mut self) -> Result<()> {
        self.spool
            .drain(|record| self.sink.deliver(self.context, Address::load(record), record))?;
        self.is_spooling = false;
        Ok(())
    }

    pub fn discard_spooled(&mut self) {
        self.spool.clear();
        self.is_spooling = false;
    }
}

impl Sink {
    /// Text for an SQL function stays in the database's encoding.
    fn takes_utf8(&self) -> bool {
        match self {
            Self::Wire(_) => true,
            Self::Result(result) => result.is_bytea(),
            Self::OwnWriter | Self::OtherWriter(_) => false,
        }
    }

    #[inline]
    fn deliver(&mut self, context: Context, address: Address, record: &mut [u8]) -> Result<()> {
        match self {
            Self::Wire(wire) => {
                let record = &mut record[HEADER - PROTOCOL_HEADER..];
                record[0] = b'w';
                record[1..9].copy_from_slice(&address.streamed.0.to_be_bytes());
                record[9..17].copy_from_slice(&address.streamed.0.to_be_bytes());
                wire.send(address.lsn, address.xid, record)?;
            }
            Self::Result(result) => result.push(address.lsn, address.xid, record),
            Self::OwnWriter => context.write(address.lsn, address.xid, &mut record[HEADER..]),
            Self::OtherWriter(memory) => {
                memory.run(|| context.write_copy(address.lsn, address.xid, &record[HEADER..]));
                memory.reset();
            }
        }
        Ok(())
    }
}

impl Address {
    /// Writes the address over the record's header.
    fn store(self, record: &mut [u8]) {
        record[..8].copy_from_slice(&self.streamed.0.to_ne_bytes());
        record[8..16].copy_from_slice(&self.lsn.0.to_ne_bytes());
        record[16..20].copy_from_slice(&self.xid.to_ne_bytes());
    }

    fn load(record: &[u8]) -> Self {
        let (longs, words) = (record.as_chunks().0, record.as_chunks().0);
        let lsn = |index: usize| Lsn(u64::from_ne_bytes(longs[index]));
        Self { streamed: lsn(0), lsn: lsn(1), xid: u32::from_ne_bytes(words[4]) }
    }
}
