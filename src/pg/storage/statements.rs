//! The statements that copy, move or remove a whole folder of files.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys::{self, Node, NodeTag};
use walgate_core::model::Oid;

use crate::pg::backend::list;

/// An oid is 0 if nothing has the name.
pub enum Watched {
    CreateDatabase { database: Oid, template: Oid },
    DropDatabase,
    MoveDatabase { database: Oid, tablespace: Oid },
    DropTablespace(Oid),
}

/// # Safety
/// `node` is a utility statement.
pub unsafe fn is_watched(node: *const Node) -> bool {
    matches!(
        // SAFETY: the caller's promise.
        unsafe { (*node).type_ },
        NodeTag::T_CreatedbStmt
            | NodeTag::T_DropdbStmt
            | NodeTag::T_AlterDatabaseStmt
            | NodeTag::T_DropTableSpaceStmt
    )
}

/// Looks the statement's names up as of now. `None` where the server would not let it run.
///
/// # Safety
/// `node` is a utility statement of the open transaction.
pub unsafe fn read(node: *const Node, is_top_level: bool) -> Option<Watched> {
    // SAFETY: the tag gives the statement's type, and the lookups only read the names.
    unsafe {
        if pg_sys::XactReadOnly || pg_sys::IsInTransactionBlock(is_top_level) {
            return None;
        }
        pg_sys::CommandCounterIncrement();
        let database = |name| pg_sys::get_database_oid(name, true).to_u32();
        let tablespace = |name| pg_sys::get_tablespace_oid(name, true).to_u32();
        match (*node).type_ {
            NodeTag::T_CreatedbStmt => {
                let it = &*node.cast::<pg_sys::CreatedbStmt>();
                let template = option(it.options, c"template").unwrap_or(c"template1".as_ptr());
                let (database, template) = (database(it.dbname), database(template));
                Some(Watched::CreateDatabase { database, template })
            }
            NodeTag::T_DropdbStmt => Some(Watched::DropDatabase),
            NodeTag::T_AlterDatabaseStmt => {
                let it = &*node.cast::<pg_sys::AlterDatabaseStmt>();
                let tablespace = tablespace(option(it.options, c"tablespace")?);
                Some(Watched::MoveDatabase { database: database(it.dbname), tablespace })
            }
            NodeTag::T_DropTableSpaceStmt => {
                let it = &*node.cast::<pg_sys::DropTableSpaceStmt>();
                Some(Watched::DropTablespace(tablespace(it.tablespacename)))
            }
            _ => None,
        }
    }
}

/// # Safety
/// `options` is a list of `DefElem`.
unsafe fn option(options: *const pg_sys::List, name: &CStr) -> Option<*const c_char> {
    // SAFETY: the caller's promise. An option that is DEFAULT has no value.
    unsafe {
        let mut all = list::cells(options).iter().map(|it| it.ptr_value.cast::<pg_sys::DefElem>());
        let found = all.find(|&it| CStr::from_ptr((*it).defname) == name && !(*it).arg.is_null());
        found.map(|it| pg_sys::defGetString(it).cast_const())
    }
}
