//! Whether a library's name leads to this one.
//!
//! Asking the server would load that library, and looking at a slot must not run another's code.

use std::ffi::{CStr, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use pgrx::pg_sys;

use super::setting;
use super::strings::c_string;

pub const OWN_NAME: &str = "walgate";
pub const SEARCH_PATH: &CStr = c"dynamic_library_path";

/// The folder in which an installation has links to this library, under other plugins' names.
const LINKS: &[u8] = b"$libdir/walgate";

/// What `$libdir` stands for.
pub fn folder() -> &'static [u8] {
    // SAFETY: a C string that is set once, at the server's start.
    unsafe { CStr::from_ptr((&raw const pg_sys::pkglib_path).cast()).to_bytes() }
}

pub fn search_path() -> Vec<u8> {
    // SAFETY: a C string, which is copied before any setting can change.
    unsafe { CStr::from_ptr(pg_sys::Dynamic_library_path).to_bytes().into() }
}

pub fn is_this(name: &[u8], path: &[u8]) -> bool {
    let own = [&b"$libdir"[..], &search_path()].map(|path| locate(OWN_NAME.as_bytes(), path));
    locate(name, path).is_some_and(|file| own.contains(&Some(file)))
}

/// Runs `f` with a search path on which `plugin` is this library, if its link is installed. The
/// session's own path need not be that of the role which reads the slot.
pub fn with_link_to<R>(plugin: &[u8], f: impl FnOnce() -> R) -> R {
    let path = search_path();
    match is_this(plugin, &path) {
        true => f(),
        false => setting::imposed(&[(SEARCH_PATH, &c_string(&[LINKS, &path].join(&b':')))], f),
    }
}

/// The device and inode of the file that the server would load, by which it tells libraries apart.
fn locate(name: &[u8], search_path: &[u8]) -> Option<(u64, u64)> {
    let paths: Vec<Vec<u8>> = if name.contains(&b'/') {
        vec![name.into()]
    } else {
        search_path.split(|&byte| byte == b':').map(|folder| [folder, name].join(&b'/')).collect()
    };
    let with_suffix = |suffix: &'static [u8]| {
        paths.iter().map(move |path| match path.strip_prefix(b"$libdir") {
            Some(rest) => [folder(), rest, suffix].concat(),
            None => [path, suffix].concat(),
        })
    };
    with_suffix(b"")
        .chain(with_suffix(b".so"))
        .filter_map(|path| fs::metadata(OsStr::from_bytes(&path)).ok())
        .find(|file| !file.is_dir())
        .map(|file| (file.dev(), file.ino()))
}
