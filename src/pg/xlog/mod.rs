//! The server's WAL reader, and what it takes to find and write WAL. Only `crate::wal` reads with it.

pub mod catalog_rows;
pub mod cluster;
pub mod object_rows;
pub mod pages;
pub mod reader;
mod retyping;
pub mod table_pages;
