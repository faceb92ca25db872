//! Running SQL in the caller's transaction, with the caller's privileges.

use std::ffi::CString;
use std::ptr;

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};

use super::token::Catalog;
use crate::pg::backend::strings::copied;

/// Each value as text, in the database's encoding. A null is empty.
type TextRow = Vec<Vec<u8>>;

impl Catalog<'_> {
    pub fn execute(self, statement: &[u8]) -> Result<Vec<TextRow>> {
        // SAFETY: there is no relation.
        unsafe { self.execute_with(statement, ptr::null_mut()) }
    }

    /// As [`Self::execute`], for a statement that may name `relation`.
    ///
    /// # Safety
    /// `relation` is null or valid.
    pub(in crate::pg) unsafe fn execute_with(
        self,
        statement: &[u8],
        relation: pg_sys::EphemeralNamedRelation,
    ) -> Result<Vec<TextRow>> {
        let text = CString::new(statement).map_err(|_| Error::MismatchedDeclaration)?;
        // SAFETY: the caller's promise. The rows are copied before SPI frees them. After an error, the
        // transaction's abort ends the connection to SPI.
        unsafe {
            // A background worker has no statement, and so no snapshot.
            let lacks_snapshot = !pg_sys::ActiveSnapshotSet();
            if lacks_snapshot {
                pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            }
            pg_sys::SPI_connect();
            if !relation.is_null() {
                pg_sys::SPI_register_relation(relation);
            }
            let outcome = pg_sys::SPI_execute(text.as_ptr(), false, 0);
            let rows = last_result();
            pg_sys::SPI_finish();
            if lacks_snapshot {
                pg_sys::PopActiveSnapshot();
            }
            if outcome < 0 { Err(Error::MismatchedDeclaration) } else { Ok(rows) }
        }
    }

    /// For a query that takes no snapshot of its own, as a decoder needs. There must be an active one.
    pub fn read_only(self, query: &std::ffi::CStr) -> Result<Vec<TextRow>> {
        // SAFETY: as above.
        unsafe {
            pg_sys::SPI_connect();
            let outcome = pg_sys::SPI_execute(query.as_ptr(), true, 0);
            let rows = last_result();
            pg_sys::SPI_finish();
            if outcome < 0 { Err(Error::MismatchedDeclaration) } else { Ok(rows) }
        }
    }

    /// Visits a query's rows, of which only a few are in memory at a time.
    pub fn for_each_row(
        self,
        query: &std::ffi::CStr,
        mut visit: impl FnMut(TextRow) -> Result<()>,
    ) -> Result<()> {
        const BATCH: i64 = 16;
        // SAFETY: the query has no parameters, and the portal outlasts the connections to SPI. After an
        // error, the transaction's abort ends both.
        unsafe {
            pg_sys::SPI_connect();
            let (name, nulls) = (ptr::null(), ptr::null());
            let (types, values) = (ptr::null_mut(), ptr::null_mut());
            let portal = pg_sys::SPI_cursor_open_with_args(
                name,
                query.as_ptr(),
                0,
                types,
                values,
                nulls,
                false,
                0,
            );
            loop {
                pg_sys::SPI_cursor_fetch(portal, true, BATCH);
                let rows = last_result();
                if rows.is_empty() {
                    break;
                }
                // Leaving SPI frees what the batch took.
                pg_sys::SPI_finish();
                rows.into_iter().try_for_each(&mut visit)?;
                pg_sys::SPI_connect();
            }
            pg_sys::SPI_cursor_close(portal);
            pg_sys::SPI_finish();
        }
        Ok(())
    }
}

/// # Safety
/// SPI has just run a statement, and is still connected.
unsafe fn last_result() -> Vec<TextRow> {
    // SAFETY: the caller's promise. The result has `SPI_processed` rows.
    unsafe {
        let Some(result) = pg_sys::SPI_tuptable.as_ref() else { return vec![] };
        let row = |nth: usize| {
            let tuple = *result.vals.add(nth);
            let value = |column| copied(pg_sys::SPI_getvalue(tuple, result.tupdesc, column));
            (1..=(*result.tupdesc).natts).map(|it| value(it).unwrap_or_default()).collect()
        };
        (0..pg_sys::SPI_processed as usize).map(row).collect()
    }
}
