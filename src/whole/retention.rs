//! Makes a slot that needs old rows retain the WAL from the last redo point. It is moved back there once, and
//! its readers then hold it back.

use walgate_core::error::{Error, Result};
use walgate_core::model::Lsn;
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::unflushed::OLD_ROWS_UNTIL;
use walgate_core::wal::record::Record;

use super::old_rows::unless_removed;
use crate::pg::decode::context::Context;
use crate::pg::internals::required::restart::{self, Anchor};
use crate::pg::slot::{HeldSlot, Slot, wal};
use crate::wal::Reader;

/// Notes whether changes from now on can need old rows, and returns up to where they can. An earlier need
/// lasts for the changes that have been written by now.
pub fn note_need(directory: &SlotDirectory, is_foreseen: bool) -> Result<Lsn> {
    let noted: Lsn = OLD_ROWS_UNTIL.read(directory);
    let until = if is_foreseen { Lsn(u64::MAX) } else { noted.min(wal::end()) };
    if until != noted {
        OLD_ROWS_UNTIL.write(directory, &until)?;
    }
    Ok(until)
}

/// For the slot that this process has, before any of it is decoded.
pub fn reach_back(restart_lsn: Lsn) -> Result<()> {
    target(restart_lsn)?.map_or(Ok(()), restart::move_back)
}

/// A slot that is in use is left to its next reader.
pub fn reach_back_if_free(slot: &Slot) -> Result<()> {
    const IN_USE: &str = "55006";
    let is_usable =
        slot.is_logical() && slot.require_this_database().is_ok() && slot.require_valid().is_ok();
    if !is_usable {
        return Ok(());
    }
    note_need(slot.directory(), true)?;
    if slot.active_pid().is_some() {
        return Ok(());
    }
    let Some(target) = target(slot.restart_lsn())? else { return Ok(()) };
    match HeldSlot::with_slot(slot, |_| restart::move_back(target)) {
        Err(error) if error.sqlstate() == IN_USE => Ok(()),
        result => result,
    }
}

/// As [`Anchor::cast`].
pub fn hold_back(context: Context) -> Anchor {
    Anchor::cast(context, oldest_affordable)
}

/// The server would invalidate a slot that is further behind than `max_slot_wal_keep_size`. Old rows may
/// take half of that.
fn oldest_affordable() -> Lsn {
    Lsn(wal::max_slot_keep_size().map_or(0, |size| wal::end().0.saturating_sub(size / 2)))
}

pub fn require_page_images() -> Result<()> {
    if wal::lacks_page_images() {
        let message = "option \"whole-rows\" cannot find old rows while full_page_writes is off";
        let hint = "Set full_page_writes to on, or give the tables REPLICA IDENTITY FULL.";
        return Err(Error::refusal("55000", message.into(), hint));
    }
    Ok(())
}

fn target(restart_lsn: Lsn) -> Result<Option<Lsn>> {
    let redo = wal::last_redo();
    if !(oldest_affordable()..restart_lsn).contains(&redo) {
        return Ok(None);
    }
    // A reader would fail at a record which says that `wal_level` was lower.
    let after_last_change = || {
        let (mut reader, mut target) = (Reader::new(redo)?, redo);
        let mut follows_change = false;
        while let Some(wal) = reader.read()?.filter(|wal| wal.lsn <= restart_lsn) {
            if std::mem::replace(
                &mut follows_change,
                matches!(wal.record, Record::ParameterChange { .. }),
            ) {
                target = wal.lsn;
            }
        }
        Ok(Some(target).filter(|&target| target < restart_lsn && !follows_change))
    };
    Ok(unless_removed(after_last_change())?.flatten())
}
