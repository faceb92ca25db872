//! A reader's view of `walgate.slot_options`, which it follows through reloads.

use walgate_core::error::Result;
use walgate_core::options::Declared;
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::unflushed::{DECLARED_OPTIONS, ORIGINAL};

use crate::pg::backend::{report, worker};
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::declared;

pub struct DeclaredOptions {
    /// The slot's name or, for a copy, its original's.
    slot: String,
    /// The session's value when it was last read.
    seen: String,
    pub current: Declared,
}

impl DeclaredOptions {
    pub fn read(catalog: Catalog, directory: &SlotDirectory) -> Result<Self> {
        let slot =
            ORIGINAL.read::<Option<String>>(directory).unwrap_or_else(|| directory.slot().into());
        let text = declared::of_database(catalog, worker::this_database());
        let current = Declared::for_slot(&text, &slot, &ServerLiterals)?;
        Ok(Self { slot, seen: declared::of_session(), current })
    }

    /// Takes up the gate's options and the masks from a changed value, and returns whether there was one. The
    /// others stay as they were when the reader started.
    pub fn follow(&mut self) -> Result<bool> {
        let value = declared::of_session();
        if value == self.seen {
            return Ok(false);
        }
        let newer = Declared::for_slot(&value, &self.slot, &ServerLiterals)?;
        self.current.take_followed_from(newer);
        self.seen = value;
        Ok(true)
    }

    /// Tells other backends what this reader goes by. A failure must not stop its stream.
    pub fn publish(&self, directory: &SlotDirectory) {
        if let Err(error) = DECLARED_OPTIONS.write(directory, &(std::process::id(), &self.current))
        {
            report::warning(&error.to_string(), None);
        }
    }
}
