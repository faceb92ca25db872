//! The users' types that a column's type is made of. They are read past the system caches.

use pgrx::pg_sys;
use walgate_core::model::Oid;
use walgate_core::schema::TypeParts;

use super::oids;
use super::scan::Index;
use super::tables::ATTRIBUTES;
use super::token::Catalog;
use crate::pg::backend::memory::check_stack_depth;
use crate::pg::backend::strings::name_bytes;

/// `pg_type`, by oid.
pub(super) const TYPES: Index =
    Index::by_oid(pg_sys::TypeRelationId.to_u32(), pg_sys::TypeOidIndexId, 1);
/// `pg_enum`, by type and label.
pub(super) const LABELS: Index =
    Index::by_oid(pg_sys::EnumRelationId.to_u32(), pg_sys::EnumTypIdLabelIndexId, 2);
/// `pg_range`, by type.
const RANGES: Index = Index::by_oid(oids::RangeRelationId, oids::RangeTypidIndexId, 1);

impl Catalog<'_> {
    pub(super) fn type_parts(self, ty: Oid) -> TypeParts {
        let mut parts = TypeParts::default();
        parts.base = self.add_parts(&mut parts, ty);
        parts
    }

    /// Returns the type without its domains.
    fn add_parts(self, all: &mut TypeParts, ty: Oid) -> Oid {
        if ty < pg_sys::FirstNormalObjectId {
            return ty;
        }
        check_stack_depth();
        let mut inner = vec![];
        let mut base = 0;
        let mut fields = vec![];
        // SAFETY: each key is an oid, and each index is of the catalog whose rows are expected.
        unsafe {
            self.scan(TYPES, ty.into(), |row: &pg_sys::FormData_pg_type| {
                all.names.push(self.schema_name(row.typnamespace));
                all.names.push(name_bytes(&row.typname).into());
                inner.push(row.typelem.to_u32());
                base = row.typbasetype.to_u32();
                let visit = |field: &pg_sys::FormData_pg_attribute| {
                    if field.attnum > 0 && !field.attisdropped {
                        fields.extend(name_bytes(&field.attname).iter().chain(&[0]));
                        inner.push(field.atttypid.to_u32());
                    }
                };
                self.scan(ATTRIBUTES, row.typrelid.into(), visit);
            });
            self.scan(LABELS, ty.into(), |label: &pg_sys::FormData_pg_enum| {
                all.spelling.insert((label.oid.to_u32(), name_bytes(&label.enumlabel).into()));
            });
            self.scan(RANGES, ty.into(), |[_, subtype]: &[Oid; 2]| inner.push(*subtype));
        }
        all.spelling.extend((!fields.is_empty()).then_some((ty, fields)));
        inner.into_iter().for_each(|part| _ = self.add_parts(all, part));
        if base == 0 { ty } else { self.add_parts(all, base) }
    }
}
