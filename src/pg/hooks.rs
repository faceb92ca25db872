//! The one `ProcessUtility` hook, which runs each statement through walgate's layers.
//!
//! A layer calls the rest unguarded, from a frame that owns nothing. So a statement's error passes
//! through it untouched.

use std::cell::{Cell, RefCell};
use std::ffi::c_char;

use pgrx::pg_sys::{self, Node, PlannedStmt, ProcessUtilityContext};

use super::backend::local::Local;

/// It calls [`Utility::run`] once, unless it refuses the statement.
pub type Layer = unsafe fn(Utility);

/// The last one sees a statement first.
static LAYERS: Local<RefCell<Vec<Layer>>> = Local(RefCell::new(vec![]));
static NEXT: Local<Cell<pg_sys::ProcessUtility_hook_type>> = Local(Cell::new(None));

// The binding in pgrx would turn a statement's error into a panic.
unsafe extern "C-unwind" {
    fn standard_ProcessUtility(
        statement: *mut PlannedStmt,
        text: *const c_char,
        is_read_only_tree: bool,
        context: ProcessUtilityContext::Type,
        parameters: pg_sys::ParamListInfo,
        environment: *mut pg_sys::QueryEnvironment,
        receiver: *mut pg_sys::DestReceiver,
        completion: *mut pg_sys::QueryCompletion,
    );
}

/// A utility statement on its way to the server. A `ROLLBACK` can free its tree while it runs.
#[derive(Clone, Copy)]
pub struct Utility {
    pub statement: *mut PlannedStmt,
    pub node: *mut Node,
    pub text: *const c_char,
    pub completion: *mut pg_sys::QueryCompletion,
    is_read_only_tree: bool,
    context: ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    receiver: *mut pg_sys::DestReceiver,
    /// How many layers have yet to see it.
    layers: usize,
}

impl Utility {
    pub fn is_top_level(self) -> bool {
        self.context == ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL
    }

    /// Runs the inner layers and the statement.
    ///
    /// # Safety
    /// The hook's call has not returned, and no frame up to the server's owns anything.
    pub unsafe fn run(self) {
        let inner = self.layers.checked_sub(1).map(|layers| (LAYERS.borrow()[layers], layers));
        // SAFETY: the caller's promise, and these are the server's own arguments.
        unsafe {
            match inner {
                Some((layer, layers)) => layer(Self { layers, ..self }),
                None => NEXT.get().unwrap_or(standard_ProcessUtility)(
                    self.statement,
                    self.text,
                    self.is_read_only_tree,
                    self.context,
                    self.parameters,
                    self.environment,
                    self.receiver,
                    self.completion,
                ),
            }
        }
    }
}

/// For `_PG_init`.
pub fn add(layer: Layer) {
    let mut layers = LAYERS.borrow_mut();
    if layers.is_empty() {
        // SAFETY: a backend has one thread, and the library is never unloaded.
        NEXT.set(unsafe { (&raw mut pg_sys::ProcessUtility_hook).replace(Some(hook)) });
    }
    layers.push(layer);
}

unsafe extern "C-unwind" fn hook(
    statement: *mut PlannedStmt,
    text: *const c_char,
    is_read_only_tree: bool,
    context: ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    receiver: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    let layers = LAYERS.borrow().len();
    // SAFETY: the server calls this with a statement, and the frame owns nothing.
    unsafe {
        let utility = Utility {
            statement,
            node: (*statement).utilityStmt,
            text,
            completion,
            is_read_only_tree,
            context,
            parameters,
            environment,
            receiver,
            layers,
        };
        utility.run();
    }
}
