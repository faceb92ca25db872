//! The mark of a slot that was created before any promotion, and so can replace no slot of another server.

use super::directory::SlotDirectory;
use crate::error::Result;

const FILE: &str = "walgate.native";

pub fn is_marked(directory: &SlotDirectory) -> bool {
    matches!(directory.read(FILE), Ok(Some(_)))
}

/// It is not flushed. Losing it only makes a reader ask for the slot's options.
pub fn mark(directory: &SlotDirectory) -> Result<()> {
    directory.write(FILE, b"").map(drop)
}
