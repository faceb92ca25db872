//! The main functions of the background workers.

use pgrx::pg_sys::Datum;

use crate::pg::backend::guard;
use crate::rescue::launcher;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn walgate_launcher_main(_: Datum) {
    // SAFETY: the server calls this, and the frame owns nothing.
    unsafe { guard::entry(launcher::launch) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn walgate_tend_main(database: Datum) {
    // SAFETY: the server calls this, and the frame owns nothing.
    unsafe { guard::entry(|| launcher::tend_database(database.value() as u32)) }
}
