//! `check --probe`: tries a policy's promises in a real box.

mod attempt;
mod bait;
mod promises;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub use self::attempt::perform_input;

use self::bait::{Bait, HIDDEN_VARIABLE, PASSED_VARIABLE};
use self::promises::Promise;
use super::finding::{Finding, Status};
use super::scratch::{Scratch, finish};
use crate::launcher::agentbox_in_box;
use crate::policy::plan::Plan;
use crate::policy::{self, Policy, Request};
use crate::text::printable_path;

/// Starts a real box under this policy and tries each promise in it.
pub fn probe(request: &Request) -> Result<Vec<Finding>> {
    // Loading also checks the trust, which the file that extends this one would not need.
    let mut policy = policy::load(request)?;
    policy.host_env.insert(HIDDEN_VARIABLE.into(), HIDDEN_VARIABLE.into());
    let plan = Plan::from_policy(&policy)?;
    let scratch = Scratch::new()?;
    let bait = Bait::lay(&scratch, &policy.dirs.home).context("cannot set up the probe")?;
    let extended = scratch.path.join("policy.toml");
    std::fs::write(&extended, bait.policy_around(project_file(request, &policy)?.as_deref())?)?;
    let run = || {
        let mut command = scratch.run();
        command.arg("--policy").arg(&extended).args(flags(request, &policy)).arg("--").arg(agentbox_in_box());
        command.envs([HIDDEN_VARIABLE, PASSED_VARIABLE].map(|name| (name, name)));
        command
    };

    let mut findings = try_promises(&mut run(), &promises::of_the_box(&policy, &plan, &bait)?)?;
    if policy.has_harness_tier() {
        findings.extend(try_promises(run().args(["doctor", "--as-tool"]), &[promises::of_a_tool()])?);
    }
    findings.push(audit_trail(&scratch, &policy.workspace));
    findings.extend(scratch.quarantine().map(|dir| {
        let detail = format!("protected files that appeared meanwhile are in {}", printable_path(&dir));
        Finding::new(Status::Warn, "quarantine", detail).fix("move them back if they are yours")
    }));
    Ok(findings)
}

/// Plays the harness: has a shell start agentbox with these arguments, and returns its status.
pub fn start_as_tool(arguments: &[OsString]) -> Result<u8> {
    let mut shell = Command::new("/bin/sh");
    let status =
        shell.arg0("sh").args(["-c", r#"exec "$0" "$@""#]).arg(agentbox_in_box()).args(arguments).status()?;
    Ok((!status.success()).into())
}

fn project_file(request: &Request, policy: &Policy) -> Result<Option<PathBuf>> {
    let found = Some(policy.workspace.join(policy::PROJECT_FILE)).filter(|file| file.exists());
    Ok(request.policy.as_ref().map(std::path::absolute).transpose()?.or(found))
}

/// The flags that make the same request again, but for its policy file and its command.
fn flags(request: &Request, policy: &Policy) -> Vec<OsString> {
    fn each(flag: &str, values: impl IntoIterator<Item = impl Into<OsString>>) -> Vec<OsString> {
        values
            .into_iter()
            .map(|value| OsString::from_iter([format!("--{flag}=").into(), value.into()]))
            .collect()
    }
    // The probe takes the command's place, so the command's profile must be named.
    let harness = policy.harness.iter().map(|harness| &harness.name);
    let harness = harness.filter(|name| policy.profiles.contains(&name.as_str()));
    let modes = [("--plan", request.mode.plan), ("--review", request.mode.review), ("--vm", request.mode.vm)];
    [
        each("workspace", [&policy.workspace]),
        each("profile", harness.chain(&request.profiles)),
        each("read", &request.read),
        each("write", &request.write),
        each("execute", &request.execute),
        each("allow", &request.allow),
        each("host-port", request.host_ports.iter().map(u16::to_string)),
        each("publish", request.publish.iter().map(u16::to_string)),
        each("env", &request.env),
        modes.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.into()).collect(),
    ]
    .concat()
}

fn try_promises(run: &mut Command, promises: &[Promise]) -> Result<Vec<Finding>> {
    let attempts: Vec<_> = promises.iter().flat_map(Promise::attempts).collect();
    let mut outcomes =
        attempt::perform_through(run, &attempts).context("the probe's box failed")?.into_iter();
    let mut judge = |promise: &Promise| {
        promise.judge(&outcomes.by_ref().take(promise.attempts().count()).collect::<Vec<_>>())
    };
    Ok(promises.iter().filter_map(&mut judge).collect())
}

fn audit_trail(scratch: &Scratch, workspace: &Path) -> Finding {
    match finish(scratch.agentbox().args(["log", "--verify"]).current_dir(workspace)) {
        Ok(_) => Finding::new(Status::Ok, "audit", "the run left a log that verifies"),
        Err(error) => Finding::new(Status::Fail, "audit", format!("{error:#}")),
    }
}
