//! The narrowest rules that would have allowed what a run was denied.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use toml_edit::{ArrayOfTables, DocumentMut, Item};

use crate::audit::{self, Decision, Event};
use crate::policy::answers::Answer;
use crate::policy::edit::{self, quoted};
use crate::policy::network::{self, Endpoint, Reach, Rule, Url};
use crate::policy::plan::{Action, Plan};
use crate::policy::{Permission, Policy};
use crate::tier::Tier;

/// The box chooses what is denied, and nobody reads a longer diff with care.
const MAX_ADDITIONS: usize = 100;
const MAX_MENTIONS: usize = 10_000;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Addition {
    Entry(Answer),
    HostPort(u16),
    Request { endpoint: Endpoint, method: String, path: String },
}

#[derive(Default)]
pub(super) struct Denials {
    pub additions: BTreeSet<Addition>,
    pub left_out: usize,
    pub portless: BTreeSet<String>,
}

impl Denials {
    pub fn read(policy: &Policy, events: impl Iterator<Item = Result<Event>>) -> Result<Self> {
        let plan = Plan::from_policy(policy)?;
        let (mut denials, mut mentioned) = (Self::default(), BTreeSet::new());
        for event in events {
            match event? {
                Event::Net(net) if net.decision == Decision::Deny && !net.telemetry => {
                    denials.note_connection(policy, net, &mentioned);
                }
                Event::Exec(audit::Exec { decision: Decision::Deny, path, .. })
                | Event::Promote(audit::Promote { decision: Decision::Deny, path, .. }) => {
                    denials.note(for_program(policy, &plan, Path::new(&path)));
                }
                Event::Start(audit::Start { argv, .. }) | Event::Exec(audit::Exec { argv, .. }) => {
                    let room = MAX_MENTIONS.saturating_sub(mentioned.len());
                    mentioned.extend(argv.iter().flat_map(|argument| endpoints_in(argument)).take(room));
                }
                _ => {}
            }
        }
        Ok(denials)
    }

    /// Nothing listens on an unusual port of an unlisted host, so the log has only the look-up, with
    /// port 0. The command lines often name the port.
    fn note_connection(&mut self, policy: &Policy, net: audit::Net, mentioned: &BTreeSet<Endpoint>) {
        let Some(host) = network::normalize_host(&net.host) else { return self.note(None) };
        let at = |port| Endpoint { host: host.clone(), port };
        if net.port != 0 {
            return self.note(for_connection(policy, &net, at(net.port)).filter(|_| net.unlisted));
        }
        let guesses: Vec<_> = mentioned.range(at(1)..=at(u16::MAX)).collect();
        let is_unlisted = matches!(network::reach(policy, net.tier, &at(443)), Reach::Unlisted);
        if guesses.is_empty() && is_unlisted && self.portless.len() < MAX_ADDITIONS {
            self.portless.insert(host.clone());
        }
        for endpoint in guesses {
            self.note(for_connection(policy, &net, endpoint.clone()));
        }
    }

    fn note(&mut self, addition: Option<Addition>) {
        match addition {
            Some(addition) if self.additions.len() < MAX_ADDITIONS || self.additions.contains(&addition) => {
                self.additions.insert(addition);
            }
            _ => self.left_out += 1,
        }
    }
}

/// Each `HOST:PORT` in a text.
fn endpoints_in(text: &str) -> impl Iterator<Item = Endpoint> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-._:".contains(c));
    words.filter_map(|word| Endpoint::parse(word, 0)).filter(|endpoint| endpoint.port != 0)
}

fn for_connection(policy: &Policy, net: &audit::Net, endpoint: Endpoint) -> Option<Addition> {
    match network::reach(policy, net.tier, &endpoint) {
        Reach::Unlisted if network::is_loopback_host(&endpoint.host) => {
            Some(Addition::HostPort(endpoint.port))
        }
        Reach::Unlisted => {
            let tier = if net.tier == Tier::Harness { Tier::Harness } else { Tier::Tools };
            Some(Addition::Entry(Answer::Host { tier, host: endpoint.host, port: endpoint.port }))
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
    pub fn add_to(&self, document: &mut DocumentMut, policy: &Policy) -> Result<()> {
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
