//! The plugin's own state, which lives in the decoding context's `output_plugin_private`.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr;

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};

use super::context::{Context, RawContext};
use crate::pg::backend::guard;
use crate::pg::backend::memory::MemoryContext;

struct Attached {
    /// The state, and the memory that is current during each callback and emptied after it.
    parts: RefCell<(Box<dyn Any>, MemoryContext)>,
    /// `None` once the server has shut the context down.
    running: Cell<Option<RawContext>>,
}

/// Gives the context its state. The server makes no shutdown callback after an error, so the state
/// is dropped when the context's memory is freed.
pub fn attach(context: Context, state: impl Any) {
    let size = size_of::<pg_sys::MemoryContextCallback>();
    // SAFETY: the hook is in the memory that it is registered with, and the field is the plugin's.
    unsafe {
        let memory = context.fields().context;
        let hook = pg_sys::MemoryContextAlloc(memory, size).cast::<pg_sys::MemoryContextCallback>();
        let parts = RefCell::new((
            Box::new(state) as Box<dyn Any>,
            MemoryContext::new(c"walgate callback"),
        ));
        let arg =
            Box::into_raw(Box::new(Attached { parts, running: Cell::new(Some(context.raw)) }))
                .cast();
        hook.write(pg_sys::MemoryContextCallback {
            func: Some(release),
            arg,
            next: ptr::null_mut(),
        });
        pg_sys::MemoryContextRegisterResetCallback(memory, hook);
        (*context.raw).output_plugin_private = arg;
    }
}

/// Runs `f` with the context's state, if that is an `S`, and with memory for what `f` allocates.
///
/// # Safety
/// The context's plugin is this copy of the library.
#[inline(always)]
pub unsafe fn with<S: Any, T>(
    context: Context,
    f: impl FnOnce(&mut S, &MemoryContext) -> Result<T>,
) -> Result<Option<T>> {
    // SAFETY: the caller's promise.
    let (state, memory) = &mut *unsafe { attached(context) }?.parts.borrow_mut();
    let Some(state) = state.downcast_mut() else { return Ok(None) };
    let result = memory.run(|| f(state, memory));
    memory.reset();
    result.map(Some)
}

/// For the shutdown callback, after which the server frees the context's WAL reader.
///
/// # Safety
/// As for [`with`].
pub unsafe fn note_shutdown(context: Context) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { attached(context) }.map(|attached| attached.running.set(None))
}

#[inline]
unsafe fn attached<'a>(context: Context<'a>) -> Result<&'a Attached> {
    // SAFETY: this library puts nothing else in the field, and frees it only with the context.
    let attached = unsafe { context.fields().output_plugin_private.cast::<Attached>().as_ref() };
    let Some(attached) = attached else { return Err(Error::NoStream) };
    Ok(attached)
}

unsafe extern "C-unwind" fn release(attached: *mut c_void) {
    // SAFETY: the server calls this once, before it frees the context. It does so inside a callback
    // only when the process is exiting, and then the state is left alone.
    unsafe {
        if pg_sys::proc_exit_inprogress {
            return;
        }
        guard::entry(|| {
            let attached = Box::from_raw(attached.cast::<Attached>());
            // After an error, only a walsender closes the WAL file that was being read. A client
            // that polls an SQL function at a hold would run its backend out of descriptors.
            if let Some(context) = attached.running.get().map(|raw| Context::new(raw))
                && !context.is_replication_stream()
                && context.reader().seg.ws_file >= 0
            {
                pg_sys::wal_segment_close(context.fields().reader);
            }
            Ok(())
        });
    }
}
