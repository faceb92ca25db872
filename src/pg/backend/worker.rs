//! Background workers of this library.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use pgrx::bgworkers::{BackgroundWorker, BackgroundWorkerBuilder, BgWorkerStartTime};
use pgrx::pg_sys;
use walgate_core::model::Oid;

/// Set in the postmaster, from which every process inherits it.
static HAS_LAUNCHER: AtomicBool = AtomicBool::new(false);

fn worker(name: &str, function: &str) -> BackgroundWorkerBuilder {
    BackgroundWorkerBuilder::new(name)
        .set_library("walgate")
        .set_function(function)
        .enable_spi_access()
        .set_start_time(BgWorkerStartTime::ConsistentState)
}

/// For `_PG_init`. Does nothing unless the library is in `shared_preload_libraries`.
pub fn register_launcher() {
    // SAFETY: a backend has one thread.
    if unsafe { pg_sys::process_shared_preload_libraries_in_progress && !pg_sys::IsBinaryUpgrade } {
        let restart = Some(std::time::Duration::from_secs(10));
        worker("walgate launcher", "walgate_launcher_main").set_restart_time(restart).load();
        HAS_LAUNCHER.store(true, Ordering::Relaxed);
    }
}

pub fn has_launcher() -> bool {
    HAS_LAUNCHER.load(Ordering::Relaxed)
}

/// Runs the worker of one database, and waits for its end. Returns whether there was room for it.
pub fn run_in_database(database: Oid) -> bool {
    let worker = worker("walgate tend", "walgate_tend_main").set_argument(Some(database.into()));
    let started = worker.set_notify_pid(std::process::id().cast_signed()).load_dynamic();
    started.map(|worker| worker.wait_for_shutdown()).is_ok()
}

/// For a worker's main function. With no database it can read no table, but shows in `pg_stat_activity`.
pub fn connect(database: Option<Oid>) {
    unsafe extern "C" {
        fn die(signal: c_int);
        fn SignalHandlerForConfigReload(signal: c_int);
    }
    // SAFETY: these are the server's own handlers. With `die`, a shutdown ends the worker at its next
    // check for interrupts, and not wherever the signal finds it.
    unsafe {
        libc::signal(libc::SIGTERM, die as *const () as libc::sighandler_t);
        libc::signal(libc::SIGHUP, SignalHandlerForConfigReload as *const () as libc::sighandler_t);
        pg_sys::BackgroundWorkerUnblockSignals();
    }
    BackgroundWorker::connect_worker_to_spi_by_oid(database.map(Into::into), None);
}

pub fn reload_configuration() {
    // SAFETY: the flag is set by a signal handler, and cleared only here.
    unsafe {
        if (&raw mut pg_sys::ConfigReloadPending).replace(0) != 0 {
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
        }
    }
}
