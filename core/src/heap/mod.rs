//! Rows as the server stores them, in pages and in WAL records. These layouts are fixed within a major
//! version, and are the same from 14 to 18. Every read is checked, so bad bytes cannot cause a crash.

pub mod record;
pub mod tuple;

/// The integer of `N` bytes at `at`, in the machine's order as the server writes it.
fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    field(bytes, at).map(u16::from_ne_bytes)
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    field(bytes, at).map(u32::from_ne_bytes)
}
