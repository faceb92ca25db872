//! The WAL as walgate reads it: its records, the rows in them, and the index that says where to look.
//!
//! These layouts are fixed within a major version, and are the same from 14 to 18. Every read is
//! checked, so bad bytes cannot cause a crash.

pub mod btree;
mod bytes;
pub mod framing;
pub mod heap;
pub mod index;
pub mod mark;
pub mod page;
pub mod ranges;
pub mod record;
pub mod restart;
pub mod stretch;
pub mod tuple;
