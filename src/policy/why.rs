//! Answers `why`, on the host and in the box.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::plan::{Action, Plan};
use super::{Permission, Policy, Verdict, network};
use crate::text::{printable, printable_path};
use crate::tier::Tier;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Query {
    /// The path is absolute.
    Path(Action, PathBuf),
    Net {
        method: String,
        url: String,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Explanation {
    pub allowed: bool,
    /// Ready to print.
    pub text: String,
}

impl Query {
    fn verdict(
        &self,
        policy: &Policy,
        plan: &Plan,
        tier: Tier,
        root: Option<BorrowedFd<'_>>,
    ) -> Result<Verdict> {
        match self {
            Self::Path(action, path) => Ok(plan.verdict_in(root, policy, tier, *action, path)),
            Self::Net { method, url } => network::explain_url(policy, tier, method, url),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Path(Action::Read, path) => format!("read {}", printable_path(path)),
            Self::Path(Action::Write, path) => format!("write {}", printable_path(path)),
            Self::Path(Action::Exec, path) => format!("exec {}", printable_path(path)),
            Self::Net { method, url } => printable(format!("{} {url}", method.to_ascii_uppercase())),
        }
    }
}

/// What would need approval doesn't count as allowed. Other tiers are named where they differ.
/// `root_of` gives each tier's root, if the box is live.
pub fn answer<'a>(
    policy: &Policy,
    plan: &Plan,
    tier: Tier,
    query: &Query,
    root_of: impl Fn(Tier) -> Option<BorrowedFd<'a>>,
) -> Result<Explanation> {
    let Verdict { permission, rule, origin } = query.verdict(policy, plan, tier, root_of(tier))?;
    let (outcome, rule) = (word(permission), printable(rule));
    let mut text =
        format!("{outcome}: {}\n  rule: {rule}\n  from: {origin}\n  tier: {tier}\n", query.describe());
    for other in policy.tiers() {
        let theirs = query.verdict(policy, plan, other, root_of(other))?;
        if theirs.permission != permission {
            let (rule, origin) = (printable(theirs.rule), theirs.origin);
            text += &format!("  the {other} tier differs: {rule} ({origin})\n");
        }
    }
    Ok(Explanation { allowed: permission == Permission::Allow, text })
}

fn word(permission: Permission) -> &'static str {
    match permission {
        Permission::Allow => "allowed",
        Permission::Ask => "needs approval",
        Permission::Deny => "denied",
    }
}
