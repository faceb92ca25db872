//! Background workers of this library.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicBool, Ordering};

use pgrx::bgworkers::{
    BackgroundWorkerBuilder, BackgroundWorkerStatus, BgWorkerStartTime, DynamicBackgroundWorker,
};
use pgrx::pg_sys;
use walgate_core::model::Oid;

use super::memory::MemoryContext;
use super::setting;

/// Set in the postmaster, from which every process inherits it.
static HAS_LAUNCHER: AtomicBool = AtomicBool::new(false);

fn worker(name: &str, function: &str) -> BackgroundWorkerBuilder {
    BackgroundWorkerBuilder::new(name)
        .set_library("walgate")
        .set_function(function)
        .enable_spi_access()
        .set_start_time(BgWorkerStartTime::ConsistentState)
}

fn launcher() -> BackgroundWorkerBuilder {
    let restart = Some(std::time::Duration::from_secs(2));
    worker("walgate launcher", "walgate_launcher_main").set_restart_time(restart)
}

/// For a server that does not preload the library. Returns whether there was room.
pub fn start_launcher() -> bool {
    launcher().load_dynamic().is_ok()
}

/// For `_PG_init`. Does nothing unless the library is in `shared_preload_libraries`.
pub fn register_launcher() {
    // SAFETY: a backend has one thread.
    if unsafe { pg_sys::process_shared_preload_libraries_in_progress && !pg_sys::IsBinaryUpgrade } {
        launcher().load();
        HAS_LAUNCHER.store(true, Ordering::Relaxed);
    }
}

/// Whether the server starts the launcher by itself.
pub fn has_launcher() -> bool {
    HAS_LAUNCHER.load(Ordering::Relaxed)
}

/// What a worker does for one database.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// Advances the slots that have `keep`, once.
    Keep,
    /// Brings the alerts up to date, as far as one turn allows.
    Alerts,
    /// Keeps the alerts up to date while a slot with a limit has a reader.
    Lookout,
    /// Records what `walgate.slot_options` gives the slots that have no reader, once.
    Declarations,
    /// Removes the dropped files that are due, once.
    Files,
    /// Removes the dropped files that are in this tablespace.
    Eviction(Oid),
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
            Task::Declarations => worker("walgate declarations", "walgate_declarations_main"),
            Task::Files => worker("walgate files", "walgate_files_main"),
            Task::Eviction(_) => worker("walgate files", "walgate_eviction_main"),
        };
        // The launcher is woken when its worker ends. A reader has no use for that.
        let starter = if task == Task::Lookout { 0 } else { std::process::id().cast_signed() };
        let tablespace = if let Task::Eviction(tablespace) = task { tablespace } else { 0 };
        let argument = u64::from(tablespace) << 32 | u64::from(database);
        let worker = worker.set_argument(Some(argument.into())).set_notify_pid(starter);
        let memory = MemoryContext::new(c"walgate worker");
        memory.run(|| worker.load_dynamic()).ok().map(|handle| Self { handle, _memory: memory })
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.handle.pid(), Ok(_) | Err(BackgroundWorkerStatus::NotYetStarted))
    }

    pub fn waits_for_lock(&self) -> bool {
        const CLASS: u32 = 0xFF00_0000;
        let Ok(pid) = self.handle.pid() else { return false };
        // SAFETY: a process's entry stays in shared memory, and `pg_stat_activity` reads it in this way too.
        unsafe {
            let process = pg_sys::BackendPidGetProc(pid);
            !process.is_null()
                && (&raw const (*process).wait_event_info).read_volatile() & CLASS
                    == pg_sys::PG_WAIT_LOCK
        }
    }

    pub fn terminate(self) {
        self.handle.terminate();
    }
}

pub fn this_database() -> Oid {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::MyDatabaseId }.to_u32()
}

/// What a database or a role sets for its sessions must not hinder a worker.
const OWN_SETTINGS: [(&CStr, &CStr); 8] = [
    (c"default_transaction_isolation", c"read committed"),
    (c"default_transaction_read_only", c"off"),
    (c"exit_on_error", c"off"),
    (c"lock_timeout", c"0"),
    (c"role", c"none"),
    (c"statement_timeout", c"0"),
    (c"temp_file_limit", c"-1"),
    (c"transaction_timeout", c"0"),
];

fn override_settings() {
    for (name, value) in OWN_SETTINGS.into_iter().filter(|(name, _)| setting::is_defined(name)) {
        let (context, source) = (pg_sys::GucContext::PGC_SUSET, pg_sys::GucSource::PGC_S_OVERRIDE);
        // SAFETY: the server copies the strings. None of these values needs the catalog.
        unsafe { pg_sys::SetConfigOption(name.as_ptr(), value.as_ptr(), context, source) };
    }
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
    override_settings();
}

/// Frees what the server allocates during `f`, which a process that runs for long would otherwise keep.
pub fn with_own_memory<R>(f: impl FnOnce() -> R) -> R {
    MemoryContext::new(c"walgate duty").run(f)
}

/// Returns whether a reload had been asked for.
pub fn reload_configuration() -> bool {
    // SAFETY: the flag is set by a signal handler, and cleared only here.
    let is_pending = unsafe { (&raw mut pg_sys::ConfigReloadPending).replace(0) != 0 };
    if is_pending {
        setting::reload();
    }
    is_pending
}
