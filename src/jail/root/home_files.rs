//! Writes `harness.seed` into the harness's home.

use std::io;
use std::os::fd::BorrowedFd;

use anyhow::{Context, Result};

use crate::fd::descriptor_path;
use crate::jail::points::{self, Shape};
use crate::policy::plan::HomeFile;
use crate::text::printable_path;

pub fn write(root: BorrowedFd<'_>, home_files: &[HomeFile]) -> Result<()> {
    home_files.iter().try_for_each(|file| {
        write_one(root, file).with_context(|| format!("cannot write {}", printable_path(&file.target)))
    })
}

fn write_one(root: BorrowedFd<'_>, file: &HomeFile) -> io::Result<()> {
    let point = points::make(root, &file.target, Shape::File)?;
    if rustix::fs::fstat(&point)?.st_size == 0 {
        std::fs::write(descriptor_path(&point), &file.text)?;
    }
    Ok(())
}
