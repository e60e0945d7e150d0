//! `agentbox why`

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::flags::PolicyFlags;
use super::output::{print, say};
use crate::control::{client, user_socket};
use crate::paths::on_path;
use crate::policy::plan::Action;
use crate::policy::why::{self, Explanation, Query};
use crate::policy::{self, Host, Request};
use crate::supervisor;
use crate::tier::Tier;

/// Say whether the box may do something, and which rule decides
///
/// Exits 0 if it is allowed, 1 if it is denied or needs approval, and 2 if there is no answer.
/// In a box, it answers for that box and for the caller's tier.
///
/// Examples:
///   agentbox why read ~/.ssh/id_ed25519
///   agentbox why exec git
///   agentbox why net https://crates.io/api/v1/crates/new --method PUT
///   agentbox why net https://api.anthropic.com --tier harness -- claude
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// What the box would do
    action: Verb,
    /// A path, a program's name for `exec`, or a URL for `net`
    #[arg(value_name = "PATH|URL", value_parser = clap::value_parser!(PathBuf))]
    target: PathBuf,
    /// The request's method, for `net`
    #[arg(long, default_value = "GET")]
    method: String,
    /// Who would do it [default: tools]
    #[arg(long)]
    tier: Option<Asker>,
    #[command(flatten)]
    flags: PolicyFlags,
    /// The command that would run, whose name chooses the harness's profile
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Verb {
    Read,
    Write,
    Exec,
    Net,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Asker {
    Harness,
    Tools,
    Promoted,
}

pub fn main(args: Args) -> Result<u8> {
    match ask(args) {
        Ok(answer) => {
            print(answer.text)?;
            Ok((!answer.allowed).into())
        }
        Err(error) => {
            say(format_args!("{error:#}"));
            Ok(2)
        }
    }
}

fn ask(args: Args) -> Result<Explanation> {
    let host = Host::current()?;
    let query = match args.action {
        Verb::Read => Query::Path(Action::Read, absolute(&host, &args.target)),
        Verb::Write => Query::Path(Action::Write, absolute(&host, &args.target)),
        Verb::Exec => Query::Path(Action::Exec, program(&host, &args.target)),
        Verb::Net => Query::Net { method: args.method, url: args.target.to_string_lossy().into_owned() },
    };
    let request = args.flags.into_request(args.command);
    let is_plain = request == Request::default() && args.tier.is_none();
    if client::in_box() {
        ensure!(is_plain, "in a box, `why` answers for that box and your own tier: drop the flags");
        return client::why(&query);
    }
    let mut policy = policy::load_on(&host, &request)?;
    // The answer is the same whether or not this shell has the secrets.
    policy.secrets.values_mut().for_each(|secret| secret.value.optional = true);
    let tier = match args.tier {
        Some(Asker::Harness) => {
            ensure!(
                policy.harness.is_some(),
                "this policy has no harness: name one after --, as in `-- claude`"
            );
            policy.top_tier()
        }
        Some(Asker::Promoted) if policy.has_promoted_tier() => Tier::Promoted,
        _ => Tier::Tools,
    };
    let answer = why::answer(&policy, supervisor::compile(&policy)?.plan(), tier, &query, |_| None)?;
    if answer.allowed || !is_plain {
        return Ok(answer);
    }
    Ok(user_socket::why_granted(&host.dirs, &policy.workspace, &query).unwrap_or(answer))
}

/// `..` stays, since what it means depends on the links before it.
fn absolute(host: &Host, path: &Path) -> PathBuf {
    let path = path.strip_prefix("~").map_or_else(|_| host.cwd.join(path), |rest| host.dirs.home.join(rest));
    path.components().collect()
}

/// A bare name is a file here if there is one, else a program on `PATH`.
fn program(host: &Host, name: &Path) -> PathBuf {
    let here = absolute(host, name);
    let is_bare = !name.as_os_str().as_encoded_bytes().contains(&b'/') && !here.is_file();
    match host.env.get(std::ffi::OsStr::new("PATH")) {
        Some(search) if is_bare => {
            on_path(search, name.as_os_str()).find(|path| path.is_file()).unwrap_or(here)
        }
        _ => here,
    }
}
