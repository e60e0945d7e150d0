//! The effective policy: every layer merged, every value checked.
//!
//! Paths are absolute and lexically clean, with their links not yet followed, unless a field says
//! otherwise.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use serde::Serialize;

use super::carried::CarriedSecret;
use super::imported::model::Imported;
use super::origin::Sourced;
use super::tables::checkpoints::Checkpoints;
use super::tables::env::Env;
use super::tables::exec::Exec;
use super::tables::filesystem::Filesystem;
use super::tables::gate::Gate;
use super::tables::git::Git;
use super::tables::harness::Harness;
use super::tables::host::HostCommand;
use super::tables::keys::Keys;
use super::tables::limits::Limits;
use super::tables::logins::Login;
use super::tables::network::Network;
use super::tables::promoted::Promoted;
use super::tables::secrets::Secret;
use super::tables::settings::UserSettings;
use super::tables::toolchains::Toolchains;
use super::tables::vm::Vm;
use crate::state::Dirs;
use crate::tier::Tier;

#[derive(Debug, Clone, Default)]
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
    /// Found in the user's own files.
    pub carried_secrets: Vec<CarriedSecret>,
    /// Empty when CMD is no harness.
    pub logins: BTreeMap<String, Sourced<Login>>,
    /// `None` when CMD is no harness.
    pub harness: Option<Harness>,
    pub promoted: Promoted,
    pub git: Git,
    pub settings: UserSettings,
    /// What `settings` brought in.
    pub imported: Imported,
    pub host_commands: BTreeMap<String, Sourced<HostCommand>>,
    pub gate: Gate,
    pub checkpoints: Checkpoints,
    pub limits: Limits,
    pub vm: Vm,
}

impl Policy {
    /// Whether CMD only asks a harness for its version, its help or a login.
    pub fn needs_no_project(&self) -> bool {
        let starts_arguments = |words: &str| {
            let mut arguments = self.command.iter().skip(1);
            words.split(' ').all(|word| arguments.next().is_some_and(|argument| argument == word))
        };
        self.harness.iter().flat_map(|harness| &harness.anywhere).any(|words| starts_arguments(&words.value))
    }

    /// One of the host's variables, unless it is empty.
    pub fn host_variable(&self, name: &str) -> Option<&str> {
        self.host_env.get(OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
    }

    /// The host's `PATH`.
    pub fn search_path(&self) -> &OsStr {
        self.host_env.get(OsStr::new("PATH")).map_or("/usr/local/bin:/usr/bin:/bin".as_ref(), |path| path)
    }

    /// The tables with fixed keys that every policy has.
    pub(super) fn tables(&self) -> Vec<&dyn Keys> {
        let Self {
            filesystem,
            toolchains,
            exec,
            env,
            network,
            promoted,
            git,
            settings,
            gate,
            checkpoints,
            limits,
            vm,
            ..
        } = self;
        vec![
            filesystem,
            toolchains,
            exec,
            env,
            network,
            promoted,
            git,
            settings,
            gate,
            checkpoints,
            limits,
            vm,
        ]
    }

    pub(super) fn tables_mut(&mut self) -> Vec<&mut dyn Keys> {
        let Self {
            filesystem,
            toolchains,
            exec,
            env,
            network,
            promoted,
            git,
            settings,
            gate,
            checkpoints,
            limits,
            vm,
            ..
        } = self;
        vec![
            filesystem,
            toolchains,
            exec,
            env,
            network,
            promoted,
            git,
            settings,
            gate,
            checkpoints,
            limits,
            vm,
        ]
    }

    /// Whether the harness and its tools are kept apart.
    pub fn has_harness_tier(&self) -> bool {
        self.harness.as_ref().is_some_and(|harness| harness.tiers.value)
    }

    /// Whether the log divides the run into steps.
    pub fn has_steps(&self) -> bool {
        self.harness.is_some() || self.checkpoints.are_taken()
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
    pub vm: bool,
}
