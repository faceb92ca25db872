//! An open relation, and its description as a [`Table`].

use std::ffi::CStr;
use std::marker::PhantomData;

use pgrx::pg_sys::{self, SysCacheIdentifier};
use walgate_core::model::{Oid, TableName};

use super::table::{Column, Generated, Identity, ReplicaIdentity, Table};
use super::types::Types;
use crate::pg::backend::list;
use crate::pg::backend::strings::{copied, name_bytes};
use crate::pg::catalog::Catalog;

/// Open for `'a`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Relation<'a> {
    pub(in crate::pg) raw: pg_sys::Relation,
    _open: PhantomData<&'a ()>,
}

impl<'a> Relation<'a> {
    /// # Safety
    /// `raw` stays open for the relation's lifetime.
    #[inline]
    pub(in crate::pg) unsafe fn new(raw: pg_sys::Relation) -> Self {
        Self { raw, _open: PhantomData }
    }

    #[inline]
    pub fn oid(self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.raw).rd_id.to_u32() }
    }

    #[inline]
    pub(super) fn descriptor(self) -> pg_sys::TupleDesc {
        // SAFETY: the relation is open.
        unsafe { (*self.raw).rd_att }
    }

    #[inline]
    pub fn catalog(self) -> Catalog<'a> {
        // SAFETY: a relation is open only within a transaction.
        unsafe { Catalog::assume_open() }
    }

    /// Whether each of these is one of the relation's columns, with the type that it has now.
    #[inline]
    pub(super) fn has_columns(self, columns: &[Column]) -> bool {
        // SAFETY: the relation is open, and nothing is looked up while its attributes are read.
        let attributes = unsafe { pgrx::PgTupleDesc::from_pg_unchecked(self.descriptor()) };
        columns.iter().all(|column| {
            let attribute = attributes.get(column.number as usize - 1);
            !column.is_replaced
                && attribute.is_some_and(|attribute| attribute.atttypid.to_u32() == column.ty.oid)
        })
    }

    /// A copy, since any catalog lookup may rebuild the relation's cache entry.
    fn class(self) -> pg_sys::FormData_pg_class {
        let mut class = pg_sys::FormData_pg_class::default();
        // SAFETY: the relation is open, and its row has every field up to the last one copied.
        unsafe {
            let length = std::mem::offset_of!(pg_sys::FormData_pg_class, relminmxid);
            (&raw mut class).cast::<u8>().copy_from((*self.raw).rd_rel.cast(), length);
        }
        class
    }

    #[inline]
    pub fn has_full_identity(self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*(*self.raw).rd_rel).relreplident as u8 == pg_sys::REPLICA_IDENTITY_FULL }
    }

    #[inline]
    pub fn has_trigger(self, name: &CStr) -> bool {
        // SAFETY: the relation is open, and nothing is looked up while its triggers are read.
        unsafe {
            (*self.raw).trigdesc.as_ref().is_some_and(|all| {
                let triggers = std::slice::from_raw_parts(all.triggers, all.numtriggers as usize);
                triggers.iter().any(|trigger| CStr::from_ptr(trigger.tgname) == name)
            })
        }
    }

    /// The first argument of the trigger with this name.
    pub fn trigger_argument(self, name: &CStr) -> Option<Vec<u8>> {
        // SAFETY: the relation is open, and nothing is looked up while its triggers are read.
        unsafe {
            let all = (*self.raw).trigdesc.as_ref()?;
            let triggers = std::slice::from_raw_parts(all.triggers, all.numtriggers as usize);
            let trigger =
                triggers.iter().find(|it| it.tgnargs > 0 && CStr::from_ptr(it.tgname) == name)?;
            copied(*trigger.tgargs)
        }
    }

    /// Whether it has this name, in whatever schema. It looks nothing up.
    #[inline]
    pub fn is_named(self, name: &str) -> bool {
        // SAFETY: the relation is open.
        name_bytes(unsafe { &(*(*self.raw).rd_rel).relname }) == name.as_bytes()
    }

    /// The table that this one is the new heap of, while that is being rewritten.
    pub fn rewrite_target(self) -> Option<Oid> {
        Some(self.class().relrewrite.to_u32()).filter(|&oid| oid != 0)
    }

    /// The new heap of a rewrite has the name of its target.
    pub fn name(self) -> TableName {
        let (class, catalog) = (self.class(), self.catalog());
        self.rewrite_target().and_then(|oid| catalog.table_name(oid)).unwrap_or_else(|| TableName {
            // SAFETY: a lookup by oid, which gives a string or null.
            schema: unsafe { copied(pg_sys::get_namespace_name(class.relnamespace)) }
                .unwrap_or_default(),
            table: name_bytes(&class.relname).into(),
        })
    }

    /// The table with no columns, for which no type or index is looked up.
    pub fn describe(self) -> Table {
        let (class, name) = (self.class(), self.name());
        Table {
            oid: self.oid(),
            own_name: name.clone(),
            name,
            root: None,
            lineage: Default::default(),
            is_materialized_view: class.relkind as u8 == b'm',
            is_repack_copy: false,
            replica_identity: ReplicaIdentity::of(class.relreplident as u8),
            has_identity_index: false,
            has_ambiguous_key: false,
            columns: vec![],
            layout: Default::default(),
        }
    }

    /// Gives `table` its columns, but for those that are `left_out`.
    pub fn add_columns(self, table: &mut Table, types: &mut Types, left_out: &[Vec<u8>]) {
        let (identity_index, primary_key) = self.keys();
        // SAFETY: the relation is open, and the attributes are copied before any lookup.
        let attributes: Vec<_> = unsafe { pgrx::PgTupleDesc::from_pg_unchecked(self.descriptor()) }
            .iter()
            .copied()
            .collect();
        let is_kept = |attribute: &&pg_sys::FormData_pg_attribute| {
            !attribute.attisdropped
                && !left_out.iter().any(|name| name == name_bytes(&attribute.attname))
        };
        let columns = attributes.iter().filter(is_kept).map(|attribute| Column {
            number: attribute.attnum,
            id: attribute.attnum,
            is_replaced: false,
            name: name_bytes(&attribute.attname).into(),
            ty: types.get(self.catalog(), attribute.atttypid.to_u32()),
            typmod: attribute.atttypmod,
            not_null: attribute.attnotnull,
            generated: match attribute.attgenerated as u8 {
                0 => None,
                b's' => Some(Generated::Stored),
                _ => Some(Generated::Virtual),
            },
            identity: Identity::of(attribute.attidentity as u8),
            in_identity_index: identity_index.contains(&attribute.attnum),
            in_primary_key: primary_key.contains(&attribute.attnum),
        });
        table.columns = columns.collect();
        table.has_identity_index = !identity_index.is_empty();
        table.has_ambiguous_key = self.has_ambiguous_key(table);
    }

    /// For the replica identity that `table` has, and the name that its rows go by.
    pub fn has_ambiguous_key(self, table: &Table) -> bool {
        let is_full = table.replica_identity == ReplicaIdentity::Full;
        if !is_full && table.root.is_none() {
            return false;
        }
        let ((identity_index, primary_key), catalog) = (self.keys(), self.catalog());
        let key = if is_full { primary_key } else { identity_index };
        let columns = catalog.columns(table.oid);
        let names =
            Vec::from_iter(columns.iter().filter(|it| key.contains(&it.0)).map(|it| &it.1[..]));
        !catalog.is_unique(table.oid, &names)
            || (table.root.is_some() && !catalog.decide_partition(table.oid, &names))
    }

    /// The key columns of the replica identity's index and of the primary key.
    fn keys(self) -> (Vec<i16>, Vec<i16>) {
        let (mut identity_columns, mut primary_columns) = (vec![], vec![]);
        // SAFETY: the relation is open, the list is a copy that holds oids, and that cache
        // holds rows of pg_index.
        unsafe {
            let identity_index = pg_sys::RelationGetReplicaIndex(self.raw);
            for cell in list::cells(pg_sys::RelationGetIndexList(self.raw)) {
                let note = |index: &pg_sys::FormData_pg_index| {
                    let columns = index.indkey.values.as_slice(index.indnkeyatts as usize);
                    if index.indexrelid == identity_index {
                        identity_columns = columns.to_vec();
                    }
                    if index.indisprimary && index.indisvalid {
                        primary_columns = columns.to_vec();
                    }
                };
                self.catalog().read_cached(SysCacheIdentifier::INDEXRELID, cell.oid_value, note);
            }
        }
        (identity_columns, primary_columns)
    }
}
