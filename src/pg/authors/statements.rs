//! `walgate.record_authors`: hooks that record who ran a large or destructive statement.
//!
//! They call the next hook unguarded, from frames that own nothing. So a statement's error passes
//! through them untouched.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use pgrx::pg_sys::{self, NodeTag, ObjectType, PlannedStmt, QueryDesc};
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};
use walgate_core::model::Xid;
use walgate_core::note::Note;

use super::{session, transactions};
use crate::pg::backend::local::Local;
use crate::pg::backend::{guard, note, transaction};
use crate::pg::hooks::{self, Utility};
use crate::pg::xlog::cluster;

pub const SETTING: &CStr = c"walgate.record_authors";

static THRESHOLD: GucSetting<i32> = GucSetting::<i32>::new(-1);

static NEXT_RUN: Local<Cell<pg_sys::ExecutorRun_hook_type>> = Local(Cell::new(None));
static NEXT_FINISH: Local<Cell<pg_sys::ExecutorFinish_hook_type>> = Local(Cell::new(None));

/// The statement that the client sent. What its functions, triggers and cascades do counts towards it.
#[derive(Clone, Copy)]
struct Statement {
    started: pg_sys::TimestampTz,
    /// Its start and length within the client's message, which can have several. 0 is all the rest.
    span: (i32, i32),
    rows: u64,
    /// The subtransaction that has its author, which may yet roll back or commit on its own.
    recorded_in: Xid,
}

static CURRENT: Local<Cell<Statement>> =
    Local(Cell::new(Statement { started: 0, span: (0, 0), rows: 0, recorded_in: 0 }));

unsafe extern "C-unwind" {
    fn standard_ExecutorRun(
        query: *mut QueryDesc,
        direction: pg_sys::ScanDirection::Type,
        count: u64,
        #[cfg(not(feature = "pg18"))] is_once: bool,
    );
    fn standard_ExecutorFinish(query: *mut QueryDesc);
    safe fn GetCurrentStatementStartTimestamp() -> pg_sys::TimestampTz;
}

pub fn install() {
    GucRegistry::define_int_guc(
        SETTING,
        c"Records in the WAL who ran a statement that changes at least this many rows.",
        c"Statements that truncate, alter or drop a table are recorded too. -1 turns this off.",
        &THRESHOLD,
        -1,
        i32::MAX,
        GucContext::Suset,
        GucFlags::default(),
    );
    // SAFETY: a backend has one thread.
    unsafe {
        NEXT_RUN.set((&raw mut pg_sys::ExecutorRun_hook).replace(Some(run)));
        NEXT_FINISH.set((&raw mut pg_sys::ExecutorFinish_hook).replace(Some(finish)));
    }
    hooks::add(layer);
}

unsafe extern "C-unwind" fn run(
    query: *mut QueryDesc,
    direction: pg_sys::ScanDirection::Type,
    count: u64,
    #[cfg(not(feature = "pg18"))] is_once: bool,
) {
    // SAFETY: the server calls this with a query that has been started.
    unsafe {
        let watch = Watch::start((*query).sourceText, (*query).plannedstmt);
        NEXT_RUN.get().unwrap_or(standard_ExecutorRun)(
            query,
            direction,
            count,
            #[cfg(not(feature = "pg18"))]
            is_once,
        );
        if let Some(watch) = watch {
            let is_select = (*query).operation == pg_sys::CmdType::CMD_SELECT;
            watch.end_query(query, (!is_select).then(|| (*(*query).estate).es_processed));
        }
    }
}

/// A data-modifying `WITH` that the query has not read to its end is run here.
unsafe extern "C-unwind" fn finish(query: *mut QueryDesc) {
    // SAFETY: the server calls this with a query that has been started.
    unsafe {
        let watch = Watch::start((*query).sourceText, (*query).plannedstmt);
        NEXT_FINISH.get().unwrap_or(standard_ExecutorFinish)(query);
        if let Some(watch) = watch {
            watch.end_query(query, None);
        }
    }
}

unsafe fn layer(utility: Utility) {
    // SAFETY: the statement is read before it runs, and the frame owns nothing.
    unsafe {
        let (watch, node) = (Watch::start(utility.text, utility.statement), utility.node);
        let is_copy =
            (*node).type_ == NodeTag::T_CopyStmt && (*node.cast::<pg_sys::CopyStmt>()).is_from;
        let alters = watch.is_some() && alters_tables(node);
        utility.run();
        match (watch, utility.completion.as_ref()) {
            (Some(watch), _) if alters => watch.end(u64::MAX),
            (Some(watch), Some(completion)) if is_copy => watch.end(completion.nprocessed),
            _ => {}
        }
    }
}

/// # Safety
/// `node` is a utility statement.
unsafe fn alters_tables(node: *mut pg_sys::Node) -> bool {
    let is_table = |kind| matches!(kind, ObjectType::OBJECT_TABLE | ObjectType::OBJECT_COLUMN);
    // SAFETY: the tag gives the node's type.
    unsafe {
        match (*node).type_ {
            NodeTag::T_TruncateStmt | NodeTag::T_AlterTableStmt | NodeTag::T_DropOwnedStmt => true,
            NodeTag::T_RenameStmt => is_table((*node.cast::<pg_sys::RenameStmt>()).renameType),
            NodeTag::T_AlterObjectSchemaStmt => {
                is_table((*node.cast::<pg_sys::AlterObjectSchemaStmt>()).objectType)
            }
            NodeTag::T_DropStmt => {
                let drop = &*node.cast::<pg_sys::DropStmt>();
                is_table(drop.removeType) || drop.behavior == pg_sys::DropBehavior::DROP_CASCADE
            }
            _ => false,
        }
    }
}

/// One call of a hook, while the setting is on.
#[derive(Clone, Copy)]
struct Watch {
    text: *const c_char,
    wal_records: i64,
}

impl Watch {
    /// # Safety
    /// `text` is the source of `plan`, or null.
    #[inline]
    unsafe fn start(text: *const c_char, plan: *const PlannedStmt) -> Option<Self> {
        if THRESHOLD.get() < 0 {
            return None;
        }
        let (current, started) = (CURRENT.get(), GetCurrentStatementStartTimestamp());
        // SAFETY: the caller's promise. Only the client's own statements have its message as their source.
        unsafe {
            let span = (text == pg_sys::debug_query_string)
                .then(|| ((*plan).stmt_location, (*plan).stmt_len));
            if started != current.started || span.is_some_and(|span| span != current.span) {
                CURRENT.set(Statement {
                    started,
                    span: span.unwrap_or_default(),
                    rows: 0,
                    recorded_in: 0,
                });
            }
            Some(Self { text, wal_records: pg_sys::pgWalUsage.wal_records })
        }
    }

    fn records_written(self) -> u64 {
        // SAFETY: a backend has one thread.
        unsafe { pg_sys::pgWalUsage.wal_records }.abs_diff(self.wal_records)
    }

    /// The server counts no rows for a data-modifying `WITH`. Its WAL records are at least as many.
    ///
    /// # Safety
    /// The query is running.
    #[inline]
    unsafe fn end_query(self, query: *mut QueryDesc, rows: Option<u64>) {
        // SAFETY: the caller's promise.
        unsafe {
            let in_with = (*(*query).plannedstmt).hasModifyingCTE.then(|| self.records_written());
            if let Some(rows) = rows.max(in_with) {
                self.end(rows);
            }
        }
    }

    /// # Safety
    /// The hook's statement is still running, and no frame up to the server's owns anything.
    unsafe fn end(self, rows: u64) {
        if self.records_written() == 0 {
            return;
        }
        let mut statement = CURRENT.get();
        statement.rows = statement.rows.saturating_add(rows);
        if u64::try_from(THRESHOLD.get()).is_ok_and(|least| statement.rows >= least) {
            // SAFETY: the caller's promise.
            statement.recorded_in = unsafe { guard::entry(|| Ok(self.record(statement))) };
        }
        CURRENT.set(statement);
    }

    /// Returns the subtransaction that has the author. None is written where that could fail, or would
    /// give an xid to a transaction that has none.
    #[cold]
    unsafe fn record(self, Statement { span: (start, length), recorded_in, .. }: Statement) -> Xid {
        // SAFETY: the texts are strings that last as long as their statement.
        unsafe {
            let can_record = pg_sys::IsTransactionState()
                && pg_sys::GetTopTransactionIdIfAny() != pg_sys::InvalidTransactionId
                && !pg_sys::IsInParallelMode();
            if !can_record || transaction::is_current(recorded_in) {
                return recorded_in;
            }
            let source =
                [pg_sys::debug_query_string, self.text].into_iter().find(|it| !it.is_null());
            let text = source.map_or(&[][..], |source| CStr::from_ptr(source).to_bytes());
            let text = text.get(start.max(0) as usize..).unwrap_or(text);
            let text = text.get(..length as usize).filter(|_| length > 0).unwrap_or(text);
            let mark = cluster::write_author(&session::author(text));
            if pg_sys::wal_level >= pg_sys::WalLevel::WAL_LEVEL_LOGICAL as i32 {
                note::write(&Note::AuthorAt(mark));
            }
            let xid = pg_sys::GetCurrentTransactionId().into_inner();
            transactions::set_authored(xid);
            xid
        }
    }
}
