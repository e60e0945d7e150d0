//! What `run` settles before it has a policy: trust, and commands that need no project.

use std::io::{self, Write};

use anyhow::Result;

use super::output::say;
use super::trust::{confirm, is_on_terminal};
use crate::policy::trust::{TrustProposal, has_hidden_plugins};
use crate::policy::{self, Host, Mode, Policy, Request, report};
use crate::state::create_private_dir;
use crate::text::printable;

/// With `may_ask`, a user at a terminal is shown what isn't trusted yet, and can accept it there.
pub fn load_policy(request: Request, may_ask: bool) -> Result<Policy> {
    let host = Host::current()?;
    if request.workspace.is_none()
        && let Err(error) = host.workspace(None)
    {
        return without_project(&host, request).ok_or(error);
    }
    let loaded = policy::load_on(&host, &request);
    let is_settled =
        loaded.as_ref().is_ok_and(|policy| !has_hidden_plugins(policy) || policy.needs_no_project());
    if is_settled || !may_ask || !is_on_terminal() {
        return loaded;
    }
    let Some(proposal) = TrustProposal::prepare(&host, &request).ok().filter(|it| !it.changes.is_empty())
    else {
        return loaded;
    };
    io::stderr().write_all(proposal.changes.as_bytes())?;
    proposal.refusals.iter().for_each(say);
    for warning in report::warnings(&proposal.policy) {
        say(format_args!("warning: {}", printable(warning)));
    }
    if confirm("Trust this?")? != Some(true) {
        return loaded;
    }
    proposal.accept()?;
    policy::load_on(&host, &request)
}

/// The policy for a harness's `--version`, help or login: its workspace is empty and read-only.
fn without_project(host: &Host, request: Request) -> Option<Policy> {
    let is_harness = policy::profiles::is_a_harness(&request.command);
    if !is_harness || host.dirs.home.parent().is_none() {
        return None;
    }
    let empty = host.dirs.home.join(".cache/agentbox/no-project");
    create_private_dir(&empty).ok()?;
    let mode = Mode { plan: true, review: false, ..request.mode };
    policy::load_on(host, &Request { workspace: Some(empty), mode, ..request })
        .ok()
        .filter(Policy::needs_no_project)
}
