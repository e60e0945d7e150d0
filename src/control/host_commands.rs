//! `[host.NAME]`: fixed commands that the box may have run on the host.

use std::os::fd::BorrowedFd;

use anyhow::{Context, Result, bail, ensure};
use regex_lite::Regex;

use super::messages::HostOutput;
use crate::approvals::{Approvals, Question};
use crate::audit::{self, Decision, Event};
use crate::host_program::{Call, End, HostProgram};
use crate::policy::plan::Plan;
use crate::policy::{HostCommand, Policy, Sourced};
use crate::text::{printable, size};
use crate::tier::Tier;

pub fn check(policy: &Policy, plan: &Plan) -> Result<()> {
    policy.host_commands.iter().try_for_each(|(name, command)| resolve(policy, plan, name, command).map(drop))
}

fn resolve(policy: &Policy, plan: &Plan, name: &str, command: &Sourced<HostCommand>) -> Result<HostProgram> {
    HostProgram::resolve(policy, plan, &format!("{}: host.{name}", command.origin), &command.value.command)
}

/// Decides, logs, and runs the command until it ends or `caller` hangs up.
pub fn call(
    approvals: &Approvals,
    tier: Tier,
    name: &str,
    args: &[String],
    caller: BorrowedFd<'_>,
) -> Result<HostOutput> {
    let run = &approvals.run;
    let record = |decision, argv, reason| {
        run.record(Event::Host(audit::Host { decision, tier, name: name.to_owned(), argv, reason }))
    };
    let (program, filled) = admit(approvals, tier, name, args).inspect_err(|error| {
        let _ = record(Decision::Deny, args.to_vec(), Some(format!("{error:#}")));
    })?;
    let first = run.policy.host_commands[name].value.command.iter().take(1);
    let argv = first.chain(&filled).cloned().collect();
    ensure!(record(Decision::Allow, argv, None), "the audit log cannot be written");

    let call = Call { args: Some(&filled), cancel: Some(caller), ..Call::default() };
    let output = program.run(call)?;
    let (status, note) = match output.end {
        End::Exited(status) => (status, None),
        End::TimedOut | End::Cancelled => (124, Some(format!("after {} s", call.timeout.as_secs()))),
        End::TooMuchOutput => (1, Some(format!("after {} of output", size(call.max_output as u64)))),
    };
    let note = note.map(|when| format!("host command {name} was stopped {when}"));
    Ok(HostOutput { status, stdout: output.stdout, stderr: output.stderr, note })
}

/// The program and its arguments, if the policy and the user allow the call.
fn admit(
    approvals: &Approvals,
    tier: Tier,
    name: &str,
    args: &[String],
) -> Result<(HostProgram, Vec<String>)> {
    let commands = &approvals.run.policy.host_commands;
    let Some(command) = commands.get(name) else {
        let known: Vec<_> = commands.keys().map(String::as_str).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        bail!("the policy has no [host.{:.64}]; its host commands are: {known}", printable(name));
    };
    ensure!(tier != Tier::Promoted, "code that [promoted] narrows may not call host commands");
    check_arguments(&command.value, args).with_context(|| format!("host command {name} refused"))?;
    let question = || Question::Host { name: name.to_owned(), args: args.to_vec() };
    ensure!(!command.value.ask || approvals.ask(question()), "host command {name} was not approved");
    // Anew, since a grant may have put part of its environment in the box's reach.
    let (policy, plan) = approvals.run.current();
    let program = resolve(policy, plan, name, command)?;
    let filled = program.args().iter().map(|word| fill(word, args)).collect();
    Ok((program, filled))
}

fn check_arguments(command: &HostCommand, args: &[String]) -> Result<()> {
    let wanted = command.args.len();
    ensure!(args.len() == wanted, "it takes {wanted} argument(s), and got {}", args.len());
    for (number, (arg, pattern)) in (1..).zip(args.iter().zip(&command.args)) {
        let shown = format!("argument {number}, `{:.80}`,", printable(arg));
        let whole = Regex::new(&format!(r"\A(?:{pattern})\z"))?;
        ensure!(whole.is_match(arg) && !arg.contains('\0'), "{shown} doesn't match `{}`", printable(pattern));
        ensure!(
            !arg.starts_with('-') || may_start_with_dash(command, number, pattern),
            "{shown} would be read as an option"
        );
    }
    Ok(())
}

/// A pattern such as `[a-z-]+` admits `--help` by accident. A dash is meant only where the pattern
/// starts with one, or the command can't take the value for an option.
fn may_start_with_dash(command: &HostCommand, number: usize, pattern: &str) -> bool {
    let placeholder = format!("{{{number}}}");
    let mut options = command.command.iter().take_while(|word| *word != "--");
    pattern.trim_start_matches(['^', '(', '?', ':', '\\']).starts_with('-')
        || !options.any(|word| word.starts_with(&placeholder))
}

/// Puts the arguments in place of `{1}`, `{2}`…, in one pass, so that none is read as a placeholder.
fn fill(word: &str, args: &[String]) -> String {
    let mut parts = word.split('{');
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let value = |(number, rest): (&str, _)| {
            Some((args.get(number.parse::<usize>().ok()?.checked_sub(1)?)?, rest))
        };
        match part.split_once('}').and_then(value) {
            Some((arg, rest)) => filled.extend([arg.as_str(), rest]),
            None => filled.extend(["{", part]),
        }
    }
    filled
}
