//! The command line: one file a subcommand, and all printing.

mod apply;
mod approve;
mod check;
mod checkpointed;
mod clean;
mod completions;
mod deny;
mod diff;
mod discard;
mod doctor;
mod enter;
mod flags;
mod grant;
mod host;
mod init;
mod log;
mod logout;
mod man;
mod output;
mod pending;
mod promote;
mod ps;
mod recover;
mod run;
mod schema;
mod shim;
mod start;
mod stop;
mod trust;
mod undo;
mod watch;
mod why;

use std::io;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::output::say;
use self::recover::finish_killed_runs;
use crate::status::OWN_FAILURE;
use crate::text::printable;

const USAGE_ERROR: u8 = 2;
/// What a shell shows for a program that SIGPIPE ended.
const READER_GONE: u8 = 141;

const EXAMPLES: &str = "\
Examples:
  agentbox run -- claude                      Start an agent in a box
  agentbox run --allow docs.rs -- opencode    Let it reach one more host
  agentbox run --review -- codex              Hold its changes for `agentbox diff` and `apply`
  agentbox undo                               Take back what the latest run did
  agentbox why read ~/.ssh                    Ask what the policy says, and where
  agentbox doctor                             See whether this machine can run a box

`agentbox help COMMAND` has more. RUST_LOG=debug shows what agentbox does.";

// Each subcommand's help is the doc comment of its `Args`. With `defer`, a start builds only the
// subcommand that it uses.
#[derive(Debug, Parser)]
#[command(name = "agentbox", version, about, after_help = EXAMPLES, defer = true)]
enum Cli {
    Run(run::Args),
    Check(check::Args),
    Why(why::Args),
    Init(init::Args),
    Trust(trust::Args),
    Logout(logout::Args),
    Doctor(doctor::Args),
    Shim(shim::Args),
    Completions(completions::Args),
    Log(log::Args),
    Ps(ps::Args),
    Watch(watch::Args),
    Approve(approve::Args),
    Deny(deny::Args),
    Grant(grant::Args),
    Enter(enter::Args),
    Stop(stop::Args),
    Diff(diff::Args),
    Undo(undo::Args),
    Apply(apply::Args),
    Discard(discard::Args),
    Clean(clean::Args),
    Promote(promote::Args),
    Host(host::Args),
    Man(man::Args),
    Schema(schema::Args),
}

impl Cli {
    /// Not counting those that finish killed runs by themselves, once they know their workspace.
    fn is_about_the_workspace(&self) -> bool {
        use Cli::{Check, Clean, Init, Log, Ps, Stop, Trust, Watch, Why};
        matches!(
            self,
            Check(_) | Why(_) | Init(_) | Trust(_) | Log(_) | Ps(_) | Watch(_) | Stop(_) | Clean(_)
        )
    }
}

/// This binary is also the parts of a box and of a VM, which are told apart by `argv[0]`.
fn own_part() -> Option<fn() -> u8> {
    use crate::vm::{monitor, places, stand_in};
    match std::env::args_os().next()?.to_str()? {
        _ if crate::jail::init::is_this_process() => Some(crate::jail::init::main),
        places::GUEST_INIT if rustix::process::getpid().is_init() => Some(crate::guest::main),
        monitor::TITLE => Some(monitor::main),
        stand_in::TITLE => Some(stand_in::main),
        _ => None,
    }
}

/// Returns the exit status.
pub fn main() -> u8 {
    if let Some(part) = own_part() {
        return part();
    }
    if let Some(address) = crate::control::browser::requested_address() {
        return crate::control::client::open(address).inspect_err(|error| say(error)).map_or(1, |()| 0);
    }
    let started = run::start_early();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return explain_usage(error),
    };
    start_tracing();
    let runs_a_command = matches!(cli, Cli::Run(_) | Cli::Enter(_));
    if cli.is_about_the_workspace() {
        finish_killed_runs();
    }
    let result = match cli {
        Cli::Run(args) => run::main(args, started),
        Cli::Check(args) => check::main(args),
        Cli::Why(args) => why::main(args),
        Cli::Init(args) => init::main(args),
        Cli::Trust(args) => trust::main(args),
        Cli::Logout(args) => logout::main(args),
        Cli::Doctor(args) => doctor::main(args),
        Cli::Shim(args) => shim::main(args),
        Cli::Completions(args) => completions::main(args, command()),
        Cli::Log(args) => log::main(args),
        Cli::Ps(args) => ps::main(args),
        Cli::Watch(args) => watch::main(args),
        Cli::Approve(args) => approve::main(args),
        Cli::Deny(args) => deny::main(args),
        Cli::Grant(args) => grant::main(args),
        Cli::Enter(args) => enter::main(args),
        Cli::Stop(args) => stop::main(args),
        Cli::Diff(args) => diff::main(args),
        Cli::Undo(args) => undo::main(args),
        Cli::Apply(args) => apply::main(args),
        Cli::Discard(args) => discard::main(args),
        Cli::Clean(args) => clean::main(args),
        Cli::Promote(args) => promote::main(args),
        Cli::Host(args) => host::main(args),
        Cli::Man(args) => man::main(args, command()),
        Cli::Schema(args) => schema::main(args),
    };
    match result {
        Ok(status) => status,
        Err(error) if is_broken_pipe(&error) && stdout_has_no_reader() => READER_GONE,
        Err(error) => {
            say(format_args!("{error:#}"));
            if runs_a_command { OWN_FAILURE } else { 1 }
        }
    }
}

/// The whole command line, with every subcommand built.
pub fn command() -> clap::Command {
    let mut command = Cli::command();
    command.build();
    command
}

/// Prints help, the version or a usage error, and returns the exit status.
fn explain_usage(error: clap::Error) -> u8 {
    // The first parse knew only its own subcommand's help.
    let error = command().try_get_matches().err().unwrap_or(error);
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
    } else {
        let text = error.render().to_string();
        let lines: Vec<_> = text.trim_start_matches("error: ").lines().map(printable).collect();
        say(lines.join("\n"));
    }
    match std::env::args_os().nth(1) {
        _ if !error.use_stderr() => 0,
        Some(name) if name == "run" || name == "enter" => OWN_FAILURE,
        _ => USAGE_ERROR,
    }
}

fn start_tracing() {
    let Some(setting) = std::env::var_os("RUST_LOG").filter(|setting| !setting.is_empty()) else { return };
    // It may be meant for the boxed program, in a syntax that we don't know.
    let Ok(filter) = setting.to_string_lossy().parse::<Targets>() else { return };
    let to_stderr = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let _ =
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(to_stderr).with(filter));
    tracing::debug!(version = env!("CARGO_PKG_VERSION"), "starting");
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let from_json = || cause.downcast_ref::<serde_json::Error>()?.io_error_kind();
        let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind).or_else(from_json);
        kind == Some(io::ErrorKind::BrokenPipe)
    })
}

/// A broken pipe may also be a socket of our own, which the user must hear about.
fn stdout_has_no_reader() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
