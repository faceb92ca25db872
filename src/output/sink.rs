//! What takes finished records.

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Xid};

use crate::pg::internals::connection::XLOG_DATA_HEADER;

/// Each record is written behind this much room, so that a header can be added without a copy.
pub const HEADROOM: usize = XLOG_DATA_HEADER;

/// Where a record stands in the WAL.
#[derive(Clone, Copy)]
pub struct Address {
    /// What a replication client is told.
    pub streamed: Lsn,
    /// The `lsn` and `xid` columns of an SQL function.
    pub lsn: Lsn,
    pub xid: Xid,
}

pub trait Sink {
    /// `record` starts with [`HEADROOM`] bytes that the sink may write over.
    fn take(&mut self, address: Address, record: &mut [u8]) -> Result<()>;

    /// Whether JSON is to arrive in UTF-8. Text for an SQL function stays in the database's encoding.
    fn takes_utf8(&self) -> bool;
}
