//! The headers of variable-length values, read in place and at any alignment.

use std::slice;

use pgrx::pg_sys;

use crate::pg::backend::memory::MemoryContext;

const LITTLE_ENDIAN: bool = cfg!(target_endian = "little");
/// The first byte of a TOAST pointer, whose second byte is its `vartag`.
pub(super) const EXTERNAL: u8 = if LITTLE_ENDIAN { 0x01 } else { 0x80 };
const SHORT_FLAG: u8 = EXTERNAL;
const COMPRESSED_FLAG: u8 = if LITTLE_ENDIAN { 0x02 } else { 0x40 };
pub(super) const HEADER_SIZE: usize = 4;

/// The size, header included, of a value with a one-byte header.
#[inline]
fn short_size(header: u8) -> usize {
    usize::from(if LITTLE_ENDIAN { header >> 1 } else { header & 0x7f })
}

/// The size, header included, of a value with a four-byte header.
#[inline]
fn long_size(header: [u8; HEADER_SIZE]) -> usize {
    let word = u32::from_ne_bytes(header);
    (if LITTLE_ENDIAN { word >> 2 } else { word & 0x3fff_ffff }) as usize
}

/// The stored size and the payload of the plain value that `bytes` starts with. `None` if it is
/// compressed, external or cut short.
#[inline]
pub fn split_plain(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let first = *bytes.first()?;
    let (header, size) = if first & SHORT_FLAG != 0 {
        (1, short_size(first))
    } else if first & COMPRESSED_FLAG == 0 {
        (HEADER_SIZE, long_size(*bytes.first_chunk()?))
    } else {
        return None;
    };
    Some((size, bytes.get(header..size)?))
}

/// Whether the value is a pointer into a TOAST table.
///
/// # Safety
/// `pointer` is a valid varlena.
#[inline]
pub(super) unsafe fn is_on_disk(pointer: *const u8) -> bool {
    // SAFETY: an external value has at least two bytes.
    unsafe {
        *pointer == EXTERNAL && *pointer.add(1) == pg_sys::vartag_external::VARTAG_ONDISK as u8
    }
}

/// The value behind an indirect pointer, which is how the reorder buffer hands over a TOASTed
/// value that it has put together; any other value is returned as it is.
///
/// # Safety
/// `pointer` is a valid varlena.
#[inline]
pub(super) unsafe fn resolve(pointer: *const u8) -> *const u8 {
    // SAFETY: an indirect pointer's two header bytes are followed by an unaligned address.
    unsafe {
        if *pointer == EXTERNAL && *pointer.add(1) == pg_sys::vartag_external::VARTAG_INDIRECT as u8
        {
            pointer.add(2).cast::<*const u8>().read_unaligned()
        } else {
            pointer
        }
    }
}

/// The payload, if it can be read where it is.
///
/// # Safety
/// `pointer` is a varlena that stays valid for `'a`.
#[inline]
pub(super) unsafe fn plain_payload<'a>(pointer: *const u8) -> Option<&'a [u8]> {
    // SAFETY: the header gives the value's size.
    unsafe {
        let first = *pointer;
        let (header, size) = if first == EXTERNAL {
            return None;
        } else if first & SHORT_FLAG != 0 {
            (1, short_size(first))
        } else if first & COMPRESSED_FLAG == 0 {
            (HEADER_SIZE, long_size(pointer.cast::<[u8; 4]>().read()))
        } else {
            return None;
        };
        Some(slice::from_raw_parts(pointer.add(header), size - header))
    }
}

/// The payload, decompressed into `memory` if need be.
///
/// # Safety
/// `pointer` is a varlena, not on disk, that stays valid while `memory` is borrowed.
#[inline]
pub(super) unsafe fn payload(pointer: *const u8, memory: &MemoryContext) -> &[u8] {
    // SAFETY: the caller's promise.
    unsafe { plain_payload(pointer).unwrap_or_else(|| decompressed(pointer, memory)) }
}

#[cold]
unsafe fn decompressed(pointer: *const u8, memory: &MemoryContext) -> &[u8] {
    // SAFETY: as for `payload`. The server returns a plain value.
    memory.run(|| unsafe {
        plain_payload(pg_sys::pg_detoast_datum(pointer.cast_mut().cast()).cast()).unwrap_or(&[])
    })
}
