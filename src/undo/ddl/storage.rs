//! The files of the relations that an undo of DDL brings back, and of those that it removes.

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::{Oid, RelFileNode};

use super::objects::relation;
use super::reversal::{Entry, Reversal};
use crate::past::{CatalogWrite, Past, file_of};
use crate::pg::catalog::Catalog;
use crate::pg::storage::files;
use crate::pg::system_catalog::{Row, relations};
use crate::retention::dropped::{self, Kept, KeptFiles};

pub struct Storage<'a> {
    kept: KeptFiles<'a>,
    /// The kept files that relations get back.
    taken: Vec<RelFileNode>,
    dropped: Vec<RelFileNode>,
    /// The restored indexes that have no file, or one that their table has outgrown.
    pub stale_indexes: BTreeSet<Oid>,
}

/// Whether a table has stayed as it was when `write` removed one of its parts, since it was dropped too.
pub fn is_undisturbed(past: &Past, reversal: &Reversal, table: Oid, write: &CatalogWrite) -> bool {
    reversal.entry(relation(table)).is_some_and(|entry| {
        let has_new_file = |it: &CatalogWrite| {
            it.new.as_ref().is_some_and(|new| it.old.as_ref().map(file_of) != Some(file_of(new)))
        };
        !entry.exists
            && entry.last_write().commit == write.commit
            && !reversal.returns.contains_key(&table)
            && reversal.objects.is_logged(table)
            && !entry.chain.iter().any(|it| it.lsn > write.lsn && has_new_file(it))
            && file_of(entry.last).is_some_and(|file| past.last_change(file) < Some(write.lsn))
    })
}

/// The write by which the relation lost the file that it is to get back.
pub fn loss_of_file<'w>(reversal: &Reversal, entry: &Entry<'w>) -> Option<&'w CatalogWrite> {
    entry.target.as_ref().filter(|it| it.flag("relfilenode"))?;
    match reversal.returns.get(&entry.address.oid) {
        Some(&lsn) => entry.chain.iter().find(|it| it.lsn == lsn),
        None => (!entry.exists).then(|| entry.last_write()),
    }
}

impl<'a> Storage<'a> {
    /// Fails unless every file that is needed has been kept. Those then stay until the transaction ends.
    pub fn plan(past: &Past<'a>, reversal: &Reversal) -> Result<Self> {
        let (catalog, objects) = (past.period.catalog, reversal.objects);
        let classes = || reversal.changed().filter(|it| it.last.is_in("pg_class"));
        let droppers = BTreeSet::from_iter(
            classes().filter_map(|it| Some(loss_of_file(reversal, it)?.commit.xid)),
        );
        let kept = KeptFiles::of(catalog, droppers)?;
        let mut storage =
            Self { kept, taken: vec![], dropped: vec![], stale_indexes: BTreeSet::new() };
        let mut missing = vec![];
        for entry in classes() {
            let lost = loss_of_file(reversal, entry).zip(entry.target.as_deref().and_then(file_of));
            if entry.exists && (entry.is_removed() || lost.is_some()) {
                storage.dropped.extend(file_of(entry.last));
            }
            let Some((write, file)) = lost else { continue };
            let is_kept = storage.kept.get(file) == Some(Kept::File);
            let table = objects.whole(entry.address).oid;
            let is_index =
                entry.last.letter("relkind") == b'i' && objects.toast(entry.address).is_none();
            if is_index && !(is_kept && is_undisturbed(past, reversal, table, write)) {
                storage.stale_indexes.insert(entry.address.oid);
            } else if is_kept {
                storage.taken.push(file);
            } else {
                missing.push(entry.address);
            }
        }
        if let Some(&object) = missing.iter().min_by_key(|it| objects.kind(it.oid) != b'r') {
            let object = objects.whole(object);
            let verb =
                if reversal.returns.contains_key(&object.oid) { "rewrote" } else { "dropped" };
            let detail = "Its rows are not in the WAL. A file is kept only while walgate is in \
                          shared_preload_libraries, and within walgate.keep and walgate.keep_size.";
            let reason =
                format!("it {verb} {}, whose file has not been kept", objects.describe(object));
            return Err(past.refuse(reason, Some(detail.into())));
        }
        let has_rows = |entry: &&Entry| {
            entry.is_removed()
                && entry.last.letter("relkind") == b'r'
                && !is_empty(past, entry.last)
        };
        match classes().find(has_rows) {
            Some(entry) if !dropped::is_protected()? => Err(past.period.scope.refuse_with_hint(
                &format!(
                    "the rows of {} would be dropped for good",
                    objects.describe(entry.address)
                ),
                None,
                "Call walgate.preserve() first, or set walgate.keep.".into(),
            )),
            _ => Ok(storage),
        }
    }

    /// Passes the files between the ledger and the relations. A stale index gets an empty one.
    pub fn apply(&self, catalog: Catalog, reversal: &mut Reversal) -> Result<()> {
        self.kept.take(&self.taken)?;
        self.dropped.iter().for_each(|&file| dropped::drop_and_keep(catalog, file));
        let classes = reversal.entries.iter_mut().filter(|it| it.last.is_in("pg_class"));
        let stale = classes.filter(|it| self.stale_indexes.contains(&it.address.oid));
        for class in stale.filter_map(|it| it.target.as_mut()) {
            let file = relations::create_file(catalog, class);
            class.to_mut().set_number("relfilenode", file.number);
        }
        Ok(())
    }
}

pub fn is_empty(past: &Past, class: &Row) -> bool {
    file_of(class)
        .and_then(|file| files::size(past.period.database, file))
        .is_none_or(|it| it.pages == 0)
}
