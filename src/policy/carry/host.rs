//! The host's side of the set-up: where its files are, and whether a box could have chosen them.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use super::found::{Carried, Loss, Need, NeedKind, Subject};
use crate::paths::{resolve, tidy};
use crate::policy::model::Policy;
use crate::policy::network::wildcard_matches;
use crate::policy::origin::{Origin, Sourced};
use crate::policy::plan::trace;
use crate::policy::tables::harness::Harness;
use crate::text::printable_path;

pub const ORIGIN: Origin = Origin::BuiltIn("your harness's settings");

/// One pass over the set-up.
pub struct Reader<'a> {
    /// Without its harness.
    pub policy: &'a mut Policy,
    pub harness: &'a Harness,
    pub carried: Carried,
    /// Servers that the user's own settings name.
    pub servers: Vec<crate::policy::network::HostPattern>,
    /// Rules for `harness.local`, each with the place of its list.
    pub twins: Vec<(Vec<String>, crate::document::Node)>,
    writable: Vec<PathBuf>,
    denied: Vec<PathBuf>,
}

pub struct Located {
    /// Without links.
    pub real: PathBuf,
    pub metadata: Metadata,
}

impl<'a> Reader<'a> {
    pub fn new(policy: &'a mut Policy, harness: &'a Harness) -> Self {
        let real = |entry: &Sourced<PathBuf>| resolve(&entry.value);
        let writable = policy.filesystem.write.iter().map(real).chain([policy.workspace.clone()]).collect();
        let own = [policy.dirs.state.clone(), policy.dirs.config.clone()];
        let denied = policy.filesystem.deny.iter().map(real).chain(own).collect();
        Self {
            policy,
            harness,
            carried: Carried::default(),
            servers: Vec::new(),
            twins: Vec::new(),
            writable,
            denied,
        }
    }

    /// Where the host has a path of the harness's home.
    pub fn source_of(&self, target: &Path) -> PathBuf {
        // Children sort after their parents, so the innermost entry comes first.
        let moved = self.harness.moved.iter().rev().find_map(|(part, source)| {
            let rest = target.strip_prefix(part).ok()?;
            let source = source.value.trim_start_matches('$');
            let (variable, below) = source.split_once('/').unwrap_or((source, ""));
            let base = self.absolute(self.policy.host_variable(variable)?)?;
            Some(tidy(&base.join(below).join(rest)))
        });
        moved.unwrap_or_else(|| self.policy.dirs.home.join(target))
    }

    /// The entries of `harness.copy`, by their path in the harness's home. They may hold a `*`.
    pub fn copied(&self) -> Vec<PathBuf> {
        let targets = self.harness.copy.iter().map(|entry| entry.value.strip_prefix(&self.policy.dirs.home));
        targets.flatten().map(Path::to_owned).collect()
    }

    /// The path in the harness's home of a host's path that is copied.
    pub fn copy_of(&self, path: &Path) -> Option<PathBuf> {
        let below =
            |target: PathBuf| Some(tidy(&target.join(path.strip_prefix(self.source_of(&target)).ok()?)));
        self.copied().into_iter().find_map(below)
    }

    /// An absolute path, or one from the user's home.
    pub fn absolute(&self, text: &str) -> Option<PathBuf> {
        let from_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| text.strip_prefix(start));
        let path = from_home.map_or_else(|| text.into(), |rest| self.policy.dirs.home.join(rest));
        path.is_absolute().then(|| tidy(&path))
    }

    /// `None` for what is absent or denied, or lies behind a link that a box could have made.
    pub fn locate(&mut self, path: &Path) -> Option<Located> {
        let trace = trace::on_host(path);
        trace.file_type?;
        let leaves = !self.is_writable(&trace.real) || !self.is_writable(path);
        if leaves && trace.links.iter().any(|(link, _)| self.is_writable(link)) {
            let remedy = "it passes through a link that the box could have made; name the real path";
            self.lose(self.file_subject(path, false), remedy);
            return None;
        }
        if self.is_denied(&trace.real) {
            return None;
        }
        Some(Located { metadata: trace.real.symlink_metadata().ok()?, real: trace.real })
    }

    pub fn is_writable(&self, real: &Path) -> bool {
        self.writable.iter().any(|area| real.starts_with(area))
    }

    pub fn overlaps_writable(&self, real: &Path) -> bool {
        self.writable.iter().any(|area| real.starts_with(area) || area.starts_with(real))
    }

    pub fn is_denied(&self, real: &Path) -> bool {
        self.denied.iter().any(|denied| real.starts_with(denied))
    }

    pub fn denied_in(&self, real: &Path) -> Vec<PathBuf> {
        self.denied.iter().filter(|denied| denied.starts_with(real)).cloned().collect()
    }

    /// The path as the user would type it.
    pub fn shown(&self, path: &Path) -> String {
        match (path.strip_prefix(&self.policy.workspace), path.strip_prefix(&self.policy.dirs.home)) {
            (Ok(rest), _) => printable_path(rest),
            (_, Ok(rest)) => format!("~/{}", printable_path(rest)),
            _ => printable_path(path),
        }
    }

    pub fn file_subject(&self, path: &Path, is_guard: bool) -> Subject {
        Subject { name: self.shown(path), is_guard }
    }

    pub fn lose(&mut self, subject: Subject, remedy: impl Into<String>) {
        let loss = Loss { subject, remedy: remedy.into() };
        if !self.carried.losses.contains(&loss) {
            self.carried.losses.push(loss);
        }
    }

    pub fn need(&mut self, subject: &Subject, kind: NeedKind) {
        self.carried.needs.push(Need { subject: subject.clone(), kind });
    }

    pub fn grant_read(&mut self, path: PathBuf) {
        self.policy.filesystem.read.push(Sourced { value: path, origin: ORIGIN });
    }
}

/// The paths that match one with `*` in its parts. One without is returned whether or not it exists.
pub fn expand(pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for part in pattern {
        let Some(wanted) = part.to_str().filter(|part| part.contains('*')) else {
            paths.iter_mut().for_each(|path| path.push(part));
            continue;
        };
        let entries = paths.iter().flat_map(|path| path.read_dir().into_iter().flatten().flatten());
        let matching = entries.filter(|entry| wildcard_matches(wanted, &entry.file_name().to_string_lossy()));
        paths = matching.map(|entry| entry.path()).collect();
        paths.sort();
    }
    paths
}
