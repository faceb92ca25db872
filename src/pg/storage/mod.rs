//! The files of relations: which ones a commit will remove and why, and keeping them from it.

pub mod drops;
pub mod files;
pub mod labels;
pub mod pins;
pub mod shared_pages;
pub mod statements;
