//! Says what the box lacks of the user's set-up, before the harness starts.

use std::ffi::OsStr;
use std::path::Path;

use crate::policy::carry::found::{Loss, Need, NeedKind, Subject};
use crate::policy::network::{Reach, is_loopback_host, reach};
use crate::policy::plan::{Access, Action, GuardKind, MountKind, Plan};
use crate::policy::{Harness, Permission, Policy};
use crate::text::{printable, printable_path};
use crate::tier::Tier;

pub const GUARD_WARNING: &str = "warning: not in effect";
/// Beyond these, the line at start gives a count.
const MOST_NAMED: usize = 12;

/// A line for each guard that can't apply, then one for all the rest.
pub fn lines(policy: &Policy, harness: &Harness, plan: &Plan) -> Vec<String> {
    let mut losses = harness.carried.losses.clone();
    losses.extend(hidden_plugins(policy, harness, plan));
    for Need { subject, kind } in &harness.carried.needs {
        let loss = remedy(policy, plan, kind).map(|remedy| Loss { subject: subject.clone(), remedy });
        losses.extend(loss.filter(|loss| !losses.contains(loss)));
    }
    let (guards, others): (Vec<_>, Vec<_>) = losses.iter().partition(|loss| loss.subject.is_guard);
    let mut lines: Vec<_> = guards
        .iter()
        .map(|loss| format!("{GUARD_WARNING}: {}: {}", loss.subject.name, loss.remedy))
        .collect();
    if !others.is_empty() {
        let named: Vec<_> = others
            .iter()
            .take(MOST_NAMED)
            .map(|loss| format!("{} ({})", loss.subject.name, loss.remedy))
            .collect();
        let more = others.len() - named.len();
        let more = if more == 0 { String::new() } else { format!(", and {more} more") };
        lines.push(format!("left out: {}{more}", named.join(", ")));
    }
    lines
}

fn hidden_plugins(policy: &Policy, harness: &Harness, plan: &Plan) -> Vec<Loss> {
    let is_plugin = |path: &Path| {
        let relative = harness.plugins.iter().filter_map(|it| it.value.strip_prefix(&policy.workspace).ok());
        relative.into_iter().any(|plugin| path.ends_with(plugin))
    };
    let hidden = plan.guards.iter().filter(|guard| guard.kind == GuardKind::Hide && is_plugin(&guard.path));
    let present = hidden.map(|guard| guard.path.as_path()).filter(|path| path.exists());
    let (own, stray): (Vec<_>, Vec<_>) =
        present.partition(|path| harness.plugins.iter().any(|it| it.value == *path));
    let kinds = [
        (own, "hidden, with any rules in them, until you run `agentbox trust`"),
        (stray, "only plugins at the top of the workspace can be trusted; pass --workspace"),
    ];
    let loss = |(paths, remedy): (Vec<&Path>, &str)| {
        let names =
            paths.iter().map(|path| printable_path(path.strip_prefix(&policy.workspace).unwrap_or(path)));
        let subject = Subject { name: names.collect::<Vec<_>>().join(", "), is_guard: true };
        Loss { subject, remedy: remedy.into() }
    };
    kinds.into_iter().filter(|(paths, _)| !paths.is_empty()).map(loss).collect()
}

/// `None` if the box has what is needed.
fn remedy(policy: &Policy, plan: &Plan, need: &NeedKind) -> Option<String> {
    match need {
        NeedKind::Path(path) => missing_path(plan, path),
        NeedKind::Program(path) => missing_path(plan, path).or_else(|| refused_program(policy, plan, path)),
        NeedKind::Absent(_) => None,
        NeedKind::Variable(name) => {
            let is_there = [&plan.env, &plan.harness_env].iter().any(|it| it.contains_key(OsStr::new(name)));
            let name = printable(name);
            let remedy = format!("it needs ${name}; give it through [secrets], or pass --env {name}");
            (!is_there && !policy.secrets.contains_key(&name)).then_some(remedy)
        }
        NeedKind::Server(endpoint) => match reach(policy, policy.top_tier(), endpoint) {
            Reach::Denied(verdict) => Some(verdict.rule),
            Reach::Forwarded(_) => None,
            _ if is_loopback_host(&endpoint.host) => Some(format!("pass --host-port {}", endpoint.port)),
            Reach::Unlisted => Some(format!("pass --allow {}", endpoint.pattern())),
            Reach::Open(_) | Reach::Rules(_) => None,
        },
    }
}

fn missing_path(plan: &Plan, path: &Path) -> Option<String> {
    let real = crate::paths::resolve(path);
    if let Some(refusal) = plan.restriction(Tier::Tools, Action::Read, &real) {
        return Some(refusal.rule);
    }
    // Every box has its own /tmp, /dev and so on, and nobody expects the host's.
    let is_shown = |path: &Path| {
        plan.mount_over(path)
            .is_some_and(|mount| !mount.kind.is_private() || (mount.target == path && !is_home(plan, path)))
    };
    let is_there =
        is_shown(&real) || is_view(plan, path) || real.starts_with("/dev") || real.parent().is_none();
    (!is_there).then(|| format!("pass --read {}", printable_path(path)))
}

fn is_home(plan: &Plan, path: &Path) -> bool {
    plan.env.get(OsStr::new("HOME")).is_some_and(|home| home == path)
}

fn is_view(plan: &Plan, path: &Path) -> bool {
    let is_view = |path: &Path| plan.mount_over(path).is_some_and(|it| matches!(it.kind, MountKind::View(_)));
    path.ancestors().any(|above| {
        above
            .parent()
            .zip(above.file_name())
            .is_some_and(|(parent, name)| is_view(&crate::paths::resolve(parent).join(name)))
    })
}

fn refused_program(policy: &Policy, plan: &Plan, path: &Path) -> Option<String> {
    let real = crate::paths::resolve(path);
    if let Some(denied) =
        policy.exec.deny.iter().find(|it| path.ends_with(&it.value) || real.ends_with(&it.value))
    {
        return Some(format!("exec.deny has {}", printable_path(&denied.value)));
    }
    if plan.mount_over(&real).is_some_and(|mount| mount.kind.access() == Access::Execute) {
        return None;
    }
    let verdict = plan.verdict(policy, Tier::Tools, Action::Exec, path);
    match is_view(plan, path) {
        true => (!policy.exec.scripts.value).then(|| "exec.scripts is false; name its interpreter".into()),
        false => (verdict.permission == Permission::Deny).then_some(verdict.rule),
    }
}
