//! `gate.reviewer`: a program outside the box that hears each question first.

use std::os::fd::BorrowedFd;

use anyhow::{Result, bail};
use serde::Serialize;

use super::question::Question;
use crate::host_program::{Call, End, HostProgram};
use crate::policy::plan::Plan;
use crate::policy::{Policy, Sourced};
use crate::run::Run;
use crate::text::printable;

#[derive(Serialize)]
struct Brief<'a> {
    version: u32,
    id: &'a str,
    run: &'a str,
    workspace: &'a str,
    question: String,
    #[serde(flatten)]
    details: &'a Question,
}

/// The question as a line of JSON.
pub fn brief(run: &Run, id: &str, question: &Question) -> Result<String> {
    let workspace = &run.policy.workspace.to_string_lossy();
    let brief =
        Brief { version: 1, id, run: &run.id, workspace, question: question.to_string(), details: question };
    Ok(serde_json::to_string(&brief)? + "\n")
}

/// The program of one of `[gate]`'s keys. It is found anew for each use, since a grant may have put
/// part of its environment in the box's reach.
pub fn resolve(
    policy: &Policy,
    plan: &Plan,
    key: &str,
    argv: &Option<Sourced<Vec<String>>>,
) -> Result<Option<HostProgram>> {
    let resolve = |argv: &Sourced<Vec<_>>| {
        HostProgram::resolve(policy, plan, &format!("{}: {key}", argv.origin), &argv.value)
    };
    argv.as_ref().map(resolve).transpose()
}

/// Its answer; `None` passes the question on. It is killed when `cancel`'s other end closes.
pub fn consult(run: &Run, id: &str, question: &Question, cancel: BorrowedFd<'_>) -> Result<Option<bool>> {
    let (policy, plan) = run.current();
    let Some(reviewer) = resolve(policy, plan, "gate.reviewer", &policy.gate.reviewer)? else {
        return Ok(None);
    };
    let stdin = brief(run, id, question)?;
    let timeout = run.policy.gate.timeout.value;
    let output =
        reviewer.run(Call { stdin: stdin.as_bytes(), timeout, cancel: Some(cancel), ..Call::default() })?;
    match output.end {
        End::Exited(0) => {}
        End::Exited(status) => bail!("it exited with status {status}"),
        End::TooMuchOutput => bail!("it printed too much"),
        End::TimedOut | End::Cancelled => return Ok(None),
    }
    match String::from_utf8_lossy(&output.stdout).trim().lines().next().unwrap_or_default().trim() {
        "allow" => Ok(Some(true)),
        "deny" => Ok(Some(false)),
        "ask" => Ok(None),
        other => bail!("its first line was `{:.40}`, not allow, deny or ask", printable(other)),
    }
}
