//! Each catalog's columns, keys and references, as this server declares them.

use std::rc::Rc;

use pgrx::pg_sys;
use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, RelFileNode};
use walgate_core::wal::tuple::Layout;

use crate::pg::backend::list;
use crate::pg::backend::strings::name_bytes;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::schema::layout_of;

const REFERENCES: &str = "SELECT fktable::pg_catalog.oid, fkcols, pktable::pg_catalog.oid, is_array \
                          FROM pg_catalog.pg_get_catalog_foreign_keys()";

pub struct SystemCatalog {
    pub oid: Oid,
    pub name: String,
    pub is_shared: bool,
    /// Whether its file is not named in `pg_class`.
    pub is_mapped: bool,
    pub file: RelFileNode,
    /// Its TOAST table, with that one's file.
    pub toast: Option<(Oid, RelFileNode)>,
    pub columns: Vec<String>,
    /// The positions of its primary key. With none, a row is known by all its columns.
    pub key: Vec<usize>,
    pub has_primary_key: bool,
    /// The positions of each other unique index.
    pub unique: Vec<Vec<usize>>,
    pub references: Vec<Reference>,
    pub(super) layouts: Vec<Layout>,
    /// An index that finds a row by its key, with the positions of its columns.
    pub(super) index: (Oid, Vec<usize>),
}

/// A column that holds the oids of another catalog's rows.
pub struct Reference {
    pub position: usize,
    /// If so, the column has a relation, and this one has the numbers of its attributes.
    pub attributes: Option<usize>,
    pub catalog: Oid,
    /// Whether the last of those columns is an array.
    pub is_array: bool,
}

pub struct SystemCatalogs(FxHashMap<Oid, Rc<SystemCatalog>>);

impl SystemCatalogs {
    /// None of them gets another file until the transaction ends.
    pub fn read(catalog: Catalog) -> Result<Self> {
        let mut oids = vec![];
        // SAFETY: those are the rows of pg_class.
        unsafe {
            catalog.scan_all(
                pg_sys::RelationRelationId.to_u32(),
                |it: &pg_sys::FormData_pg_class| {
                    if it.relnamespace.to_u32() == pg_sys::PG_CATALOG_NAMESPACE
                        && it.oid.to_u32() < pg_sys::FirstGenbkiObjectId
                        && it.relkind as u8 == pg_sys::RELKIND_RELATION
                    {
                        oids.push(it.oid.to_u32());
                    }
                },
            );
        }
        let mut all = FxHashMap::from_iter(oids.into_iter().map(|it| (it, describe(catalog, it))));
        for row in catalog.execute(REFERENCES.as_bytes())? {
            add_reference(&mut all, &row).ok_or(Error::MismatchedDeclaration)?;
        }
        Ok(Self(all.into_iter().map(|(oid, it)| (oid, Rc::new(it))).collect()))
    }

    pub fn get(&self, oid: Oid) -> Option<&Rc<SystemCatalog>> {
        self.0.get(&oid)
    }

    pub fn named(&self, name: &str) -> Result<&Rc<SystemCatalog>> {
        self.iter().find(|it| it.name == name).ok_or(Error::MismatchedDeclaration)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<SystemCatalog>> {
        self.0.values()
    }
}

impl SystemCatalog {
    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|it| it == column)
    }
}

fn add_reference(all: &mut FxHashMap<Oid, SystemCatalog>, row: &[Vec<u8>]) -> Option<()> {
    let [from, columns, to, is_array] =
        row.as_array()?.each_ref().map(|it| str::from_utf8(it).ok());
    let from = all.get_mut(&from?.parse().ok()?)?;
    let mut positions = columns?.trim_matches(['{', '}']).split(',').map(|it| from.position(it));
    let reference = Reference {
        position: positions.next()??,
        attributes: positions.next().flatten(),
        catalog: to?.parse().ok()?,
        is_array: is_array? == "t",
    };
    from.references.push(reference);
    Some(())
}

fn describe(catalog: Catalog, oid: Oid) -> SystemCatalog {
    // SAFETY: the relation is open while it is read, the list is a copy that holds oids, and that cache
    // holds rows of pg_index.
    unsafe {
        let relation = pg_sys::table_open(oid.into(), pg_sys::AccessShareLock as i32);
        let (mut columns, mut layouts) = (vec![], vec![]);
        for attribute in pgrx::PgTupleDesc::from_pg_unchecked((*relation).rd_att).iter() {
            columns.push(String::from_utf8_lossy(name_bytes(&attribute.attname)).into_owned());
            layouts.push(layout_of(attribute));
        }
        let mut indexes = vec![];
        for cell in list::cells(pg_sys::RelationGetIndexList(relation)) {
            let read = |it: &pg_sys::FormData_pg_index| {
                let numbers = it.indkey.values.as_slice(it.indnkeyatts as usize).iter();
                let positions = Vec::from_iter(numbers.map(|&number| number as usize - 1));
                (!it.indisprimary, it.indexrelid.to_u32(), positions, it.indisunique)
            };
            indexes.extend(catalog.read_cached(
                pg_sys::SysCacheIdentifier::INDEXRELID,
                cell.oid_value,
                read,
            ));
        }
        // The primary key comes first or, with none, the index by a dependent object.
        indexes.sort();
        let (lacks_key, index, positions, _) = indexes.remove(0);
        let toast = (*(*relation).rd_rel).reltoastrelid;
        let found = SystemCatalog {
            oid,
            name: String::from_utf8_lossy(name_bytes(&(*(*relation).rd_rel).relname)).into_owned(),
            is_shared: (*(*relation).rd_rel).relisshared,
            is_mapped: (*(*relation).rd_rel).relfilenode == pg_sys::InvalidOid,
            file: file_of(oid),
            toast: Some(toast.to_u32()).filter(|&it| it != 0).map(|it| (it, file_of(it))),
            key: if lacks_key { (0..columns.len()).collect() } else { positions.clone() },
            has_primary_key: !lacks_key,
            unique: indexes.into_iter().filter(|it| it.3).map(|it| it.2).collect(),
            references: vec![],
            columns,
            layouts,
            index: (index, positions),
        };
        pg_sys::table_close(relation, pg_sys::NoLock as i32);
        found
    }
}

/// # Safety
/// A transaction is open.
unsafe fn file_of(relation: Oid) -> RelFileNode {
    let lock = pg_sys::AccessShareLock as i32;
    // SAFETY: the relation is open while it is read.
    unsafe {
        let relation = pg_sys::table_open(relation.into(), lock);
        let (tablespace, number) = cfg_select! {
            any(feature = "pg14", feature = "pg15") => ((*relation).rd_node.spcNode, (*relation).rd_node.relNode),
            _ => ((*relation).rd_locator.spcOid, (*relation).rd_locator.relNumber),
        };
        pg_sys::table_close(relation, lock);
        RelFileNode { tablespace: tablespace.to_u32(), number: number.to_u32() }
    }
}
