//! Whether a plugin's name leads to this library.
//!
//! Asking the server would load the plugin, and looking at a slot must not run another's code.

use std::ffi::{CStr, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use pgrx::pg_sys;

pub const OWN_PLUGIN_NAME: &str = "walgate";

const OWN_PATH: &[u8] = b"$libdir/walgate";

/// As this session's `dynamic_library_path` has it.
pub fn is_this_library(plugin: &[u8]) -> bool {
    let own = [OWN_PATH, OWN_PLUGIN_NAME.as_bytes()];
    locate(plugin).is_some_and(|file| own.into_iter().any(|own| locate(own) == Some(file)))
}

/// The device and inode of the file that the server would load, by which it tells libraries apart.
fn locate(name: &[u8]) -> Option<(u64, u64)> {
    // SAFETY: both are C strings, and no setting changes during this function.
    let (libdir, search_path) = unsafe {
        let libdir = CStr::from_ptr((&raw const pg_sys::pkglib_path).cast());
        (libdir.to_bytes(), CStr::from_ptr(pg_sys::Dynamic_library_path).to_bytes())
    };
    let paths: Vec<Vec<u8>> = if name.contains(&b'/') {
        vec![name.into()]
    } else {
        search_path.split(|&byte| byte == b':').map(|folder| [folder, name].join(&b'/')).collect()
    };
    let with_suffix = |suffix: &'static [u8]| {
        paths.iter().map(move |path| match path.strip_prefix(b"$libdir") {
            Some(rest) => [libdir, rest, suffix].concat(),
            None => [path, suffix].concat(),
        })
    };
    with_suffix(b"")
        .chain(with_suffix(b".so"))
        .filter_map(|path| fs::metadata(OsStr::from_bytes(&path)).ok())
        .find(|file| !file.is_dir())
        .map(|file| (file.dev(), file.ino()))
}
