//! What the server calls: the library's initialisation, the plugin's callbacks, the SQL functions and
//! the background workers.

mod functions;
mod plugin;
mod refresh;
mod storage;
mod triggers;
mod workers;

use crate::pg::backend::{guard, node, worker};
use crate::pg::internals::fast;
use crate::pg::slot::{declared, settings};
use crate::pg::{alterations, authors, guards};

pgrx::pg_module_magic!();

/// # Safety
/// The server calls it, when it loads the library.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn _PG_init() {
    // SAFETY: the server calls this, and the frame owns nothing.
    unsafe {
        guard::entry(|| {
            fast::define_setting();
            declared::define_setting();
            settings::define();
            node::define_setting();
            crate::pg::backend::progress::define_setting();
            alterations::install();
            authors::install();
            guards::install();
            refresh::install();
            worker::register_launcher();
            storage::install();
            crate::mesh::install();
            // This makes the server object to a misspelt setting of ours.
            cfg_select! {
                feature = "pg14" => { pgrx::pg_sys::EmitWarningsOnPlaceholders(c"walgate".as_ptr()); }
                _ => { pgrx::pg_sys::MarkGUCPrefixReserved(c"walgate".as_ptr()); }
            }
            Ok(())
        });
    }
}
