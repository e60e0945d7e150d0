//! Starts the file server and the monitor, in the box around a guest.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::calls::Calls;
use super::guest_plan::GuestPlan;
use super::monitor;
use super::places::{FILE_SERVER_SOCKET, MACHINE, MONITOR_SOCKET, PLAN, SUPERVISOR_SOCKET};
use super::setup::Setup;
use crate::approvals::Approvals;
use crate::box_paths::{BIN_DIR, PASTED_DIR};
use crate::control::{Control, Handlers};
use crate::jail::file_server::ROOTS_ALIAS;
use crate::jail::protocol::{Command, Spawn};
use crate::run::Run;

/// Init hangs up on the two programs if this is dropped.
pub struct Programs {
    _reports: [UnixStream; 2],
}

/// Doesn't wait for the guest to boot: its first stand-in does.
pub fn start(
    approvals: &Arc<Approvals>,
    handlers: Arc<dyn Handlers>,
    control: &mut Control,
    Setup { machine, file_server, user, .. }: Setup,
) -> Result<Programs> {
    let (run, calls) = (&*approvals.run, Calls::new(approvals, &handlers));
    control.serve_also(SUPERVISOR_SOCKET, move |socket| calls.serve(&socket))?;

    let mut args = [
        "--fd=0",
        "--shared-dir=/",
        "--sandbox=none",
        "--cache=auto",
        "--announce-submounts",
        "--log-level=error",
    ]
    .map(OsString::from)
    .to_vec();
    if user.uid == 0 {
        args.push(format!("--translate-uid=map:0:{ROOTS_ALIAS}:1").into());
    }
    std::fs::create_dir(run.jail.own_file(PASTED_DIR))?;
    std::fs::write(run.jail.own_file(MACHINE), postcard::to_stdvec(&machine)?)?;
    std::fs::write(
        run.jail.own_file(PLAN),
        postcard::to_stdvec(&GuestPlan::new(run, user)).context("cannot describe the box to its guest")?,
    )?;

    let (null, (console, errors)) = (File::open("/dev/null")?, std::io::pipe()?);
    let program = file_server.into_os_string();
    let command = Command { name: program.clone(), program, args, env: Vec::new() };
    let listener = run.jail.listen_unix(FILE_SERVER_SOCKET)?;
    let file_server = launch(run, &command, true, [listener.as_fd(), null.as_fd(), errors.as_fd()])?;

    let program = format!("{BIN_DIR}/agentbox").into();
    let command = Command { program, name: monitor::TITLE.into(), args: Vec::new(), env: Vec::new() };
    let listener = run.jail.listen_unix(MONITOR_SOCKET)?;
    let monitor = launch(run, &command, false, [listener.as_fd(), console.as_fd(), errors.as_fd()])?;
    Ok(Programs { _reports: [file_server, monitor] })
}

fn launch(
    run: &Run,
    command: &Command,
    serves_files: bool,
    streams: [BorrowedFd<'_>; 3],
) -> Result<UnixStream> {
    let spawn = Spawn { is_cmd: true, serves_files, terminal: None };
    run.jail.spawn(spawn, streams).context("the box's init is gone")?.release_without_listener(command)
}
