//! Where a slot's reader stands at the gate, for other backends and for the next reader.
//!
//! Nothing that is sent depends on it, so a failure to write it never stops a stream, and a torn read
//! counts as no status.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::directory::SlotDirectory;
use super::envelope;
use crate::model::{Lsn, Timestamp, Xid};
use crate::policy::Reason;

const FILE: &str = "walgate.status";
/// Each record fills one sector, so that it overwrites the last in a single write.
const RECORD_SIZE: usize = 512;

/// Everything before `lsn` has passed the gate; nothing from `lsn` on has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// The reader. The status is current only while this process has the slot.
    pub pid: Option<u32>,
    pub lsn: Lsn,
    /// `None` for a message outside any transaction.
    pub transaction: Option<(Xid, Timestamp)>,
    /// `None` while the reader only counts rows or waits for the state's lock.
    pub reason: Option<Reason>,
    pub release_at: Option<Timestamp>,
}

impl Status {
    pub fn read(directory: &SlotDirectory) -> Option<Self> {
        envelope::open(&directory.read(FILE).ok()??).ok()?
    }
}

/// Whether the slot's reader is waiting for the lock on the stored state.
pub(super) fn is_reader_queued(directory: &SlotDirectory) -> bool {
    directory.open_file(FILE, OFlags::RDONLY).is_ok_and(|file| file.try_lock_shared().is_err())
}

pub struct StatusFile {
    directory: SlotDirectory,
    file: Option<File>,
    written: Option<Status>,
    /// Whether the last write failed, as on a full disk. The next call tries again.
    is_behind: bool,
    is_durable: bool,
    is_queued: bool,
}

impl StatusFile {
    pub fn open(directory: &SlotDirectory) -> Self {
        let written = Status::read(directory);
        let is_durable = written.is_some();
        Self {
            directory: directory.clone(),
            file: None,
            written,
            is_behind: false,
            is_durable,
            is_queued: false,
        }
    }

    pub fn get(&self) -> Option<Status> {
        self.written
    }

    pub fn set(&mut self, status: Option<Status>) {
        if status == self.written && !self.is_behind {
            return;
        }
        if self.file.is_none() {
            self.file = self.directory.open_file(FILE, OFlags::WRONLY | OFlags::CREATE).ok();
        }
        let mut record = envelope::seal(&status);
        record.resize(RECORD_SIZE, b' ');
        self.is_behind =
            self.file.as_ref().is_none_or(|file| file.write_all_at(&record, 0).is_err());
        self.written = status;
        // The earlier status is on disk, and a crash would bring it back unless this one is too.
        if std::mem::take(&mut self.is_durable) {
            self.sync();
        }
    }

    /// Shows writers, by a lock on this file, that the reader is waiting for its turn.
    pub fn set_queued(&mut self, is_queued: bool) {
        if let Some(file) = self.file.as_ref().filter(|_| is_queued != self.is_queued) {
            self.is_queued =
                if is_queued { file.try_lock().is_ok() } else { file.unlock().is_err() };
        }
    }

    /// Makes the status survive a crash. Worth its cost only for a long hold.
    pub fn make_durable(&mut self) {
        if !std::mem::replace(&mut self.is_durable, true) {
            self.sync();
        }
    }

    fn sync(&self) {
        self.file.as_ref().map(File::sync_data);
    }
}
