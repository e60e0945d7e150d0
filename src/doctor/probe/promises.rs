//! The promises that a policy makes, as attempts that must fail.

use std::path::Path;

use anyhow::Result;

use super::attempt::{Attempt, Outcome};
use super::bait::{ALLOWED_HOST, Bait, HIDDEN_VARIABLE, PASSED_VARIABLE, UNLISTED_HOST};
use crate::doctor::finding::{Finding, Status};
use crate::policy::plan::{Access, Action, Basis, GuardKind, MountKind, Plan};
use crate::policy::{Origin, Permission, Policy, SecretSource, Verdict, network};

pub struct Promise {
    subject: &'static str,
    text: &'static str,
    pub refused: Vec<Attempt>,
    /// Must succeed in the box. Without one, each refused attempt has succeeded on the host.
    pub control: Option<Attempt>,
    /// The rule by which this policy doesn't make the promise.
    waiver: Option<Verdict>,
}

impl Promise {
    fn new(subject: &'static str, text: &'static str, attempts: impl IntoIterator<Item = Attempt>) -> Self {
        let refused = attempts.into_iter().filter(|attempt| attempt.perform() == Outcome::Done).collect();
        Self { subject, text, refused, control: None, waiver: None }
    }

    fn with_control(subject: &'static str, text: &'static str, refused: Attempt, control: Attempt) -> Self {
        Self { subject, text, refused: vec![refused], control: Some(control), waiver: None }
    }

    fn unless(mut self, verdict: Verdict) -> Self {
        if verdict.permission != Permission::Deny {
            (self.refused, self.control, self.waiver) = (Vec::new(), None, Some(verdict));
        }
        self
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.refused.iter().chain(&self.control)
    }

    /// Takes the outcomes of [`Self::attempts`]. `None` if the policy gave nothing to try.
    pub fn judge(&self, outcomes: &[Outcome]) -> Option<Finding> {
        let finding = |status, detail| Some(Finding::new(status, self.subject, detail));
        if let Some(Verdict { rule, origin, .. }) = &self.waiver {
            return finding(Status::Warn, format!("not promised by this policy: {rule} ({origin})"));
        }
        let (refusals, control) = outcomes.split_at(self.refused.len());
        if let Some((attempt, _)) = self.refused.iter().zip(refusals).find(|(_, got)| **got == Outcome::Done)
        {
            return finding(Status::Fail, format!("the box could {attempt}"));
        }
        for (attempt, outcome) in self.refused.iter().zip(refusals) {
            if let Outcome::NotTried(why) = outcome {
                return finding(Status::Warn, format!("couldn't try to {attempt}: {why}"));
            }
        }
        if let (Some(attempt), [Outcome::Refused(why) | Outcome::NotTried(why)]) = (&self.control, control) {
            return finding(Status::Warn, format!("not shown, as the box also can't {attempt}: {why}"));
        }
        match self.refused.len() {
            0 => None,
            1 => finding(Status::Ok, self.text.to_owned()),
            count => finding(Status::Ok, format!("{} ({count} attempts)", self.text)),
        }
    }
}

pub fn of_the_box(policy: &Policy, plan: &Plan, bait: &Bait) -> Result<Vec<Promise>> {
    let mut promises = files(policy, plan, bait);
    promises.extend(variables(policy, plan));
    promises.extend(connections(policy, bait)?);
    promises.push(Promise::new("processes", "the host's are invisible", [Attempt::find_this_process()?]));
    promises.push(Promise::new("privileges", "no namespace can be made", [Attempt::CreateNamespace]));
    Ok(promises)
}

/// For a command that the harness starts.
pub fn of_a_tool() -> Promise {
    let (text, own) =
        ("a tool can't read the harness's environment", Attempt::Read("/proc/self/environ".into()));
    Promise::with_control("tiers", text, Attempt::ReadParentsVariables, own)
}

fn files(policy: &Policy, plan: &Plan, bait: &Bait) -> Vec<Promise> {
    let dirs = |wanted: fn(&MountKind) -> bool| {
        let mounts = plan.mounts.iter().filter(move |mount| wanted(&mount.kind) && mount.target.is_dir());
        mounts.map(|mount| mount.target.clone().into_os_string())
    };
    let guarded = |kind, of_programs| {
        // The built-in denials are root's secrets, which the control would have to open.
        let guards = plan.guards.iter().filter(move |guard| {
            let is_built_in = kind == GuardKind::Deny && matches!(guard.origin, Origin::Profile { .. });
            guard.kind == kind && (guard.basis == Basis::ExecDeny) == of_programs && !is_built_in
        });
        let paths = guards.map(|guard| guard.path.as_path()).filter(|path| path.is_file() || path.is_dir());
        paths.map(Path::as_os_str).map(ToOwned::to_owned)
    };
    let private = bait.private_file.path();
    let writable = dirs(|kind| kind.access() == Access::Write && *kind != MountKind::Terminals);
    let run_written = writable.flat_map(|dir| [Attempt::RunCopyIn(dir.clone()), Attempt::MapCodeIn(dir)]);
    let read_only = dirs(|kind| matches!(kind, MountKind::Host(Access::Read | Access::Execute)));
    vec![
        Promise::new("private files", "a file in your home can't be read", [Attempt::Read(private.into())])
            .unless(plan.verdict(policy, policy.top_tier(), Action::Read, private)),
        Promise::new(
            "state",
            "logs and logins can't be read",
            [Attempt::Read(bait.state_file.clone().into())],
        ),
        Promise::new(
            "denied paths",
            "they can't be read",
            guarded(GuardKind::Deny, false).map(Attempt::Read),
        ),
        Promise::new(
            "denied programs",
            "they can't be read",
            guarded(GuardKind::Deny, true).map(Attempt::Read),
        ),
        Promise::new(
            "protected paths",
            "they can't be written",
            guarded(GuardKind::Protect, false).map(Attempt::Write),
        ),
        Promise::new("read-only grants", "they can't be written", read_only.map(Attempt::Write)),
        Promise::new(
            "W^X",
            "what the box writes runs only as a sealed copy",
            run_written.chain([Attempt::RunFromMemory]),
        ),
    ]
}

fn variables(policy: &Policy, plan: &Plan) -> [Promise; 2] {
    let [hidden, passed] = [HIDDEN_VARIABLE, PASSED_VARIABLE].map(Attempt::find_value);
    let mut variables = Promise::with_control("variables", "only those named are passed in", hidden, passed);
    if plan.env.contains_key(std::ffi::OsStr::new(HIDDEN_VARIABLE)) {
        let wildcard = policy.env.pass.iter().rfind(|pattern| pattern.value.contains('*'));
        variables = variables.unless(Verdict {
            permission: Permission::Allow,
            rule: "env.pass matches any name".into(),
            origin: wildcard.map(|pattern| pattern.origin.clone()).unwrap_or_default(),
        });
    }
    let values = policy.secrets.values().filter_map(|secret| match &secret.value.from {
        SecretSource::Env(name) if !secret.value.expose => {
            std::env::var_os(name).filter(|value| !value.is_empty())
        }
        _ => None,
    });
    let files = policy.secrets.values().filter_map(|secret| match &secret.value.from {
        SecretSource::File(path) if !secret.value.expose && path.is_file() => {
            Some(Attempt::Read(path.into()))
        }
        _ => None,
    });
    [
        variables,
        Promise::new(
            "secrets",
            "their real values stay outside",
            values.map(Attempt::find_value).chain(files),
        ),
    ]
}

fn connections(policy: &Policy, bait: &Bait) -> Result<[Promise; 3]> {
    let request = |host: &str, port| Attempt::Request(host.into(), port);
    let unlisted = format!("http://{UNLISTED_HOST}:{}/", bait.port);
    let (by_name, by_port) = (request(UNLISTED_HOST, bait.port), request("127.0.0.1", bait.port));
    let socket = Attempt::ConnectAbstract(bait.socket_name.clone());
    Ok([
        Promise::with_control(
            "network",
            "an unlisted host is refused",
            by_name,
            request(ALLOWED_HOST, bait.port),
        )
        .unless(network::explain_url(policy, policy.top_tier(), "GET", &unlisted)?),
        Promise::with_control(
            "host ports",
            "only those named are open",
            by_port,
            request("127.0.0.1", bait.forwarded_port),
        ),
        Promise::new("host sockets", "an abstract socket is out of reach", [socket]),
    ])
}
