//! A procedure that commits as it goes.

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};

use super::arguments::Call;
use crate::pg::catalog::Catalog;

/// It has taken the call, so no token of an earlier transaction can be left.
pub struct Procedure(());

impl Procedure {
    /// Commits the transaction that the call began in, and runs `f`.
    pub fn run(call: Call, f: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        // SAFETY: the call is in progress, and the tag gives its context's type. After an error, the
        // transaction's abort ends the connection to SPI.
        unsafe {
            let context = (*call.0)
                .context
                .as_ref()
                .filter(|node| node.type_ == pg_sys::NodeTag::T_CallContext);
            if context
                .is_none_or(|node| (*std::ptr::from_ref(node).cast::<pg_sys::CallContext>()).atomic)
            {
                return Err(Error::AtomicCall);
            }
            pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as i32);
            pg_sys::SPI_commit();
            f(&mut Self(()))?;
            pg_sys::SPI_finish();
        }
        Ok(())
    }

    /// Runs `f` under a new snapshot, and commits. That waits for no flush and no standby.
    pub fn transaction<R>(&mut self, f: impl FnOnce(Catalog<'_>) -> Result<R>) -> Result<R> {
        // SAFETY: SPI has started a transaction. What `f` allocates goes with that, as it returns none of it.
        unsafe {
            let caller = pg_sys::MemoryContextSwitchTo(pg_sys::CurTransactionContext);
            let (context, source) =
                (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_SESSION);
            let local = pg_sys::GucAction::GUC_ACTION_LOCAL;
            pg_sys::set_config_option(
                c"synchronous_commit".as_ptr(),
                c"off".as_ptr(),
                context,
                source,
                local,
                true,
                0,
                false,
            );
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            let result = Catalog::open(f)?;
            pg_sys::PopActiveSnapshot();
            pg_sys::MemoryContextSwitchTo(caller);
            pg_sys::SPI_commit();
            Ok(result)
        }
    }
}
