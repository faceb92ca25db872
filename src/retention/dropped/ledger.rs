//! The list of the kept files of all databases.

use std::collections::BTreeMap;

use walgate_core::error::Result;
use walgate_core::retention::dropped::Entry;

use crate::pg::catalog::Catalog;
use crate::pg::storage::labels;

/// An entry, and the rows that have it.
pub struct Stored {
    pub entry: Entry,
    rows: Vec<(String, String)>,
}

/// The entries that `is_wanted`, which sees only some of an entry's files. The oldest is first.
pub fn read(catalog: Catalog, is_wanted: impl Fn(&Entry) -> bool) -> Result<Vec<Stored>> {
    let mut all = BTreeMap::<_, Stored>::new();
    labels::each(catalog, |provider, label| {
        let Some(mut entry) = Entry::from_label(provider, label).filter(&is_wanted) else { return };
        let (key, files) = ((entry.lsn, entry.database, entry.xid), entry.files.split_off(0));
        let stored = all.entry(key).or_insert(Stored { entry, rows: vec![] });
        stored.entry.files.extend(files);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        stored.rows.push((text(provider), text(label)));
    })?;
    Ok(all.into_values().collect())
}

pub fn add(catalog: Catalog, entry: &Entry) -> Result<()> {
    labels::replace(catalog, &[], &entry.labels())
}

impl Stored {
    /// Writes the entry as it is now.
    pub fn save(self, catalog: Catalog) -> Result<()> {
        labels::replace(catalog, &self.rows, &self.entry.labels())
    }

    pub fn delete(self, catalog: Catalog) -> Result<()> {
        labels::replace(catalog, &self.rows, &[])
    }
}
