//! Whether some transactions' DDL has destroyed anything. If not, an undo leaves their DDL alone.

use rustc_hash::FxHashSet;

use super::objects::is_own_row;
use super::reversal::{Entry, Reversal};
use crate::pg::system_catalog::{Address, Row};

/// The first thing that the transactions destroyed, and the worst.
pub struct Loss {
    /// Such as `dropped table "t"`.
    pub what: String,
    /// Whether rows or values have gone with it.
    pub has_data: bool,
}

/// `converted` is a table whose values they have changed by a rewrite.
pub fn find(reversal: &Reversal, converted: Option<Address>) -> Option<Loss> {
    let objects = reversal.objects;
    // The row before the first of the transactions' writes, and after the last.
    let net = |entry: &Entry<'_>| {
        let first = entry.chain.iter().position(|it| reversal.is_subject(it))?;
        let last = entry.chain.iter().rposition(|it| reversal.is_subject(it))?;
        (is_own_row(entry.last) && reversal.is_undone(entry)).then_some((first, last))
    };
    let (mut dropped, mut new_names) = (vec![], FxHashSet::default());
    for entry in &reversal.entries {
        match net(entry).map(|(first, last)| (&entry.chain[first].old, &entry.chain[last].new)) {
            Some((None, Some(new))) => new_names.extend(names(new)),
            Some((Some(old), None)) if !old.is_in("pg_attribute") => {
                dropped.push((entry.address, old))
            }
            Some((Some(old), Some(new)))
                if new.flag("attisdropped") && !old.flag("attisdropped") =>
            {
                dropped.push((entry.address, old));
            }
            _ => {}
        }
    }
    // ALTER TABLE drops these and makes them again, as it does a TOAST table and a foreign key's triggers.
    let is_remade = |row: &Row| {
        let is_part = b"iI".contains(&row.letter("relkind"))
            || ["pg_constraint", "pg_attrdef", "pg_statistic_ext"].iter().any(|it| row.is_in(it));
        is_part && names(row).any(|name| new_names.contains(&name))
    };
    dropped.retain(|&(object, row)| {
        let is_not_null = row.letter("contype") == b'n';
        !(is_remade(row)
            || is_not_null
            || row.flag("tgisinternal")
            || objects.toast(object).is_some())
    });
    let has_data = |object: Address, row: &Row| {
        (row.is_in("pg_class") || row.is_in("pg_attribute"))
            && b"rpc".contains(&objects.kind(object.oid))
    };
    let worst = dropped
        .iter()
        .min_by_key(|&&(object, row)| (!has_data(object, row), objects.whole(object) != object));
    match (worst, converted) {
        (Some(&(object, row)), _) if has_data(object, row) || converted.is_none() => Some(Loss {
            what: format!("dropped {}", objects.describe(object)),
            has_data: has_data(object, row),
        }),
        (_, table) => table.map(|it| Loss {
            what: format!("converted a column of {}", objects.describe(it)),
            has_data: true,
        }),
    }
}

/// The row's value in each unique index but the primary key.
pub fn names(row: &Row) -> impl Iterator<Item = (u32, usize, Vec<u8>)> {
    row.of
        .unique
        .iter()
        .enumerate()
        .map(|(nth, positions)| (row.of.oid, nth, row.project(positions)))
}
