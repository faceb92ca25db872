//! What a reader keeps in order to change its masks while it runs.

use rustc_hash::FxHashSet;
use walgate_core::model::Oid;
use walgate_core::options::{FormatName, Setting};
use walgate_core::store::directory::SlotDirectory;

pub struct Masking {
    pub directory: SlotDirectory,
    pub format: FormatName,
    /// The options that the row stage masks by.
    pub settings: Vec<Setting>,
    /// The tables of the current transaction whose later parents have been looked up.
    pub looked_ahead: FxHashSet<Oid>,
}

impl Masking {
    pub fn new(directory: SlotDirectory, format: FormatName, settings: Vec<Setting>) -> Self {
        Self { directory, format, settings, looked_ahead: FxHashSet::default() }
    }
}
