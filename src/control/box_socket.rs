//! Answers the box's requests.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};

use super::host_commands::HostCommands;
use super::wire::{self, BoxRequest, reply};
use crate::policy::Tier;
use crate::supervisor::Run;

pub fn serve(run: &Run, commands: &HostCommands, socket: &UnixStream) {
    match receive(run, socket) {
        Ok((tier, BoxRequest::Promote, file)) => {
            let file = file.context("the request came without a file");
            let copy = file.and_then(|file| crate::exec::promote_on_request(run, tier, file.into()));
            reply(socket, copy.map(|path| path.into_os_string().into_vec()));
        }
        Ok((tier, BoxRequest::Why(query), _)) => {
            reply(socket, crate::policy::why::answer(&run.policy, &run.plan, tier, &query));
        }
        Ok((tier, BoxRequest::Host { name, args }, _)) => {
            reply(socket, commands.call(run, tier, &name, &args, socket.as_fd()));
        }
        Err(error) => reply(socket, Err::<(), _>(error)),
    }
}

fn receive(run: &Run, socket: &UnixStream) -> Result<(Tier, BoxRequest, Option<OwnedFd>)> {
    // Before reading, so that the caller can't wait for its pid to pass to another process.
    let tier = run.jail.tier_of(super::peer(socket)?.pid);
    let (json, file) = wire::receive_request(socket)?;
    Ok((tier.context("the caller is not in this box")?, wire::parse_box_request(&json)?, file))
}
