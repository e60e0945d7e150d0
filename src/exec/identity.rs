//! Tells whoever is about to commit without an identity where one comes from, since git's own advice
//! doesn't outlast the private home. It is a hint, and decides nothing.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::call::MAX_LIST_BYTES;
use super::caller::Caller;
use crate::fd::open_exact;
use crate::policy::protect::git_config;
use crate::tier::Tier;

const MAX_READ: u64 = 1 << 20;

/// `envp` is the address of the new program's variables in the caller's memory.
pub fn advise(caller: &Caller<'_>, argv: &[String], envp: u64) {
    let policy = &caller.run.policy;
    let [program, arguments @ ..] = argv else { return };
    if policy.git.identity.is_some() || !Path::new(program).ends_with("git") {
        return;
    }
    let Some(moves) = commit_directory(arguments) else { return };
    let Some(repository) = &caller.run.plan.workspace.repository else { return };
    let root = caller.run.jail.root(Tier::Tools);
    let open = |path: &Path, flags| open_exact(root, path, flags);
    let has_git = |directory: &&Path| open(&directory.join(".git"), OFlags::PATH).is_ok();
    // Test suites commit in repositories of their own, with identities of their own.
    let directory = crate::paths::tidy(&caller.directory().unwrap_or_default().join(moves));
    if directory.ancestors().find(has_git) != Some(&policy.workspace) {
        return;
    }
    let read = |file: Option<File>| {
        let mut text = Vec::new();
        let regular = file.filter(|file| file.metadata().is_ok_and(|it| it.is_file()));
        let _ = regular.map(|file| file.take(MAX_READ).read_to_end(&mut text));
        text
    };
    let names_someone = |path: &Path| {
        let file = crate::fd::open_in_root(root, path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY);
        git_config::parse(&read(file.ok().map(File::from))).entries.iter().any(|entry| entry.name == "email")
    };
    let variables = caller.memory().strings(envp, MAX_LIST_BYTES).unwrap_or_default().0;
    let is_known = variables.iter().any(|variable| gives_an_address(&variable.to_string_lossy()))
        || names_someone(&repository.common_dir.join("config"))
        || [".gitconfig", ".config/git/config", "/etc/gitconfig"]
            .iter()
            .any(|path| names_someone(&policy.dirs.home.join(path)));
    if !is_known {
        caller.tell(
            "your own git identity stays outside the box, so git refuses to make commits; set git.identity in \
             ~/.config/agentbox/config.toml, as [git] identity = \"Name <email>\"",
        );
    }
}

fn gives_an_address(variable: &str) -> bool {
    let (name, value) = variable.split_once('=').unwrap_or_default();
    ["GIT_COMMITTER_EMAIL", "EMAIL"].contains(&name)
        || (name.starts_with("GIT_CONFIG_") && value.contains(".email"))
}

/// Where `-C` takes git, if it may make a commit with no identity on its command line.
fn commit_directory(mut arguments: &[String]) -> Option<PathBuf> {
    const COMMANDS: [&str; 6] = ["commit", "merge", "rebase", "cherry-pick", "revert", "am"];
    const HARMLESS: [&str; 7] =
        ["--dry-run", "--help", "-h", "--abort", "--quit", "--ff-only", "--no-commit"];
    let mut directory = PathBuf::new();
    loop {
        arguments = match arguments {
            [flag, setting, rest @ ..] if flag == "-c" && !setting.contains(".email") => rest,
            [flag, path, rest @ ..] if flag == "-C" => {
                directory.push(path);
                rest
            }
            [flag, rest @ ..] if flag == "--no-pager" => rest,
            [command, rest @ ..] => {
                let is_harmless = rest.iter().any(|flag| HARMLESS.contains(&flag.as_str()));
                return (COMMANDS.contains(&command.as_str()) && !is_harmless).then_some(directory);
            }
            [] => return None,
        };
    }
}
