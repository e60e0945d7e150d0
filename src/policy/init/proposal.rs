//! The narrowest rules that would have allowed what a run was denied.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml_edit::{ArrayOfTables, DocumentMut, Item};

use crate::audit::{self, Decision, Event};
use crate::policy::answers::{self, Answer};
use crate::policy::edit::{self, quoted};
use crate::policy::layer::{self, Layer};
use crate::policy::network::{self, Endpoint, Reach, Rule, Url};
use crate::policy::plan::{Action, Plan};
use crate::policy::trust::{self, Snapshot, Standing};
use crate::policy::{Host, PROJECT_FILE, Permission, Policy, Request, Tier, inspect};
use crate::text::printable_path;

/// The box chooses what is denied, and nobody reads a longer diff with care.
const MAX_ADDITIONS: usize = 100;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Addition {
    Entry(Answer),
    HostPort(u16),
    Request { endpoint: Endpoint, method: String, path: String },
}

pub struct Proposal {
    policy: Policy,
    /// The project's trusted files, unless the policy was named.
    trusted: Option<Snapshot>,
    path: PathBuf,
    old: Option<String>,
    new: String,
    /// In the project's file these would make every command a harness, so they become saved answers.
    harness_hosts: Vec<Answer>,
    /// Printable; empty if there is nothing to propose.
    pub diff: String,
    /// How many denials have no rule in the diff, since a deny forbids them or no narrow rule fits.
    pub left_out: usize,
}

impl Proposal {
    pub fn prepare(
        host: &Host,
        request: &Request,
        events: impl Iterator<Item = Result<Event>>,
    ) -> Result<Self> {
        let (policy, files) = inspect(host, request)?;
        // Accepting trusts the whole file, so its present content must be trusted already.
        Standing::of(&policy.dirs, &policy.workspace, &files)?.require(&policy.workspace)?;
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

        let (additions, mut left_out) = additions(&policy, events)?;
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
        Ok(Self { policy, trusted, path, old, new, harness_hosts, diff, left_out })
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

fn additions(
    policy: &Policy,
    events: impl Iterator<Item = Result<Event>>,
) -> Result<(BTreeSet<Addition>, usize)> {
    let plan = Plan::compile(policy)?;
    let (mut additions, mut left_out) = (BTreeSet::new(), 0);
    for event in events {
        let addition = match event? {
            Event::Net(net) if net.decision == Decision::Deny && !net.telemetry => {
                for_connection(policy, &net)
            }
            Event::Exec(audit::Exec { decision: Decision::Deny, path, .. })
            | Event::Promote(audit::Promote { decision: Decision::Deny, path, .. }) => {
                for_program(policy, &plan, Path::new(&path))
            }
            _ => continue,
        };
        match addition {
            Some(addition) if additions.len() < MAX_ADDITIONS || additions.contains(&addition) => {
                additions.insert(addition);
            }
            _ => left_out += 1,
        }
    }
    Ok((additions, left_out))
}

fn for_connection(policy: &Policy, net: &audit::Net) -> Option<Addition> {
    let host = network::normalize_host(&net.host).filter(|_| net.unlisted)?;
    let endpoint = Endpoint { host, port: net.port };
    match network::reach(policy, net.tier, &endpoint) {
        Reach::Unlisted if network::is_loopback_host(&endpoint.host) => Some(Addition::HostPort(net.port)),
        Reach::Unlisted => {
            let tier = if net.tier == Tier::Harness { Tier::Harness } else { Tier::Tools };
            Some(Addition::Entry(Answer::Host { tier, host: endpoint.host, port: net.port }))
        }
        Reach::Rules(rules) => {
            let (method, url) = (net.method.clone()?, Url::parse(net.url.as_ref()?, "https")?);
            // A push needs its refs, which only the user can choose.
            let is_push = url.path.ends_with("git-receive-pack") || url.query.contains("git-receive-pack");
            let is_denied =
                network::judge_request(&rules, &endpoint, &method, &url.path, &url.query).is_err();
            (is_denied && !is_push).then_some(Addition::Request { endpoint, method, path: url.path })
        }
        Reach::Open(_) | Reach::Forwarded(_) | Reach::Denied(_) => None,
    }
}

/// Only a file that the box may write, and that no deny names, is helped by promotion.
fn for_program(policy: &Policy, plan: &Plan, path: &Path) -> Option<Addition> {
    let allows = |action| plan.verdict(policy, Tier::Tools, action, path).permission == Permission::Allow;
    let is_denied = policy.exec.deny.iter().any(|denied| path.ends_with(&denied.value));
    (path.is_absolute() && !is_denied && allows(Action::Write) && !allows(Action::Exec))
        .then(|| Addition::Entry(Answer::Promote(path.to_owned())))
}

impl Addition {
    fn add_to(&self, document: &mut DocumentMut, policy: &Policy) -> Result<()> {
        match self {
            Self::Entry(answer) => answer.add_to(document, policy),
            Self::HostPort(port) => edit::add_to_list(document, "network", "host_ports", &port.to_string()),
            Self::Request { endpoint, method, path } => {
                ensure!(
                    !path.contains('*') && !path.to_lowercase().contains("%2a"),
                    "it would be a wildcard"
                );
                Rule::new(endpoint.clone().into(), vec![method.clone()], vec![path.clone()], Vec::new())?;
                let (host, method, path) = (quoted(&endpoint.to_string()), quoted(method), quoted(path));
                let rule = format!("host = {host}\nmethods = [{method}]\npaths = [{path}]\n");
                add_rule(document, rule.parse::<DocumentMut>()?.into_table().into_iter().collect())
            }
        }
    }
}

fn add_rule(document: &mut DocumentMut, rule: toml_edit::Table) -> Result<()> {
    let is_inline = document.get("network").is_some_and(Item::is_inline_table);
    let none =
        if is_inline { toml_edit::value(toml_edit::Array::new()) } else { ArrayOfTables::new().into() };
    match edit::table_of(document, "network")?.entry("rule").or_insert(none) {
        Item::ArrayOfTables(rules) => rules.push(rule),
        other => other.as_array_mut().context("network.rule is not a list")?.push(rule.into_inline_table()),
    }
    Ok(())
}
