//! The rows that name objects other than tables, or that are parts of one, as the WAL has them.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Datum};
use walgate_core::model::{Oid, RelFileNode};
use walgate_core::wal::tuple;

use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::strings::name_bytes;
use crate::pg::catalog::Catalog;
use crate::pg::datum::tuple::StoredTuple;

/// A catalog, and a row of it.
pub type ObjectId = (Oid, Oid);

pub const CLASSES: Oid = pg_sys::RelationRelationId.to_u32();
pub const TYPES: Oid = pg_sys::TypeRelationId.to_u32();
pub const NAMESPACES: Oid = pg_sys::NamespaceRelationId.to_u32();

#[derive(Clone)]
pub struct Object {
    pub id: ObjectId,
    /// As `DROP` calls it. `None` for an index, which is a relation.
    pub kind: Option<&'static str>,
    pub name: Vec<u8>,
    pub namespace: Option<Oid>,
    /// The number of an index's file.
    pub file: Option<Oid>,
}

pub enum ObjectRow {
    Object(Object),
    /// Such as a trigger of a table, or a label of a type.
    PartOf(ObjectId),
    Index {
        index: Oid,
        table: Oid,
    },
    InExtension(ObjectId),
}

#[derive(Clone, Copy)]
enum Rows {
    /// The kind, and the columns of the name and of the schema.
    Named(&'static str, &'static CStr, Option<&'static CStr>),
    /// The column of the relation.
    Parts(&'static CStr),
    Classes,
    Types,
    Constraints,
    Triggers,
    Labels,
    Indexes,
    Dependencies,
}

const CATALOGS: &[(&CStr, Rows)] = &[
    (c"pg_class", Rows::Classes),
    (c"pg_type", Rows::Types),
    (c"pg_constraint", Rows::Constraints),
    (c"pg_trigger", Rows::Triggers),
    (c"pg_enum", Rows::Labels),
    (c"pg_index", Rows::Indexes),
    (c"pg_depend", Rows::Dependencies),
    (c"pg_attrdef", Rows::Parts(c"adrelid")),
    (c"pg_inherits", Rows::Parts(c"inhrelid")),
    (c"pg_policy", Rows::Parts(c"polrelid")),
    (c"pg_rewrite", Rows::Parts(c"ev_class")),
    (c"pg_sequence", Rows::Parts(c"seqrelid")),
    (c"pg_foreign_table", Rows::Parts(c"ftrelid")),
    (c"pg_publication_rel", Rows::Parts(c"prrelid")),
    (c"pg_proc", Rows::Named("function", c"proname", Some(c"pronamespace"))),
    (c"pg_namespace", Rows::Named("schema", c"nspname", None)),
    (c"pg_extension", Rows::Named("extension", c"extname", None)),
    (c"pg_publication", Rows::Named("publication", c"pubname", None)),
    (c"pg_operator", Rows::Named("operator", c"oprname", Some(c"oprnamespace"))),
    (c"pg_opclass", Rows::Named("operator class", c"opcname", Some(c"opcnamespace"))),
    (c"pg_collation", Rows::Named("collation", c"collname", Some(c"collnamespace"))),
    (c"pg_conversion", Rows::Named("conversion", c"conname", Some(c"connamespace"))),
    (c"pg_statistic_ext", Rows::Named("statistics", c"stxname", Some(c"stxnamespace"))),
    (c"pg_event_trigger", Rows::Named("event trigger", c"evtname", None)),
    (c"pg_foreign_server", Rows::Named("server", c"srvname", None)),
    (c"pg_foreign_data_wrapper", Rows::Named("foreign data wrapper", c"fdwname", None)),
    (c"pg_language", Rows::Named("language", c"lanname", None)),
    (c"pg_ts_config", Rows::Named("text search configuration", c"cfgname", Some(c"cfgnamespace"))),
    (c"pg_ts_dict", Rows::Named("text search dictionary", c"dictname", Some(c"dictnamespace"))),
];

pub struct ObjectCatalog {
    pub oid: Oid,
    /// Its present file.
    pub file: RelFileNode,
    /// Whether its file is not named in `pg_class`.
    pub is_mapped: bool,
    rows: Rows,
    descriptor: pg_sys::TupleDesc,
}

pub struct ObjectReader<'a> {
    pub catalogs: Vec<ObjectCatalog>,
    /// Holds the descriptors.
    _memory: MemoryContext,
    scratch: MemoryContext,
    _catalog: Catalog<'a>,
}

impl<'a> ObjectReader<'a> {
    pub fn new(catalog: Catalog<'a>) -> Self {
        let memory = MemoryContext::new(c"walgate catalogs");
        let lock = pg_sys::AccessShareLock as i32;
        // SAFETY: every major has these catalogs, and each is open while it is read.
        let open = |&(name, rows): &(&CStr, Rows)| unsafe {
            let oid = pg_sys::get_relname_relid(name.as_ptr(), pg_sys::PG_CATALOG_NAMESPACE.into());
            let relation = pg_sys::table_open(oid, lock);
            let (tablespace, number) = cfg_select! {
                any(feature = "pg14", feature = "pg15") => ((*relation).rd_node.spcNode, (*relation).rd_node.relNode),
                _ => ((*relation).rd_locator.spcOid, (*relation).rd_locator.relNumber),
            };
            let found = ObjectCatalog {
                oid: oid.to_u32(),
                file: RelFileNode { tablespace: tablespace.to_u32(), number: number.to_u32() },
                is_mapped: (*(*relation).rd_rel).relfilenode == pg_sys::InvalidOid,
                rows,
                descriptor: memory.run(|| pg_sys::CreateTupleDescCopy((*relation).rd_att)),
            };
            pg_sys::table_close(relation, lock);
            found
        };
        Self {
            catalogs: CATALOGS.iter().map(open).collect(),
            _memory: memory,
            scratch: MemoryContext::new(c"walgate catalog row"),
            _catalog: catalog,
        }
    }

    /// `None` unless the tuple is a row of `catalogs[nth]` that a user would look for.
    pub fn parse(&mut self, nth: usize, stored: StoredTuple) -> Option<ObjectRow> {
        let catalog = &self.catalogs[nth];
        // SAFETY: the descriptor lives as long as `self`.
        let columns = unsafe { (*catalog.descriptor).natts };
        if tuple::attribute_count(stored.bytes())? != columns as usize {
            return None;
        }
        let row = self.scratch.run(|| Fields { catalog, tuple: stored.to_heap_tuple() }.parse());
        self.scratch.reset();
        row
    }
}

impl Catalog<'_> {
    pub fn table_of_index(self, index: Oid) -> Option<Oid> {
        let table = |row: &pg_sys::FormData_pg_index| row.indrelid.to_u32();
        // SAFETY: that is the cache's row type.
        unsafe { self.read_cached(pg_sys::SysCacheIdentifier::INDEXRELID, index.into(), table) }
    }

    pub fn type_object(self, ty: Oid) -> Option<Object> {
        let object = |row: &pg_sys::FormData_pg_type| Object {
            id: (TYPES, ty),
            kind: Some("type"),
            name: name_bytes(&row.typname).into(),
            namespace: Some(row.typnamespace.to_u32()),
            file: None,
        };
        // SAFETY: that is the cache's row type.
        unsafe { self.read_cached(pg_sys::SysCacheIdentifier::TYPEOID, ty.into(), object) }
    }
}

/// A tuple that the server has written as a row of the catalog.
struct Fields<'a> {
    catalog: &'a ObjectCatalog,
    tuple: pg_sys::HeapTupleData,
}

impl Fields<'_> {
    fn parse(mut self) -> Option<ObjectRow> {
        let rows = self.catalog.rows;
        Some(match rows {
            Rows::Named(kind, name, namespace) => self.object(Some(kind), name, namespace)?,
            Rows::Parts(relation) => ObjectRow::PartOf((CLASSES, self.oid(relation)?)),
            Rows::Classes => {
                let kinds = [pg_sys::RELKIND_INDEX, pg_sys::RELKIND_PARTITIONED_INDEX];
                let is_users_index = kinds.contains(&self.byte(c"relkind")?)
                    && self.byte(c"relpersistence")? != pg_sys::RELPERSISTENCE_TEMP
                    && self.oid(c"oid")? >= pg_sys::FirstNormalObjectId;
                self.object(None, c"relname", Some(c"relnamespace")).filter(|_| is_users_index)?
            }
            // An array type and a row type come and go with something else.
            Rows::Types if self.oid(c"typelem").or(self.oid(c"typrelid")).is_some() => return None,
            Rows::Types => self.object(Some("type"), c"typname", Some(c"typnamespace"))?,
            Rows::Constraints => ObjectRow::PartOf(match self.oid(c"conrelid") {
                Some(table) => (CLASSES, table),
                None => (TYPES, self.oid(c"contypid")?),
            }),
            Rows::Triggers if self.byte(c"tgisinternal")? != 0 => return None,
            Rows::Triggers => ObjectRow::PartOf((CLASSES, self.oid(c"tgrelid")?)),
            Rows::Labels => ObjectRow::PartOf((TYPES, self.oid(c"enumtypid")?)),
            Rows::Indexes => {
                ObjectRow::Index { index: self.oid(c"indexrelid")?, table: self.oid(c"indrelid")? }
            }
            Rows::Dependencies if self.byte(c"deptype")? != b'e' => return None,
            Rows::Dependencies => {
                ObjectRow::InExtension((self.oid(c"classid")?, self.oid(c"objid")?))
            }
        })
    }

    fn object(
        &mut self,
        kind: Option<&'static str>,
        name: &CStr,
        namespace: Option<&CStr>,
    ) -> Option<ObjectRow> {
        let name = self.datum(name)?.cast_mut_ptr::<pg_sys::NameData>();
        Some(ObjectRow::Object(Object {
            id: (self.catalog.oid, self.oid(c"oid")?),
            kind,
            // SAFETY: each of these columns is a `name`, which points into the tuple.
            name: name_bytes(unsafe { &*name }).into(),
            namespace: namespace.and_then(|column| self.oid(column)),
            file: self.oid(c"relfilenode"),
        }))
    }

    /// `None` for `InvalidOid` too.
    fn oid(&mut self, column: &CStr) -> Option<Oid> {
        Some(self.datum(column)?.value() as Oid).filter(|&oid| oid != 0)
    }

    fn byte(&mut self, column: &CStr) -> Option<u8> {
        Some(self.datum(column)?.value() as u8)
    }

    fn datum(&mut self, column: &CStr) -> Option<Datum> {
        let (descriptor, mut is_null) = (self.catalog.descriptor, false);
        // SAFETY: the tuple has the descriptor's columns, and the number is one of them.
        unsafe {
            let number =
                Some(pg_sys::SPI_fnumber(descriptor, column.as_ptr())).filter(|&it| it > 0)?;
            let datum = pg_sys::heap_getattr(&mut self.tuple, number, descriptor, &mut is_null);
            (!is_null).then_some(datum)
        }
    }
}
