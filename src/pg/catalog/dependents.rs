//! The tables that a change to a schema or a type reaches.

use std::collections::BTreeSet;

use pgrx::pg_sys;
use walgate_core::model::{Oid, Xid};

use super::oids;
use super::scan::{scan_rows, writers};
use super::tables::{CLASSES_BY_OID, INHERITS, NAMESPACES};
use super::token::Catalog;
use super::type_parts::{LABELS, TYPES};

/// `pg_depend`, by the object that is depended on.
const DEPENDENTS: (Oid, Oid) = (oids::DependRelationId, oids::DependReferenceIndexId);

/// A catalog, and a row of it.
type Object = (Oid, Oid);

impl Catalog<'_> {
    /// The schemas and types that one of `xids` has changed. The snapshot must not show its changes.
    pub fn types_and_schemas_changed_by(self, xids: &[Xid]) -> Vec<Object> {
        let mut changed = vec![];
        // A label stands for its type, whose oid is the second in its row.
        for (catalog, class, at) in
            [(NAMESPACES, NAMESPACES, 0), (TYPES, TYPES, 0), (LABELS, TYPES, 1)]
        {
            // SAFETY: each of these rows starts with an oid, and is longer than two.
            unsafe {
                scan_rows(std::ptr::null_mut(), catalog.catalog, None, &mut [], |tuple| {
                    if xids.contains(&writers(tuple)[1]) {
                        changed.push((
                            class.catalog,
                            (*pg_sys::heap_tuple_get_struct::<[Oid; 2]>(tuple))[at],
                        ));
                    }
                });
            }
        }
        changed
    }

    /// Whether one of `xids` may have given the table another name, schema or parent. It is for a decoder, whose
    /// slot keeps the dead rows that show this.
    pub fn may_be_moved_by(self, xids: &[Xid], table: Oid) -> bool {
        let mut found = false;
        let schema = self.read_class(table, |it| it.relnamespace.to_u32()).unwrap_or_default();
        for (index, key) in [(CLASSES_BY_OID, table), (INHERITS, table), (NAMESPACES, schema)] {
            // SAFETY: each index starts with an oid.
            unsafe {
                self.scan_tuples(&raw mut pg_sys::SnapshotAnyData, index, key.into(), |tuple| {
                    found |= writers(tuple).iter().any(|xid| xids.contains(xid))
                });
            }
        }
        found
    }

    /// `relations`, and those that are in one of `objects` or have a column that is made of one. A
    /// relation's row type counts too.
    pub fn dependent_relations(
        self,
        relations: impl Iterator<Item = Oid>,
        objects: Vec<Object>,
    ) -> BTreeSet<Oid> {
        let classes = CLASSES_BY_OID.catalog;
        let types = TYPES.catalog;
        let mut open: Vec<_> = relations.map(|oid| (classes, oid)).chain(objects).collect();
        let mut seen = BTreeSet::new();
        while let Some(object @ (class, oid)) = open.pop() {
            if !seen.insert(object) {
                continue;
            }
            // A composite type's relation depends on the type, which is the other way round for a table.
            if class == classes {
                open.extend(
                    self.read_class(oid, |it| (types, it.reltype.to_u32())).filter(|it| it.1 != 0),
                );
            }
            // SAFETY: these are the index's columns, and a row of pg_depend starts with the dependent object.
            unsafe {
                self.scan_by_oids(
                    std::ptr::null_mut(),
                    DEPENDENTS,
                    [(4, class), (5, oid)],
                    |tuple| {
                        let [of, dependent] = *pg_sys::heap_tuple_get_struct::<[Oid; 2]>(tuple);
                        open.extend(
                            (of == types || (of == classes && class != classes))
                                .then_some((of, dependent)),
                        );
                    },
                );
            }
        }
        seen.into_iter().filter(|&(class, _)| class == classes).map(|(_, oid)| oid).collect()
    }
}
