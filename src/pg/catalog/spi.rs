//! Running SQL in the caller's transaction, with the caller's privileges.

use std::ffi::CString;

use pgrx::pg_sys;
use walgate_core::buffer;
use walgate_core::error::{Error, Result};

use super::token::Catalog;
use crate::pg::backend::strings::copied;

impl Catalog<'_> {
    /// Returns the rows as text, in the database's encoding. A null is empty.
    pub fn execute(self, statement: &[u8]) -> Result<Vec<Vec<Vec<u8>>>> {
        let mut text = buffer::with_room(statement.len() + 1)?;
        text.extend_from_slice(statement);
        let text = CString::new(text).map_err(|_| Error::MismatchedDeclaration)?;
        // SAFETY: the result has `SPI_processed` rows, which are copied before SPI frees them.
        // After an error, the transaction's abort ends the connection to SPI.
        unsafe {
            // A background worker has no statement, and so no snapshot.
            let lacks_snapshot = !pg_sys::ActiveSnapshotSet();
            if lacks_snapshot {
                pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            }
            pg_sys::SPI_connect();
            let outcome = pg_sys::SPI_execute(text.as_ptr(), false, 0);
            let mut rows = vec![];
            if let Some(result) = pg_sys::SPI_tuptable.as_ref() {
                for nth in 0..pg_sys::SPI_processed as usize {
                    let (tuple, descriptor) = (*result.vals.add(nth), result.tupdesc);
                    let value = |column| copied(pg_sys::SPI_getvalue(tuple, descriptor, column));
                    rows.push(
                        (1..=(*descriptor).natts).map(|it| value(it).unwrap_or_default()).collect(),
                    );
                }
            }
            pg_sys::SPI_finish();
            if lacks_snapshot {
                pg_sys::PopActiveSnapshot();
            }
            if outcome < 0 { Err(Error::MismatchedDeclaration) } else { Ok(rows) }
        }
    }
}
