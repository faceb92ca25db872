//! The extension's own row in `pg_extension`.

use pgrx::{FromDatum, pg_sys};
use walgate_core::model::{Xid, precedes};

use super::scan::{Index, writers};
use super::token::Catalog;

const BY_NAME: Index = Index {
    catalog: pg_sys::ExtensionRelationId.to_u32(),
    index: pg_sys::ExtensionNameIndexId,
    column: pg_sys::Anum_pg_extension_extname as i16,
    equals: pg_sys::F_NAMEEQ,
};

impl Catalog<'_> {
    /// Whether a transaction ran before the extension was updated from 0.2.0. That release wrote `expect` and
    /// authors as logical messages, which a slot can still have. Any role can write those, so no later one counts.
    pub fn ran_under_0_2_0(self, xid: Xid) -> bool {
        let mut name = pg_sys::NameData::default();
        let mut found = false;
        // SAFETY: the key is a name. The row has its header, and a version that is text and not null.
        unsafe {
            pg_sys::namestrcpy(&mut name, c"walgate".as_ptr());
            let lock = pg_sys::AccessShareLock as _;
            let table = pg_sys::table_open(pg_sys::ExtensionRelationId, lock);
            self.scan_tuples(std::ptr::null_mut(), BY_NAME, (&raw const name).into(), |row| {
                let column = pg_sys::Anum_pg_extension_extversion as _;
                let version = pg_sys::heap_getattr(row, column, (*table).rd_att, &mut false);
                let flags = u32::from((*row.t_data).t_infomask);
                // A frozen row's xid may have wrapped around.
                let is_update = flags & pg_sys::HEAP_UPDATED != 0
                    && flags & pg_sys::HEAP_XMIN_FROZEN != pg_sys::HEAP_XMIN_FROZEN;
                found = <&[u8]>::from_datum(version, false) == Some(b"0.2.0")
                    || (is_update && precedes(xid, writers(row)[0]));
            });
            pg_sys::table_close(table, lock);
        }
        found
    }
}
