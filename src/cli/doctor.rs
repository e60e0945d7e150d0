//! `agentbox doctor`

use std::ffi::OsString;

use anyhow::{Context, Result};

use super::output::print;
use crate::doctor::{self, Trial};
use crate::doctor::{Finding, Status};

const APPARMOR_PROFILE: &str = include_str!("../../examples/apparmor/agentbox");

/// Say what this machine lacks for a box, and the remedy
///
/// Tries each step of the real set-up. Exits 1 if no box can start.
///
/// Examples:
///   agentbox doctor
///   agentbox doctor --apparmor-profile | sudo tee /etc/apparmor.d/agentbox
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Print an AppArmor profile that lets this binary create user namespaces
    #[arg(long, conflicts_with = "json")]
    apparmor_profile: bool,
    /// Also boot a guest, as `run --vm` would
    #[arg(long, conflicts_with = "apparmor_profile")]
    vm: bool,
    // The rest are how the self-checks call their own child processes.
    #[arg(long, hide = true)]
    trial: Option<Trial>,
    #[arg(long, hide = true)]
    attempts: bool,
    #[arg(long, hide = true, num_args = 1.., allow_hyphen_values = true)]
    as_tool: Vec<OsString>,
}

pub fn main(args: Args) -> Result<u8> {
    if let Some(trial) = args.trial {
        print(trial.perform())?;
    } else if args.attempts {
        print(doctor::perform_input()?)?;
    } else if !args.as_tool.is_empty() {
        return doctor::start_as_tool(&args.as_tool);
    } else if args.apparmor_profile {
        print(apparmor_profile()?)?;
    } else {
        super::recover::finish_killed_runs();
        let mut findings = doctor::examine();
        findings.extend(args.vm.then(doctor::try_guest).into_iter().flatten());
        return report(&findings, args.json);
    }
    Ok(0)
}

/// Prints findings, and returns 1 if any is a failure.
pub(super) fn report(findings: &[Finding], json: bool) -> Result<u8> {
    if json {
        print(serde_json::to_string_pretty(findings)? + "\n")?;
    } else {
        print(findings.iter().map(|finding| format!("{finding}\n")).collect::<String>())?;
    }
    Ok(findings.iter().any(|finding| finding.status == Status::Fail).into())
}

fn apparmor_profile() -> Result<String> {
    let own = std::env::current_exe()?;
    let is_literal = |path: &&str| !path.contains(|c: char| c.is_control() || r#""\*?[]{}^"#.contains(c));
    let path = own.to_str().filter(is_literal);
    let path =
        path.context("AppArmor would read this binary's path as a pattern: move it to /usr/local/bin")?;
    Ok(APPARMOR_PROFILE.replace("/usr/local/bin/agentbox", path))
}
