//! The mark that a slot has had a consumer. A declared `keep` lets no changes of such a slot go.
//!
//! The mark is the file's existence, so no damage to its content can undo it. The content only says that
//! the file has been synced, which spares later readers a sync of their own.

use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;

use super::directory::SlotDirectory;
use super::envelope;
use crate::error::Result;

const FILE: &str = "walgate.consumed";
/// Version 0.2.0 wrote `true` and did not sync it, so that file counts as a mark and is synced once.
const SYNCED: &str = "synced";

/// False only if the slot is known to have no mark.
pub fn is_marked(directory: &SlotDirectory) -> bool {
    !matches!(directory.read(FILE), Ok(None))
}

/// Returns once the mark is on disk. A reader must call this before it sends or confirms anything.
pub fn mark(directory: &SlotDirectory) -> Result<()> {
    let synced = envelope::seal(&SYNCED);
    if directory.read(FILE).is_ok_and(|content| content.as_ref() == Some(&synced)) {
        return Ok(());
    }
    directory.require_not_dropped()?;
    let created = directory.open_file(FILE, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC);
    // A file that appeared while the server was emptying the directory would keep that there.
    directory.require_not_dropped().inspect_err(|_| directory.remove(FILE))?;
    let file = created
        .and_then(|file| directory.sync_with(&file).map(|()| file))
        .map_err(|source| directory.error("write", FILE, source))?;
    // If this fails or is lost in a crash, the next reader only syncs again.
    file.write_all_at(&synced, 0).ok();
    Ok(())
}
