//! The shared libraries that this process has loaded.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// By the paths that the loader used, which end in the names that a program asks for.
pub fn loaded() -> Vec<PathBuf> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, whose name is a C string, and the list below.
        let (name, paths) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *paths.cast::<Vec<PathBuf>>()) };
        paths.push(OsStr::from_bytes(name.to_bytes()).into());
        0
    }
    let mut paths: Vec<PathBuf> = Vec::new();
    // SAFETY: `paths` outlives the call, and only `note` uses it meanwhile.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    // The program itself and the vDSO have no path.
    paths.retain(|path| path.is_absolute());
    paths
}
