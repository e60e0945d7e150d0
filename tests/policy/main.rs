//! Policies: how they are read, merged, trusted and explained.

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod bad_input;
mod check;
mod init;
mod layers;
mod properties;
mod shipped;
mod trust;
mod why;

use std::ffi::OsString;

use agentbox::policy::{self, Host, List, Policy, Request};
use agentbox::state::Dirs;
use support::Sandbox;

/// What the binary would find if the sandbox started it.
fn host(sandbox: &Sandbox) -> Host {
    let dirs = Dirs {
        home: sandbox.home.clone(),
        config: sandbox.path("~/.config/agentbox"),
        state: sandbox.path("~/.local/state/agentbox"),
    };
    Host { dirs, cwd: sandbox.workspace.clone(), env: [("PATH".into(), support::SYSTEM_PATH.into())].into() }
}

/// A request for `--policy` with this content.
fn request(sandbox: &Sandbox, toml: impl AsRef<[u8]>) -> Request {
    Request { policy: Some(sandbox.write("../policy.toml", toml)), ..Request::default() }
}

#[track_caller]
fn load(sandbox: &Sandbox, request: &Request) -> Policy {
    policy::load_on(&host(sandbox), request).unwrap_or_else(|error| panic!("{error:#}"))
}

fn values<T: Clone>(list: &List<T>) -> Vec<T> {
    list.iter().map(|entry| entry.value.clone()).collect()
}

fn command(name: &str) -> Vec<OsString> {
    vec![name.into()]
}
