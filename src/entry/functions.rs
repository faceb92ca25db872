//! The symbols that `sql/walgate.sql` names.

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};

use crate::functions;
use crate::pg::backend::guard;
use crate::pg::call::Call;

pgrx::extension_sql_file!("../../sql/walgate.sql", bootstrap);

macro_rules! export {
    ($access:ident: $($function:ident),* $(,)?) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("walgate_", stringify!($function)))]
            unsafe extern "C-unwind" fn call(info: pg_sys::FunctionCallInfo) -> pg_sys::Datum {
                // SAFETY: the server calls this, and the frame owns nothing.
                unsafe { guard::entry(|| require(Access::$access).and_then(|()| functions::$function(&Call::new(info)))) };
                // A function returns void, or has left its rows with the executor.
                pg_sys::Datum::null()
            }

            #[unsafe(export_name = concat!("pg_finfo_walgate_", stringify!($function)))]
            extern "C" fn convention() -> &'static pg_sys::Pg_finfo_record {
                &pg_sys::Pg_finfo_record { api_version: 1 }
            }
        };
    )*};
}

export! { Granted: expect, run_undo }
export! { Replication: mesh_begin_mend }
export! { Granted: mesh_as_owner, mesh_version_of, mesh_save_version }
export! { Granted: mesh_remember_writers, mesh_restate_rows }
export! { Monitor: alert_states, metric_states, protection_states }
export! {
    Replication:
    configure,
    reset,
    pause,
    resume,
    approve,
    skip,
    mask,
    expose,
    exposure_states,
    get_changes,
    peek_changes,
    get_binary_changes,
    peek_binary_changes,
    pending,
    log,
    undo,
    rescue,
    preview,
    history,
    as_of,
    changes,
    tend,
    release,
    authors,
    snapshot,
    slot_states,
    option_states,
}

/// A procedure takes its call, which borrows from the first of its transactions.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn walgate_backfill(info: pg_sys::FunctionCallInfo) -> pg_sys::Datum {
    // SAFETY: the server calls this, and the frame owns nothing.
    unsafe {
        guard::entry(|| {
            require(Access::Replication).and_then(|()| functions::backfill(Call::new(info)))
        })
    };
    pg_sys::Datum::null()
}

#[unsafe(no_mangle)]
extern "C" fn pg_finfo_walgate_backfill() -> &'static pg_sys::Pg_finfo_record {
    &pg_sys::Pg_finfo_record { api_version: 1 }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn walgate_preserve(info: pg_sys::FunctionCallInfo) -> pg_sys::Datum {
    // SAFETY: the server calls this, and the frame owns nothing.
    unsafe {
        let time =
            guard::entry(|| require(Access::Replication).and_then(|()| functions::preserve()));
        (*info).isnull = time.is_none();
        time.map_or(0, |time| time.0).into()
    }
}

#[unsafe(no_mangle)]
extern "C" fn pg_finfo_walgate_preserve() -> &'static pg_sys::Pg_finfo_record {
    &pg_sys::Pg_finfo_record { api_version: 1 }
}

/// Who may call a function, given `EXECUTE` on it.
#[derive(PartialEq)]
enum Access {
    Granted,
    /// As `Replication`, and the members of `pg_monitor`.
    Monitor,
    Replication,
}

/// Every function of the extension passes this one check of privilege, before it looks at its arguments.
fn require(access: Access) -> Result<()> {
    // SAFETY: an SQL function runs in a transaction.
    let (replicates, monitors) = unsafe {
        let user = pg_sys::GetUserId();
        (
            pg_sys::superuser() || pg_sys::has_rolreplication(user),
            access == Access::Monitor
                && pg_sys::has_privs_of_role(user, pg_sys::ROLE_PG_MONITOR.into()),
        )
    };
    match access {
        Access::Replication if !replicates => Err(Error::NoReplicationPrivilege),
        Access::Monitor if !(replicates || monitors) => Err(Error::NoMonitorPrivilege),
        _ => Ok(()),
    }
}
