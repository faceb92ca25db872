//! The server's databases. A process that is connected to none can list them too.

use std::ptr;

use pgrx::pg_sys;
use walgate_core::model::Oid;

use super::token::Catalog;
use crate::pg::backend::strings::name_bytes;

/// The connection limit of a database whose DROP was interrupted.
const INVALID: i32 = -2;

pub struct Database {
    pub oid: Oid,
    pub name: Vec<u8>,
    pub allows_connections: bool,
    pub tablespace: Oid,
}

impl Catalog<'_> {
    pub fn databases(self) -> Vec<Database> {
        let mut all = vec![];
        // SAFETY: a transaction is open. The fields that are read have a fixed place in the row.
        unsafe {
            let lock = pg_sys::AccessShareLock as _;
            let table = pg_sys::table_open(pg_sys::DatabaseRelationId, lock);
            let scan = pg_sys::table_beginscan_catalog(table, 0, ptr::null_mut());
            let forward = pg_sys::ScanDirection::ForwardScanDirection;
            while let Some(tuple) = pg_sys::heap_getnext(scan, forward).as_mut() {
                let row = pg_sys::GETSTRUCT(tuple).cast::<pg_sys::FormData_pg_database>();
                if (*row).datconnlimit != INVALID {
                    all.push(Database {
                        oid: (*row).oid.to_u32(),
                        name: name_bytes(&(*row).datname).into(),
                        allows_connections: (*row).datallowconn,
                        tablespace: (*row).dattablespace.to_u32(),
                    });
                }
            }
            pg_sys::heap_endscan(scan);
            pg_sys::table_close(table, lock);
        }
        all
    }
}

/// The number of the file of `pg_db_role_setting`, which has what `ALTER DATABASE … SET` stores.
pub fn settings_file() -> Oid {
    unsafe extern "C" {
        #[cfg_attr(any(feature = "pg14", feature = "pg15"), link_name = "RelationMapOidToFilenode")]
        fn RelationMapOidToFilenumber(relation: Oid, is_shared: bool) -> Oid;
    }
    const DB_ROLE_SETTING: Oid = 2964;
    // SAFETY: the function only reads this process's copy of the map.
    unsafe { RelationMapOidToFilenumber(DB_ROLE_SETTING, true) }
}
