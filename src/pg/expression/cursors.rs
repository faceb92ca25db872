//! Keeps a user's function from the session's open cursors. A fetch starts no executor, so no hook sees it.

use pgrx::pg_sys::{self, PortalStatus};
use walgate_core::error::Result;

use crate::pg::backend::strings::c_string;
use crate::pg::catalog::Catalog;

/// Cursors that count as running until this is dropped. The server will neither fetch from nor close one of those.
#[derive(Default)]
pub(super) struct BusyCursors(Vec<pg_sys::Portal>);

impl BusyCursors {
    pub fn take(catalog: Catalog) -> Result<Self> {
        let mut busy = Self::default();
        // SAFETY: a portal that is found by its name is valid.
        unsafe {
            if pg_sys::ThereAreNoReadyPortals() {
                return Ok(busy);
            }
            for name in
                catalog.read_only(c"SELECT name FROM pg_catalog.pg_cursor()")?.into_iter().flatten()
            {
                let portal = pg_sys::GetPortalByName(c_string(&name).as_ptr()).as_mut();
                if let Some(portal) = portal.filter(|it| it.status == PortalStatus::PORTAL_READY) {
                    portal.status = PortalStatus::PORTAL_ACTIVE;
                    busy.0.push(portal);
                }
            }
        }
        Ok(busy)
    }
}

impl Drop for BusyCursors {
    fn drop(&mut self) {
        for &portal in &self.0 {
            // SAFETY: an active portal cannot be dropped, and the transaction that it belongs to is still open.
            unsafe { (*portal).status = PortalStatus::PORTAL_READY };
        }
    }
}
