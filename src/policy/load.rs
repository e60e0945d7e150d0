//! Reads the layers and merges them.

use std::path::PathBuf;

use anyhow::Result;

use super::merge::PartialPolicy;
use super::request::{Host, Request};
use super::stack::{Role, Stack};
use super::trust::{self, FileSet, TrustStatus};
use super::{Policy, imported, network};

pub fn load(request: &Request) -> Result<Policy> {
    load_on(&Host::current()?, request)
}

/// Fails if the project's policy is not trusted.
pub fn load_on(host: &Host, request: &Request) -> Result<Policy> {
    let workspace = host.workspace(request.workspace.as_deref())?;
    let stack = Stack::gather(request, host, &workspace)?;
    TrustStatus::of(&host.dirs, &workspace, &FileSet::of_layers(stack.with_role(Role::Found)))?
        .require(&workspace)?;
    merge(host, request, workspace, &stack)
}

/// The policy as it would be once trusted, and the files that need that trust. Never for starting a box.
pub fn inspect(host: &Host, request: &Request) -> Result<(Policy, FileSet)> {
    let workspace = host.workspace(request.workspace.as_deref())?;
    let stack = Stack::gather(request, host, &workspace)?;
    Ok((merge(host, request, workspace, &stack)?, FileSet::of_layers(stack.with_role(Role::Found))))
}

fn merge(host: &Host, request: &Request, workspace: PathBuf, stack: &Stack<'_>) -> Result<Policy> {
    let mut draft = PartialPolicy::new(host, request, &workspace);
    for (role, layer) in &stack.layers {
        draft.apply(*role, layer)?;
    }
    draft.apply_flags(request, host.anchors())?;
    let mut policy = draft.finish(stack.harness)?;
    trust::settle_plugins(&mut policy)?;
    super::carry::gather(&mut policy);
    super::repository::bind(&mut policy)?;
    imported::git::import(&mut policy);
    imported::registries::import(&mut policy)?;
    imported::caches::import(&mut policy);
    network::complete(&mut policy)?;
    Ok(policy)
}
