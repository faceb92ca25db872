//! The settings that `ALTER DATABASE` and `ALTER ROLE` have stored for new sessions.

use std::ffi::CStr;
use std::ptr;

use pgrx::pg_sys;
use walgate_core::model::Oid;

use super::oids;
use super::scan::scan_rows;
use super::token::Catalog;
use crate::pg::backend::strings::copied;

/// A value for the sessions of a database and a role. 0 stands for all of either.
pub struct StoredDefault {
    pub database: Oid,
    pub role: Oid,
    pub value: Vec<u8>,
}

impl Catalog<'_> {
    pub fn stored_defaults(self, setting: &CStr) -> Vec<StoredDefault> {
        self.read_defaults(ptr::null_mut(), setting)
    }

    /// As they are now, even while an earlier change is being decoded.
    pub fn latest_stored_defaults(self, setting: &CStr) -> Vec<StoredDefault> {
        self.read_defaults(&raw mut pg_sys::SnapshotSelfData, setting)
    }

    fn read_defaults(self, snapshot: pg_sys::Snapshot, setting: &CStr) -> Vec<StoredDefault> {
        let name = setting.to_bytes();
        let mut found = vec![];
        // SAFETY: a row is two oids and then, unless that is null, an array of text with no nulls.
        unsafe {
            // A row has a database, a role, and an array of `name=value`.
            scan_rows(snapshot, oids::DbRoleSettingRelationId, None, &mut [], |tuple| {
                if pg_sys::heap_attisnull(tuple, 3, ptr::null_mut()) {
                    return;
                }
                let row = pg_sys::heap_tuple_get_struct::<[Oid; 2]>(tuple);
                let [database, role] = *row;
                let array = pg_sys::pg_detoast_datum(row.add(1).cast());
                let mut entries = ptr::null_mut();
                let mut count = 0;
                let alignment = pg_sys::TYPALIGN_INT as _;
                pg_sys::deconstruct_array(
                    array.cast(),
                    pg_sys::TEXTOID,
                    -1,
                    false,
                    alignment,
                    &mut entries,
                    ptr::null_mut(),
                    &mut count,
                );
                for at in 0..count as usize {
                    let entry = copied(pg_sys::text_to_cstring((*entries.add(at)).cast_mut_ptr()))
                        .unwrap_or_default();
                    if let Some((key, [b'=', value @ ..])) = entry.split_at_checked(name.len())
                        && key.eq_ignore_ascii_case(name)
                    {
                        found.push(StoredDefault { database, role, value: value.into() });
                    }
                }
            });
        }
        found
    }
}
