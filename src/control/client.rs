//! Talks to the supervisor from inside the box.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use super::messages::{self, BOX_SOCKET, BoxRequest, HostOutput};
use crate::box_paths::SOCKET_DIR;
use crate::policy::why::{Explanation, Query};
use crate::text::printable_path;

fn socket_path() -> PathBuf {
    Path::new(SOCKET_DIR).join(BOX_SOCKET)
}

pub fn in_box() -> bool {
    socket_path().exists()
}

/// For the commands that are the user's alone. It only explains: the box can't reach what they use.
pub fn refuse_in_box(command: &str) -> Result<()> {
    ensure!(!in_box(), "`agentbox {command}` works only outside the box: ask the user to run it");
    Ok(())
}

pub fn why(query: &Query) -> Result<Explanation> {
    call(&BoxRequest::Why(query.clone()), None)
}

/// Returns the path of a sealed copy. The file is opened here, so with the caller's own authority.
pub fn promote(path: &Path) -> Result<PathBuf> {
    let cannot = || format!("cannot promote {}", printable_path(path));
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path).with_context(cannot)?;
    let copy: Vec<u8> = call(&BoxRequest::Promote, Some(file.as_fd())).with_context(cannot)?;
    Ok(OsString::from_vec(copy).into())
}

pub fn host(name: String, args: Vec<String>) -> Result<HostOutput> {
    call(&BoxRequest::Host { name, args }, None)
}

pub fn open(address: String) -> Result<()> {
    call(&BoxRequest::Open(address), None)
}

fn call<T: DeserializeOwned>(request: &BoxRequest, file: Option<BorrowedFd<'_>>) -> Result<T> {
    ensure!(in_box(), "this command works only inside a box: start one with `agentbox run`");
    let socket = UnixStream::connect(socket_path()).context("cannot reach the run's supervisor")?;
    messages::call(&socket, request, file, None)
}
