//! Whether a project's plugins, and all that they import from it, are as they were when trusted.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::imports::{self, Import};
use super::record::TrustRecord;
use super::snapshot::{self, FileSet};
use crate::policy::layer::is_present;
use crate::policy::model::Policy;
use crate::policy::origin::{Origin, Sourced};
use crate::policy::tables::harness::{Harness, Meanings};

/// Something of the project's that loads into the harness.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Plugin(PathBuf),
    Imported(Import),
}

impl Subject {
    pub fn path(&self) -> &Path {
        match self {
            Self::Plugin(path) => path,
            Self::Imported(import) => &import.real,
        }
    }

    pub fn snapshot(&self) -> Result<FileSet> {
        match self {
            Self::Imported(import) if import.real.is_dir() => FileSet::of_package(&import.real),
            _ => FileSet::of_tree(self.path()),
        }
    }
}

pub fn subjects(policy: &Policy, harness: &Harness) -> Vec<Subject> {
    let plugins: Vec<_> = present(harness).cloned().collect();
    let imported = match harness.imports.value {
        true => imports::of(&plugins, &policy.workspace, Meanings(&harness.keys)),
        false => Vec::new(),
    };
    plugins.into_iter().map(Subject::Plugin).chain(imported.into_iter().map(Subject::Imported)).collect()
}

/// Sets `harness.plugins_trusted`, and protects what trusted plugins import.
pub fn settle_plugins(policy: &mut Policy) -> Result<()> {
    let subjects = policy.harness.as_ref().map(|harness| subjects(policy, harness)).unwrap_or_default();
    if subjects.is_empty() {
        return Ok(());
    }
    let mut records = vec![TrustRecord::read(&policy.dirs, &policy.workspace)?];
    records.extend(TrustRecord::of_other_worktrees(&policy.dirs, &policy.workspace));
    let is_trusted = |subject: &Subject| {
        let key = snapshot::key(subject.path());
        let accepted: Vec<_> = records.iter().filter_map(|record| record.plugins.get(&key)).collect();
        !accepted.is_empty() && subject.snapshot().is_ok_and(|now| accepted.contains(&&now))
    };
    if !subjects.iter().all(is_trusted) {
        return Ok(());
    }
    policy.harness.iter_mut().for_each(|harness| harness.plugins_trusted = true);
    for subject in subjects {
        if let Subject::Imported(Import { named, .. }) = subject {
            let origin = Origin::BuiltIn("a trusted plugin imports it");
            policy.filesystem.protect.push(Sourced { value: named, origin });
        }
    }
    Ok(())
}

pub fn has_hidden_plugins(policy: &Policy) -> bool {
    policy
        .harness
        .as_ref()
        .is_some_and(|harness| !harness.plugins_trusted && present(harness).next().is_some())
}

fn present(harness: &Harness) -> impl Iterator<Item = &PathBuf> {
    harness.plugins.iter().map(|plugin| &plugin.value).filter(|path| is_present(path).unwrap_or(true))
}
