//! Types' names, and the parts of a column's definition that a format can show.

use pgrx::pg_sys::{self, SysCacheIdentifier as Cache};
use pgrx::{PgRelation, direct_function_call_as_datum};
use walgate_core::model::Oid;
use walgate_core::schema::Declared;

use super::settings::Settings;
use super::token::Catalog;
use crate::pg::backend::strings::{copied, name_bytes};

impl Catalog<'_> {
    /// As the session would write the type, without its modifier.
    pub fn type_name(self, ty: Oid) -> Vec<u8> {
        // SAFETY: a lookup by oid, which raises an error for none.
        unsafe { copied(pg_sys::format_type_be(ty.into())) }.unwrap_or_default()
    }

    /// As the session would write the type, with its modifier: `character varying(10)`.
    pub fn declared_name(self, Declared { oid, typmod }: Declared) -> Vec<u8> {
        // SAFETY: a lookup by oid, which raises an error for none.
        unsafe { copied(pg_sys::format_type_with_typemod(oid.into(), typmod)) }.unwrap_or_default()
    }

    /// As [`Self::declared_name`], in any session: with its schema unless that is `pg_catalog`.
    pub fn portable_name(self, ty: Declared) -> Vec<u8> {
        Settings::Portable.apply(Some(self), || self.declared_name(ty))
    }

    /// `pg_type.typname`: `varchar`.
    pub fn typname(self, ty: Oid) -> Vec<u8> {
        let read = |form: &pg_sys::FormData_pg_type| name_bytes(&form.typname).to_vec();
        // SAFETY: this cache holds rows of pg_type.
        unsafe { self.read_cached(Cache::TYPEOID, ty.into(), read) }.unwrap_or_default()
    }

    /// What a domain was declared over, which may be another domain.
    pub fn domain_base(self, ty: Oid) -> Option<Declared> {
        let read = |form: &pg_sys::FormData_pg_type| Declared {
            oid: form.typbasetype.into(),
            typmod: form.typtypmod,
        };
        // SAFETY: this cache holds rows of pg_type.
        unsafe { self.read_cached(Cache::TYPEOID, ty.into(), read) }.filter(|base| base.oid != 0)
    }

    /// A column's default, as `pg_get_expr` prints it.
    ///
    /// The column must not be generated: the expression is printed without the table's columns,
    /// which spares a lock on the table.
    pub fn column_default(self, table: Oid, column: i16) -> Option<Vec<u8>> {
        // SAFETY: opening fails for a table that does not exist, and `defval`
        // has `num_defval` entries. The expression is copied before the catalog is read again.
        unsafe {
            let relation = PgRelation::open(table.into());
            let constraints = (*relation.rd_att).constr.as_ref()?;
            let mut defaults =
                (0..constraints.num_defval).map(|i| &*constraints.defval.add(i.into()));
            let tree = pg_sys::cstring_to_text(defaults.find(|entry| entry.adnum == column)?.adbin);
            let arguments = [Some(tree.into()), Some(pg_sys::InvalidOid.into())];
            let text = direct_function_call_as_datum(pg_sys::pg_get_expr, &arguments)?;
            copied(pg_sys::text_to_cstring(text.cast_mut_ptr()))
        }
    }
}
