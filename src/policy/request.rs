//! What a policy is loaded for: the command line, and the process that it was given to.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Mode;
use super::values::Anchors;
use crate::state::Dirs;
use crate::text::printable_path;

/// The project's policy, in the workspace's top directory.
pub const PROJECT_FILE: &str = "agentbox.toml";

/// What the command line asks for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Request {
    pub command: Vec<OsString>,
    pub policy: Option<PathBuf>,
    pub profiles: Vec<String>,
    pub workspace: Option<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub execute: Vec<PathBuf>,
    pub allow: Vec<String>,
    pub host_ports: Vec<u16>,
    pub publish: Vec<u16>,
    pub env: Vec<String>,
    pub checkpoints: bool,
    pub mode: Mode,
}

/// All that a policy takes from the process that loads it.
#[derive(Debug, Clone)]
pub struct Host {
    pub dirs: Dirs,
    /// The real path, without links.
    pub cwd: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
}

impl Host {
    pub fn current() -> Result<Self> {
        let cwd = std::env::current_dir().context("cannot find the current directory: was it removed?")?;
        Ok(Self { dirs: Dirs::from_env()?, cwd, env: std::env::vars_os().collect() })
    }

    /// The real path of the named directory, else of the git top level, else the current directory.
    pub fn workspace(&self, named: Option<&Path>) -> Result<PathBuf> {
        if let Some(named) = named {
            let context = || format!("--workspace {}", printable_path(named));
            let real = self.anchors().absolute(named).canonicalize().with_context(context)?;
            ensure!(real.is_dir(), "{}: not a directory", context());
            return Ok(real);
        }
        let holds_home = |dir: &Path| self.dirs.home.starts_with(dir);
        ensure!(
            !holds_home(&self.cwd),
            "{0} would be the workspace, which opens your whole home directory to the box: \
             change to a project's directory, or say that you mean it with --workspace {0}",
            printable_path(&self.cwd)
        );
        // A home that is itself a repository of dotfiles doesn't claim the projects below it.
        let mut candidates = self.cwd.ancestors().take_while(|dir| !holds_home(dir));
        Ok(candidates.find(|dir| self.is_git_top_level(dir)).unwrap_or(&self.cwd).to_owned())
    }

    /// A stranger's `.git` in a shared parent, such as `/tmp`, doesn't widen the workspace.
    fn is_git_top_level(&self, dir: &Path) -> bool {
        let git = dir.join(".git");
        git.metadata().is_ok_and(|found| {
            let is_ours = found.uid() == rustix::process::getuid().as_raw()
                || self.cwd.metadata().is_ok_and(|cwd| cwd.uid() == found.uid());
            is_ours && (found.is_file() || git.join("HEAD").symlink_metadata().is_ok())
        })
    }

    pub(super) fn anchors(&self) -> Anchors<'_> {
        Anchors { base: &self.cwd, home: &self.dirs.home }
    }
}
