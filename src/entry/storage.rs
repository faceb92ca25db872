//! The hooks by which dropped files are kept.

use std::ffi::c_void;
use std::ptr;

use pgrx::pg_sys::{self, NodeTag, XactEvent};
use walgate_core::error::Result;

use crate::pg::backend::{guard, worker};
use crate::pg::catalog::Catalog;
use crate::pg::hooks::{self, Utility};
use crate::pg::storage::drops::{self, Statement};
use crate::pg::storage::labels;
use crate::pg::storage::statements::{self, Watched};
use crate::retention::dropped;

/// For `_PG_init`, once the launcher is registered.
pub fn install() {
    // SAFETY: a backend has one thread, and the library is never unloaded.
    unsafe { pg_sys::RegisterXactCallback(Some(on_event), ptr::null_mut()) };
    hooks::add(layer);
    if worker::has_launcher() {
        drops::install();
    }
}

unsafe extern "C-unwind" fn on_event(event: XactEvent::Type, _: *mut c_void) {
    let is_prepared = event == XactEvent::XACT_EVENT_PRE_PREPARE;
    if is_prepared || event == XactEvent::XACT_EVENT_PRE_COMMIT {
        // SAFETY: the server calls this, and the frame owns nothing.
        unsafe { guard::entry(|| dropped::keep_at_commit(is_prepared)) }
    } else {
        drops::forget();
    }
}

unsafe fn layer(utility: Utility) {
    // SAFETY: the statement's tag gives its type, and the frame owns nothing.
    unsafe {
        let node = utility.node;
        let is_top_level = utility.is_top_level();
        let is_watched = statements::is_watched(node);
        if is_watched {
            guard::entry(|| statements::read(node, is_top_level).map_or(Ok(()), before));
        }
        let running = Statement::start((*node).type_ == NodeTag::T_AlterTableStmt);
        utility.run();
        running.end();
        if is_watched {
            guard::entry(|| statements::read(node, is_top_level).map_or(Ok(()), after));
        }
    }
}

fn before(statement: Watched) -> Result<()> {
    let outcome = Catalog::open(|catalog| match statement {
        Watched::DropTablespace(tablespace) => dropped::before_drop_tablespace(catalog, tablespace),
        Watched::MoveDatabase { database, tablespace } => {
            dropped::before_move_database(catalog, database, tablespace)
        }
        _ => Ok(()),
    });
    // The statement may well succeed without the ledger.
    outcome.or_else(|error| if error.sqlstate() == labels::LOCKED { Ok(()) } else { Err(error) })
}

fn after(statement: Watched) -> Result<()> {
    Catalog::open(|catalog| match statement {
        Watched::CreateDatabase { database, template } => {
            dropped::after_create_database(catalog, database, template)
        }
        Watched::DropDatabase => dropped::forget_dropped(catalog),
        _ => {}
    });
    Ok(())
}
