//! Answers the box's requests.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::handlers::Handlers;
use super::host_commands;
use super::messages::{self, BoxRequest, reply};
use super::peer::peer;
use crate::approvals::Approvals;
use crate::policy::why;
use crate::run::Run;
use crate::tier::Tier;

pub type Received = Result<(Tier, BoxRequest, Option<OwnedFd>)>;

pub fn serve(approvals: &Approvals, handlers: &dyn Handlers, socket: &UnixStream) {
    answer(approvals, handlers, socket, receive(&approvals.run, socket));
}

/// The tier is the guest's word, and it can send no file.
pub fn serve_for_guest(approvals: &Approvals, handlers: &dyn Handlers, tier: Tier, socket: &UnixStream) {
    let request = messages::receive_request(socket).and_then(|(json, _)| messages::parse_box_request(&json));
    answer(approvals, handlers, socket, request.map(|request| (tier, request, None)));
}

pub fn promote(socket: &UnixStream, file: Option<OwnedFd>, seal: impl FnOnce(File) -> Result<PathBuf>) {
    let copy = file.context("the request came without a file").and_then(|file| seal(file.into()));
    reply(socket, copy.map(|path| path.into_os_string().into_vec()));
}

fn answer(approvals: &Approvals, handlers: &dyn Handlers, socket: &UnixStream, received: Received) {
    let run = &*approvals.run;
    match received {
        Ok((tier, BoxRequest::Promote, file)) => promote(socket, file, |file| handlers.promote(tier, file)),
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

pub fn receive(run: &Run, socket: &UnixStream) -> Received {
    // Before reading, so that the caller can't wait for its pid to pass to another process.
    let tier = run.jail.tier_of(peer(socket)?.pid);
    let (json, file) = messages::receive_request(socket)?;
    Ok((tier.context("the caller is not in this box")?, messages::parse_box_request(&json)?, file))
}
