//! The settings that git has in the box.
//!
//! They avoid `GIT_CONFIG_COUNT`: harnesses drop variables with `KEY` in the name from their
//! commands' environment, and git won't start with half of such a set.

use std::fmt::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::WorkspaceRules;
use super::git_config::{Entry, quote};
use super::survey::Survey;
use crate::box_paths::OWN_DIR;
use crate::policy::Policy;

/// What the box's git needs in order to leave out the files that it can't write.
const SPARSE: &str = "[core]\n\tsparseCheckout = true\n\tsparseCheckoutCone = false\n[index]\n\tsparse = false\n\
                      [sparse]\n\texpectFilesOutsideOfPatterns = true\n";

fn sparse_path() -> String {
    format!("{OWN_DIR}/gitconfig-sparse")
}

/// For this git directory alone, since `git worktree add` copies the patterns to a new one.
pub fn include_sparse_settings(git_dir: &Path) -> Entry {
    Entry {
        section: "includeif".into(),
        subsection: Some(format!("gitdir:{}", glob_for(git_dir)).into()),
        name: "path".into(),
        value: sparse_path().into(),
        span: 0..0,
    }
}

pub(super) fn provide(policy: &Policy, survey: &Survey, repository: &[Entry], rules: &mut WorkspaceRules) {
    let mut own = String::from("[commit]\n\tgpgSign = false\n[tag]\n\tgpgSign = false\n");
    if let Some(identity) = &policy.git.identity {
        let (name, email) = (quote(&identity.name), quote(&identity.email));
        let _ = writeln!(own, "[user]\n\tname = {name}\n\temail = {email}");
        own.push_str("[author]\n\tname =\n\temail =\n[committer]\n\tname =\n\temail =\n");
    }
    provide_defaults(policy, &own, rules);
    if !survey.repositories.is_empty() {
        rules.files.push((sparse_path().into(), SPARSE.into()));
    }

    let signs = |entry: &Entry| entry.is("commit", "gpgsign") || entry.is("tag", "gpgsign");
    let names = |entry: &Entry| ["user", "author", "committer"].contains(&entry.section.as_str());
    if repository.iter().any(|entry| signs(entry) || (names(entry) && policy.git.identity.is_some())) {
        override_repository(own, rules);
    }
    let signing = survey.user_settings.iter().chain(repository).rfind(|entry| entry.is("commit", "gpgsign"));
    if rules.repository.is_some() && signing.is_some_and(Entry::is_true) && !policy.mode.plan {
        rules.notices.push(
            "commit.gpgsign is set, but your keys stay outside the box, so commits made in it are unsigned: \
             sign them afterwards with `git rebase --force-rebase --gpg-sign BASE`"
                .into(),
        );
    }
}

/// The lowest layer, so that a repository which a test suite makes keeps its own settings.
fn provide_defaults(policy: &Policy, own: &str, rules: &mut WorkspaceRules) {
    let users = &policy.imported.git_config;
    // A detached `git gc` would be killed with the box and leave its locks.
    let mut text = format!(
        "[include]\n\tpath = /etc/gitconfig\n{users}{own}[user]\n\tuseConfigOnly = true\n[gc]\n\tautoDetach = false\n"
    );
    // The user's own exception isn't in the box, where distrust of the owner protects nothing.
    if policy.workspace.metadata().is_ok_and(|it| it.uid() != rustix::process::geteuid().as_raw()) {
        text.push_str("[safe]\n\tdirectory = *\n");
    }
    let path = format!("{OWN_DIR}/gitconfig");
    rules.files.push((path.clone().into(), text.into()));
    rules.env.insert("GIT_CONFIG_SYSTEM".into(), path);
}

/// The highest layer, for the workspace's repository alone.
fn override_repository(own: String, rules: &mut WorkspaceRules) {
    let Some(repository) = &rules.repository else { return };
    let path = format!("{OWN_DIR}/gitconfig-workspace");
    let dir = glob_for(&repository.common_dir);
    let includes = ["", "/"].map(|below| format!("'includeIf.gitdir:{dir}{below}.path={path}'"));
    rules.env.insert("GIT_CONFIG_PARAMETERS".into(), includes.join(" "));
    rules.files.push((path.into(), own.into()));
}

/// Matches the path, with a wildcard for each byte that would need quoting.
fn glob_for(path: &Path) -> String {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._- ".contains(byte);
    path.as_os_str()
        .as_encoded_bytes()
        .iter()
        .map(|byte| if plain(byte) { char::from(*byte) } else { '?' })
        .collect()
}
