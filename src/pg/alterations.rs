//! Marks in the WAL what only the session of an `ALTER TABLE` knows: how it has converted a column, and
//! whether a table had rows. A subscription's stream goes by that.

use std::ffi::{CStr, c_char};
use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, AlterTableCmd, AlterTableStmt, AlterTableType, Node, NodeTag};
use walgate_core::model::Oid;
use walgate_core::wal::mark::{Alteration, Altered, Mark};

use super::backend::strings::copied;
use super::backend::{guard, list, transaction};
use super::catalog::Catalog;
use super::hooks::{self, Utility};
use super::xlog::cluster;

/// For `_PG_init`.
pub fn install() {
    hooks::add(layer);
}

unsafe fn layer(utility: Utility) {
    // SAFETY: the tag gives the statement's type, whose tree the server leaves as it is. It runs in a
    // transaction, and this frame owns nothing.
    unsafe {
        let statement = utility.node.cast::<AlterTableStmt>();
        let is_watched = (*utility.node).type_ == NodeTag::T_AlterTableStmt
            && (*statement).objtype == pg_sys::ObjectType::OBJECT_TABLE
            && pg_sys::wal_level >= pg_sys::WalLevel::WAL_LEVEL_LOGICAL as i32
            && !pg_sys::XactReadOnly;
        if !is_watched {
            return utility.run();
        }
        let is_mutable = guard::entry(|| Ok(has_mutable_conversion(statement, utility.text)));
        utility.run();
        guard::entry(|| {
            let catalog = Catalog::assume_open();
            if let Some(table) = attached_with_rows(catalog, statement) {
                cluster::write_mark(&Mark::AttachesRows(table));
            }
            let all = alterations(catalog, statement, is_mutable);
            // A statement that has changed nothing is given no xid for this.
            if !all.is_empty() && transaction::own_xid().is_some() {
                cluster::write_mark(&Mark::Alters(all));
            }
            Ok(())
        });
    }
}

/// # Safety
/// `statement` outlives `'a`.
unsafe fn commands<'a>(statement: *mut AlterTableStmt) -> impl Iterator<Item = &'a AlterTableCmd> {
    // SAFETY: the list has such nodes.
    unsafe { list::cells((*statement).cmds).iter().map(|it| &*it.ptr_value.cast()) }
}

/// The `USING` clause of a change of type, unless that only casts the column.
///
/// # Safety
/// `command` has not been analysed.
unsafe fn computation(command: &AlterTableCmd) -> Option<*mut Node> {
    if command.subtype != AlterTableType::AT_AlterColumnType {
        return None;
    }
    // SAFETY: such a command has a column's name and definition, and each tag gives its node's type.
    unsafe {
        let clause = (*command.def.cast::<pg_sys::ColumnDef>()).raw_default;
        let mut node = clause;
        loop {
            node = match node.as_ref()?.type_ {
                NodeTag::T_TypeCast => (*node.cast::<pg_sys::TypeCast>()).arg,
                NodeTag::T_CollateClause => (*node.cast::<pg_sys::CollateClause>()).arg,
                NodeTag::T_ColumnRef => {
                    let name = pg_sys::NameListToString((*node.cast::<pg_sys::ColumnRef>()).fields);
                    return (CStr::from_ptr(name) != CStr::from_ptr(command.name))
                        .then_some(clause);
                }
                _ => return Some(clause),
            }
        }
    }
}

/// It takes the statement's own lock and analyses each clause as the statement will, so it fails only
/// where that would.
///
/// # Safety
/// The statement is about to run, and `text` is its source.
unsafe fn has_mutable_conversion(statement: *mut AlterTableStmt, text: *const c_char) -> bool {
    unsafe extern "C-unwind" {
        fn AlterTableLookupRelation(statement: *mut AlterTableStmt, lock: i32) -> Oid;
    }
    let (exclusive, none) = (pg_sys::AccessExclusiveLock as i32, pg_sys::NoLock as i32);
    // SAFETY: the caller's promise. The look-up checks the caller's rights before it locks.
    unsafe {
        let clauses = Vec::from_iter(commands(statement).filter_map(|it| computation(it)));
        if clauses.is_empty() {
            return false;
        }
        let table = pg_guard_ffi_boundary(|| AlterTableLookupRelation(statement, exclusive));
        if table == 0 {
            return false;
        }
        let relation = pg_sys::relation_open(table.into(), none);
        let state = pg_sys::make_parsestate(ptr::null_mut());
        (*state).p_sourcetext = text;
        let shared = pg_sys::AccessShareLock as i32;
        let item = pg_sys::addRangeTableEntryForRelation(
            state,
            relation,
            shared,
            ptr::null_mut(),
            false,
            true,
        );
        pg_sys::addNSItemToQuery(state, item, false, true, true);
        let kind = pg_sys::ParseExprKind::EXPR_KIND_ALTER_COL_TRANSFORM;
        let is_mutable = clauses.into_iter().any(|clause| {
            let copy = pg_sys::copyObjectImpl(clause.cast()).cast();
            pg_sys::contain_mutable_functions(pg_sys::transformExpr(state, copy, kind))
        });
        pg_sys::relation_close(relation, none);
        is_mutable
    }
}

/// # Safety
/// The statement has just run.
unsafe fn alterations(
    catalog: Catalog,
    statement: *mut AlterTableStmt,
    is_mutable: bool,
) -> Vec<Alteration> {
    // SAFETY: the caller's promise. A command that adds a column has its definition.
    let (columns, table) = unsafe {
        let column = |command: &AlterTableCmd| match command.subtype {
            AlterTableType::AT_AddColumn => {
                let name = (*command.def.cast::<pg_sys::ColumnDef>()).colname;
                Some((copied(name)?, Altered::AddedToEmpty))
            }
            AlterTableType::AT_AlterColumnType => {
                let computed = if is_mutable { Altered::Mutable } else { Altered::Immutable };
                let how = computation(command).map_or(Altered::Cast, |_| computed);
                Some((copied(command.name)?, how))
            }
            _ => None,
        };
        let columns = Vec::from_iter(commands(statement).filter_map(column));
        if columns.is_empty() {
            return vec![];
        }
        (columns, look_up((*statement).relation))
    };
    let mut found = vec![];
    for table in with_logged_rows(catalog, table) {
        let is_empty = is_empty(catalog, table);
        for (number, name) in catalog.columns(table) {
            let hows = columns.iter().filter(|it| it.0 == name).filter_map(|&(_, how)| match how {
                Altered::AddedToEmpty => is_empty.then_some(how),
                _ if is_empty => Some(Altered::Cast),
                _ => Some(how),
            });
            found.extend(hows.map(|how| Alteration { table, position: number as usize - 1, how }));
        }
    }
    found
}

/// # Safety
/// The statement has just run.
unsafe fn attached_with_rows(catalog: Catalog, statement: *mut AlterTableStmt) -> Option<Oid> {
    // SAFETY: the caller's promise. Such a command has the partition's name.
    let table = unsafe {
        let attach =
            commands(statement).find(|it| it.subtype == AlterTableType::AT_AttachPartition)?;
        // Under IF EXISTS, nothing may have been done.
        (look_up((*statement).relation) != 0)
            .then(|| look_up((*attach.def.cast::<pg_sys::PartitionCmd>()).name))?
    };
    with_logged_rows(catalog, table).any(|it| !is_empty(catalog, it)).then_some(table)
}

/// 0 if no table has the name.
///
/// # Safety
/// `name` is a part of the statement.
unsafe fn look_up(name: *const pg_sys::RangeVar) -> Oid {
    let (none, flags) = (pg_sys::NoLock as i32, pg_sys::RVROption::RVR_MISSING_OK);
    // SAFETY: the caller's promise.
    unsafe { pg_sys::RangeVarGetRelidExtended(name, none, flags, None, ptr::null_mut()) }.to_u32()
}

/// Those of a table and its descendants that have a file and are logged.
fn with_logged_rows(catalog: Catalog, table: Oid) -> impl Iterator<Item = Oid> {
    let stores =
        move |&oid: &Oid| catalog.class(oid).is_some_and(|it| it.is_logged() && it.file.is_some());
    [table].into_iter().chain(catalog.descendants(table)).filter(stores)
}

/// For a table that has a file. The statement has locked it, unless it had nothing to do there.
fn is_empty(_: Catalog, table: Oid) -> bool {
    let lock = pg_sys::AccessShareLock as i32;
    // SAFETY: the relation is read while it is open.
    unsafe {
        let relation = pg_sys::try_relation_open(table.into(), lock);
        if relation.is_null() {
            return false;
        }
        let blocks =
            pg_sys::RelationGetNumberOfBlocksInFork(relation, pg_sys::ForkNumber::MAIN_FORKNUM);
        pg_sys::relation_close(relation, lock);
        blocks == 0
    }
}
