//! Background workers of this library.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use pgrx::bgworkers::{
    BackgroundWorkerBuilder, BackgroundWorkerStatus, BgWorkerStartTime, DynamicBackgroundWorker,
};
use pgrx::pg_sys;
use walgate_core::model::Oid;

use super::memory::MemoryContext;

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

/// What a worker does for one database.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// Advances the slots that have `keep`, once.
    Keep,
    /// Brings the alerts up to date, once.
    Alerts,
    /// Keeps the alerts up to date while a slot with a limit has a reader.
    Lookout,
    /// Records what `walgate.slot_options` gives the slots that have no reader, once.
    Declarations,
}

pub struct Worker {
    handle: DynamicBackgroundWorker,
    /// Holds the server's handle.
    _memory: MemoryContext,
}

impl Worker {
    /// `None` if there is no room for it.
    pub fn start(task: Task, database: Oid) -> Option<Self> {
        let worker = match task {
            Task::Keep => worker("walgate tend", "walgate_tend_main"),
            Task::Alerts => worker("walgate alerts", "walgate_alerts_main"),
            Task::Lookout => worker("walgate lookout", "walgate_lookout_main"),
            Task::Declarations => worker("walgate table_lookup", "walgate_declarations_main"),
        };
        // The launcher is woken when its worker ends. A reader has no use for that.
        let starter = if task == Task::Lookout { 0 } else { std::process::id().cast_signed() };
        let worker = worker.set_argument(Some(database.into())).set_notify_pid(starter);
        let memory = MemoryContext::new(c"walgate worker");
        memory.run(|| worker.load_dynamic()).ok().map(|handle| Self { handle, _memory: memory })
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.handle.pid(), Ok(_) | Err(BackgroundWorkerStatus::NotYetStarted))
    }
}

pub fn this_database() -> Oid {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::MyDatabaseId }.to_u32()
}

/// Whether this process is now the database's only lookout, which it stays until it ends.
pub fn become_lookout() -> bool {
    // An advisory lock, in a range of keys that SQL's functions cannot reach.
    let tag = pg_sys::LOCKTAG {
        locktag_field1: this_database(),
        locktag_field2: 0,
        locktag_field3: 0,
        locktag_field4: u16::from_be_bytes(*b"wg"),
        locktag_type: pg_sys::LockTagType::LOCKTAG_ADVISORY as u8,
        locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
    };
    // SAFETY: the server copies the tag. A session's lock needs no transaction.
    let outcome = unsafe { pg_sys::LockAcquire(&tag, pg_sys::ExclusiveLock as i32, true, true) };
    outcome != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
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
        let database = database.unwrap_or(0).into();
        let flags = pg_sys::BGWORKER_BYPASS_ALLOWCONN;
        pg_sys::BackgroundWorkerInitializeConnectionByOid(database, pg_sys::InvalidOid, flags);
    }
}

pub fn reload_configuration() {
    // SAFETY: the flag is set by a signal handler, and cleared only here.
    unsafe {
        if (&raw mut pg_sys::ConfigReloadPending).replace(0) != 0 {
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
        }
    }
}
