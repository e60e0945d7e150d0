//! The command line: one file a subcommand, and all printing.

mod apply;
mod approve;
mod check;
mod clean;
mod completions;
mod deny;
mod diff;
mod discard;
mod doctor;
mod enter;
mod flags;
mod host;
mod init;
mod log;
mod man;
mod promote;
mod ps;
mod run;
mod schema;
mod shim;
mod stop;
mod trust;
mod watch;
mod why;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

/// Each subcommand's help is the doc comment of its `Args`.
#[derive(Debug, Parser)]
#[command(name = "agentbox", version, about)]
enum Cli {
    Run(run::Args),
    Check(check::Args),
    Why(why::Args),
    Init(init::Args),
    Trust(trust::Args),
    Doctor(doctor::Args),
    Shim(shim::Args),
    Completions(completions::Args),
    Log(log::Args),
    Ps(ps::Args),
    Watch(watch::Args),
    Approve(approve::Args),
    Deny(deny::Args),
    Enter(enter::Args),
    Stop(stop::Args),
    Diff(diff::Args),
    Apply(apply::Args),
    Discard(discard::Args),
    Clean(clean::Args),
    Promote(promote::Args),
    Host(host::Args),
    Man(man::Args),
    Schema(schema::Args),
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let failure = if matches!(cli, Cli::Run(_) | Cli::Enter(_)) { 125 } else { 1 };
    let result = match cli {
        Cli::Run(args) => run::main(args),
        Cli::Check(args) => check::main(args),
        Cli::Why(args) => why::main(args),
        Cli::Init(args) => init::main(args),
        Cli::Trust(args) => trust::main(args),
        Cli::Doctor(args) => doctor::main(args),
        Cli::Shim(args) => shim::main(args),
        Cli::Completions(args) => completions::main(args),
        Cli::Log(args) => log::main(args),
        Cli::Ps(args) => ps::main(args),
        Cli::Watch(args) => watch::main(args),
        Cli::Approve(args) => approve::main(args),
        Cli::Deny(args) => deny::main(args),
        Cli::Enter(args) => enter::main(args),
        Cli::Stop(args) => stop::main(args),
        Cli::Diff(args) => diff::main(args),
        Cli::Apply(args) => apply::main(args),
        Cli::Discard(args) => discard::main(args),
        Cli::Clean(args) => clean::main(args),
        Cli::Promote(args) => promote::main(args),
        Cli::Host(args) => host::main(args),
        Cli::Man(args) => man::main(args),
        Cli::Schema(args) => schema::main(args),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        failure
    }))
}

/// Prints one of our own messages to stderr.
pub fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("agentbox: {message}\n").as_bytes());
}
