//! Answers the box's requests.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::host_commands::HostCommands;
use super::messages::{self, BoxRequest, reply};
use super::peer::peer;
use crate::approvals::Approvals;
use crate::run::Run;
use crate::tier::Tier;

/// Seals a file for a caller of this tier, and returns the copy's path in the box.
pub type Promote = dyn Fn(Tier, File) -> Result<PathBuf> + Send + Sync;

pub fn serve(approvals: &Approvals, commands: &HostCommands, promote: &Promote, socket: &UnixStream) {
    let run = &*approvals.run;
    match receive(run, socket) {
        Ok((tier, BoxRequest::Promote, file)) => {
            let file = file.context("the request came without a file");
            let copy = file.and_then(|file| promote(tier, file.into()));
            reply(socket, copy.map(|path| path.into_os_string().into_vec()));
        }
        Ok((tier, BoxRequest::Why(query), _)) => {
            reply(
                socket,
                crate::policy::why::answer(&run.policy, &run.plan, tier, &query, |tier| {
                    Some(run.jail.root(tier))
                }),
            );
        }
        Ok((tier, BoxRequest::Host { name, args }, _)) => {
            reply(socket, commands.call(approvals, tier, &name, &args, socket.as_fd()));
        }
        Err(error) => reply(socket, Err::<(), _>(error)),
    }
}

fn receive(run: &Run, socket: &UnixStream) -> Result<(Tier, BoxRequest, Option<OwnedFd>)> {
    // Before reading, so that the caller can't wait for its pid to pass to another process.
    let tier = run.jail.tier_of(peer(socket)?.pid);
    let (json, file) = messages::receive_request(socket)?;
    Ok((tier.context("the caller is not in this box")?, messages::parse_box_request(&json)?, file))
}
