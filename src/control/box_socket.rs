//! Answers the box's requests.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};

use super::handlers::Handlers;
use super::host_commands;
use super::messages::{self, BoxRequest, reply};
use super::peer::peer;
use crate::approvals::Approvals;
use crate::policy::why;
use crate::run::Run;
use crate::tier::Tier;

pub fn serve(approvals: &Approvals, handlers: &dyn Handlers, socket: &UnixStream) {
    let run = &*approvals.run;
    match receive(run, socket) {
        Ok((tier, BoxRequest::Promote, file)) => {
            let file = file.context("the request came without a file");
            let copy = file.and_then(|file| handlers.promote(tier, file.into()));
            reply(socket, copy.map(|path| path.into_os_string().into_vec()));
        }
        Ok((tier, BoxRequest::Why(query), _)) => {
            let (policy, plan) = run.current();
            reply(socket, why::answer(policy, plan, tier, &query, |tier| Some(run.jail.root(tier))));
        }
        Ok((_, BoxRequest::Open(address), _)) => reply(socket, handlers.open(&address)),
        Ok((tier, BoxRequest::Host { name, args }, _)) => {
            reply(socket, host_commands::call(approvals, tier, &name, &args, socket.as_fd()));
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
