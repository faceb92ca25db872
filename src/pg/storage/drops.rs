//! Why the calling transaction removes each file, which tells whether an undo could want it.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ffi::{c_int, c_void};

use pgrx::pg_sys::{self, FormData_pg_class, SysCacheIdentifier as Cache};
use walgate_core::model::{Oid, RelFileNode, Xid};

use super::files;
use crate::pg::backend::local::Local;
use crate::pg::backend::{guard, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::writers;

/// How a relation lost a file that an undo could want.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// By a drop or a rewrite. An undo needs the file itself.
    Dropped,
    /// An undo needs only its rows.
    Truncated,
    /// By a rescue.
    Undone,
}

#[derive(Clone, Copy)]
enum Fate {
    Wanted(Cause),
    /// The rows live on in a copy.
    Copied,
    /// An index is up to date only if its table went in the same statement.
    Index {
        table: Oid,
        statement: u64,
    },
}

/// Each note has the subtransaction that made it, which may since have been rolled back.
#[derive(Default)]
struct Notes {
    files: HashMap<RelFileNode, (Xid, Fate)>,
    /// The relations that have been dropped, each with the statement.
    tables: HashSet<(Oid, u64)>,
    /// The statements that have dropped a relation which is older than the transaction. That comes back
    /// with its last files, even if the transaction has made those.
    of_older: HashSet<u64>,
    /// The statement that has dropped each file's relation.
    statements: HashMap<RelFileNode, u64>,
    /// The files that a rewrite has left, each with its statement. A table that returns to an older file
    /// needs the TOAST table that went with it, which the same transaction may have made.
    rewritten: HashMap<RelFileNode, u64>,
}

static NOTES: Local<RefCell<Option<Notes>>> = Local(RefCell::new(None));

/// Counts the utility statements.
static STATEMENT: Local<Cell<u64>> = Local(Cell::new(0));

/// The subtransaction in which an `ALTER TABLE` is running, or has failed.
static ALTERING: Local<Cell<pg_sys::SubTransactionId>> = Local(Cell::new(0));

static NEXT: Local<Cell<pg_sys::object_access_hook_type>> = Local(Cell::new(None));

/// For `_PG_init`.
pub fn install() {
    // SAFETY: a backend has one thread.
    NEXT.set(unsafe { (&raw mut pg_sys::object_access_hook).replace(Some(on_access)) });
}

/// A utility statement that is running. It owns nothing, so an error may jump over it.
#[derive(Clone, Copy)]
pub struct Statement(Option<pg_sys::SubTransactionId>);

impl Statement {
    pub fn start(is_alter_table: bool) -> Self {
        unsafe extern "C" {
            safe fn GetCurrentSubTransactionId() -> pg_sys::SubTransactionId;
        }
        STATEMENT.set(STATEMENT.get() + 1);
        Self(is_alter_table.then(|| ALTERING.replace(GetCurrentSubTransactionId())))
    }

    pub fn end(self) {
        self.0.into_iter().for_each(|outer| ALTERING.set(outer));
    }
}

/// For the end of a transaction.
pub fn forget() {
    ALTERING.set(0);
    NOTES.take();
}

/// The commit removes the file, for a rescue.
pub fn drop_undone(catalog: Catalog, file: RelFileNode) {
    let file = files::resolved(file);
    files::remove_at_commit(catalog, file);
    note(file, Fate::Wanted(Cause::Undone));
}

fn note(file: RelFileNode, fate: Fate) {
    let xid = transaction::assign_ids().0 as Xid;
    NOTES.borrow_mut().get_or_insert_default().files.insert(file, (xid, fate));
}

unsafe extern "C-unwind" fn on_access(
    access: pg_sys::ObjectAccessType::Type,
    class: pg_sys::Oid,
    object: pg_sys::Oid,
    column: c_int,
    argument: *mut c_void,
) {
    // SAFETY: the server calls this in a transaction, with the argument that goes with the access.
    // The frame owns nothing.
    unsafe {
        if let Some(next) = NEXT.get() {
            next(access, class, object, column, argument);
        }
        if access == pg_sys::ObjectAccessType::OAT_DROP
            && class == pg_sys::RelationRelationId
            && column == 0
        {
            let flags = (*argument.cast::<pg_sys::ObjectAccessDrop>()).dropflags as u32;
            guard::entry(|| {
                note_drop(Catalog::assume_open(), object, flags);
                Ok(())
            });
        }
    }
}

fn read_class<T>(
    catalog: Catalog,
    relation: pg_sys::Oid,
    read: impl FnOnce(&FormData_pg_class) -> T,
) -> Option<T> {
    // SAFETY: that cache has the rows of pg_class.
    unsafe { catalog.read_cached(Cache::RELOID, relation, read) }
}

/// Every rewrite ends by dropping a transient table that has been given the old file.
fn note_drop(catalog: Catalog, relation: pg_sys::Oid, flags: u32) {
    // A note assigns an xid, which DROP INDEX CONCURRENTLY must not have yet.
    if flags & pg_sys::PERFORM_DELETION_CONCURRENTLY != 0 {
        return;
    }
    let found = read_class(catalog, relation, |class| {
        let (tablespace, number) = (class.reltablespace.to_u32(), class.relfilenode.to_u32());
        let is_lasting = number != 0 && class.relpersistence as u8 != pg_sys::RELPERSISTENCE_TEMP;
        is_lasting.then_some((RelFileNode { tablespace, number }, class.relkind as u8))
    });
    let Some((file, kind)) = found.flatten() else { return };
    let statement = STATEMENT.get();
    // SAFETY: a transaction is open, and the functions only read.
    let fate = unsafe {
        if flags & pg_sys::PERFORM_DELETION_INTERNAL != 0
            && !pg_sys::SubTransactionIsActive(ALTERING.get())
        {
            Fate::Copied
        } else if kind == pg_sys::RELKIND_INDEX {
            Fate::Index { table: pg_sys::IndexGetRelation(relation, true).to_u32(), statement }
        } else {
            Fate::Wanted(Cause::Dropped)
        }
    };
    note(files::resolved(file), fate);
    if matches!(fate, Fate::Wanted(_)) {
        NOTES.borrow_mut().get_or_insert_default().tables.insert((relation.to_u32(), statement));
    }
    // SAFETY: the server has locked the relation, and is about to open it too.
    let is_older = unsafe {
        let open = pg_sys::relation_open(relation, pg_sys::NoLock as i32);
        let is_older = (*open).rd_createSubid == 0;
        pg_sys::relation_close(open, pg_sys::NoLock as i32);
        is_older
    };
    let mut notes = NOTES.borrow_mut();
    let notes = notes.get_or_insert_default();
    if flags & pg_sys::PERFORM_DELETION_INTERNAL == 0 {
        notes.of_older.extend(is_older.then_some(statement));
        notes.statements.insert(files::resolved(file), statement);
    } else if !matches!(fate, Fate::Copied) {
        notes.rewritten.insert(files::resolved(file), statement);
    }
}

/// Those of `removed` that an undo could want. For the end of the top-level transaction.
pub fn wanted(catalog: Catalog, removed: Vec<RelFileNode>) -> Vec<(RelFileNode, Cause)> {
    let notes = NOTES.take().unwrap_or_default();
    let new = HashSet::<RelFileNode>::from_iter(files::removed_by_abort());
    let is_older_heap = |file| {
        !new.contains(file)
            && notes.files.get(file).is_some_and(|it| matches!(it.1, Fate::Wanted(_)))
    };
    let rewrites = notes.rewritten.iter().filter(|(file, _)| is_older_heap(file));
    let rewrites = HashSet::<u64>::from_iter(rewrites.map(|(_, statement)| *statement));
    let is_of_older = |file| {
        notes.statements.get(&file).is_some_and(|it| notes.of_older.contains(it))
            || notes.rewritten.get(&file).is_some_and(|it| rewrites.contains(it))
    };
    let cause = |file| {
        let note = notes.files.get(&file).filter(|(xid, _)| transaction::is_current(*xid));
        match note.map(|(_, fate)| *fate) {
            Some(Fate::Wanted(Cause::Undone)) => Some(Cause::Undone),
            _ if new.contains(&file) && !is_of_older(file) => None,
            Some(Fate::Wanted(cause)) => Some(cause),
            Some(Fate::Copied) => None,
            Some(Fate::Index { table, statement }) => {
                notes.tables.contains(&(table, statement)).then_some(Cause::Dropped)
            }
            None => cause_of_replacement(catalog, file),
        }
    };
    let mut seen = HashSet::new();
    let distinct = removed.into_iter().filter(|&file| seen.insert(file));
    distinct.filter_map(|file| Some((file, cause(file)?))).collect()
}

/// No hook sees a relation get an empty file or another tablespace, but its old row tells.
fn cause_of_replacement(catalog: Catalog, file: RelFileNode) -> Option<Cause> {
    let mut owner = None;
    files::each_class_row(catalog, pg_sys::SnapshotType::SNAPSHOT_ANY, file, |tuple, class| {
        if transaction::is_current(writers(tuple)[1]) {
            owner = Some((class.oid, class.relkind as u8, class.relpersistence as u8));
        }
    });
    match owner? {
        (_, pg_sys::RELKIND_SEQUENCE, _) => Some(Cause::Dropped),
        (
            relation,
            pg_sys::RELKIND_RELATION | pg_sys::RELKIND_TOASTVALUE,
            pg_sys::RELPERSISTENCE_PERMANENT,
        ) => {
            let now = read_class(catalog, relation, |class| class.reltablespace.to_u32());
            let has_moved = now.is_some_and(|now| now != files::as_stored(file).tablespace);
            (!has_moved).then_some(Cause::Truncated)
        }
        _ => None,
    }
}
