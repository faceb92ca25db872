//! The committed rows at one moment, and which transactions made them.

use std::ptr;

use pgrx::pg_sys::{self, ScanOptions};
use walgate_core::error::Result;
use walgate_core::model::{Oid, Xid};

use super::types::Types;
use super::value::Cell;
use super::varlena;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::catalog::Catalog;

/// Registered with the server for as long as it lives, which is within one transaction.
pub struct Snapshot<'a> {
    raw: pg_sys::Snapshot,
    owner: pg_sys::ResourceOwner,
    catalog: Catalog<'a>,
}

/// Which transactions had ended at one moment.
pub struct Visibility {
    xmax: Xid,
    in_progress: Vec<Xid>,
    next_xid: Xid,
}

/// Xids wrap around, so they are compared by their difference.
fn precedes(a: Xid, b: Xid) -> bool {
    a.wrapping_sub(b).cast_signed() < 0
}

impl Visibility {
    /// Whether this top-level transaction had ended.
    pub fn has_ended(&self, xid: Xid) -> bool {
        precedes(xid, self.xmax) && !self.in_progress.contains(&xid)
    }

    pub fn is_running(&self, xid: Xid) -> bool {
        precedes(xid, self.next_xid) && !self.has_ended(xid)
    }
}

impl<'a> Snapshot<'a> {
    /// Of this moment, whatever the transaction's isolation level.
    pub fn take(catalog: Catalog<'a>) -> (Self, Visibility) {
        // SAFETY: a transaction has a resource owner. The snapshot is registered, and each list has
        // its count of xids. A standby keeps all of them in the second.
        unsafe {
            let raw = pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot());
            let lists =
                [((*raw).xip, (*raw).xcnt as usize), ((*raw).subxip, (*raw).subxcnt as usize)];
            let xids = |(list, count): (*mut pg_sys::TransactionId, usize)| {
                (0..count).map(move |index| list.add(index).read().into_inner())
            };
            let visibility = Visibility {
                xmax: (*raw).xmax.into_inner(),
                in_progress: lists.into_iter().flat_map(xids).collect(),
                next_xid: pg_sys::ReadNextFullTransactionId().value as Xid,
            };
            (Self { raw, owner: pg_sys::CurrentResourceOwner, catalog }, visibility)
        }
    }

    /// Visits each row of the table itself, with no check of privileges. No cell is `Unchanged`.
    pub fn scan(
        &self,
        table: Oid,
        mut types: Types,
        mut visit: impl FnMut(&[Cell]) -> Result<()>,
    ) -> Result<()> {
        let lock = pg_sys::AccessShareLock as i32;
        let flags = ScanOptions::SO_TYPE_SEQSCAN
            | ScanOptions::SO_ALLOW_STRAT
            | ScanOptions::SO_ALLOW_PAGEMODE;
        let mut memory = MemoryContext::new(c"walgate scanned row");
        // SAFETY: the relation is locked and open throughout, and the vectors have room for its
        // attributes. The snapshot keeps a row's TOASTed values from being vacuumed. Cells are
        // used only until the next row. After an error, the transaction's abort ends the scan.
        unsafe {
            let relation = pg_sys::table_open(table.into(), lock);
            let descriptor = pg_sys::CreateTupleDescCopyConstr((*relation).rd_att);
            let attributes = pgrx::PgTupleDesc::from_pg_unchecked(descriptor);
            let columns: Vec<_> = (attributes.iter().enumerate())
                .filter(|(_, attribute)| !attribute.attisdropped)
                .map(|(index, attribute)| {
                    (index, types.get(self.catalog, attribute.atttypid.to_u32()))
                })
                .collect();
            let mut datums = vec![pg_sys::Datum::null(); attributes.len()];
            let mut nulls = vec![true; attributes.len()];

            let rows = pg_sys::heap_beginscan(
                relation,
                self.raw,
                0,
                ptr::null_mut(),
                ptr::null_mut(),
                flags,
            );
            let forward = pg_sys::ScanDirection::ForwardScanDirection;
            while let Some(tuple) = pg_sys::heap_getnext(rows, forward).as_mut() {
                memory.run(|| {
                    pg_sys::heap_deform_tuple(
                        tuple,
                        descriptor,
                        datums.as_mut_ptr(),
                        nulls.as_mut_ptr(),
                    );
                    let mut cells = Vec::with_capacity(columns.len());
                    for (index, ty) in &columns {
                        let (mut datum, is_null) = (datums[*index], nulls[*index]);
                        if !is_null && ty.length == -1 && varlena::is_on_disk(datum.cast_mut_ptr())
                        {
                            datum = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).into();
                        }
                        cells.push(if is_null {
                            Cell::Null
                        } else {
                            Cell::new(datum, ty, &memory)
                        });
                    }
                    visit(&cells)
                })?;
                memory.reset();
            }
            pg_sys::heap_endscan(rows);
            pg_sys::table_close(relation, lock);
        }
        Ok(())
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        // SAFETY: the owner lasts as long as the statement, or until the process exits.
        unsafe {
            if !pg_sys::proc_exit_inprogress {
                pg_sys::UnregisterSnapshotFromOwner(self.raw, self.owner);
            }
        }
    }
}
