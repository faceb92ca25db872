//! All that a consumer's copy of a table depends on. It is read past the system caches, so any
//! snapshot will do.

use std::collections::BTreeSet;

use pgrx::{direct_function_call_as_datum, pg_sys};
use walgate_core::model::Oid;

use super::definition::{Definition, INDEXES};
use super::scan::Index;
use super::settings::Settings;
use super::tables::ATTRIBUTES;
use super::token::Catalog;
use crate::pg::backend::memory::check_stack_depth;
use crate::pg::backend::strings::{c_string, copied, name_bytes};

/// `pg_attrdef`, by table and column.
const DEFAULTS: Index = Index::by_oid(2604, 2656, 2);
/// `pg_type`, by oid.
pub(super) const TYPES: Index = Index::by_oid(1247, 2703, 1);
/// `pg_enum`, by type and label.
pub(super) const LABELS: Index = Index::by_oid(3501, 3503, 2);
/// `pg_range`, by type.
const RANGES: Index = Index::by_oid(3541, 3542, 1);

/// The start of a row of `pg_attrdef`, up to its expression.
#[repr(C)]
struct ColumnDefault {
    _oid: Oid,
    _table: Oid,
    column: i16,
}

#[derive(PartialEq)]
pub struct Outline {
    pub definition: Definition,
    /// `pg_class.relreplident`.
    pub replica_identity: u8,
    /// The numbers of the columns that tell a consumer which row has changed.
    pub key: Vec<i16>,
    /// For each attribute.
    pub types: Vec<TypeOutline>,
    pub defaults: Vec<DefaultTree>,
}

#[derive(Default, PartialEq)]
pub struct TypeOutline {
    /// Of the users' types that it is made of.
    names: Vec<Vec<u8>>,
    /// The enum labels and the composites' fields that its values are written with.
    pub spelling: BTreeSet<(Oid, Vec<u8>)>,
    /// Without its domains.
    pub base: Oid,
}

/// A column's default, as the catalog stores it.
#[derive(PartialEq)]
pub struct DefaultTree {
    pub column: i16,
    tree: Vec<u8>,
}

impl Outline {
    /// `None` unless it is a logged table.
    pub fn read(catalog: Catalog, table: Oid) -> Option<Self> {
        let (replica_identity, is_rewrite) = catalog.read_class(table, |class| {
            (class.relreplident as u8, class.relrewrite != pg_sys::InvalidOid)
        })?;
        let definition = Definition::read(catalog, table)
            .filter(|it| it.is_logged && !it.is_foreign && !is_rewrite)?;
        let mut key = vec![];
        // SAFETY: the key is an oid, and the rows are those of pg_index.
        unsafe {
            catalog.scan(INDEXES, table.into(), |index: &pg_sys::FormData_pg_index| {
                let is_identity = match replica_identity {
                    b'd' => index.indisprimary && index.indimmediate,
                    b'f' => index.indisprimary,
                    b'i' => index.indisreplident,
                    _ => false,
                };
                if is_identity && index.indisvalid {
                    key = index.indkey.values.as_slice(index.indnkeyatts as usize).into();
                }
            });
        }
        let outline_of = |ty| {
            let mut outline = TypeOutline::default();
            outline.base = outline.add(catalog, ty);
            outline
        };
        let types =
            definition.attributes.iter().map(|attribute| outline_of(attribute.ty.oid)).collect();
        Some(Self {
            replica_identity,
            key,
            types,
            defaults: DefaultTree::all_of(catalog, table),
            definition,
        })
    }
}

impl TypeOutline {
    /// Returns the type without its domains.
    fn add(&mut self, catalog: Catalog, ty: Oid) -> Oid {
        if ty < pg_sys::FirstNormalObjectId {
            return ty;
        }
        check_stack_depth();
        let (mut parts, mut base, mut fields) = (vec![], 0, vec![]);
        // SAFETY: each key is an oid, and each index is of the catalog whose rows are expected.
        unsafe {
            catalog.scan(TYPES, ty.into(), |row: &pg_sys::FormData_pg_type| {
                self.names.extend([
                    catalog.schema_name(row.typnamespace),
                    name_bytes(&row.typname).into(),
                ]);
                parts.push(row.typelem.to_u32());
                base = row.typbasetype.to_u32();
                catalog.scan(
                    ATTRIBUTES,
                    row.typrelid.into(),
                    |field: &pg_sys::FormData_pg_attribute| {
                        if field.attnum > 0 && !field.attisdropped {
                            fields.extend(name_bytes(&field.attname).iter().chain(&[0]));
                            parts.push(field.atttypid.to_u32());
                        }
                    },
                );
            });
            catalog.scan(LABELS, ty.into(), |label: &pg_sys::FormData_pg_enum| {
                self.spelling.insert((label.oid.to_u32(), name_bytes(&label.enumlabel).into()));
            });
            catalog.scan(RANGES, ty.into(), |[_, subtype]: &[Oid; 2]| parts.push(*subtype));
        }
        self.spelling.extend((!fields.is_empty()).then_some((ty, fields)));
        parts.into_iter().for_each(|part| _ = self.add(catalog, part));
        if base == 0 { ty } else { self.add(catalog, base) }
    }
}

impl DefaultTree {
    /// The expressions of generated columns are among them.
    pub fn all_of(catalog: Catalog, table: Oid) -> Vec<Self> {
        const EXPRESSION: i32 = 4;
        let (mut found, lock) = (vec![], pg_sys::AccessShareLock as i32);
        // SAFETY: the key is an oid, and the rows are those of pg_attrdef, whose fourth column is text.
        unsafe {
            let relation = pg_sys::table_open(DEFAULTS.catalog.into(), lock);
            catalog.scan_tuples(std::ptr::null_mut(), DEFAULTS, table.into(), |tuple| {
                let (column, mut is_null) =
                    ((*pg_sys::heap_tuple_get_struct::<ColumnDefault>(tuple)).column, false);
                let tree =
                    pg_sys::heap_getattr(tuple, EXPRESSION, (*relation).rd_att, &mut is_null);
                let tree = (!is_null)
                    .then(|| copied(pg_sys::text_to_cstring(tree.cast_mut_ptr())))
                    .flatten();
                found.extend(tree.map(|tree| Self { column, tree }));
            });
            pg_sys::table_close(relation, lock);
        }
        found
    }

    /// As SQL that means the same in any session. The column must not be generated: the expression is
    /// printed without the table's columns, which spares a lock on the table.
    pub fn text(&self, catalog: Catalog) -> Option<Vec<u8>> {
        // SAFETY: the tree is one that the server stored.
        Settings::Portable.apply(Some(catalog), || unsafe {
            let tree = pg_sys::cstring_to_text(c_string(&self.tree).as_ptr());
            let arguments = [Some(tree.into()), Some(pg_sys::InvalidOid.into())];
            copied(pg_sys::text_to_cstring(
                direct_function_call_as_datum(pg_sys::pg_get_expr, &arguments)?.cast_mut_ptr(),
            ))
        })
    }
}
