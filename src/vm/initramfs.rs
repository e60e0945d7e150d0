//! The guest's first file system: this program, its libraries, and the kernel's modules.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cpio::NewcBuilder;

use super::places::{GUEST_INIT, GUEST_MODULES, MODULES};

/// The x86-64 ABI fixes the loader's path.
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
/// Where the libraries go. The kernel's command line gives it to the loader.
pub const LIBRARIES: &str = "/lib";

pub fn write(archive: File) -> Result<()> {
    let mut files = vec![(PathBuf::from(GUEST_INIT), PathBuf::from("/proc/self/exe"))];
    for library in crate::sys::libraries::loaded() {
        let name = library.file_name().unwrap_or_default();
        let is_loader = Path::new(LOADER).ends_with(name);
        files.push((if is_loader { LOADER.into() } else { Path::new(LIBRARIES).join(name) }, library));
    }
    for module in std::fs::read_dir(MODULES).into_iter().flatten() {
        let module = module?;
        files.push((Path::new(GUEST_MODULES).join(module.file_name()), module.path()));
    }

    let mut archive = BufWriter::new(archive);
    let entry = |path: &Path, kind: u32| NewcBuilder::new(&path.to_string_lossy()).mode(kind | 0o755);
    let directories: BTreeSet<&Path> = files.iter().filter_map(|(target, _)| target.parent()).collect();
    for directory in directories.into_iter().filter(|directory| directory.parent().is_some()) {
        entry(directory, libc::S_IFDIR).write(&mut archive, 0).finish()?;
    }
    for (target, source) in &files {
        let mut file = File::open(source).with_context(|| format!("cannot read {}", source.display()))?;
        let mut content =
            entry(target, libc::S_IFREG).write(&mut archive, file.metadata()?.len().try_into()?);
        io::copy(&mut file, &mut content)?;
        content.finish()?;
    }
    Ok(cpio::newc::trailer(archive)?.flush()?)
}
