//! Where agentbox keeps things on the host.

use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::hash::sha256;
use crate::paths::resolve;

/// The user's directories, as absolute paths without links.
#[derive(Debug, Clone, Default)]
pub struct Dirs {
    pub home: PathBuf,
    /// `$XDG_CONFIG_HOME/agentbox`
    pub config: PathBuf,
    /// `$XDG_STATE_HOME/agentbox`
    pub state: PathBuf,
}

impl Dirs {
    pub fn from_env() -> Result<Self> {
        let from_passwd = || Some(nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??.dir);
        let home = absolute_variable("HOME")
            .or_else(from_passwd)
            .context("cannot find your home directory: set HOME to an absolute path")?;
        let base = |variable: &str, default: &str| {
            let dir = absolute_variable(variable).unwrap_or_else(|| home.join(default));
            resolve(&dir.join("agentbox"))
        };
        Ok(Self {
            config: base("XDG_CONFIG_HOME", ".config"),
            state: base("XDG_STATE_HOME", ".local/state"),
            home: resolve(&home),
        })
    }

    /// Holds one directory for each run, named by the run's id.
    pub fn runs(&self) -> PathBuf {
        self.state.join("runs")
    }

    /// Holds one directory for each workspace.
    pub fn projects(&self) -> PathBuf {
        self.state.join("projects")
    }

    /// What outlasts a run in this workspace: `home` and `harness/NAME` are its private homes.
    pub fn project(&self, workspace: &Path) -> PathBuf {
        self.projects().join(project_key(workspace))
    }

    /// The hashes of what was linked in a project's boxes.
    pub fn built_record(&self, workspace: &Path) -> PathBuf {
        self.project(workspace).join("built")
    }

    /// The parts of a harness's home that all projects share.
    pub fn login(&self, harness: &str) -> PathBuf {
        self.state.join("logins").join(harness)
    }
}

/// A file name for a workspace: its last component for people, then a hash of its path.
pub fn project_key(workspace: &Path) -> String {
    let name = workspace.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
    let hash = sha256(workspace.as_os_str().as_bytes());
    format!("{name}-{}", hex::encode(&hash.as_ref()[..12]))
}

/// Makes a directory and its missing parents, for this user alone.
pub fn create_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(|| {
        format!("cannot create {} (XDG_STATE_HOME and XDG_CONFIG_HOME must be writable)", path.display())
    })
}

fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}
