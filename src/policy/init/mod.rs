//! Writes a project's policy: a first one, or the additions that a run's log calls for.

mod denials;
mod proposal;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub use proposal::Proposal;

use super::trust::{self, FileSet};
use super::{Host, PROJECT_FILE, edit, profiles};
use crate::text::printable_path;

/// Writes and trusts `agentbox.toml`. Returns its path, and the toolchain profiles that it names.
pub fn create(host: &Host, workspace: &Path) -> Result<(PathBuf, Vec<String>)> {
    let path = workspace.join(PROJECT_FILE);
    let markers = super::markers::Markers::find(workspace, &host.cwd);
    let marked = profiles::ALL.iter().filter(|profile| markers.choose(profile));
    let toolchains: Vec<_> = marked.map(|profile| profile.name.to_owned()).collect();
    let text = template(&toolchains);
    write_new(&path, &text)?;
    let mut files = FileSet::default();
    files.set(&path, &text);
    trust::accept_own(&host.dirs, workspace, files)?;
    Ok((path, toolchains))
}

fn template(toolchains: &[String]) -> String {
    include_str!("template.toml")
        .replace("extends = []", &format!("extends = {}", edit::quoted_list(toolchains)))
}

fn write_new(path: &Path, text: &str) -> Result<()> {
    match File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} already exists: edit it, or remove it to start afresh", printable_path(path))
        }
        result => result.with_context(|| format!("cannot write {}", printable_path(path))),
    }
}
