//! The effective policy: every layer merged, every value checked.
//!
//! Paths are absolute and lexically clean, with their links not yet followed, unless a field says
//! otherwise.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::network::{HostPattern, Network};
use crate::state::Dirs;
use crate::tier::Tier;

/// Where a setting was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    File {
        path: Arc<Path>,
        line: usize,
    },
    Profile {
        name: &'static str,
        line: usize,
    },
    Flag(&'static str),
    /// agentbox's own rule, described in a few words.
    BuiltIn(&'static str),
}

impl Default for Origin {
    fn default() -> Self {
        Self::BuiltIn("the default")
    }
}

impl Origin {
    /// Whether a person wrote it, in a file or a flag.
    pub fn is_users(&self) -> bool {
        matches!(self, Self::File { .. } | Self::Flag(_))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{}:{line}", crate::text::printable_path(path)),
            Self::Profile { name, line } => write!(f, "built-in {name}.toml:{line}"),
            Self::Flag(text) | Self::BuiltIn(text) => f.write_str(text),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

pub type List<T> = Vec<Sourced<T>>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    #[default]
    Allow,
    Ask,
    Deny,
}

/// What the policy says of one action, and which rule says it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub permission: Permission,
    /// Such as `filesystem.deny has /project/.env`; for a missing grant, also how to add one.
    pub rule: String,
    pub origin: Origin,
}

#[derive(Debug, Clone)]
pub struct Policy {
    pub dirs: Dirs,
    /// The real path, without links.
    pub workspace: PathBuf,
    /// CMD and its arguments; empty outside `run`.
    pub command: Vec<OsString>,
    /// The environment that agentbox itself was started with.
    pub host_env: BTreeMap<OsString, OsString>,
    pub mode: Mode,
    /// Every built-in profile in effect, in order.
    pub profiles: Vec<&'static str>,
    /// Those of `profiles` that a marker file chose.
    pub detected: Vec<&'static str>,
    /// Every file that was read, as it was named.
    pub sources: Vec<PathBuf>,
    pub filesystem: Filesystem,
    pub toolchains: Toolchains,
    pub exec: Exec,
    pub env: Env,
    pub network: Network,
    pub secrets: BTreeMap<String, Sourced<Secret>>,
    /// `None` when CMD is no harness.
    pub harness: Option<Harness>,
    pub promoted: Promoted,
    pub git: Git,
    pub host_commands: BTreeMap<String, Sourced<HostCommand>>,
    pub gate: Gate,
    pub limits: Limits,
}

impl Policy {
    /// One of the host's variables, unless it is empty.
    pub fn host_variable(&self, name: &str) -> Option<&str> {
        self.host_env.get(OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
    }

    /// The host's `PATH`.
    pub fn search_path(&self) -> &OsStr {
        self.host_env.get(OsStr::new("PATH")).map_or("/usr/local/bin:/usr/bin:/bin".as_ref(), |path| path)
    }

    /// Whether the harness and its tools are kept apart.
    pub fn has_harness_tier(&self) -> bool {
        self.harness.as_ref().is_some_and(|harness| harness.tiers)
    }

    /// The tier that CMD starts in.
    pub fn top_tier(&self) -> Tier {
        if self.has_harness_tier() { Tier::Harness } else { Tier::Tools }
    }

    /// The tiers that this box has, from the most authority to the least.
    pub fn tiers(&self) -> Vec<Tier> {
        let tiers = [
            (Tier::Harness, self.has_harness_tier()),
            (Tier::Tools, true),
            (Tier::Promoted, self.has_promoted_tier()),
        ];
        tiers.into_iter().filter_map(|(tier, exists)| exists.then_some(tier)).collect()
    }

    pub fn has_promoted_tier(&self) -> bool {
        !self.promoted.network.value || self.promoted.write.is_some()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Mode {
    pub plan: bool,
    pub review: bool,
    pub ephemeral: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Filesystem {
    pub read: List<PathBuf>,
    pub write: List<PathBuf>,
    pub execute: List<PathBuf>,
    pub deny: List<PathBuf>,
    pub protect: List<PathBuf>,
    /// Shown as empty, unless another grant names them or something below them.
    pub hide: List<PathBuf>,
}

/// How the host's toolchains are found from `PATH`.
#[derive(Debug, Clone, Default)]
pub struct Toolchains {
    /// Directory names that come along when they stand beside a `bin` or `sbin` on `PATH`.
    pub beside: List<String>,
    /// Directories that mix programs with private data, so nothing beside their `bin` comes along.
    pub mixed: List<PathBuf>,
    /// Relative paths such as `.pyenv`: a program below a directory that ends so brings all of it.
    pub trees: List<String>,
    /// By program name: what that program needs when it is on `PATH`.
    pub roots: BTreeMap<String, Sourced<ToolchainRoot>>,
}

#[derive(Debug, Clone, Default)]
pub struct ToolchainRoot {
    /// Names the directory on the host, and is set to it in the box.
    pub variable: Option<String>,
    /// The directory when the variable is unset.
    pub path: PathBuf,
}

#[derive(Debug, Clone, Default)]
pub struct Exec {
    /// Program names, or absolute paths.
    pub deny: List<PathBuf>,
    /// Globs as written (valid for `globset` with `literal_separator`): relative to the workspace,
    /// absolute, or starting with `~/` for the box's private home.
    pub promote: List<String>,
    pub request: Sourced<Permission>,
    pub scripts: Sourced<bool>,
}

#[derive(Debug, Clone, Default)]
pub struct Env {
    /// Names, where `*` matches any run of characters.
    pub pass: List<String>,
    pub set: BTreeMap<String, Sourced<String>>,
}

#[derive(Debug, Clone)]
pub struct Secret {
    pub from: SecretSource,
    pub hosts: Vec<HostPattern>,
    /// Variables that may hold the user's own base URL; its host then gets the secret too.
    pub base_url: Vec<String>,
    pub tools: bool,
    pub optional: bool,
    pub expose: bool,
}

#[derive(Debug, Clone)]
pub enum SecretSource {
    Env(String),
    File(PathBuf),
    Command { argv: Vec<String>, ttl: Option<Duration> },
}

#[derive(Debug, Clone, Default)]
pub struct Harness {
    /// The harness profile's name, else CMD's file name; safe as a file name.
    pub name: String,
    /// Program names, or absolute paths of files and directories.
    pub programs: List<PathBuf>,
    /// Put between CMD and the user's arguments.
    pub args: List<String>,
    /// Arguments and `NAME=VALUE` entries that make a start of the harness's own program a tool.
    pub as_tool: List<String>,
    /// Host variables for the harness tier alone, as patterns like those of `env.pass`.
    pub pass: List<String>,
    /// For the harness tier alone. A leading `~/` is the harness's home.
    pub env: BTreeMap<String, Sourced<String>>,
    pub copy: List<PathBuf>,
    /// Files written where absent, by path relative to the harness's home.
    pub seed: BTreeMap<PathBuf, Sourced<String>>,
    /// Relative to the harness's home.
    pub login: List<PathBuf>,
    /// Relative to the harness's home: parts of `login` that each project keeps for itself.
    pub history: List<PathBuf>,
    /// Relative to the harness's home.
    pub share: List<PathBuf>,
    /// `{uid}` is already replaced.
    pub private: List<PathBuf>,
    pub plugins: List<PathBuf>,
    /// Whether `trust` accepted what `plugins` holds now.
    pub plugins_trusted: bool,
    pub allow: List<HostPattern>,
    /// Hosts that are refused without a question or a mention at exit.
    pub telemetry: List<HostPattern>,
    pub publish: List<u16>,
    pub tiers: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Promoted {
    pub network: Sourced<bool>,
    /// `None`: as tools. A `~` was expanded, so it means the private home.
    pub write: Option<List<PathBuf>>,
}

#[derive(Debug, Clone, Default)]
pub struct Git {
    pub identity: Option<GitIdentity>,
    pub ssh_key: Option<Sourced<PathBuf>>,
}

#[derive(Debug, Clone)]
pub struct GitIdentity {
    pub name: String,
    pub email: String,
}

#[derive(Debug, Clone)]
pub struct HostCommand {
    pub command: Vec<String>,
    /// Valid `regex_lite` patterns, as written.
    pub args: Vec<String>,
    pub ask: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Gate {
    /// `Allow` or `Ask`.
    pub commands: Sourced<Permission>,
    /// Command lines that need no question, each matched whole; "always" answers land here.
    pub approved: List<Vec<String>>,
    pub reviewer: Option<Sourced<Vec<String>>>,
    pub timeout: Duration,
}

#[derive(Debug, Clone, Default)]
pub struct Limits {
    pub time: Option<Duration>,
    /// In bytes.
    pub memory: Option<u64>,
    pub processes: Option<u64>,
}
