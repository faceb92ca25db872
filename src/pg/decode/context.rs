//! The server's decoding context: its slot, the WAL record that it stands on, and its writer.

use std::marker::PhantomData;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, OutputPluginOutputType};
use walgate_core::model::{Lsn, Xid};
use walgate_core::options::Setting;
use walgate_core::user_text;

use super::compat;
use crate::pg::backend::list;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::strings::{copied, name_bytes};
use crate::pg::catalog::Catalog;

pub type RawContext = *mut pg_sys::LogicalDecodingContext;

unsafe extern "C" {
    fn SnapBuildXactNeedsSkip(builder: *mut pg_sys::SnapBuild, lsn: pg_sys::XLogRecPtr) -> bool;
}

/// Valid for one callback, so no state that outlives the callback can keep one.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub(in crate::pg) raw: RawContext,
    _callback: PhantomData<&'a ()>,
}

impl Context<'_> {
    /// # Safety
    /// `raw` stays alive for the lifetime, during which the server decodes nothing else with it.
    #[inline]
    pub unsafe fn new(raw: RawContext) -> Self {
        Self { raw, _callback: PhantomData }
    }

    #[inline]
    pub(in crate::pg) fn fields(&self) -> &pg_sys::LogicalDecodingContext {
        // SAFETY: the context is alive, and the server does not run while a field is read.
        unsafe { &*self.raw }
    }

    fn slot(&self) -> &pg_sys::ReplicationSlotPersistentData {
        // SAFETY: this process has acquired the slot, so it alone changes these fields.
        unsafe { &(*self.fields().slot).data }
    }

    #[inline]
    pub(in crate::pg) fn reader(&self) -> &pg_sys::XLogReaderState {
        // SAFETY: the reader lives as long as the context.
        unsafe { &*self.fields().reader }
    }

    pub fn slot_name(self) -> String {
        user_text::from_bytes(name_bytes(&self.slot().name))
    }

    /// The name under which the slot loads this library.
    pub fn plugin_name(self) -> String {
        user_text::from_bytes(name_bytes(&self.slot().plugin))
    }

    #[inline]
    pub fn restart_lsn(self) -> Lsn {
        Lsn(self.slot().restart_lsn)
    }

    pub fn catalog_xmin(self) -> Xid {
        self.slot().catalog_xmin.into_inner()
    }

    pub fn confirmed_lsn(self) -> Lsn {
        Lsn(self.slot().confirmed_flush)
    }

    /// A PREPARE before this position was not decoded as one.
    pub fn two_phase_since(self) -> Lsn {
        Lsn(compat::two_phase_since(self.slot()))
    }

    /// Whether the slot is the copy that a peek reads in place of one that is in use.
    pub fn is_ephemeral_slot(self) -> bool {
        self.slot().persistency == pg_sys::ReplicationSlotPersistency::RS_EPHEMERAL
    }

    /// Whether this reader passes over a transaction that commits at `lsn`.
    pub fn starts_beyond(self, lsn: Lsn) -> bool {
        // SAFETY: the function compares `lsn` with a field of the context's snapshot builder.
        unsafe { SnapBuildXactNeedsSkip(self.fields().snapshot_builder, lsn.0) }
    }

    /// Only a walsender's stream reports progress.
    #[inline]
    pub fn is_replication_stream(self) -> bool {
        self.fields().update_progress.is_some()
    }

    /// Where the WAL record being decoded starts. A transaction's callbacks all run on its last one.
    #[inline]
    pub fn record_lsn(self) -> Lsn {
        Lsn(self.reader().ReadRecPtr)
    }

    #[inline]
    pub fn is_streaming_allowed(self) -> bool {
        self.fields().streaming
    }

    /// Only while no transaction is partly streamed.
    pub fn forbid_streaming(self) {
        // SAFETY: the server reads the flag anew whenever it could start to stream.
        unsafe { (*self.raw).streaming = false };
    }
}

/// For the startup callback.
impl Context<'_> {
    /// The options that the client gave.
    pub fn options(self) -> Vec<Setting> {
        // SAFETY: the list holds definitions, each with a name and with a string or nothing.
        unsafe {
            let text = |string| copied(string).map(|bytes| user_text::from_bytes(&bytes));
            let setting = |cell: &pg_sys::ListCell| {
                let option = cell.ptr_value.cast::<pg_sys::DefElem>();
                let has_value = !(*option).arg.is_null();
                let value = if has_value { text(pg_sys::defGetString(option)) } else { None };
                Setting { name: text((*option).defname).unwrap_or_default(), value }
            };
            list::cells(self.fields().output_plugin_options).iter().map(setting).collect()
        }
    }

    pub fn declare_output(self, is_binary: bool, receives_rewrites: bool) {
        // SAFETY: these fields are the plugin's to set.
        let options = unsafe { &mut (*self.raw).options };
        options.receive_rewrites = receives_rewrites;
        options.output_type = match is_binary {
            true => OutputPluginOutputType::OUTPUT_PLUGIN_BINARY_OUTPUT,
            false => OutputPluginOutputType::OUTPUT_PLUGIN_TEXTUAL_OUTPUT,
        };
    }

    /// Runs `f` with the catalog as it is now, before the first WAL record is decoded.
    pub fn with_present_catalog<R>(self, f: impl FnOnce(Catalog<'_>) -> R) -> R {
        let result = Catalog::open(f);
        // SAFETY: this has no preconditions. What `f` cached is too new for the changes to come.
        unsafe { pg_sys::InvalidateSystemCaches() };
        result
    }
}

/// The writer that the slot's reader supplied.
impl Context<'_> {
    /// The position and transaction that the server gives the current callback's output.
    #[inline]
    pub fn write_position(self) -> (Lsn, Xid) {
        (Lsn(self.fields().write_location), self.fields().write_xid.into_inner())
    }

    /// What `OutputPluginPrepareWrite` and `OutputPluginWrite` do, at a position of the caller's
    /// choice. Some writers leave a copy of the record behind, which goes with `memory`'s next reset.
    #[inline]
    pub fn write(self, lsn: Lsn, xid: Xid, record: &[u8], memory: &MemoryContext) {
        let pg_sys::LogicalDecodingContext { prepare_write, write, out, .. } = *self.fields();
        let (Some(prepare_write), Some(write)) = (prepare_write, write) else { return };
        unsafe extern "C-unwind" {
            fn appendBinaryStringInfo(out: pg_sys::StringInfo, bytes: *const u8, length: i32);
        }
        // The server refuses a gigabyte before it copies anything.
        let length = record.len().min(1 << 30) as i32;
        // SAFETY: the calls that any plugin makes, and the closure owns nothing.
        memory.run(|| unsafe {
            pg_guard_ffi_boundary(|| {
                prepare_write(self.raw, lsn.0, xid.into(), true);
                appendBinaryStringInfo(out, record.as_ptr(), length);
                write(self.raw, lsn.0, xid.into(), true);
            });
        });
    }

    /// `OutputPluginUpdateProgress`. At the end of a transaction it feeds the server's lag tracking,
    /// and `is_skipped` tells synchronous replication that nothing was sent.
    #[inline]
    pub fn update_progress(self, is_skipped: bool) {
        if self.is_replication_stream() {
            // SAFETY: the context is in a callback.
            unsafe { compat::update_progress(self.raw, is_skipped) };
        }
    }
}
