//! The variables and directory that CMD starts with.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::toolchains::Found;
use super::{Environment, Plan};
use crate::box_paths::{BIN_DIR, HARNESS_HOME};
use crate::policy::network::wildcard_matches;
use crate::policy::{List, Policy};

pub fn build(plan: &mut Plan, policy: &Policy, found: Found) {
    plan.env.extend(passed(policy, &policy.env.pass));
    let path =
        std::env::join_paths(found.path_variable.iter().map(PathBuf::as_path).chain([Path::new(BIN_DIR)]));
    let mut set = |name: &str, value: OsString| plan.env.insert(name.into(), value);
    set("PATH", path.unwrap_or_default());
    set("HOME", policy.dirs.home.clone().into());
    set("TMPDIR", "/tmp".into());
    set("PWD", plan.directory.clone().into());
    set("AGENTBOX", "1".into());
    for (name, directory) in found.variables {
        set(&name, directory.into());
    }
    for (name, value) in &plan.workspace.env {
        set(name, value.into());
    }
    for (name, value) in &policy.env.set {
        set(name, value.value.clone().into());
    }

    let Some(harness) = &policy.harness else { return };
    plan.harness_env.extend(passed(policy, &harness.pass));
    plan.harness_env.insert("HOME".into(), HARNESS_HOME.into());
    for (name, value) in &harness.env {
        let in_home = value.value.strip_prefix("~/").map(|rest| format!("{HARNESS_HOME}/{rest}"));
        plan.harness_env.insert(name.into(), in_home.unwrap_or_else(|| value.value.clone()).into());
    }
}

fn passed(policy: &Policy, patterns: &List<String>) -> Environment {
    let is_passed = |name: &str| patterns.iter().any(|pattern| wildcard_matches(&pattern.value, name));
    let passed = policy.host_env.iter().filter(|(name, _)| name.to_str().is_some_and(is_passed));
    passed.map(|(name, value)| (name.clone(), value.clone())).collect()
}
