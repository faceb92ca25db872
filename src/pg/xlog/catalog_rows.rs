//! The rows of the system catalogs, as the WAL has them.

use std::hash::{DefaultHasher, Hasher};

use pgrx::pg_sys;
use walgate_core::model::{Oid, OriginId, RelFileNode};
use walgate_core::schema::Column;
use walgate_core::wal::tuple::{self, Layout};

use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::strings::name_bytes;
use crate::pg::catalog::as_of::Inherits;
use crate::pg::catalog::schema::{self, Class};
use crate::pg::catalog::{Catalog, oids};
use crate::pg::datum::tuple::{StoredTuple, Unpacked};

/// The catalogs whose past walgate follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SystemCatalog {
    Class,
    Attribute,
    Inherits,
    Namespace,
    ReplicationOrigin,
}

pub enum CatalogRow {
    Class(Class),
    Attribute(Attribute),
    Inherits(Inherits),
    Namespace(Oid, Vec<u8>),
    ReplicationOrigin(OriginId, Vec<u8>),
}

#[derive(Clone)]
pub struct Attribute {
    pub relation: Oid,
    pub number: i16,
    pub column: Column,
    /// A hash of all that `ALTER COLUMN … TYPE` leaves alone.
    pub untyped_part: u64,
}

impl SystemCatalog {
    pub fn oid(self) -> Oid {
        match self {
            Self::Class => pg_sys::RelationRelationId.to_u32(),
            Self::Attribute => pg_sys::AttributeRelationId.to_u32(),
            Self::Inherits => oids::InheritsRelationId,
            Self::Namespace => pg_sys::NamespaceRelationId.to_u32(),
            Self::ReplicationOrigin => pg_sys::ReplicationOriginRelationId.to_u32(),
        }
    }

    /// Its present file.
    pub fn file(self, _: Catalog) -> RelFileNode {
        let lock = pg_sys::AccessShareLock as i32;
        // SAFETY: the relation is open while it is read.
        unsafe {
            let relation = pg_sys::table_open(self.oid().into(), lock);
            let (tablespace, number) = cfg_select! {
                any(feature = "pg14", feature = "pg15") => ((*relation).rd_node.spcNode, (*relation).rd_node.relNode),
                _ => ((*relation).rd_locator.spcOid, (*relation).rd_locator.relNumber),
            };
            pg_sys::table_close(relation, lock);
            RelFileNode { tablespace: tablespace.to_u32(), number: number.to_u32() }
        }
    }

    /// How many columns its rows have, and how many bytes of each are of a fixed layout.
    fn shape(self) -> (u32, usize) {
        match self {
            Self::Class => (
                pg_sys::Natts_pg_class,
                std::mem::offset_of!(pg_sys::FormData_pg_class, relminmxid),
            ),
            Self::Attribute => {
                (pg_sys::Natts_pg_attribute, size_of::<pg_sys::FormData_pg_attribute>())
            }
            Self::Inherits => (4, 13),
            Self::Namespace => (4, size_of::<Oid>() + size_of::<pg_sys::NameData>()),
            Self::ReplicationOrigin => (2, size_of::<Oid>()),
        }
    }
}

pub struct CatalogReader<'a> {
    memory: MemoryContext,
    _catalog: Catalog<'a>,
}

impl<'a> CatalogReader<'a> {
    pub fn new(catalog: Catalog<'a>) -> Self {
        Self { memory: MemoryContext::new(c"walgate catalog row"), _catalog: catalog }
    }

    /// `None` if the tuple does not have the shape of that catalog's rows.
    pub fn parse(&mut self, of: SystemCatalog, stored: StoredTuple) -> Option<CatalogRow> {
        let (columns, fixed_size) = of.shape();
        let (_, data) = tuple::split(stored.bytes())?;
        if tuple::attribute_count(stored.bytes())? != columns as usize || data.len() < fixed_size {
            return None;
        }
        let oid = |at: usize| Some(Oid::from_ne_bytes(*data.get(at..)?.first_chunk()?));
        // SAFETY: the server has written the tuple as a row of that catalog, whose shape it has.
        let row = self.memory.run(|| unsafe {
            let mut copy = stored.to_heap_tuple();
            let start = pg_sys::heap_tuple_get_struct::<u8>(&mut copy);
            Some(match of {
                SystemCatalog::Class => CatalogRow::Class(Class::of(&*start.cast())),
                SystemCatalog::Attribute => CatalogRow::Attribute(attribute(&mut copy, data)),
                SystemCatalog::Inherits => CatalogRow::Inherits(start.cast::<Inherits>().read()),
                SystemCatalog::Namespace => {
                    let name = name_bytes(&*start.add(size_of::<Oid>()).cast());
                    CatalogRow::Namespace(oid(0)?, name.into())
                }
                SystemCatalog::ReplicationOrigin => {
                    let layouts = [Some(4), None].map(|length| Layout { length, alignment: 4 });
                    let Ok(Unpacked::Value(name)) = stored.values(&layouts)?[1]?.unpack() else {
                        return None;
                    };
                    CatalogRow::ReplicationOrigin(oid(0)? as OriginId, name.bytes().into())
                }
            })
        });
        self.memory.reset();
        row
    }
}

/// # Safety
/// `tuple` is a row of `pg_attribute` that may be changed, and `data` has the same content.
unsafe fn attribute(tuple: pg_sys::HeapTuple, data: &[u8]) -> Attribute {
    // SAFETY: the caller's promise.
    unsafe {
        let column = schema::column(tuple);
        let row = pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_attribute>(tuple);
        // These are the fields that `ATExecAlterColumnType` sets.
        (*row).atttypid = pg_sys::InvalidOid;
        (*row).atttypmod = 0;
        (*row).attcollation = pg_sys::InvalidOid;
        (*row).attndims = 0;
        (*row).attlen = 0;
        (*row).attbyval = false;
        (*row).attalign = 0;
        (*row).attstorage = 0;
        (*row).attcompression = 0;
        let mut hasher = DefaultHasher::new();
        hasher.write(std::slice::from_raw_parts(row.cast(), data.len()));
        let relation = (*row).attrelid.to_u32();
        Attribute { relation, number: (*row).attnum, column, untyped_part: hasher.finish() }
    }
}
