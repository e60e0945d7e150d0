//! `agentbox shim`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::output::say;
use crate::launcher::{self, Launcher};
use crate::state::Dirs;
use crate::text::printable_path;

/// Install launchers that make a harness's name always start it in a box
///
/// The launchers go to a directory of their own, which must come first on PATH.
///
/// Examples:
///   agentbox shim claude codex
///   agentbox shim ~/.opencode/bin/opencode    A harness that is not on PATH
///   agentbox shim --remove codex
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// A program's name, or its path
    #[arg(value_name = "NAME", required_unless_present = "launch")]
    programs: Vec<PathBuf>,
    /// Where the launchers go [default: ~/.local/share/agentbox/shims]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Remove these launchers
    #[arg(long)]
    remove: bool,
    /// How a launcher calls back
    #[arg(long, hide = true, conflicts_with = "programs")]
    launch: Option<PathBuf>,
    #[arg(last = true, hide = true, requires = "launch")]
    arguments: Vec<OsString>,
}

pub fn main(args: Args) -> Result<u8> {
    if let Some(launcher) = &args.launch {
        return Ok(launch(launcher, &args.arguments));
    }
    let dir = match args.dir {
        Some(dir) => std::path::absolute(dir)?,
        None => default_dir()?,
    };
    if args.remove {
        args.programs.iter().try_for_each(|program| remove(&dir, program))?;
    } else {
        install(&dir, &args.programs)?;
    }
    Ok(0)
}

fn default_dir() -> Result<PathBuf> {
    let data = match std::env::var_os("XDG_DATA_HOME").map(PathBuf::from) {
        Some(dir) if dir.is_absolute() => dir,
        _ => Dirs::from_env()?.home.join(".local/share"),
    };
    Ok(data.join("agentbox/shims"))
}

fn install(dir: &Path, programs: &[PathBuf]) -> Result<()> {
    let launchers = programs.iter().map(|program| Launcher::new(program)).collect::<Result<Vec<_>>>()?;
    let agentbox = lasting_own_path()?;
    let mut all_in_effect = true;
    for launcher in launchers {
        let path = launcher.install(dir, &agentbox)?;
        say(format_args!("{} starts {} in a box", printable_path(&path), printable_path(&launcher.program)));
        all_in_effect &=
            launcher::first_on_path(launcher.name()).is_some_and(|first| launcher::is_launcher(&first));
    }
    if !all_in_effect {
        let dir = printable_path(dir);
        let dir = shlex::try_quote(&dir)?;
        say(format_args!(
            "not in effect until that directory is first on PATH. End your shell's start-up file with:\n  \
             export PATH={dir}:\"$PATH\"    # bash, zsh\n  \
             fish_add_path --move {dir}    # fish"
        ));
    }
    Ok(())
}

/// Our name on `PATH` if that is this binary: a package manager's link outlasts the file behind it.
fn lasting_own_path() -> Result<PathBuf> {
    let own = std::env::current_exe().context("cannot find agentbox's own path")?;
    let on_path = launcher::first_on_path("agentbox".as_ref());
    Ok(on_path.filter(|path| path.canonicalize().is_ok_and(|real| real == own)).unwrap_or(own))
}

fn remove(dir: &Path, program: &Path) -> Result<()> {
    let path = dir.join(program.file_name().unwrap_or_default());
    let shown = printable_path(&path);
    ensure!(launcher::is_launcher(&path), "there is no launcher at {shown}");
    std::fs::remove_file(&path).with_context(|| format!("cannot remove {shown}"))?;
    say(format_args!("removed {shown}"));
    Ok(())
}

/// Returns only on failure, with the status that `run` would give.
fn launch(launcher: &Path, arguments: &[OsString]) -> u8 {
    let program = match Launcher::read(launcher).and_then(|launcher| launcher.target()) {
        Ok(program) => program,
        Err(error) => {
            say(format_args!("{error:#}"));
            return 127;
        }
    };
    let error = if crate::control::client::in_box() {
        Command::new(&program).args(arguments).exec()
    } else {
        let agentbox = std::env::current_exe().unwrap_or_else(|_| "/proc/self/exe".into());
        Command::new(agentbox).args(["run", "--"]).arg(&program).args(arguments).exec()
    };
    say(format_args!("cannot start {}: {error}", printable_path(&program)));
    126
}
