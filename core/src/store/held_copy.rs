//! The suspects at which a slot's reader last held, for the alerts and for a ruling on them.
//!
//! Their table may have been renamed or dropped since, so no present catalog has them.

use serde::{Deserialize, Serialize};

use super::directory::SlotDirectory;
use super::unflushed::HELD_COPY;
use crate::error::Result;
use crate::filter::copies::NamedCopy;
use crate::model::{Lsn, Timestamp, Xid};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldCopy {
    pub xid: Xid,
    pub lsn: Lsn,
    pub time: Timestamp,
    pub suspects: Vec<NamedCopy>,
}

impl HeldCopy {
    pub fn read(directory: &SlotDirectory) -> Option<Self> {
        HELD_COPY.read(directory)
    }

    pub fn write(&self, directory: &SlotDirectory) -> Result<()> {
        HELD_COPY.write(directory, self)
    }

    pub fn remove(directory: &SlotDirectory) {
        HELD_COPY.remove(directory);
    }
}
