//! The changes to a policy that a run's denials call for, shown before they are made.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use toml_edit::DocumentMut;

use super::denials::{Addition, Denials};
use crate::audit::Event;
use crate::policy::answers::{self, Answer};
use crate::policy::layer::{self, Layer};
use crate::policy::trust::{self, FileSet, TrustStatus};
use crate::policy::{Host, PROJECT_FILE, Policy, Request, edit, inspect};
use crate::text::printable_path;
use crate::tier::Tier;

pub struct Proposal {
    policy: Policy,
    /// The project's trusted files, unless the policy was named.
    trusted: Option<FileSet>,
    path: PathBuf,
    old: Option<String>,
    new: String,
    /// In the project's file these would make every command a harness, so they become saved answers.
    harness_hosts: Vec<Answer>,
    /// Printable; empty if there is nothing to propose.
    pub diff: String,
    /// How many denials have no rule in the diff, since a deny forbids them or no narrow rule fits.
    pub left_out: usize,
    /// Unlisted hosts that were looked up, where the log doesn't tell the port.
    pub portless: BTreeSet<String>,
}

impl Proposal {
    pub fn prepare(
        host: &Host,
        request: &Request,
        events: impl Iterator<Item = Result<Event>>,
    ) -> Result<Self> {
        let (policy, files) = inspect(host, request)?;
        // Accepting trusts the whole file, so its present content must be trusted already.
        TrustStatus::of(&policy.dirs, &policy.workspace, &files)?.require(&policy.workspace)?;
        let (path, old, trusted) = match &request.policy {
            Some(named) => {
                let path = host.anchors().absolute(named);
                (path.clone(), Some(layer::read_text(&path)?), None)
            }
            None => {
                let path = policy.workspace.join(PROJECT_FILE);
                (path.clone(), files.text_of(&path).map(str::to_owned), Some(files))
            }
        };

        let Denials { additions, mut left_out, portless } = Denials::read(&policy, events)?;
        let mut project: DocumentMut = old.as_deref().unwrap_or_default().parse()?;
        let saved = answers::text(&policy)?;
        let (mut answers, mut harness_hosts): (DocumentMut, _) = (saved.parse()?, Vec::new());
        let unchanged = project.to_string();
        for addition in additions {
            let result = match addition {
                Addition::Entry(answer @ Answer::Host { tier: Tier::Harness, .. }) => {
                    answer.add_to(&mut answers, &policy).map(|()| harness_hosts.push(answer))
                }
                other => other.add_to(&mut project, &policy),
            };
            left_out += usize::from(result.is_err());
        }

        let before = old.clone().unwrap_or_default();
        let new = Some(project.to_string()).filter(|new| *new != unchanged);
        let new = new.map_or(before.clone(), |new| edit::with_line_endings_of(&before, new));
        let new = Layer::from_text(&path, new)?.text;
        let mut diff = String::new();
        if new != before {
            diff += &edit::diff(&printable_path(&path), &before, &new);
        }
        if !harness_hosts.is_empty() {
            let name = printable_path(&answers::file(&policy.dirs, &policy.workspace));
            diff += &edit::diff(&name, &saved, &answers.to_string());
        }
        Ok(Self { policy, trusted, path, old, new, harness_hosts, diff, left_out, portless })
    }

    pub fn accept(self) -> Result<()> {
        if self.new != self.old.as_deref().unwrap_or_default() {
            if let Some(old) = &self.old {
                let name = printable_path(&self.path);
                ensure!(layer::read_text(&self.path)? == *old, "{name} changed meanwhile: try again");
                edit::replace(&self.path, self.new.as_bytes())?;
            } else {
                super::write_new(&self.path, &self.new)?;
            }
            if let Some(mut files) = self.trusted {
                files.set(&self.path, &self.new);
                trust::accept_own(&self.policy.dirs, &self.policy.workspace, files)?;
            }
        }
        self.harness_hosts.iter().try_for_each(|answer| answers::append(&self.policy, answer).map(drop))
    }
}
