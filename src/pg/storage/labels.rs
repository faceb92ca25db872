//! The security labels of the tablespace `pg_global`, as a transactional store for the whole server.
//!
//! No dump has them, a process with no database can read them, and `SECURITY LABEL` writes only for a
//! provider that is loaded.

use std::ptr;
use std::time::Duration;

use pgrx::pg_sys::{self, Datum};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, Xid};

use crate::pg::backend::latch;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::{scan_rows, writers};

const SHARED_LABELS: Oid = 3592;
const SHARED_LABELS_INDEX: Oid = 3593;
const OBJECT: [pg_sys::Oid; 2] = [pg_sys::GLOBALTABLESPACE_OID, pg_sys::TableSpaceRelationId];

/// Autovacuum locks the catalog for a moment when it shortens it.
const PATIENCE: (u32, Duration) = (20, Duration::from_millis(1));

/// The SQLSTATE of the error when it stays locked.
pub const LOCKED: &str = "55P03";

/// Runs `f` with these relations locked, and does not queue behind a lock that lasts.
fn locked<T>(relations: &[Oid], mode: u32, f: impl FnOnce() -> T) -> Result<T> {
    for &relation in relations {
        // SAFETY: the callers have a transaction, whose abort releases the lock.
        let try_lock = || unsafe { pg_sys::ConditionalLockRelationOid(relation.into(), mode as _) };
        let retry = |_| {
            latch::sleep(PATIENCE.1);
            try_lock()
        };
        if !try_lock() && !(0..PATIENCE.0).any(retry) {
            let hint = "End the transaction that has locked it.";
            return Err(Error::refusal(LOCKED, "pg_shseclabel is locked".to_owned(), hint));
        }
    }
    let result = f();
    // SAFETY: the locks were taken above.
    relations.iter().for_each(|&it| unsafe { pg_sys::UnlockRelationOid(it.into(), mode as _) });
    Ok(result)
}

/// The provider and the label, if the row is one of `pg_global`'s and has them as plain text.
///
/// # Safety
/// `table` is the open catalog, and `tuple` is one of its rows.
unsafe fn texts(table: pg_sys::Relation, tuple: &mut pg_sys::HeapTupleData) -> Option<[&[u8]; 2]> {
    let (mut values, mut nulls) = ([Datum::null(); 4], [false; 4]);
    // SAFETY: a row has two oids and two texts.
    unsafe {
        pg_sys::heap_deform_tuple(tuple, (*table).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr());
        let text = |column: usize| {
            let value = values[column].cast_mut_ptr::<pg_sys::varlena>();
            let is_plain = !nulls[column]
                && !pgrx::varatt_is_1b_e(value)
                && (pgrx::varatt_is_1b(value) || pgrx::varatt_is_4b_u(value));
            is_plain.then(|| pgrx::varlena_to_byte_slice(value))
        };
        (values[..2] == OBJECT.map(Datum::from)).then_some([text(2)?, text(3)?])
    }
}

/// Visits the provider and the text of each label, as of now.
pub fn each(_: Catalog, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
    // SAFETY: a transaction is open. A process with no database could not open the index.
    locked(&[SHARED_LABELS], pg_sys::AccessShareLock, || unsafe {
        let table = pg_sys::table_open(SHARED_LABELS.into(), pg_sys::NoLock as _);
        pg_sys::InvalidateCatalogSnapshot();
        scan_rows(ptr::null_mut(), SHARED_LABELS, None, &mut [], |tuple| {
            texts(table, tuple).into_iter().for_each(|[provider, label]| visit(provider, label));
        });
        pg_sys::table_close(table, pg_sys::NoLock as _);
    })
}

/// Whether one of `xids` has deleted a label. A logical slot keeps the dead rows that show it.
pub fn is_any_deleted_by(_: Catalog, xids: &[Xid]) -> bool {
    let mut is_found = false;
    // SAFETY: a transaction is open, and only the rows' headers are read.
    unsafe {
        scan_rows(&raw mut pg_sys::SnapshotAnyData, SHARED_LABELS, None, &mut [], |tuple| {
            is_found |= xids.contains(&writers(tuple)[1]);
        });
    }
    is_found
}

/// Deletes the `old` providers and labels, and inserts the `new`. It fails if another transaction
/// has changed one of the old.
pub fn replace(_: Catalog, old: &[(String, String)], new: &[(String, String)]) -> Result<()> {
    let mut deleted = 0;
    // SAFETY: a transaction is open, and the keys and the values fit their columns.
    locked(&[SHARED_LABELS, SHARED_LABELS_INDEX], pg_sys::RowExclusiveLock, || unsafe {
        let table = pg_sys::table_open(SHARED_LABELS.into(), pg_sys::NoLock as _);
        let text = |it: &str| {
            Datum::from(pg_sys::cstring_to_text_with_len(it.as_ptr().cast(), it.len() as _))
        };
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        for (provider, label) in old {
            let mut keys = [pg_sys::ScanKeyData::default(); 3];
            let equals = [pg_sys::F_OIDEQ, pg_sys::F_OIDEQ, pg_sys::F_TEXTEQ];
            let values = [OBJECT[0].into(), OBJECT[1].into(), text(provider)];
            for (at, key) in keys.iter_mut().enumerate() {
                let strategy = pg_sys::BTEqualStrategyNumber as u16;
                pg_sys::ScanKeyInit(key, at as i16 + 1, strategy, equals[at].into(), values[at]);
            }
            let index = Some(SHARED_LABELS_INDEX);
            scan_rows(ptr::null_mut(), SHARED_LABELS, index, &mut keys, |tuple| {
                if texts(table, tuple).is_some_and(|[_, found]| found == label.as_bytes()) {
                    pg_sys::CatalogTupleDelete(table, &mut tuple.t_self);
                    deleted += 1;
                }
            });
        }
        for (provider, label) in new.iter().filter(|_| deleted == old.len()) {
            let mut values = [OBJECT[0].into(), OBJECT[1].into(), text(provider), text(label)];
            let mut nulls = [false; 4];
            let tuple =
                pg_sys::heap_form_tuple((*table).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr());
            pg_sys::CatalogTupleInsert(table, tuple);
            pg_sys::heap_freetuple(tuple);
        }
        pg_sys::PopActiveSnapshot();
        pg_sys::table_close(table, pg_sys::NoLock as _);
        pg_sys::CommandCounterIncrement();
    })?;
    if deleted == old.len() {
        return Ok(());
    }
    let message = "another transaction has changed the list of kept files".to_owned();
    Err(Error::refusal("40001", message, "Try again."))
}
