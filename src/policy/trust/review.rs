//! What `trust` shows, and then accepts.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use super::{Content, FileSet, TrustRecord, may_exist, snapshot};
use crate::policy::layer::Layer;
use crate::policy::values::Anchors;
use crate::policy::{Host, List, Policy, Request, edit, inspect, profiles};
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
        let plugins = plugin_paths(&policy)?;
        let (mut changes, mut refusals) = (String::new(), Vec::new());
        let has_subject = !files.is_empty() || !plugins.is_empty();
        if !files.is_empty() {
            changes += &describe(&record.policy, &files);
            record.policy = files;
        }
        for path in plugins {
            match FileSet::of_tree(&path) {
                Ok(now) => {
                    let before = record.plugins.insert(snapshot::key(&path), now.clone());
                    if before.as_ref() != Some(&now) {
                        changes += &format!("{} loads into the harness:\n", printable_path(&path));
                        changes += &describe(&before.unwrap_or_default(), &now);
                    }
                }
                Err(error) => refusals.push(format!("cannot trust {}: {error:#}", printable_path(&path))),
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

/// The plugins in this project, of the policy and of every built-in harness.
fn plugin_paths(policy: &Policy) -> Result<BTreeSet<PathBuf>> {
    let anchors = Anchors { base: &policy.workspace, home: &policy.dirs.home };
    let mut plugins: List<_> = policy.harness.iter().flat_map(|harness| harness.plugins.clone()).collect();
    let mut layers = profiles::ALL.iter().map(Layer::built_in).collect::<Result<Vec<_>>>()?;
    // The user's own settings can name plugins without making this policy a harness's.
    layers.extend(policy.sources.iter().filter_map(|path| Layer::file(path).ok()));
    for layer in layers {
        for written in &layer.document.harness.plugins {
            plugins.push(layer.source.check("harness.plugins", written, |text| anchors.path(text))?);
        }
    }
    Ok(plugins.into_iter().map(|plugin| plugin.value).filter(|path| may_exist(path)).collect())
}
