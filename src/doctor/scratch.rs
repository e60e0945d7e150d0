//! Real boxes that leave nothing behind.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::finding::{Finding, Status};
use crate::launcher::agentbox_in_box;
use crate::text::printable;

/// A temporary directory that takes the state of the runs started through it.
pub struct Scratch {
    dir: TempDir,
    pub path: PathBuf,
    agentbox: PathBuf,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let dir =
            TempDir::with_prefix("agentbox-").context("cannot make a temporary directory: check TMPDIR")?;
        Ok(Self { path: dir.path().canonicalize()?, agentbox: std::env::current_exe()?, dir })
    }

    pub fn agentbox(&self) -> Command {
        let mut command = Command::new(&self.agentbox);
        command.env("XDG_STATE_HOME", self.path.join("state")).env_remove("RUST_LOG").stdin(Stdio::null());
        command
    }

    /// Where a run put files that somebody made in a protected place while it lasted.
    pub fn quarantine(&self) -> Option<PathBuf> {
        let runs = fs::read_dir(self.path.join("state/agentbox/runs")).ok()?;
        runs.flatten().map(|run| run.path().join("quarantine")).find(|dir| dir.exists())
    }

    /// `agentbox run`, still without its policy flags and command.
    pub fn run(&self) -> Command {
        let mut command = self.agentbox();
        command.args(["run", "--quiet", "--ephemeral"]);
        command
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.dir.disable_cleanup(self.quarantine().is_some());
        // An overlay leaves a work directory that nobody may enter.
        for entry in walkdir::WalkDir::new(&self.path).into_iter().filter_map(Result::err) {
            let _ = entry.path().map(fs::remove_dir);
        }
    }
}

/// The stdout of a box that ended well.
pub fn finish(command: &mut Command) -> Result<Vec<u8>> {
    let Output { status, stdout, stderr } = command.output()?;
    if !status.success() {
        let lines: Vec<_> = String::from_utf8_lossy(&stderr).lines().map(printable).collect();
        bail!("{} ({status})", lines.join("; ").replace("agentbox: ", ""));
    }
    Ok(stdout)
}

/// Boxes under the built-in policy alone, so that a failure is the machine's.
pub fn try_real_boxes() -> Vec<Finding> {
    if let Err(error) = try_box(&[]) {
        let finding = Finding::new(Status::Fail, "box", format!("{error:#}"));
        return vec![finding.fix("if that names no cause, report it with this output")];
    }
    let review = match try_box(&["--review"]) {
        Ok(()) => Finding::new(Status::Ok, "--review", "the overlay mounts"),
        Err(error) => Finding::new(Status::Warn, "--review", format!("{error:#}"))
            .fix("--review needs overlayfs, and XDG_STATE_HOME on a file system with user xattrs"),
    };
    vec![Finding::new(Status::Ok, "box", "a real box starts and ends"), review]
}

fn try_box(flags: &[&str]) -> Result<()> {
    let scratch = Scratch::new()?;
    let workspace = scratch.path.join("project");
    fs::create_dir(&workspace)?;
    let mut command = scratch.run();
    command.env("XDG_CONFIG_HOME", scratch.path.join("config")).current_dir(&workspace);
    command.args(flags).arg("--workspace").arg(&workspace).arg("--").arg(agentbox_in_box()).arg("--version");
    finish(&mut command).map(drop)
}
