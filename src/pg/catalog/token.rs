//! The proof that a transaction is open.

use std::marker::PhantomData;

use pgrx::pg_sys;

/// A transaction stays open for `'a`, so the catalog can be read.
#[derive(Clone, Copy)]
pub struct Catalog<'a>(PhantomData<&'a ()>);

impl Catalog<'_> {
    /// # Safety
    /// A transaction is open, and stays so for the token's lifetime.
    #[inline]
    pub(in crate::pg) unsafe fn assume_open() -> Self {
        Self(PhantomData)
    }

    /// Runs `f` in the current transaction or, where there is none, in one of its own. Either way
    /// the caller's memory context stays current.
    pub fn open<R>(f: impl FnOnce(Catalog<'_>) -> R) -> R {
        // SAFETY: a transaction is started only where there is none. If `f` raises an error, the
        // server aborts it.
        unsafe {
            if pg_sys::IsTransactionState() {
                return f(Catalog::assume_open());
            }
            let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
            pg_sys::StartTransactionCommand();
            pg_sys::CurrentMemoryContext = memory;
            let result = f(Catalog::assume_open());
            pg_sys::CommitTransactionCommand();
            (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
            result
        }
    }
}
