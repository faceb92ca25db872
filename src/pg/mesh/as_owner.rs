//! Running a statement as a table's owner, whose code its checks, indexes, casts and triggers are.

use std::ffi::{CStr, c_char};
use std::ptr;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;

use super::subscription;
use crate::pg::backend::strings::c_string;
use crate::pg::call::ResultRows;
use crate::pg::catalog::Catalog;

unsafe extern "C-unwind" {
    fn SetTuplestoreDestReceiverParams(
        receiver: *mut pg_sys::DestReceiver,
        store: *mut pg_sys::Tuplestorestate,
        memory: pg_sys::MemoryContext,
        detoasts: bool,
        descriptor: pg_sys::TupleDesc,
        mismatch: *const c_char,
    );
}

/// Whether the current user has the privileges of the table's owner.
pub fn is_owner(catalog: Catalog, table: Oid) -> bool {
    subscription::owner_of(catalog, table).is_some_and(|it| catalog.has_privileges_of(it.to_u32()))
}

pub fn may_replicate(_: Catalog) -> bool {
    // SAFETY: a transaction is open.
    unsafe { pg_sys::has_rolreplication(pg_sys::GetUserId()) }
}

/// Runs a query as the caller, and then a statement, which finds its rows in the relation `given`.
/// No function that it calls can see that. Only a superuser becomes the owner, and under the limits of
/// a security-restricted operation. With `reads_only`, both run under the caller's snapshot.
pub fn run(
    catalog: Catalog,
    table: Oid,
    sql: [&[u8]; 2],
    reads_only: bool,
    rows: &ResultRows,
) -> Result<()> {
    let owner = subscription::owner_of(catalog, table).ok_or(Error::NoSuchTable(table))?;
    let [input, statement] = sql.map(c_string);
    // SAFETY: the calls are paired, and the receiver refuses rows of other types than the result's. After
    // an error, the transaction's abort restores the user and the settings, and frees the rest.
    let outcome = unsafe {
        pg_sys::SPI_connect();
        let mut given = gather(&input, reads_only);
        pg_sys::SPI_register_relation(&mut given);
        let mut user = pg_sys::InvalidOid;
        let mut context = 0;
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        if catalog.is_superuser() {
            let limits = pg_sys::SECURITY_LOCAL_USERID_CHANGE
                | pg_sys::SECURITY_RESTRICTED_OPERATION
                | pg_sys::SECURITY_NOFORCE_RLS;
            pg_sys::SetUserIdAndSecContext(owner, context | limits as i32);
        }
        let level = pg_sys::NewGUCNestLevel();
        let (store, descriptor) = rows.store();
        let options = pg_sys::SPIExecuteOptions {
            read_only: reads_only,
            dest: receiver(store, descriptor),
            ..Default::default()
        };
        let outcome = pg_sys::SPI_execute_extended(statement.as_ptr(), &options);
        pg_sys::AtEOXact_GUC(false, level);
        pg_sys::SetUserIdAndSecContext(user, context);
        pg_sys::tuplestore_end(given.reldata.cast());
        pg_sys::SPI_finish();
        outcome
    };
    if outcome < 0 { Err(Error::MismatchedDeclaration) } else { Ok(()) }
}

/// A query's rows, which spill to disk beyond `work_mem`.
///
/// # Safety
/// SPI is connected, and the result is used only while it stays so.
unsafe fn gather(query: &CStr, reads_only: bool) -> pg_sys::EphemeralNamedRelationData {
    // SAFETY: the caller's promise. The server opens a cursor only for a query that has rows.
    unsafe {
        let portal = pg_sys::SPI_cursor_open_with_args(
            ptr::null(),
            query.as_ptr(),
            0,
            ptr::null_mut(),
            ptr::null_mut(),
            ptr::null(),
            reads_only,
            pg_sys::CURSOR_OPT_NO_SCROLL as i32,
        );
        let descriptor = pg_sys::CreateTupleDescCopy((*portal).tupDesc);
        let store = pg_sys::tuplestore_begin_heap(false, false, pg_sys::work_mem);
        let forward = pg_sys::FetchDirection::FETCH_FORWARD;
        let count = pg_sys::PortalRunFetch(portal, forward, i64::MAX, receiver(store, descriptor));
        pg_sys::SPI_cursor_close(portal);
        pg_sys::EphemeralNamedRelationData {
            md: pg_sys::EphemeralNamedRelationMetadataData {
                name: c"given".as_ptr().cast_mut(),
                reliddesc: pg_sys::InvalidOid,
                tupdesc: descriptor,
                enrtype: pg_sys::EphemeralNameRelationType::ENR_NAMED_TUPLESTORE,
                enrtuples: count as f64,
            },
            reldata: store.cast(),
        }
    }
}

/// # Safety
/// Both outlive the receiver, which lives in the current memory context.
unsafe fn receiver(
    store: *mut pg_sys::Tuplestorestate,
    descriptor: pg_sys::TupleDesc,
) -> *mut pg_sys::DestReceiver {
    // SAFETY: the caller's promise.
    unsafe {
        let receiver = pg_sys::CreateDestReceiver(pg_sys::CommandDest::DestTuplestore);
        let memory = pg_sys::CurrentMemoryContext;
        let mismatch = c"the statement's rows are not of the declared type".as_ptr();
        pg_guard_ffi_boundary(|| {
            SetTuplestoreDestReceiverParams(receiver, store, memory, false, descriptor, mismatch)
        });
        receiver
    }
}
