//! Finds the repository that `{repository}` stands for, and puts it in.

use anyhow::Result;

use super::model::Policy;
use super::network::{HostPattern, REPOSITORY, Rule, Scope, of_remote, repository_users};
use super::origin::{Origin, Sourced};
use super::protect::layout::{Repository, read_config};

pub fn bind(policy: &mut Policy) -> Result<()> {
    let users = repository_users(policy);
    // If there is none, the paths match no real repository, and a warning says so.
    let known = || policy.git.repository.clone().or_else(|| of_origin(policy, &users));
    let Some(repository) = (if users.is_empty() { None } else { known() }) else { return Ok(()) };
    let bound = |path: &str| path.replace(REPOSITORY, &repository.value);
    for Sourced { value: rule, .. } in &mut policy.network.rules {
        let paths = rule.paths.iter().map(|path| bound(path)).collect();
        *rule = Rule::new(rule.host.clone(), rule.methods.clone(), paths, rule.push.clone())?;
    }
    for url in policy.secrets.values_mut().flat_map(|secret| &mut secret.value.urls) {
        if let Some(path) = url.path() {
            *url = Scope::new(url.host.clone(), &bound(path))?;
        }
    }
    policy.git.repository = Some(repository);
    Ok(())
}

/// The same name at another forge may be anyone's.
fn of_origin(policy: &Policy, users: &[(HostPattern, Origin)]) -> Option<Sourced<String>> {
    let config = read_config(&Repository::of_work_tree(&policy.workspace)?.common_dir.join("config"))?;
    let url = config
        .entries
        .iter()
        .find(|it| it.is("remote", "url") && it.subsection.as_deref() == Some(b"origin"))?;
    let (host, value) = of_remote(str::from_utf8(&url.value).ok()?)?;
    let is_at_forge = users.iter().any(|(pattern, _)| pattern.matches_host(&host.to_ascii_lowercase()));
    is_at_forge.then_some(Sourced { value, origin: Origin::BuiltIn("the remote `origin`") })
}
