//! The host's side of the set-up: where its files are, and whether a box could have chosen them.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use super::found::{Carried, Loss, Need, NeedKind, Subject};
use crate::paths::{open_without_links, resolve, tidy};
use crate::policy::model::Policy;
use crate::policy::origin::{Origin, Sourced};
use crate::policy::plan::trace;
use crate::policy::protect::layout::Repository;
use crate::policy::tables::harness::Harness;
use crate::text::printable_path;
use crate::within::is_within;

pub const ORIGIN: Origin = Origin::BuiltIn("your harness's settings");

/// One pass over the set-up.
pub struct Reader<'a> {
    /// Without its harness.
    pub policy: &'a mut Policy,
    pub harness: &'a Harness,
    pub carried: Carried,
    /// The entries of `harness.copy`, by their path in the harness's home. They may hold a `*`.
    pub copied: Vec<PathBuf>,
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
        let own = [&policy.dirs.state, &policy.dirs.config].map(|path| trace::on_host(path).real);
        let denied = policy.filesystem.deny.iter().map(real).chain(own).map(|path| tidy(&path)).collect();
        Self {
            copied: copied(policy, harness),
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

    /// Where the host has a path that a profile writes as `~/…`.
    pub fn moved(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.policy.dirs.home) {
            Ok(target) if !path.starts_with(&self.policy.workspace) => self.source_of(target),
            _ => path.to_owned(),
        }
    }

    /// The path in the harness's home of a host's path that is copied.
    pub fn copy_of(&self, path: &Path) -> Option<PathBuf> {
        let below =
            |target: &PathBuf| Some(tidy(&target.join(path.strip_prefix(self.source_of(target)).ok()?)));
        self.copied.iter().find_map(below)
    }

    /// An absolute path, or one from the user's home.
    pub fn absolute(&self, text: &str) -> Option<PathBuf> {
        let from_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| text.strip_prefix(start));
        let path = from_home.map_or_else(|| text.into(), |rest| self.policy.dirs.home.join(rest));
        path.is_absolute().then(|| tidy(&path))
    }

    /// `None` for what is absent or denied, or lies behind a link that a box could have made.
    pub fn locate(&mut self, path: &Path) -> Option<Located> {
        if let Some(found) = open_without_links(path) {
            let (metadata, real) = (found?.metadata().ok()?, tidy(path));
            return (!self.is_denied(&real)).then_some(Located { real, metadata });
        }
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
        self.writable.iter().any(|area| is_within(real, area))
    }

    pub fn overlaps_writable(&self, real: &Path) -> bool {
        self.writable.iter().any(|area| is_within(real, area) || is_within(area, real))
    }

    pub fn is_denied(&self, real: &Path) -> bool {
        self.denied.iter().any(|denied| is_within(real, denied))
    }

    /// The same for an entry of a directory that isn't denied, at a fraction of the cost.
    pub fn is_denied_entry(&self, real: &Path) -> bool {
        self.denied.iter().any(|denied| denied.as_os_str() == real.as_os_str())
    }

    pub fn denied_in(&self, real: &Path) -> Vec<PathBuf> {
        self.denied.iter().filter(|denied| is_within(denied, real)).cloned().collect()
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

/// Puts a directory's path, with `-` for all but letters and digits, in the place of `{dashed}`.
pub fn with_dashed(text: &str, directory: &Path) -> PathBuf {
    text.replace("{dashed}", &directory.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
        .into()
}

/// The main work tree, if the workspace is another of its repository's.
fn main_work_tree(workspace: &Path) -> Option<PathBuf> {
    let own = Some(workspace).filter(|it| it.join(".git").is_file()).and_then(Repository::of_work_tree)?;
    let is_linked = own.is_linked_worktree() && own.recorded_work_tree()? == workspace;
    own.common_dir.parent().filter(|_| is_linked && own.common_dir.ends_with(".git")).map(Path::to_owned)
}

fn copied(policy: &Policy, harness: &Harness) -> Vec<PathBuf> {
    let targets = harness.copy.iter().flat_map(|entry| entry.value.strip_prefix(&policy.dirs.home));
    let named = |target: &Path| match target.to_str().filter(|text| text.contains("{dashed}")) {
        Some(text) => {
            with_dashed(text, &main_work_tree(&policy.workspace).unwrap_or_else(|| policy.workspace.clone()))
        }
        None => target.to_owned(),
    };
    targets.map(named).collect()
}
