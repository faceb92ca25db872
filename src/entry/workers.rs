//! The main functions of the background workers.

use pgrx::pg_sys::Datum;

use crate::pg::backend::guard;
use crate::pg::backend::worker::Task;
use crate::tending::{self, launcher};

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn walgate_launcher_main(_: Datum) {
    // SAFETY: the server calls this, and the frame owns nothing.
    unsafe { guard::entry(launcher::launch) }
}

macro_rules! export {
    ($($symbol:ident => $task:ident),* $(,)?) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $symbol(database: Datum) {
            // SAFETY: the server calls this, and the frame owns nothing.
            unsafe { guard::entry(|| tending::run(Task::$task, database.value() as u32)) }
        }
    )*};
}

export! {
    walgate_tend_main => Keep,
    walgate_alerts_main => Alerts,
    walgate_lookout_main => Lookout,
    walgate_declarations_main => Declarations,
    walgate_files_main => Files,
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn walgate_eviction_main(argument: Datum) {
    let (tablespace, database) = ((argument.value() >> 32) as u32, argument.value() as u32);
    // SAFETY: the server calls this, and the frame owns nothing.
    unsafe { guard::entry(|| tending::run(Task::Eviction(tablespace), database)) }
}
