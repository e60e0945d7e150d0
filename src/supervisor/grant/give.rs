//! Checks grants, logs them, and has them take effect.

use std::num::NonZeroU16;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};

use super::paths;
use crate::approvals::Approvals;
use crate::audit::{self, Event};
use crate::control::{Given, briefing};
use crate::egress::{Bound, Opener};
use crate::lock;
use crate::policy::Policy;
use crate::policy::answers::{self, Answer};
use crate::policy::grant::Grant;
use crate::policy::network::{self, Endpoint, Reach, is_loopback_host, is_telemetry, reach};
use crate::policy::plan::{Access, Addition, Plan};
use crate::text::printable_path;
use crate::tier::Tier;
use crate::workspace::Watch;

/// The box chooses how many there are.
const MAX_SERVERS_OFFERED: usize = 32;

pub struct Grants {
    pub approvals: Arc<Approvals>,
    pub(super) opener: Opener,
    /// One for each writable or guarded path, and `None` once the run is over. Whoever gives grants holds it.
    watches: Mutex<Option<Vec<Watch>>>,
}

/// A grant that has passed its checks, with the policy and plan that it leads to.
struct Step<'a> {
    grant: &'a Grant,
    policy: Policy,
    plan: Plan,
    addition: Option<Addition>,
}

impl Grants {
    pub fn new(approvals: &Arc<Approvals>, opener: Opener) -> Self {
        Self { approvals: approvals.clone(), opener, watches: Mutex::new(Some(Vec::new())) }
    }

    /// Gives none unless all pass their checks. `by` is for the log.
    pub fn give(&self, grants: &[Grant], always: bool, by: &str) -> Result<Given> {
        let run = &self.approvals.run;
        let mut watches = lock(&self.watches);
        let watches = watches.as_mut().context("the run has ended")?;
        let cannot = |grant: &Grant| format!("cannot grant --{} {}", grant.flag(), grant.value());
        let mut steps: Vec<Step> = Vec::new();
        for grant in grants {
            let (policy, plan) = steps.last().map_or(run.current(), |last| (&last.policy, &last.plan));
            steps.push(Step::check(grant, policy, plan).with_context(|| cannot(grant))?);
        }

        let mut given = Given::default();
        for step in steps {
            let grant = step.grant;
            let so_far: String = given.lines.iter().map(|line| format!("{line}; but ")).collect();
            let failed = || format!("{so_far}{}", cannot(grant));
            let scope = if always { "always" } else { "run" };
            self.carry_out(step, scope, by, watches, &mut given.notes).with_context(failed)?;
            let mut line = format!("granted: {grant}");
            if let Grant::Publish(port) = grant {
                let outside = self.opener.published().get(&port.get()).copied().unwrap_or(port.get());
                line += &format!(" at localhost:{outside}");
                given.notes.extend(moved(port.get(), outside));
            }
            if always {
                let saved = answers::append(&run.policy, &Answer::Grant(grant.clone()));
                let file = saved.with_context(|| format!("{so_far}{line}, for this run only"))?;
                line += &format!(" (saved in {})", printable_path(&file));
            }
            given.lines.push(line);
        }
        Ok(given)
    }

    fn carry_out(
        &self,
        Step { grant, policy, plan, addition }: Step,
        scope: &str,
        by: &str,
        watches: &mut Vec<Watch>,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        let run = &self.approvals.run;
        let (old_policy, _) = run.current();
        let bound =
            if addition.is_some() { Bound::default() } else { self.opener.bind(old_policy, &policy)? };
        let event = audit::Grant {
            what: grant.flag().into(),
            value: grant.value(),
            by: by.into(),
            scope: scope.into(),
        };
        ensure!(run.record(Event::Grant(event)), "the audit log cannot be written");
        if let Some(addition) = addition {
            watches.extend(paths::mount(run, &policy, &plan, &addition)?);
            notes.extend(addition.notes);
        }
        let known = network::warnings(old_policy);
        notes.extend(network::warnings(&policy).into_iter().filter(|warning| !known.contains(warning)));
        run.widen(policy, plan);
        self.opener.serve(bound);
        self.approvals.settle_granted();
        if let Err(error) = briefing::rewrite(run) {
            notes.push(format!("the agent's briefing doesn't show it: {error}"));
        }
        Ok(())
    }

    /// What would let through the connections that were refused, the latest first.
    pub fn recent_denials(&self) -> Vec<Grant> {
        let (policy, _) = self.approvals.run.current();
        let is_open_to_grant = |endpoint: &Endpoint| {
            matches!(reach(policy, Tier::Tools, endpoint), Reach::Unlisted) && !is_telemetry(policy, endpoint)
        };
        let grant = |endpoint: Endpoint| {
            if is_loopback_host(&endpoint.host) {
                NonZeroU16::new(endpoint.port).map(Grant::HostPort)
            } else {
                Some(Grant::Allow(endpoint.to_string()))
            }
        };
        self.approvals.denials().into_iter().filter(is_open_to_grant).filter_map(grant).collect()
    }

    pub fn unpublished_servers(&self) -> Vec<Grant> {
        let published = self.opener.published();
        let ports = self.opener.servers(Tier::Tools).into_iter().filter(|port| !published.contains_key(port));
        ports.filter_map(NonZeroU16::new).map(Grant::Publish).take(MAX_SERVERS_OFFERED).collect()
    }

    /// A line for each published port that has another number on the host.
    pub fn moved_ports(&self) -> Vec<String> {
        self.opener.published().into_iter().filter_map(|(inside, outside)| moved(inside, outside)).collect()
    }

    /// Called when the box is dead: sweeps the granted paths, and returns what the user must hear.
    pub fn finish(&self) -> Vec<String> {
        let finish =
            |watch: Watch| watch.finish().map_or_else(|error| vec![format!("{error:#}")], |it| it.warnings);
        lock(&self.watches).take().into_iter().flatten().flat_map(finish).collect()
    }
}

fn moved(inside: u16, outside: u16) -> Option<String> {
    (inside != outside).then(|| crate::egress::moved_port(inside, outside))
}

impl<'a> Step<'a> {
    fn check(grant: &'a Grant, old_policy: &Policy, old_plan: &Plan) -> Result<Self> {
        let mut policy = old_policy.clone();
        grant.add_to(&mut policy)?;
        let (path, access) = match grant {
            Grant::Read(path) => (path, Access::Read),
            Grant::Write(path) => (path, Access::Write),
            _ => return Ok(Self { grant, policy, plan: old_plan.clone(), addition: None }),
        };
        ensure!(!policy.mode.vm, "under --vm a path can't be added to a live run: start again with it");
        let (plan, addition) = old_plan.widened(&policy, path, access)?;
        paths::check_host_programs(&policy, old_plan, &plan)?;
        Ok(Self { grant, policy, plan, addition: Some(addition) })
    }
}
