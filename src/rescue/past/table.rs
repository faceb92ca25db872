//! One table through the migrations that the pending WAL has.
//!
//! The server never changes a stored row in place, and a dropped column keeps its layout. So today's
//! columns can read a row from any earlier time, unless a rewrite has converted one of them.

use walgate_core::heap::record::FileId;
use walgate_core::heap::tuple::Layout;
use walgate_core::model::{Lsn, Oid, Xid};

use crate::pg::catalog::Catalog;
use crate::pg::catalog::definition::{Attribute, Definition, column_writes, was_converted};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alteration {
    Dropped,
    Truncated,
    /// A rewrite may have changed the values of a column.
    Converted,
    /// A rewrite has given each row a value for a new column.
    Filled,
    ColumnDropped,
    /// It became a partition, or stopped being one.
    Reparented,
    /// It joined or left the descendants of the scope's table, with its rows.
    Moved,
    /// It became logged or unlogged.
    Persistence,
}

/// What a column has in a row that is older than the column.
pub enum Fill {
    Null,
    /// As a tuple would store it.
    Value(Vec<u8>),
    /// Each row got a value of its own.
    Unknown,
}

pub struct File {
    pub id: FileId,
    /// Its first committed change. Earlier inserts are those of the rewrite that made the file.
    pub first_change: Option<Lsn>,
}

pub struct TableHistory {
    pub oid: Oid,
    /// The latest that is known.
    pub definition: Definition,
    pub layouts: Vec<Layout>,
    /// In the order in which the table had them.
    pub files: Vec<File>,
    pub toasts: Vec<(Oid, FileId)>,
    pub fills: Vec<Fill>,
    /// How many columns it had when a subject first changed it.
    pub first_columns: usize,
    /// Whether its primary key has been the same since then.
    pub has_same_key: bool,
    /// The commit of the first subject that changed it. Its history starts there.
    pub since: Option<Lsn>,
    /// The commit that dropped it, or that took it out of the scope.
    pub until: Option<Lsn>,
    /// Whether a subject created it, so that nothing is lost with it.
    pub is_new: bool,
}

impl TableHistory {
    pub fn new(oid: Oid, definition: Definition) -> Self {
        let attributes = &definition.attributes;
        Self {
            oid,
            layouts: attributes.iter().map(|attribute| attribute.layout).collect(),
            files: definition.file.map(|id| File { id, first_change: None }).into_iter().collect(),
            toasts: definition.toast.into_iter().collect(),
            fills: attributes.iter().map(fill_of).collect(),
            first_columns: attributes.len(),
            has_same_key: true,
            since: None,
            until: None,
            is_new: false,
            definition,
        }
    }

    /// The positions of the columns that a row stores now.
    pub fn stored_columns(&self) -> impl Iterator<Item = usize> {
        let attributes = self.definition.attributes.iter().enumerate();
        attributes.filter(|(_, it)| !it.is_dropped && !it.is_virtual).map(|(position, _)| position)
    }

    /// Whether every row has a known value for the column, and can be restored with that.
    pub fn always_has(&self, position: usize) -> bool {
        position < self.first_columns
            || match self.fills[position] {
                Fill::Null => !self.definition.attributes[position].is_not_null,
                Fill::Value(_) => true,
                Fill::Unknown => false,
            }
    }

    /// Takes the definition that `catalog` shows. `xids` are those of the transaction that made it.
    pub fn advance(&mut self, catalog: Catalog, xids: &[Xid]) -> Vec<Alteration> {
        let Some(later) = Definition::read(catalog, self.oid) else {
            self.definition.toast = None;
            return vec![Alteration::Dropped];
        };
        let earlier = &self.definition;
        let is_rewritten = earlier.file != later.file;
        let pairs = || earlier.attributes.iter().zip(&later.attributes).enumerate();
        let is_converted = |(position, (old, new)): (usize, (&Attribute, &Attribute))| {
            old.layout != new.layout
                || (is_rewritten
                    && !new.is_dropped
                    && was_converted(catalog, (self.oid, position), [old, new], xids))
        };
        let alterations = [
            (Alteration::Converted, pairs().any(is_converted)),
            (Alteration::Filled, is_rewritten && later.attributes.len() > earlier.attributes.len()),
            (
                Alteration::ColumnDropped,
                pairs().any(|(_, (old, new))| new.is_dropped && !old.is_dropped),
            ),
            (Alteration::Reparented, earlier.is_partition != later.is_partition),
            (Alteration::Persistence, earlier.is_logged != later.is_logged),
        ];
        if self.since.is_some() {
            self.extend(catalog, later, is_rewritten, xids);
        } else {
            *self = Self { until: self.until, is_new: self.is_new, ..Self::new(self.oid, later) };
        }
        alterations
            .into_iter()
            .filter_map(|(alteration, is_found)| is_found.then_some(alteration))
            .collect()
    }

    fn extend(&mut self, catalog: Catalog, later: Definition, is_rewritten: bool, xids: &[Xid]) {
        for (position, added) in later.attributes.iter().enumerate().skip(self.fills.len()) {
            // A rewrite stores a constant default in the rows, and clears it from the catalog.
            let cleared = || {
                let writes = column_writes(catalog, self.oid, position, xids);
                let is_same_type = writes.iter().all(|it| it.ty == added.ty);
                writes.into_iter().find_map(|it| it.missing).filter(|_| is_same_type)
            };
            let fill = if is_rewritten {
                cleared().map_or(Fill::Unknown, Fill::Value)
            } else {
                fill_of(added)
            };
            self.fills.push(fill);
            self.layouts.push(added.layout);
        }
        self.files
            .extend(later.file.filter(|_| is_rewritten).map(|id| File { id, first_change: None }));
        self.toasts.extend(later.toast.filter(|toast| !self.toasts.contains(toast)));
        self.has_same_key &= later.key == self.definition.key;
        self.definition = later;
    }
}

fn fill_of(attribute: &Attribute) -> Fill {
    attribute.missing.clone().map_or(Fill::Null, Fill::Value)
}
