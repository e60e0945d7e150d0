//! Writes `harness.copy` and `harness.seed` into the harness's home.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;

use anyhow::{Context, Result};
use rustix::fs::OFlags;

use crate::fd::{descriptor_path, open_exact};
use crate::jail::points::{self, Shape};
use crate::policy::plan::{HomeFile, HomeFileContent};
use crate::text::printable_path;

pub fn write(host: BorrowedFd<'_>, root: BorrowedFd<'_>, home_files: &[HomeFile]) -> Result<()> {
    home_files.iter().try_for_each(|fill| {
        write_one(host, root, fill).with_context(|| format!("cannot write {}", printable_path(&fill.target)))
    })
}

fn write_one(host: BorrowedFd<'_>, root: BorrowedFd<'_>, fill: &HomeFile) -> io::Result<()> {
    let point = points::make(root, &fill.target, Shape::File)?;
    let mut target = File::options().read(true).write(true).open(descriptor_path(&point))?;
    let size = target.metadata()?.len();
    match &fill.content {
        HomeFileContent::Seed(_) if size > 0 => Ok(()),
        HomeFileContent::Seed(text) => target.write_all(text.as_bytes()),
        HomeFileContent::Copy(source) => {
            let mut source = File::from(open_exact(host, source, OFlags::RDONLY | OFlags::NONBLOCK)?);
            let (mut new, mut old) = (Vec::new(), Vec::new());
            source.read_to_end(&mut new)?;
            // Another run's harness may be reading the file, so leave it alone if it is right.
            if size == new.len() as u64 && target.read_to_end(&mut old).is_ok() && old == new {
                return Ok(());
            }
            std::os::unix::fs::FileExt::write_all_at(&target, &new, 0)?;
            target.set_len(new.len() as u64)?;
            let executable_bits = rustix::fs::fstat(&source)?.st_mode & 0o100;
            Ok(rustix::fs::fchmod(&target, rustix::fs::Mode::from_raw_mode(0o600 | executable_bits))?)
        }
    }
}
