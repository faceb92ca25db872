//! The parts of a table's definition that only `format=wal2json` shows. All need a transaction.

use pgrx::pg_sys::{self, SysCacheIdentifier as Cache};
use pgrx::{PgRelation, direct_function_call_as_datum};

use super::catalog::{self, name_bytes, read_cached};
use super::varlena;
use crate::model::Oid;

/// A type with its modifier, such as a length.
#[derive(Clone, Copy)]
pub struct Declared {
    pub oid: Oid,
    pub typmod: i32,
}

impl Declared {
    /// As SQL writes it under the session's `search_path`: `character varying(10)`.
    pub fn sql_name(self) -> Vec<u8> {
        catalog::type_name_with_modifier(self.oid, self.typmod)
    }

    /// `pg_type.typname`: `varchar`.
    pub fn catalog_name(self) -> Vec<u8> {
        self.read(|form| name_bytes(&form.typname).to_vec()).unwrap_or_default()
    }

    /// What a domain was declared over, which may be another domain.
    pub fn domain_base(self) -> Option<Self> {
        let base = self.read(|form| Self { oid: form.typbasetype.into(), typmod: form.typtypmod });
        base.filter(|base| base.oid != 0)
    }

    fn read<T>(self, read: impl FnOnce(&pg_sys::FormData_pg_type) -> T) -> Option<T> {
        // SAFETY: this cache holds rows of pg_type.
        unsafe { read_cached(Cache::TYPEOID, self.oid.into(), read) }
    }
}

/// Whether the table has a primary key that is not deferrable.
pub fn has_immediate_primary_key(table: Oid) -> bool {
    // SAFETY: the server holds the table open for the change that is being decoded. Listing its
    // indexes sets `rd_pkindex`, which covers deferrable keys too in later majors.
    unsafe {
        let relation = PgRelation::open(table.into());
        pg_sys::list_free(pg_sys::RelationGetIndexList(relation.as_ptr()));
        let is_immediate = |index: &pg_sys::FormData_pg_index| index.indimmediate;
        read_cached(Cache::INDEXRELID, relation.rd_pkindex, is_immediate) == Some(true)
    }
}

/// A column's default, as `pg_get_expr` prints it.
///
/// The column must not be generated: the expression is printed without the table's columns,
/// which spares a lock on the table.
pub fn column_default(table: Oid, column: i16) -> Option<Vec<u8>> {
    // SAFETY: the server holds the table open for the change that is being decoded, and `defval`
    // has `num_defval` entries. The expression is copied before the catalog is read again.
    unsafe {
        let relation = PgRelation::open(table.into());
        let constraints = (*relation.rd_att).constr.as_ref()?;
        let mut defaults = (0..constraints.num_defval).map(|i| &*constraints.defval.add(i.into()));
        let tree = pg_sys::cstring_to_text(defaults.find(|entry| entry.adnum == column)?.adbin);
        let arguments = [Some(tree.into()), Some(pg_sys::InvalidOid.into())];
        let text = direct_function_call_as_datum(pg_sys::pg_get_expr, &arguments)?;
        Some(varlena::payload(text.cast_mut_ptr()).into())
    }
}
