//! Turns a WAL record into the enum that the rest of walgate reads.

use std::mem::offset_of;
use std::slice;

use pgrx::pg_sys::{self, RmgrIds};
use walgate_core::model::{Lsn, Oid, Timestamp, Xid};
use walgate_core::note;
use walgate_core::wal::heap::HeapRecord;
use walgate_core::wal::mark;
use walgate_core::wal::record::{
    Checkpoint, Ending, Invalidation, Outcome, Record, RelFileLocator, RunningXacts,
};
use zerocopy::FromBytes;

use super::record::RawRecord;

const UNIX_TIME_OF_2000: i64 = 946_684_800;

// The bindings lack these. They are the same from 14 to 18.
const XLOG_NEXTOID: u32 = 0x30;
const HEAP_OPERATION: u32 = 0x70;
const XLOG_HEAP_TRUNCATE: u32 = 0x30;
const XLOG_HEAP2_NEW_CID: u32 = 0x70;
const XLOG_SMGR_CREATE: u32 = 0x10;
const XLOG_SMGR_TRUNCATE: u32 = 0x20;
const XLOG_DBASE_CREATE_FILE_COPY: u32 = 0x00;
#[cfg(not(feature = "pg14"))]
const XLOG_DBASE_CREATE_WAL_LOG: u32 = 0x10;

const _: () = assert!(size_of::<Invalidation>() == size_of::<pg_sys::SharedInvalidationMessage>());

impl<'a> RawRecord<'a> {
    #[inline]
    pub fn parse(self) -> Record<'a> {
        let heap = HeapRecord::parse(self.header.xl_rmid, self.header.xl_info, self.data, |id| {
            self.block(id)
        });
        heap.map(Record::Heap).or_else(|| self.parse_other()).unwrap_or(Record::Other)
    }

    fn parse_other(self) -> Option<Record<'a>> {
        let info = u32::from(self.header.xl_info) & !pg_sys::XLR_INFO_MASK;
        Some(match (u32::from(self.header.xl_rmid), info) {
            (RmgrIds::RM_XACT_ID, _) => Record::End(self.ending()?),
            (RmgrIds::RM_HEAP_ID, _) if info & HEAP_OPERATION == XLOG_HEAP_TRUNCATE => {
                // `xl_heap_truncate` has the database, a count, flags and the tables.
                let tables = <[Oid]>::ref_from_bytes(self.data.get(12..)?).ok()?;
                Record::Truncate { database: self.field(0)?, tables }
            }
            (RmgrIds::RM_HEAP2_ID, _) if info & HEAP_OPERATION == XLOG_HEAP2_NEW_CID => {
                Record::NewCommandId
            }
            (RmgrIds::RM_SMGR_ID, XLOG_SMGR_CREATE) => {
                // `xl_smgr_create` starts with the file.
                let file: RelFileLocator = self.field(0)?;
                Record::FileCreated { database: file.database, file: file.file() }
            }
            (RmgrIds::RM_SMGR_ID, XLOG_SMGR_TRUNCATE) if self.field::<u32>(0)? == 0 => {
                // `xl_smgr_truncate` has the new number of blocks, and the file.
                let file: RelFileLocator = self.field(4)?;
                Record::FileEmptied { database: file.database, file: file.file() }
            }
            (RmgrIds::RM_XLOG_ID, pg_sys::XLOG_CHECKPOINT_ONLINE) => self.checkpoint(false)?,
            (RmgrIds::RM_XLOG_ID, pg_sys::XLOG_CHECKPOINT_SHUTDOWN) => self.checkpoint(true)?,
            (RmgrIds::RM_XLOG_ID, XLOG_NEXTOID) => Record::NextOid(self.field(0)?),
            (RmgrIds::RM_XLOG_ID, pg_sys::XLOG_NOOP) => mark::record(self.data)?,
            (RmgrIds::RM_XLOG_ID, pg_sys::XLOG_PARAMETER_CHANGE) => {
                // In `xl_parameter_change`, five other settings come first.
                let level: u32 = self.field(5 * size_of::<i32>())?;
                Record::ParameterChange { is_minimal: level == pg_sys::WalLevel::WAL_LEVEL_MINIMAL }
            }
            (RmgrIds::RM_STANDBY_ID, pg_sys::XLOG_RUNNING_XACTS) => {
                Record::RunningXacts(RunningXacts {
                    oldest: self.field(offset_of!(pg_sys::xl_running_xacts, oldestRunningXid))?,
                    next_xid: self.field(offset_of!(pg_sys::xl_running_xacts, nextXid))?,
                })
            }
            (RmgrIds::RM_RELMAP_ID, _) => Record::RelationMap { database: self.field(0)? },
            (RmgrIds::RM_DBASE_ID, XLOG_DBASE_CREATE_FILE_COPY) => {
                let [database, _, source, from]: [Oid; 4] = self.field(0)?;
                match database == source {
                    true => Record::DatabaseMoved { database, from },
                    false => Record::DatabaseCreated { database },
                }
            }
            #[cfg(not(feature = "pg14"))]
            (RmgrIds::RM_DBASE_ID, XLOG_DBASE_CREATE_WAL_LOG) => {
                Record::DatabaseCreated { database: self.field(0)? }
            }
            (RmgrIds::RM_LOGICALMSG_ID, _) if self.field::<u8>(4)? != 0 => {
                // `xl_logical_message` has the database, whether it is transactional, and two sizes.
                let content =
                    self.data.get(24..)?.strip_prefix(note::PREFIX.to_bytes_with_nul())?;
                Record::Message { database: self.field(0)?, content }
            }
            _ => return None,
        })
    }

    fn field<T: FromBytes>(self, offset: usize) -> Option<T> {
        T::read_from_prefix(self.data.get(offset..)?).ok().map(|(value, _)| value)
    }

    fn checkpoint(self, is_shutdown: bool) -> Option<Record<'a>> {
        let seconds: i64 = self.field(offset_of!(pg_sys::CheckPoint, time))?;
        let has_images: u8 = self.field(offset_of!(pg_sys::CheckPoint, fullPageWrites))?;
        Some(Record::Checkpoint(Checkpoint {
            redo: Lsn(self.field(offset_of!(pg_sys::CheckPoint, redo))?),
            // The server rounds the time down to a second.
            time: Timestamp((seconds + 1 - UNIX_TIME_OF_2000) * 1_000_000),
            next_xid: self.field::<u64>(offset_of!(pg_sys::CheckPoint, nextXid))? as Xid,
            next_oid: self.field(offset_of!(pg_sys::CheckPoint, nextOid))?,
            has_full_page_writes: has_images != 0,
            is_shutdown,
        }))
    }

    fn ending(self) -> Option<Ending<'a>> {
        let info = self.header.xl_info;
        let data = self.data.as_ptr().cast_mut();
        let mut parsed = pg_sys::xl_xact_parsed_commit::default();
        // SAFETY: the record is of the kind that each function parses. They only read it, and leave
        // pointers into it, each with its count.
        unsafe {
            let outcome = match u32::from(info) & pg_sys::XLOG_XACT_OPMASK {
                pg_sys::XLOG_XACT_COMMIT | pg_sys::XLOG_XACT_COMMIT_PREPARED => {
                    pg_sys::ParseCommitRecord(info, data.cast(), &mut parsed);
                    Outcome::Commit
                }
                pg_sys::XLOG_XACT_PREPARE => {
                    pg_sys::ParsePrepareRecord(info, data.cast(), &mut parsed);
                    Outcome::Prepare
                }
                pg_sys::XLOG_XACT_ABORT | pg_sys::XLOG_XACT_ABORT_PREPARED => {
                    let mut abort = pg_sys::xl_xact_parsed_abort::default();
                    pg_sys::ParseAbortRecord(info, data.cast(), &mut abort);
                    parsed.xact_time = abort.xact_time;
                    parsed.twophase_xid = abort.twophase_xid;
                    parsed.subxacts = abort.subxacts;
                    parsed.nsubxacts = abort.nsubxacts;
                    Outcome::Abort
                }
                _ => return None,
            };
            let files = cfg_select! {
                any(feature = "pg14", feature = "pg15") => parsed.xnodes,
                _ => parsed.xlocators,
            };
            let prepared = parsed.twophase_xid.into_inner();
            Some(Ending {
                outcome,
                was_prepared: prepared != 0 && outcome != Outcome::Prepare,
                xid: if prepared == 0 { self.xid() } else { prepared },
                subtransactions: array(parsed.subxacts.cast(), parsed.nsubxacts),
                database: parsed.dbId.to_u32(),
                time: Timestamp(parsed.xact_time),
                invalidations: array(parsed.msgs.cast(), parsed.nmsgs),
                dropped_files: array(files.cast(), parsed.nrels),
            })
        }
    }
}

/// # Safety
/// Unless `count` is 0, `first` points to that many, which last for `'a`.
unsafe fn array<'a, T>(first: *const T, count: i32) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count > 0 { unsafe { slice::from_raw_parts(first, count as usize) } } else { &[] }
}
