//! The symbols that `sql/mesh/` names.

use pgrx::pg_sys;

use crate::mesh;
use crate::pg::backend::guard;
use crate::pg::mesh::trigger::Trigger;

macro_rules! export {
    ($($function:ident),*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("walgate_mesh_", stringify!($function)))]
            unsafe extern "C-unwind" fn call(info: pg_sys::FunctionCallInfo) -> pg_sys::Datum {
                // SAFETY: the server calls this, and the frame owns nothing.
                unsafe { guard::entry(|| mesh::$function(&Trigger::new(info)?)) };
                // With no row from a BEFORE trigger, nothing is stored.
                pg_sys::Datum::null()
            }

            #[unsafe(export_name = concat!("pg_finfo_walgate_mesh_", stringify!($function)))]
            extern "C" fn convention() -> &'static pg_sys::Pg_finfo_record {
                &pg_sys::Pg_finfo_record { api_version: 1 }
            }
        };
    )*};
}

export! { receive, note_write, check_linked }
