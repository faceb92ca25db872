//! The room on a file system.

use std::mem::MaybeUninit;

use super::strings::c_string;

/// What the server may still write there, if that can be found out.
pub fn free_bytes(path: &str) -> Option<u64> {
    let path = c_string(path.as_bytes());
    let mut found = MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the call fills the struct whenever it returns 0.
    let found = unsafe {
        (libc::statvfs(path.as_ptr(), found.as_mut_ptr()) == 0).then(|| found.assume_init())
    };
    found.map(|it| it.f_bavail.saturating_mul(it.f_frsize))
}
