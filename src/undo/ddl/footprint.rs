//! What an undo of DDL relies on. Each thing comes with the commit since which it must not have changed.

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, TableName};

use super::objects::{self, column, is_own_row, references, relation};
use super::reversal::{Entry, Reversal, changed_columns};
use crate::pg::catalog::{Catalog, oids};
use crate::pg::system_catalog::{Address, Row, SystemCatalogs};
use crate::pg::xlog::object_rows::NAMESPACES;

/// The columns of `pg_attribute` that expressions, indexes and stored values are made for.
pub const TYPE_COLUMNS: [&str; 4] = ["atttypid", "atttypmod", "attcollation", "attisdropped"];

#[derive(Default)]
pub struct Since(FxHashMap<Address, Lsn>);

impl Since {
    /// Returns whether that is earlier than was known.
    fn add(&mut self, object: Address, lsn: Lsn) -> bool {
        let known = self.0.entry(object).or_insert(Lsn(u64::MAX));
        std::mem::replace(known, lsn.min(*known)) > lsn
    }

    /// Whether a change to the object that commits at `lsn` is too late.
    pub fn covers(&self, object: Address, lsn: Lsn) -> bool {
        self.0.get(&object).is_some_and(|&since| since < lsn)
    }

    pub fn objects(&self) -> impl Iterator<Item = Address> {
        self.0.keys().copied()
    }
}

#[derive(Default)]
pub struct Footprint {
    /// The objects and columns that the undo removes.
    pub gone: FxHashSet<Address>,
    /// The columns that get another type, or lose `NOT NULL`.
    pub retyped: Since,
    /// What the restored and altered rows refer to.
    pub needed: Since,
    /// The columns of restored keys and identities.
    pub not_null: Since,
    /// The objects of which a part changes, other than a link to a parent or a child.
    pub altered: Since,
    /// The tables that gain or lose a parent or a child, and so must still have the same columns and constraints.
    pub linked: Since,
    /// The tables that return to an older file.
    pub returning: Since,
    /// The types, and the relations behind them, of which restored columns have values.
    pub stored: Since,
}

impl Footprint {
    pub fn of(catalog: Catalog, catalogs: &SystemCatalogs, reversal: &Reversal) -> Result<Self> {
        let mut footprint = Self::default();
        let lookup = Lookup { catalog, catalogs, reversal };
        for entry in reversal.changed() {
            let Some(since) = reversal.subject_writes(entry).next().map(|it| it.commit.lsn) else {
                continue;
            };
            footprint.add_owner(reversal, entry, since);
            if is_own_row(entry.last)
                && entry.target.as_ref().is_none_or(|it| it.flag("attisdropped"))
            {
                footprint.gone.insert(entry.address);
            }
            let Some(target) = &entry.target else { continue };
            let referenced = references(target);
            referenced.iter().for_each(|&it| _ = footprint.needed.add(it, since));
            if target.flag("indisprimary")
                || target.flag("indisreplident")
                || target.letter("contype") == b'n'
            {
                referenced.iter().for_each(|&it| _ = footprint.not_null.add(it, since));
            }
            if target.is_in("pg_attribute") {
                if target.flag("attidentity") {
                    footprint.not_null.add(entry.address, since);
                }
                let is_retyped =
                    changed_columns(entry.last, target).any(|it| TYPE_COLUMNS.contains(&it));
                if is_retyped || (entry.last.flag("attnotnull") && !target.flag("attnotnull")) {
                    footprint.retyped.add(entry.address, since);
                }
                if (is_retyped || !entry.exists)
                    && b"rmc".contains(&reversal.objects.kind(entry.address.oid))
                {
                    footprint.add_stored(&lookup, target.number("atttypid"), since)?;
                }
            }
            let typed = lookup.row(objects::ty(target.number("reloftype")))?;
            typed
                .into_iter()
                .for_each(|it| _ = footprint.linked.add(relation(it.number("typrelid")), since));
        }
        Ok(footprint)
    }

    fn add_owner(&mut self, reversal: &Reversal, entry: &Entry, since: Lsn) {
        let (row, whole) = (entry.last, reversal.objects.whole(entry.address));
        if row.is_in("pg_inherits") {
            self.linked.add(reversal.objects.whole(relation(row.number("inhparent"))), since);
            self.linked.add(whole, since);
        } else if row.is_in("pg_partitioned_table") {
            self.linked.add(whole, since);
        } else {
            self.altered.add(whole, since);
        }
        if row.is_in("pg_class") && reversal.returns.contains_key(&entry.address.oid) {
            self.returning.add(whole, since);
            // A later view or default can have a constant of the table's row type, in the newer layout.
            if row.flag("reltype") {
                self.retyped.add(objects::ty(row.number("reltype")), since);
            }
        }
    }

    fn add_stored(&mut self, lookup: &Lookup, ty: Oid, since: Lsn) -> Result<()> {
        let mut open = vec![ty];
        while let Some(ty) = open.pop() {
            if ty < oids::FirstNormalObjectId || !self.stored.add(objects::ty(ty), since) {
                continue;
            }
            let Some(row) = lookup.row(objects::ty(ty))? else { continue };
            open.extend(["typelem", "typbasetype"].map(|it| row.number(it)));
            if b"rm".contains(&row.letter("typtype")) {
                let ranges =
                    lookup.catalog.rows_by_numbers(lookup.catalogs.named("pg_range")?, &[])?;
                let is_it =
                    |it: &Row| [it.number("rngtypid"), it.number("rngmultitypid")].contains(&ty);
                open.extend(
                    ranges.iter().filter(|it| is_it(&it.1)).map(|it| it.1.number("rngsubtype")),
                );
                let past = lookup.reversal.entries.iter().filter(|it| is_it(it.last));
                open.extend(past.map(|it| it.last.number("rngsubtype")));
            }
            let Some(class) = lookup.row(relation(row.number("typrelid")))? else { continue };
            self.stored.add(relation(class.number("oid")), since);
            for number in 1..=class.number("relnatts") {
                open.extend(
                    lookup
                        .row(column(class.number("oid"), number))?
                        .map(|it| it.number("atttypid")),
                );
            }
        }
        Ok(())
    }
}

/// Finds an object's or a column's own row as it will be after the undo.
pub struct Lookup<'l, 'r, 'w> {
    pub catalog: Catalog<'l>,
    pub catalogs: &'l SystemCatalogs,
    pub reversal: &'l Reversal<'r, 'w>,
}

impl Lookup<'_, '_, '_> {
    pub fn row(&self, object: Address) -> Result<Option<Row>> {
        if object.oid == 0 {
            return Ok(None);
        } else if let Some(entry) = self.reversal.entry(object) {
            return Ok(entry.target.as_deref().cloned());
        }
        self.reversal.objects.present(object)
    }

    /// As the undo leaves it or, if that removes it, as it was last.
    pub fn last_row(&self, object: Address) -> Result<Option<Row>> {
        Ok(self.row(object)?.or_else(|| self.reversal.objects.row(object).cloned()))
    }

    /// Of an object's own row. The schema is empty if it can have none.
    pub fn name(&self, own: &Row) -> Result<Option<TableName>> {
        let Some(name) = objects::name_of(own) else { return Ok(None) };
        let namespace =
            Address { class: NAMESPACES, oid: objects::namespace_of(own).unwrap_or(0), column: 0 };
        let schema = self.last_row(namespace)?.map(|it| it.name("nspname").into());
        Ok(Some(TableName { schema: schema.unwrap_or_default(), table: name.into() }))
    }
}
