//! `agentbox check`

use std::ffi::OsString;

use anyhow::Result;
use serde_json::json;

use super::flags::PolicyFlags;
use super::output::print;
use crate::audit::inert_json;
use crate::control::client;
use crate::doctor;
use crate::doctor::Status;
use crate::policy::report::Report;
use crate::policy::trust::TrustStatus;
use crate::policy::{self, Host, Request};
use crate::supervisor::{self, limits};

/// Validate the policy, and show what it allows and what it risks
///
/// Exits 1 if the policy is bad, or if a probe finds a broken promise.
///
/// Examples:
///   agentbox check
///   agentbox check -- claude                  With that harness's profile
///   agentbox check --policy ci.toml --json
///   agentbox check --probe
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also start a box and try each promise in it
    #[arg(long)]
    probe: bool,
    #[command(flatten)]
    flags: PolicyFlags,
    /// The command that would run, whose name chooses the harness's profile
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn main(args: Args) -> Result<u8> {
    let request = args.flags.into_request(args.command);
    let report = examine(&request).inspect_err(|error| {
        if args.json {
            let _ = print_json(&json!({ "version": 1, "error": format!("{error:#}") }));
        }
    })?;
    if !args.json {
        print(report.to_string())?;
        if !args.probe {
            return Ok(0);
        }
        print("\n")?;
        return super::doctor::report(&doctor::probe(&request)?, false);
    }
    let (mut output, mut failed) = (json!(report), false);
    if args.probe {
        let findings = doctor::probe(&request)?;
        failed = findings.iter().any(|finding| finding.status == Status::Fail);
        output["probe"] = json!(findings);
    }
    print_json(&output)?;
    Ok(failed.into())
}

fn examine(request: &Request) -> Result<Report> {
    let (policy, files) = policy::inspect(&Host::current()?, request)?;
    let standing = TrustStatus::of(&policy.dirs, &policy.workspace, &files)?;
    let compiled = supervisor::compile(&policy)?;
    let mut report = Report::new(&policy, compiled.plan(), standing == TrustStatus::Trusted);
    (report.limits, report.vm) = (limits::describe(&policy), compiled.vm());
    report.warnings.extend(crate::workspace::denied_but_committed(&policy, compiled.plan()));

    if client::in_box() {
        report.warnings.push("this is not the policy of the box that you are in: ask `agentbox why`".into());
    } else if let Err(untrusted) = standing.require(&policy.workspace) {
        report.warnings.push(format!("`run` will refuse: {untrusted}"));
    }
    Ok(report)
}

fn print_json(value: &serde_json::Value) -> std::io::Result<()> {
    print(inert_json(&value.to_string()).into_owned() + "\n")
}
