//! What gives a table's rows their meaning: as of the decoded change in a callback, else as of now.

use std::collections::BTreeSet;

use pgrx::pg_sys::{self, SysCacheIdentifier};
use walgate_core::model::{Oid, TableName, Xid};

use super::scan::Index;
use super::settings::Settings;
use super::token::Catalog;
use super::types::Declared;
use crate::pg::backend::memory::check_stack_depth;
use crate::pg::backend::strings::{name_bytes, quote_identifier};

/// `pg_enum`, by type and label.
const LABELS: Index = Index::by_oid(3501, 3503, 2);
/// `pg_index`, by table.
const INDEXES: Index = Index::by_oid(2610, 2678, 2);

#[derive(PartialEq, Eq)]
pub struct Definition {
    pub name: TableName,
    pub has_primary_key: bool,
    is_partition: bool,
    attributes: Vec<Attribute>,
    type_facts: BTreeSet<TypeFact>,
    file: Oid,
}

#[derive(PartialEq, Eq)]
struct Attribute {
    name: Vec<u8>,
    shape: Shape,
    /// The transaction that last wrote its row in the catalog.
    version: Xid,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    number: i16,
    ty: Oid,
    typmod: i32,
    generated: u8,
}

/// Something that the text of a value depends on.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum TypeFact {
    Label(Oid, Vec<u8>),
    Fields(Oid, Vec<Shape>),
}

/// The part of a `pg_class` row that matters here.
struct Class {
    kind: u8,
    is_logged: bool,
    is_partition: bool,
    attribute_count: i16,
    file: Oid,
}

impl Definition {
    /// `None` if there is no such table.
    pub fn read(catalog: Catalog, table: Oid) -> Option<Self> {
        let class = class(catalog, table)?;
        let attributes = attributes(catalog, table);
        let mut type_facts = BTreeSet::new();
        for ty in attributes.iter().map(|attribute| attribute.shape.ty).collect::<BTreeSet<_>>() {
            collect_type_facts(catalog, ty, &mut type_facts);
        }
        Some(Self {
            name: catalog.table_name(table)?,
            has_primary_key: has_primary_key(catalog, table),
            is_partition: class.is_partition,
            attributes,
            type_facts,
            file: class.file,
        })
    }

    /// How a later definition differs, if rows written under this one do not fit it.
    pub fn difference(&self, later: &Self) -> Option<&'static str> {
        let pairs = || self.attributes.iter().zip(&later.attributes);
        if self.name != later.name {
            Some("It has another name.")
        } else if self.attributes.len() != later.attributes.len()
            || pairs().any(|(a, b)| a.name != b.name || a.shape != b.shape)
        {
            Some("A column was added, dropped, renamed or given another type.")
        } else if self.file != later.file && pairs().any(|(a, b)| a.version != b.version) {
            // ALTER COLUMN TYPE … USING can change every value and keep the type.
            Some("A column was altered, and the table was rewritten.")
        } else if !self.type_facts.is_subset(&later.type_facts) {
            Some("The type of a column has other fields or labels.")
        } else if self.is_partition != later.is_partition {
            Some("It was attached or detached as a partition.")
        } else if self.has_primary_key && !later.has_primary_key {
            Some("Its primary key was dropped.")
        } else {
            None
        }
    }

    /// Such as `id integer, "Total" numeric(10,2)`.
    pub fn column_list(&self, catalog: Catalog) -> Vec<u8> {
        let column = |Attribute { name, shape, .. }: &Attribute| {
            let ty = catalog.declared_name(Declared { oid: shape.ty, typmod: shape.typmod });
            [quote_identifier(name), ty].join(&b' ')
        };
        Settings::Portable.apply(Some(catalog), || {
            self.attributes.iter().map(column).collect::<Vec<_>>().join(&b", "[..])
        })
    }
}

/// Whether it is a user's table whose rows are in the WAL.
pub fn is_logged_table(catalog: Catalog, oid: Oid) -> bool {
    oid >= pg_sys::FirstNormalObjectId
        && class(catalog, oid).is_some_and(|class| class.is_logged && b"rp".contains(&class.kind))
}

fn class(catalog: Catalog, relation: Oid) -> Option<Class> {
    let read = |row: &pg_sys::FormData_pg_class| Class {
        kind: row.relkind as u8,
        is_logged: row.relpersistence as u8 == b'p',
        is_partition: row.relispartition,
        attribute_count: row.relnatts,
        file: row.relfilenode.to_u32(),
    };
    // SAFETY: this cache holds rows of pg_class.
    unsafe { catalog.read_cached(SysCacheIdentifier::RELOID, relation.into(), read) }
}

fn attributes(catalog: Catalog, relation: Oid) -> Vec<Attribute> {
    // SAFETY: the row is one of pg_attribute, and is read before it is released. A dropped column
    // has none.
    let attribute = |number| unsafe {
        let tuple = pg_sys::SearchSysCacheAttNum(relation.into(), number).as_mut()?;
        let row = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_attribute>(tuple);
        let attribute = Attribute {
            name: name_bytes(&row.attname).into(),
            shape: Shape {
                number,
                ty: row.atttypid.to_u32(),
                typmod: row.atttypmod,
                generated: row.attgenerated as u8,
            },
            version: pg_sys::HeapTupleHeaderGetRawXmin(tuple.t_data).into_inner(),
        };
        pg_sys::ReleaseSysCache(tuple);
        Some(attribute)
    };
    (1..=class(catalog, relation).map_or(0, |class| class.attribute_count))
        .filter_map(attribute)
        .collect()
}

fn has_primary_key(catalog: Catalog, table: Oid) -> bool {
    let mut found = false;
    let visit = |index: &pg_sys::FormData_pg_index| found |= index.indisprimary && index.indisvalid;
    // SAFETY: the index starts with the table's oid, and the rows are those of pg_index.
    unsafe { catalog.scan(INDEXES, table.into(), visit) };
    found
}

fn collect_type_facts(catalog: Catalog, ty: Oid, facts: &mut BTreeSet<TypeFact>) {
    check_stack_depth();
    // SAFETY: lookups by oid. The index starts with the enum's oid, and its rows are pg_enum's.
    let parts = unsafe {
        let ty = pg_sys::getBaseType(ty.into());
        match pg_sys::get_typtype(ty) as u8 {
            pg_sys::TYPTYPE_ENUM => {
                let visit = |label: &pg_sys::FormData_pg_enum| {
                    let text = name_bytes(&label.enumlabel).into();
                    facts.insert(TypeFact::Label(label.oid.to_u32(), text));
                };
                catalog.scan(LABELS, ty.into(), visit);
                vec![]
            }
            pg_sys::TYPTYPE_COMPOSITE => {
                let fields = attributes(catalog, pg_sys::get_typ_typrelid(ty).to_u32());
                let shapes: Vec<_> = fields.iter().map(|field| field.shape).collect();
                let parts = shapes.iter().map(|shape| shape.ty).collect();
                if facts.insert(TypeFact::Fields(ty.to_u32(), shapes)) { parts } else { vec![] }
            }
            pg_sys::TYPTYPE_RANGE => vec![pg_sys::get_range_subtype(ty).to_u32()],
            pg_sys::TYPTYPE_MULTIRANGE => vec![pg_sys::get_multirange_range(ty).to_u32()],
            _ => vec![pg_sys::get_element_type(ty).to_u32()],
        }
    };
    for part in parts.into_iter().filter(|&part| part != 0) {
        collect_type_facts(catalog, part, facts);
    }
}
