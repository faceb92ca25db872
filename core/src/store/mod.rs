//! What walgate keeps for a slot: files in the slot's own directory, which the server removes
//! with the slot. A table would not do, as callbacks see tables as of the decoded transaction.

pub mod backfill;
pub mod configured;
pub mod consumer;
pub mod creation;
pub mod directory;
mod envelope;
pub mod follower;
pub mod held_copy;
mod journal;
pub mod pins;
pub mod reader;
pub mod roster;
pub mod state;
pub mod status;
pub mod unflushed;
pub mod window;
pub mod withheld;

use self::directory::SlotDirectory;
use self::pins::PinJournal;
use self::window::StoredWindow;
use self::withheld::Withheld;
use crate::error::{Error, Result};
use crate::model::Lsn;
use crate::options::{Declared, OptionsInForce, Setting};

/// The options in force for the slot's consumer: the one that is reading it, or else the last one.
pub fn consumer_options(directory: &SlotDirectory, declared: &Declared) -> Result<OptionsInForce> {
    let stored = state::State::read(directory)?.options;
    let without_client = OptionsInForce::merge(&[], declared, &stored);
    // A slot with `keep` has no consumer, so the options of an earlier one no longer count.
    if without_client.has_keep() {
        return Ok(without_client);
    }
    let client: Vec<Setting> = unflushed::CLIENT_OPTIONS.read(directory);
    Ok(OptionsInForce::merge(&client, declared, &stored))
}

/// Gives a copy of a slot all that decides what a reader is sent. The copy does not outlive a
/// crash, so nothing is synced.
pub fn copy(from: &SlotDirectory, to: &SlotDirectory) -> Result<()> {
    // Read here first, so that damage is reported for the slot that has it.
    state::State::read(from)?;
    Withheld::open(from)?;
    PinJournal::open(from)?;
    StoredWindow::open(from, Lsn(0), true)?;
    for name in
        [state::FILE, withheld::FILE, pins::FILE, window::FILE, unflushed::BACKFILLS_SENT.name()]
    {
        from.read(name)?.map(|bytes| to.write(name, &bytes)).transpose()?;
    }
    unflushed::ORIGINAL.write(to, &Some(from.slot()))
}

pub enum JournalKind {
    Withheld,
    Pins,
    Window,
}

/// Empties each of the reader's journals that cannot be read, and returns which those were.
pub fn discard_damaged_journals(directory: &SlotDirectory) -> Result<Vec<JournalKind>> {
    let journals = [
        (JournalKind::Withheld, withheld::FILE, Withheld::open(directory).err()),
        (JournalKind::Pins, pins::FILE, PinJournal::open(directory).err()),
        (JournalKind::Window, window::FILE, StoredWindow::open(directory, Lsn(0), true).err()),
    ];
    let mut discarded = vec![];
    for (kind, name, error) in journals {
        if let Some(Error::DamagedState { .. }) = error {
            directory.replace(name, b"")?;
            discarded.push(kind);
        }
    }
    Ok(discarded)
}
