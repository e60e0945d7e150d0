//! What can be asked, and what the policy has answered already.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize, Serializer};

use crate::paths::on_path;
use crate::policy::Policy;
use crate::policy::answers::{self, Answer};
use crate::policy::plan::Plan;
use crate::text::{command_line, printable, printable_path};
use crate::tier::Tier;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Question {
    Net {
        tier: Tier,
        host: String,
        port: u16,
    },
    Promote {
        #[serde(serialize_with = "lossy")]
        path: PathBuf,
        sha256: String,
    },
    /// `path` stands for `argv[0]`, which the caller is free to invent.
    Command {
        #[serde(serialize_with = "lossy")]
        path: PathBuf,
        argv: Vec<String>,
    },
    Host {
        name: String,
        args: Vec<String>,
    },
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// One printable line.
impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Net { tier: Tier::Tools, host, port } => write!(f, "connect to {}:{port}", printable(host)),
            Self::Net { tier, host, port } => {
                write!(f, "connect to {}:{port} from the {tier} tier", printable(host))
            }
            Self::Promote { path, sha256 } => {
                write!(f, "promote {} [sha256 {:.12}]", printable_path(path), printable(sha256))
            }
            Self::Command { path, argv } => write!(f, "run {}", command_line(command_words(path, argv))),
            Self::Host { name, args } => {
                write!(f, "call host command {}", command_line([name].into_iter().chain(args)))
            }
        }
    }
}

impl Question {
    /// Whether `gate.approved` has it. For the other kinds, the asker has consulted the policy.
    pub(super) fn is_approved(&self, policy: &Policy, plan: &Plan) -> bool {
        let mut approved = policy.gate.approved.iter().map(|line| line.value.as_slice());
        match self {
            Self::Net { .. } | Self::Promote { .. } => false,
            Self::Command { path, argv } => {
                let args = argv.get(1..).unwrap_or_default();
                let covers =
                    |(program, rest): (&String, &[String])| rest == args && names(plan, program, path);
                approved.any(|line| line.split_first().is_some_and(covers))
            }
            Self::Host { name, args } => approved.any(|line| line == host_words(name, args)),
        }
    }

    /// Whether the rule that "always" writes for this question also answers `other`.
    pub(super) fn rule_covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Promote { path, .. }, Self::Promote { path: other_path, .. }) => path == other_path,
            _ => self == other,
        }
    }

    /// Writes the rule that spares later runs this question, and returns the file that holds it.
    pub(super) fn save_rule(&self, policy: &Policy) -> Result<PathBuf> {
        let rule = match self.clone() {
            Self::Net { tier, host, port } => Answer::Host { tier, host, port },
            Self::Promote { path, .. } => Answer::Promote(path),
            Self::Command { path, argv } => Answer::Command(command_words(&path, &argv)),
            Self::Host { name, args } => Answer::Command(host_words(&name, &args)),
        };
        answers::append(policy, &rule)
    }
}

fn command_words(path: &Path, argv: &[String]) -> Vec<String> {
    [path.to_string_lossy().into_owned()].into_iter().chain(argv.iter().skip(1).cloned()).collect()
}

/// How `gate.approved` spells a host command.
fn host_words(name: &str, args: &[String]) -> Vec<String> {
    ["agentbox", "host", name].into_iter().map(String::from).chain(args.iter().cloned()).collect()
}

/// A bare name means the host's program on `PATH`, never a file of the box's that has the same name.
fn names(plan: &Plan, program: &str, path: &Path) -> bool {
    if program.contains('/') {
        return Path::new(program) == path;
    }
    let Some(search) = plan.env.get(OsStr::new("PATH")) else { return false };
    on_path(search, program.as_ref()).any(|candidate| {
        candidate.canonicalize().is_ok_and(|real| candidate == path || real == path)
            && !plan.box_can_alter(&candidate)
    })
}
