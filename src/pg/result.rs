//! Stores records in the result of the server's `pg_logical_slot_*_changes` functions.
//!
//! Their writer copies a record into a `text` value, and that into a row. Here the start of the row
//! is written in front of the record, so that the result's own copy is the only one.

use std::ffi::c_void;
use std::mem::{self, MaybeUninit};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, LogicalDecodingContext, TransactionId, XLogRecPtr};

use super::context::{Context, prepare_write};
use super::varlena;
use crate::model::{Lsn, Xid};

// Unguarded, so that an error under pgoutput leaves for the server's handler.
unsafe extern "C-unwind" {
    fn tuplestore_puttuple(rows: *mut pg_sys::Tuplestorestate, row: pg_sys::HeapTuple);
}

/// logicalfuncs.c's private `DecodingOutputState`.
#[repr(C)]
struct State {
    rows: *mut pg_sys::Tuplestorestate,
    _descriptor: pg_sys::TupleDesc,
    returns_bytea: bool,
    /// What `upto_nchanges` is compared with.
    count: i64,
}

/// A row of `(lsn, xid, data)`, up to the bytes of `data`.
#[repr(C)]
struct RowStart {
    header: pg_sys::HeapTupleHeaderData,
    lsn: u64,
    xid: Xid,
    data_header: [u8; varlena::HEADER_SIZE],
}

/// The room that a record needs in front of it.
pub(super) const ROOM: usize = size_of::<RowStart>();
const _: () = assert!(ROOM == mem::offset_of!(RowStart, data_header) + varlena::HEADER_SIZE);

/// Unused bytes in front of pgoutput's rows. It copies a long value between two buffers whose sizes
/// are powers of two, so their addresses tend to be a few bytes apart within a page. Some AMD
/// processors then copy eight times as slowly (glibc bug 30994).
const SKEW: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct FunctionResult(Context);

impl FunctionResult {
    /// Takes the place of the writer, for pgoutput too. The context is not a walsender's, so if its
    /// writer is the server's, it is that of these functions. `None` if it is an extension's.
    pub(super) fn attach(context: Context) -> Option<Self> {
        // SAFETY: the context is starting up, and has written nothing.
        let fields = unsafe { &mut *context.0 };
        if file_of(fields.write? as *const c_void)?
            != file_of(tuplestore_puttuple as *const c_void)?
        {
            return None;
        }
        fields.prepare_write = Some(prepare_write::<{ SKEW + ROOM }>);
        fields.write = Some(write);
        Some(Self(context))
    }

    #[inline]
    fn state(self) -> *mut State {
        // SAFETY: the context is alive. The function sets this once the plugin has started.
        unsafe { (*self.0.0).output_writer_private.cast() }
    }

    /// Whether this is one of the binary two. Not for the startup callback.
    pub(super) fn is_bytea(self) -> bool {
        // SAFETY: the state outlives the context.
        unsafe { (*self.state()).returns_bytea }
    }

    /// `row` is [`ROOM`] bytes and then the record, and is no longer than a `Buffer` can be.
    #[inline]
    pub(super) fn push(self, lsn: Lsn, xid: Xid, row: &mut [u8]) {
        assert!(row.len() >= ROOM);
        // SAFETY: `row` has the room, and the closure owns nothing.
        unsafe { pg_guard_ffi_boundary(|| self.store(lsn.0, xid, row.as_mut_ptr(), row.len())) };
    }

    /// # Safety
    /// `row` has `length` writable bytes: at least [`ROOM`], and less than a gigabyte.
    #[inline]
    unsafe fn store(self, lsn: u64, xid: Xid, row: *mut u8, length: usize) {
        let header = pg_sys::HeapTupleHeaderData {
            t_infomask2: 3,
            t_infomask: pg_sys::HEAP_HASVARWIDTH as u16,
            t_hoff: mem::offset_of!(RowStart, lsn) as u8,
            ..Default::default()
        };
        let data_header = varlena::long_header(length - ROOM);
        let mut tuple = pg_sys::HeapTupleData {
            t_len: length as u32,
            t_data: row.cast(),
            ..Default::default()
        };
        // SAFETY: the caller's promise. The server only copies the bytes, into aligned memory.
        unsafe {
            row.cast::<RowStart>().write_unaligned(RowStart { header, lsn, xid, data_header });
            // The header's padding, which would otherwise reach a temporary file as it was.
            row.add(mem::offset_of!(pg_sys::HeapTupleHeaderData, t_bits)).write(0);
            tuplestore_puttuple((*self.state()).rows, &mut tuple);
            (*self.state()).count += 1;
        }
    }
}

/// Where the program or library that has this function is loaded.
fn file_of(function: *const c_void) -> Option<*mut c_void> {
    let mut found = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and fills in its result unless it returns 0.
    unsafe {
        (libc::dladdr(function, found.as_mut_ptr()) != 0).then(|| found.assume_init().dli_fbase)
    }
}

unsafe extern "C-unwind" fn write(
    context: *mut LogicalDecodingContext,
    lsn: XLogRecPtr,
    xid: TransactionId,
    _: bool,
) {
    // SAFETY: the server calls this only after `prepare_write`, and its buffer is under a gigabyte.
    unsafe {
        let out = &*(*context).out;
        let result = FunctionResult(Context(context));
        result.store(lsn, xid.into_inner(), out.data.add(SKEW).cast(), out.len as usize - SKEW);
    }
}
