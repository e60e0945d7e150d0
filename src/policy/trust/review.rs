//! What `trust` shows, and then accepts.

use std::collections::BTreeSet;

use anyhow::Result;

use super::plugins::{self, Subject};
use super::record::TrustRecord;
use super::snapshot::{self, Content, FileSet};
use crate::policy::layer::Layer;
use crate::policy::tables::keys::Context;
use crate::policy::values::Anchors;
use crate::policy::{Harness, Host, Policy, Request, edit, inspect, profiles};
use crate::text::printable_path;

/// Accepting it trusts the content that was shown, whatever the files hold by then.
pub struct TrustProposal {
    /// As it will be once trusted.
    pub policy: Policy,
    /// Printable; empty if all is as it was when last trusted.
    pub changes: String,
    /// Plugins that can't be trusted, each with the reason.
    pub refusals: Vec<String>,
    /// Whether the project has a policy or a plugin at all.
    pub has_subject: bool,
    record: TrustRecord,
}

impl TrustProposal {
    pub fn prepare(host: &Host, request: &Request) -> Result<Self> {
        let (policy, files) = inspect(host, request)?;
        let mut record = TrustRecord::read(&policy.dirs, &policy.workspace)?;
        let plugins = every_subject(&policy)?;
        let others = TrustRecord::of_other_worktrees(&policy.dirs, &policy.workspace);
        let (mut changes, mut refusals) = (String::new(), Vec::new());
        let has_subject = !files.is_empty() || !plugins.is_empty();
        if !files.is_empty() {
            if !others.iter().any(|other| other.policy == files) {
                changes += &describe(&record.policy, &files);
            }
            record.policy = files;
        }
        for subject in plugins {
            let path = subject.path();
            match subject.snapshot() {
                Ok(now) => {
                    let key = snapshot::key(path);
                    let is_known = others.iter().any(|other| other.plugins.get(&key) == Some(&now));
                    let before = record.plugins.insert(key, now.clone());
                    if before.as_ref() != Some(&now) && !is_known {
                        changes += &format!("{} loads into the harness:\n", printable_path(path));
                        changes += &describe(&before.unwrap_or_default(), &now);
                    }
                }
                Err(error) => refusals.push(format!("cannot trust {}: {error:#}", printable_path(path))),
            }
        }
        Ok(Self { policy, changes, refusals, has_subject, record })
    }

    pub fn accept(&self) -> Result<()> {
        self.record.write(&self.policy.dirs, &self.policy.workspace)
    }
}

fn describe(before: &FileSet, now: &FileSet) -> String {
    let shown = |content: Option<&Content>| match content {
        None => String::new(),
        Some(Content { text: Some(target), is_link: true, .. }) => format!("(a link to {target})\n"),
        Some(Content { text: Some(text), .. }) if !text.is_empty() => text.clone(),
        Some(Content { sha256, .. }) => format!("(empty, binary or too large to show; SHA-256 {sha256})\n"),
    };
    let names: BTreeSet<_> = before.0.keys().chain(now.0.keys()).collect();
    let pairs = names.into_iter().map(|name| (name, before.0.get(name), now.0.get(name)));
    pairs
        .filter(|(_, old, new)| old != new)
        .map(|(name, old, new)| edit::diff(name, &shown(old), &shown(new)))
        .collect()
}

/// What needs trust in this project, for the policy's harness and for every built-in one.
fn every_subject(policy: &Policy) -> Result<BTreeSet<Subject>> {
    let anchors = Anchors { base: &policy.workspace, home: &policy.dirs.home };
    let harnesses = profiles::ALL.iter().filter(|profile| profile.is_harness());
    let mut layers = harnesses.map(Layer::built_in).collect::<Result<Vec<_>>>()?;
    // The user's own settings can name plugins without making this policy a harness's.
    layers.extend(policy.sources.iter().filter_map(|path| Layer::file(path).ok()));
    let mut subjects: BTreeSet<_> =
        policy.harness.iter().flat_map(|it| plugins::subjects(policy, it)).collect();
    for layer in layers {
        let mut harness = Harness::default();
        harness.imports.value = true;
        harness.merge(&layer.document.harness, &Context { source: &layer.source, anchors })?;
        subjects.extend(plugins::subjects(policy, &harness));
    }
    Ok(subjects)
}
