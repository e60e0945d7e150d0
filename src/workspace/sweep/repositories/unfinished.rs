//! The state of an unfinished rebase, cherry-pick or `am`, which git acts on when the user continues it.

use std::path::Path;

use super::state::RepositoryCheck;
use crate::policy::protect::git_config;
use crate::policy::protect::layout::LARGEST_CONFIG;

/// Any other name is part of a command, which a slash turns into a path in the work tree.
const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

/// How the options start that `git am` itself saves for `git apply`. Others can write any file.
const APPLY_OPTIONS: [&str; 9] =
    ["--whitespace", "--ignore-", "--directory", "--exclude", "--include", "--reject", "-C", "-p", "-q"];

impl RepositoryCheck<'_, '_> {
    /// For a file in a git directory that may be the box's doing.
    pub(super) fn unfinished_operation(&mut self, path: &Path) {
        let opener = self.sweep.opener;
        let passes =
            |test: fn(&[u8]) -> bool| opener.read(path, LARGEST_CONFIG).is_ok_and(|text| test(&text));
        if path.ends_with("git-rebase-todo") {
            return self.rebase_list(path);
        }
        let is_armed = (path.ends_with("rebase-merge/strategy") && !passes(is_own_strategy))
            || (path.ends_with("sequencer/opts") && !passes(sets_own_strategy))
            || (path.ends_with("rebase-apply/apply-opt") && !passes(are_usual_apply_options));
        if is_armed {
            self.sweep
                .quarantine(path, "has options by which git's `--continue` could run or overwrite a file");
        }
    }

    /// The list is the only record of what is left to do, so its other lines stay.
    fn rebase_list(&mut self, path: &Path) {
        let why = "had commands that `git rebase --continue` would run";
        let Ok(text) = self.sweep.opener.read(path, LARGEST_CONFIG) else {
            return self.sweep.quarantine(path, "is too large to be checked");
        };
        let is_exec =
            |line: &[u8]| [&b"x"[..], b"exec"].iter().any(|word| line.trim_ascii_start().starts_with(word));
        let kept: Vec<_> =
            text.split_inclusive(|byte| *byte == b'\n').filter(|line| !is_exec(line)).collect();
        let cleaned = kept.concat();
        if cleaned != text {
            self.sweep.rewrite(path, &text, &cleaned, why);
        }
    }
}

fn is_own_strategy(name: &[u8]) -> bool {
    STRATEGIES.iter().any(|known| known.as_bytes() == name.trim_ascii_end())
}

fn sets_own_strategy(options: &[u8]) -> bool {
    let config = git_config::parse(options);
    let mut strategies = config.entries.iter().filter(|entry| entry.name == "strategy");
    config.broken_at.is_none() && strategies.all(|entry| is_own_strategy(&entry.value))
}

fn are_usual_apply_options(options: &[u8]) -> bool {
    let is_usual = |word: &Vec<u8>| APPLY_OPTIONS.iter().any(|start| word.starts_with(start.as_bytes()));
    shlex::bytes::split(options).is_some_and(|words| words.iter().all(is_usual))
}
