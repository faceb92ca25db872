//! The security labels of the tablespace `pg_global`, as a transactional store for the whole server.
//!
//! No dump has them, a process with no database can read them, and `SECURITY LABEL` writes only for a
//! provider that is loaded.

use std::ptr;
use std::time::Duration;

use pgrx::pg_sys::{self, Datum};
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;

use crate::pg::backend::latch;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::scan_rows;

const SHARED_LABELS: Oid = 3592;
const SHARED_LABELS_INDEX: Oid = 3593;
const OBJECT: [pg_sys::Oid; 2] = [pg_sys::GLOBALTABLESPACE_OID, pg_sys::TableSpaceRelationId];

/// Autovacuum locks the catalog for a moment when it shortens it.
const PATIENCE: (u32, Duration) = (20, Duration::from_millis(1));

/// Where a label's row is.
#[derive(Clone, Copy)]
pub struct Place(pg_sys::ItemPointerData);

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
            return Err(Error::refusal("55P03", "pg_shseclabel is locked".to_owned(), hint));
        }
    }
    let result = f();
    // SAFETY: the locks were taken above.
    relations.iter().for_each(|&it| unsafe { pg_sys::UnlockRelationOid(it.into(), mode as _) });
    Ok(result)
}

/// Visits the provider and the text of each label, as of now.
pub fn each(_: Catalog, mut visit: impl FnMut(Place, &[u8], &[u8])) -> Result<()> {
    // SAFETY: a transaction is open. A row has two oids and two texts, none of them null, and a text
    // is read only if it is plain and in the row.
    locked(&[SHARED_LABELS], pg_sys::AccessShareLock, || unsafe {
        let table = pg_sys::table_open(SHARED_LABELS.into(), pg_sys::NoLock as _);
        pg_sys::InvalidateCatalogSnapshot();
        scan_rows(ptr::null_mut(), SHARED_LABELS, None, &mut [], |tuple| {
            let (mut values, mut nulls) = ([Datum::null(); 4], [false; 4]);
            let columns = (*table).rd_att;
            pg_sys::heap_deform_tuple(tuple, columns, values.as_mut_ptr(), nulls.as_mut_ptr());
            let text = |column: usize| {
                let value = values[column].cast_mut_ptr::<pg_sys::varlena>();
                let is_plain = !nulls[column]
                    && !pgrx::varatt_is_1b_e(value)
                    && (pgrx::varatt_is_1b(value) || pgrx::varatt_is_4b_u(value));
                is_plain.then(|| pgrx::varlena_to_byte_slice(value))
            };
            if values[..2] == OBJECT.map(Datum::from)
                && let (Some(provider), Some(label)) = (text(2), text(3))
            {
                visit(Place(tuple.t_self), provider, label);
            }
        });
        pg_sys::table_close(table, pg_sys::NoLock as _);
    })
}

/// Deletes the `old` rows, and inserts the `new` providers and labels. It fails if another
/// transaction has deleted one first.
pub fn replace(_: Catalog, old: &[Place], new: &[(String, String)]) -> Result<()> {
    // SAFETY: a transaction is open, the places are from `each`, and the values fit the columns.
    locked(&[SHARED_LABELS, SHARED_LABELS_INDEX], pg_sys::RowExclusiveLock, || unsafe {
        let table = pg_sys::table_open(SHARED_LABELS.into(), pg_sys::NoLock as _);
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        for &Place(mut place) in old {
            pg_sys::CatalogTupleDelete(table, &mut place);
        }
        for (provider, label) in new {
            let text = |it: &str| {
                Datum::from(pg_sys::cstring_to_text_with_len(it.as_ptr().cast(), it.len() as _))
            };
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
    })
}
