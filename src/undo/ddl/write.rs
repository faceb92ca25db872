//! Makes the catalog's rows what a [`Reversal`] says.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rustc_hash::FxHashSet;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, Tid};

use super::footprint::{Lookup, TYPE_COLUMNS};
use super::losses::names;
use super::objects::{address, relation};
use super::reversal::{Entry, FILE_COLUMNS, Reversal, changed_columns};
use crate::past::{CatalogWrites, STATISTICS};
use crate::pg::catalog::Catalog;
use crate::pg::system_catalog::{CatalogWriter, Row, SystemCatalog, relations};
use crate::pg::xlog::object_rows::CLASSES;

/// For each catalog: the column that names a relation, and the flag which says that this may have such rows.
const HINTS: [(&str, &str, &str); 4] = [
    ("pg_index", "indrelid", "relhasindex"),
    ("pg_rewrite", "ev_class", "relhasrules"),
    ("pg_trigger", "tgrelid", "relhastriggers"),
    ("pg_inherits", "inhparent", "relhassubclass"),
];

/// The caller has locked the objects, and has read the writes since.
pub fn write(catalog: Catalog, writes: &CatalogWrites, reversal: &Reversal) -> Result<()> {
    let changed = Vec::from_iter(reversal.changed());
    let wholes = changed.iter().map(|it| reversal.objects.whole(it.address));
    let mut relations =
        BTreeSet::from_iter(wholes.filter(|it| it.class == CLASSES).map(|it| it.oid));
    for entry in changed.iter().filter(|it| it.last.is_in("pg_class") && it.is_removed()) {
        relations::require_unused(catalog, entry.address.oid);
        relations::drop_statistics(catalog, entry.address.oid);
    }
    for &oid in relations.iter().filter(|&&it| catalog.class(it).is_some()) {
        relations::require_unused(catalog, oid);
    }
    free_exchanged_names(catalog, &changed)?;

    // Names are given up before they are taken.
    by_catalog(
        catalog,
        changed.iter().filter(|it| it.is_removed()).map(|it| (it.last, it)),
        |writer, entry| {
            let found = catalog.rows_like(entry.last)?;
            let rows = found.iter().take(entry.copies.unsigned_abs() as usize);
            rows.for_each(|(tid, _)| writer.delete(*tid));
            Ok(())
        },
    )?;
    let updates = changed.iter().filter(|it| it.exists && it.copies == 0);
    by_catalog(catalog, updates.map(|it| (it.last, it)), |writer, entry| {
        let (tid, row) = updated(catalog, reversal, entry)?;
        writer.update(tid, &row)
    })?;
    let (links, rows): (Vec<&Entry>, Vec<_>) =
        changed.iter().filter(|it| it.copies > 0).partition(|it| it.last.is_in("pg_inherits"));
    insert(catalog, &rows)?;
    catalog.next_command();
    insert_links(&Lookup { catalog, catalogs: &writes.catalogs, reversal }, &links)?;
    write_statistics(catalog, writes, reversal)?;

    let mut flagged = BTreeSet::new();
    for row in changed.iter().filter_map(|it| it.restored()) {
        flagged
            .extend(HINTS.iter().filter(|it| row.is_in(it.0)).map(|it| (row.number(it.1), it.2)));
    }
    for (oid, flag) in flagged {
        amend(catalog, writes.catalogs.named("pg_class")?, oid, |row| row.set_number(flag, 1))?;
    }
    relations.retain(|&oid| reversal.outlasts(relation(oid)));
    relations::invalidate(catalog, relations.into_iter());
    catalog.next_command();
    Ok(())
}

/// Edits the present row that has this oid. It is written only if that changes it.
pub fn amend(
    catalog: Catalog,
    of: &Rc<SystemCatalog>,
    oid: Oid,
    edit: impl FnOnce(&mut Row),
) -> Result<()> {
    let Some((tid, old)) = catalog.rows_by_numbers(of, &[oid])?.pop() else { return Ok(()) };
    let mut new = old.clone();
    edit(&mut new);
    if old.differences(&new).next().is_some() {
        CatalogWriter::with(catalog, of, |writer| writer.update(tid, &new))?;
        catalog.next_command();
    }
    Ok(())
}

/// Opens each catalog once, in the order of their oids.
fn by_catalog<'r, T>(
    catalog: Catalog,
    items: impl Iterator<Item = (&'r Row, T)>,
    mut write: impl FnMut(&mut CatalogWriter, T) -> Result<()>,
) -> Result<()> {
    let mut groups = BTreeMap::new();
    for (row, item) in items {
        // The history of a table takes its columns to follow its own row.
        let order = (row.of.oid != CLASSES, row.of.oid);
        groups.entry(order).or_insert_with(|| (&row.of, vec![])).1.push(item);
    }
    groups.into_values().try_for_each(|(of, items)| {
        CatalogWriter::with(catalog, of, |writer| {
            items.into_iter().try_for_each(|it| write(writer, it))
        })
    })
}

fn insert(catalog: Catalog, entries: &[&Entry]) -> Result<()> {
    let mut rows = Vec::from_iter(entries.iter().filter_map(|it| Some((it.restored()?, *it))));
    rows.sort_by_key(|(_, entry)| entry.address);
    by_catalog(catalog, rows.into_iter().map(|it| (it.0, it)), |writer, (row, entry)| {
        (0..entry.copies).try_for_each(|_| writer.insert(row))
    })
}

/// The present row has what `VACUUM` and `ANALYZE` have written over it in place, which stays.
fn updated(catalog: Catalog, reversal: &Reversal, entry: &Entry) -> Result<(Tid, Row)> {
    let is_as_read = |now: &Row| {
        changed_columns(now, entry.last).all(|it| it.ends_with("name") || it == "enumlabel")
    };
    let found = catalog.rows_like(entry.last)?.pop().filter(|(_, now)| is_as_read(now));
    let Some(((tid, mut row), target)) = found.zip(entry.target.as_deref()) else {
        let message =
            format!("{} has changed during the undo", reversal.objects.describe(entry.address));
        return Err(Error::refusal("40001", message, "Nothing was changed. Try again."));
    };
    let returns = entry.last.is_in("pg_class") && reversal.returns.contains_key(&entry.address.oid);
    let of_file = FILE_COLUMNS.iter().filter(|_| returns).filter_map(|it| target.of.position(it));
    let names =
        Vec::from_iter(changed_columns(&row, target).filter_map(|it| target.of.position(it)));
    entry
        .last
        .differences(target)
        .chain(of_file)
        .chain(names)
        .for_each(|it| row.copy_from(target, it));
    Ok((tid, row))
}

/// Two objects that have exchanged their names cannot both get theirs back first.
fn free_exchanged_names(catalog: Catalog, changed: &[&Entry]) -> Result<()> {
    let renamed = changed.iter().filter(|it| it.exists && it.copies == 0);
    let renamed = Vec::from_iter(
        renamed
            .filter_map(|it| Some((it.last, it.target.as_deref()?)))
            .filter(|(a, b)| !names(a).eq(names(b))),
    );
    let wanted = FxHashSet::from_iter(renamed.iter().flat_map(|(_, target)| names(target)));
    let holders = renamed.iter().filter(|(last, _)| names(last).any(|it| wanted.contains(&it)));
    by_catalog(
        catalog,
        holders.enumerate().map(|(nth, (last, _))| (*last, (nth, *last))),
        |writer, (nth, last)| {
            let Some((tid, mut row)) = catalog.rows_like(last)?.pop() else { return Ok(()) };
            row.set_name(&format!("walgate is renaming {nth}"));
            writer.update(tid, &row)
        },
    )?;
    catalog.next_command();
    Ok(())
}

/// A partition's bound may overlap one that its parent has gained since, and the server relies on no overlap.
fn insert_links(lookup: &Lookup, links: &[&Entry]) -> Result<()> {
    let Lookup { catalog, reversal, .. } = *lookup;
    let is_later =
        |entry: &&Entry| entry.chain.iter().any(|it| it.new.is_some() && !reversal.is_subject(it));
    let later = reversal.entries.iter().filter(|it| it.last.is_in("pg_inherits")).filter(is_later);
    let parents = FxHashSet::from_iter(later.map(|it| it.last.number("inhparent")));
    let (doubtful, others): (Vec<&Entry>, Vec<_>) =
        links.iter().partition(|it| parents.contains(&it.last.number("inhparent")));
    // The others were partitions together.
    let (doubtful, older): (Vec<_>, Vec<_>) = doubtful.into_iter().partition(is_later);
    insert(catalog, &others)?;
    catalog.next_command();
    for batch in [older].into_iter().chain(doubtful.into_iter().map(|it| vec![it])) {
        let parents = Vec::from_iter(batch.iter().map(|it| it.last.number("inhparent")));
        relations::invalidate(catalog, parents.iter().copied());
        catalog.next_command();
        for (entry, parent) in batch.iter().zip(parents) {
            lookup
                .row(entry.address)?
                .into_iter()
                .for_each(|it| relations::require_free_bound(catalog, parent, &it));
        }
        insert(catalog, &batch)?;
        catalog.next_command();
    }
    Ok(())
}

/// Statistics have values of their column's type, so they go and come with it.
fn write_statistics(catalog: Catalog, writes: &CatalogWrites, reversal: &Reversal) -> Result<()> {
    let [of_columns, extended] = STATISTICS.map(|it| writes.catalogs.named(it));
    let (of_columns, extended) = (of_columns?, extended?);
    let is_retyped = |entry: &Entry, target: &Row| {
        let versions = entry.chain.iter().flat_map(|it| [&it.old, &it.new]).flatten();
        let mut live = versions.filter(|it| !it.flag("attisdropped"));
        live.any(|it| changed_columns(it, target).any(|it| TYPE_COLUMNS.contains(&it)))
    };
    let mut stale = vec![];
    for entry in reversal.changed().filter(|it| it.exists) {
        let key = [entry.address.oid, entry.address.column as u32];
        match (entry.last.of.name.as_str(), &entry.target) {
            ("pg_class", None) => stale.extend(catalog.rows_by_numbers(of_columns, &key[..1])?),
            ("pg_statistic_ext", None) => {
                stale.extend(catalog.rows_by_numbers(extended, &key[..1])?)
            }
            ("pg_attribute", Some(it)) if is_retyped(entry, it) => {
                stale.extend(catalog.rows_by_numbers(of_columns, &key)?)
            }
            _ => {}
        }
    }
    by_catalog(catalog, stale.iter().map(|(tid, row)| (row, *tid)), |writer, tid| {
        writer.delete(tid);
        Ok(())
    })?;
    let comes_back = |row: &&Row| {
        let owner = reversal
            .entry(address(row))
            .filter(|it| it.is_changed() && (!it.exists || it.last.flag("attisdropped")));
        STATISTICS.iter().any(|it| row.is_in(it))
            && owner
                .is_some_and(|it| it.target.as_ref().is_some_and(|target| !is_retyped(it, target)))
    };
    let lost = writes.chains.iter().filter_map(|chain| chain.iter().find_map(|it| it.old.as_ref()));
    by_catalog(catalog, lost.filter(comes_back).map(|it| (it, it)), CatalogWriter::insert)?;
    catalog.next_command();
    Ok(())
}
