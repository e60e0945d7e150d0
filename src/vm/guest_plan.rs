//! All that a guest's init is told.

use std::ffi::OsString;

use rustix::fs::Mode;
use rustix::process::Resource;
use serde::{Deserialize, Serialize};

use crate::jail::spec::BoxSpec;
use crate::policy::plan::{GuestRules, Variables};
use crate::run::Run;

#[derive(Serialize, Deserialize)]
pub struct GuestPlan {
    pub spec: BoxSpec,
    pub rules: GuestRules,
    /// With placeholders, as the box has them.
    pub variables: Variables,
    pub user: User,
}

/// What a process would inherit from the user's shell.
#[derive(Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub umask: u32,
    pub descriptors: Option<u64>,
    pub host_name: OsString,
}

impl User {
    /// Call it before any thread starts, and before the limit on descriptors is raised.
    pub fn current() -> Self {
        let umask = rustix::process::umask(Mode::empty());
        rustix::process::umask(umask);
        Self {
            uid: rustix::process::geteuid().as_raw(),
            gid: rustix::process::getegid().as_raw(),
            umask: umask.bits(),
            descriptors: rustix::process::getrlimit(Resource::Nofile).current,
            host_name: rustix::system::uname().nodename().to_string_lossy().into_owned().into(),
        }
    }
}

impl GuestPlan {
    pub fn new(run: &Run, user: User) -> Self {
        Self {
            spec: BoxSpec::new(&run.policy, &run.plan, &run.dir).for_guest(),
            rules: GuestRules::new(&run.policy, &run.plan),
            variables: run.variables.clone(),
            user,
        }
    }
}
