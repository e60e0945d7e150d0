//! What the workspace adds to the plan: git's directories and the files that the host would run.

pub mod credentials;
pub mod git_config;
pub mod git_settings;
pub mod layout;
mod rules;
pub mod served;
mod survey;

use anyhow::{Result, bail};

pub use self::rules::WorkspaceRules;

use self::layout::{Repository, is_git_dir};
use self::survey::Survey;
use super::{Origin, Policy, Sourced};
use crate::paths::resolve;
use crate::text::printable_path;

pub fn workspace_rules(policy: &Policy) -> Result<WorkspaceRules> {
    let mut rules = WorkspaceRules { protected: policy.filesystem.protect.clone(), ..Default::default() };
    let workspace = &policy.workspace;
    let grants: Vec<_> = policy.filesystem.write.iter().map(|grant| resolve(&grant.value)).collect();
    let mut writable = [std::slice::from_ref(workspace), &grants].concat();

    let own = repository_at(workspace);
    if let Some(own) = &own {
        let is_granted = writable.iter().any(|root| own.common_dir.starts_with(root));
        if !is_granted && points_back(own, policy) {
            let origin = Origin::BuiltIn("the workspace's git directory");
            rules.git_dirs.push(Sourced { value: own.common_dir.clone(), origin });
            writable.push(own.common_dir.clone());
        }
        if is_granted || !rules.git_dirs.is_empty() {
            rules.repository = Some(own.clone());
        } else {
            rules.notices.push(format!(
                "git won't work in the box: .git names {}, which doesn't point back at this workspace. \
                 If that is its repository, run `git worktree repair` or grant it with --write",
                printable_path(&own.common_dir)
            ));
        }
    }

    let mut survey = Survey::new(policy, writable);
    // A repository around the workspace may keep its hooks or included settings in it.
    let nearest = own.or_else(|| workspace.ancestors().skip(1).find_map(Repository::of_work_tree));
    let settings = nearest.map(|repository| survey.add(repository)).unwrap_or_default();
    for repository in grants.iter().filter_map(|grant| repository_at(grant)) {
        survey.add(repository);
    }
    if let Some(file) = &survey.unread {
        bail!(
            "cannot tell what git runs: {} has over 1 MiB, or is one of over 1,024 included files. Shorten git's settings",
            printable_path(file)
        );
    }
    if survey.was_cut_short() {
        rules
            .notices
            .push("there are too many submodules to protect each one: the rest are checked at exit".into());
    }

    git_settings::provide(policy, &survey, &settings, &mut rules);
    rules.roots = survey.roots();
    let found = survey.protected_outside(&rules.roots).into_iter();
    rules.protected.extend(found.map(|(value, why)| Sourced { value, origin: Origin::BuiltIn(why) }));
    // The table knows no refs there, so the box's would reach the host unchecked or not at all.
    for (git_dir, refs) in survey.refs_elsewhere {
        rules.notices.push(format!(
            "{} is read-only in the box, since extensions.refStorage keeps its refs in {}. To commit there, \
             move them back into it",
            printable_path(&git_dir),
            printable_path(&refs)
        ));
        let origin = Origin::BuiltIn("its refs can't be served");
        rules.protected.extend([git_dir, refs].map(|value| Sourced { value, origin: origin.clone() }));
    }
    rules.repositories = survey.repositories;
    rules.git_configs = survey.configs;
    rules.relative_commands = survey.relative_commands.into_iter().collect();
    Ok(rules)
}

fn repository_at(dir: &std::path::Path) -> Option<Repository> {
    Repository::of_work_tree(dir).or_else(|| is_git_dir(dir).then(|| Repository::at(dir.to_owned(), None)))
}

/// A `.git` file can name any repository. Only a record inside that repository, which an earlier
/// box in this workspace can't have written, shows that the two belong together.
fn points_back(repository: &Repository, policy: &Policy) -> bool {
    (repository.git_dir == repository.common_dir || repository.is_linked_worktree())
        && !repository.git_dir.starts_with(&policy.workspace)
        && !policy.dirs.home.starts_with(&repository.common_dir)
        && !repository.common_dir.starts_with(&policy.dirs.state)
        && is_git_dir(&repository.common_dir)
        && repository.recorded_work_tree().as_ref() == Some(&policy.workspace)
}
