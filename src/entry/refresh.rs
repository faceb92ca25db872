//! The hook that sees a subscription ask for the published tables.
//!
//! It calls the next hook unguarded, from a frame that owns nothing.

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::OnceLock;

use pgrx::pg_sys::{self, JumbleState, ParseState, Query};
use walgate_core::error::Result;

use crate::pg::backend::guard;
use crate::pg::catalog::Catalog;
use crate::tending::refresh;

static NEXT: OnceLock<pg_sys::post_parse_analyze_hook_type> = OnceLock::new();

/// For `_PG_init`.
pub fn install() {
    // SAFETY: a backend has one thread, and the library is never unloaded.
    NEXT.get_or_init(|| unsafe {
        (&raw mut pg_sys::post_parse_analyze_hook).replace(Some(analyzed))
    });
}

unsafe extern "C-unwind" fn analyzed(
    state: *mut ParseState,
    query: *mut Query,
    jumble: *mut JumbleState,
) {
    // SAFETY: the server calls this with a query that it has just analysed.
    unsafe {
        if let Some(next) = NEXT.get().copied().flatten() {
            next(state, query, jumble);
        }
        if pg_sys::am_db_walsender && !(*state).p_sourcetext.is_null() {
            guard::entry(|| answer(CStr::from_ptr((*state).p_sourcetext), query));
        }
    }
}

/// # Safety
/// `query` is the analysed form of `text`.
unsafe fn answer(text: &CStr, query: *mut Query) -> Result<()> {
    if !refresh::asks_for_tables(text.to_bytes()) {
        return Ok(());
    }
    // SAFETY: the caller's promise. The longer text starts with this one, so it has a statement. It is
    // copied into the memory that the query is in.
    unsafe {
        let columns = (*query).targetList.as_ref().map_or(0, |list| list.length as usize);
        let longer = Catalog::open(|catalog| refresh::answer(catalog, text.to_bytes(), columns))?;
        let Some(longer) = longer.and_then(|it| CString::new(it).ok()) else { return Ok(()) };
        let state = pg_sys::make_parsestate(ptr::null_mut());
        (*state).p_sourcetext = pg_sys::pstrdup(longer.as_ptr());
        let statements = pg_sys::pg_parse_query((*state).p_sourcetext);
        let statement = (*(*statements).elements).ptr_value.cast();
        query.write(pg_sys::transformTopLevelStmt(state, statement).read());
    }
    Ok(())
}
