//! What may stand in the files of an unfinished operation, which the host's git obeys when the user
//! continues it.

use super::id::{Hash, Id};
use super::refs::is_valid_name;
use crate::policy::protect::git_config;

/// Any other name is part of a command, which a slash turns into a path in the work tree.
const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

/// How the options start that `git am` itself saves for `git apply`. Others can write any file.
const APPLY_OPTIONS: [&str; 9] =
    ["--whitespace", "--ignore-", "--directory", "--exclude", "--include", "--reject", "-C", "-p", "-q"];

const TODO_COMMANDS: &str =
    "pick p revert edit e reword r fixup f squash s break b label l reset t merge m update-ref u noop drop d";

const PICK_OPTIONS: &str = "no-commit edit allow-empty allow-empty-message keep-redundant-commits \
    drop-redundant-commits signoff record-origin allow-ff mainline strategy-option allow-rerere-auto \
    default-msg-cleanup";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// Git only shows it, or puts it into a commit.
    Text,
    /// A number or a flag.
    Word,
    /// Objects that the host has.
    Ids,
    /// Lines that each start with an object.
    Fetched,
    /// Lines that are valid names of refs, and no options.
    Names,
    /// Lines that name a branch or a commit.
    Branch,
    /// The refs that a rebase deletes at its end.
    Labels,
    /// Quoted arguments, which are no options.
    Paths,
    Author,
    Strategy,
    ApplyOptions,
    PickOptions,
    /// A list of steps, of which those that run a command stay in the box.
    Todo,
}

impl Syntax {
    /// What the host may have of this text, if anything.
    pub fn check(self, text: &[u8], hash: Hash, exists: impl Fn(Id) -> bool) -> Option<Vec<u8>> {
        if self == Self::Text {
            return Some(text.to_vec());
        }
        if text.contains(&0) {
            return None;
        }
        if self == Self::Todo {
            let lines = text.split_inclusive(|byte| *byte == b'\n');
            return Some(lines.filter(|line| is_plain_step(line)).flatten().copied().collect());
        }
        let lossy = String::from_utf8_lossy(text);
        let is_id = |word: &str| hash.parse(word.as_bytes()).is_some_and(|id| id.is_zero() || exists(id));
        let is_name = |name: &str| is_valid_name(name) && !name.starts_with('-');
        let arguments = || shlex::split(&lossy);
        let is_valid = match self {
            Self::Text | Self::Todo => true,
            Self::Word => lossy.trim_ascii_end().bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-'),
            Self::Ids => lossy.split_ascii_whitespace().all(is_id),
            Self::Fetched => lossy.lines().all(|line| line.split_once('\t').is_some_and(|(id, _)| is_id(id))),
            Self::Names => lossy.lines().all(is_name),
            Self::Branch => lossy.lines().all(|line| {
                line == "detached HEAD" || is_id(line) || (line.starts_with("refs/heads/") && is_name(line))
            }),
            Self::Labels => lossy.lines().all(|line| line.starts_with("refs/rewritten/") && is_name(line)),
            Self::Paths => arguments()?.iter().all(|word| word == "--" || !word.starts_with('-')),
            Self::Author => lossy.lines().all(is_author_line),
            Self::Strategy => STRATEGIES.contains(&lossy.trim_ascii_end()),
            Self::ApplyOptions => {
                arguments()?.iter().all(|word| APPLY_OPTIONS.iter().any(|start| word.starts_with(start)))
            }
            Self::PickOptions => are_plain_pick_options(text),
        };
        if is_valid { Some(text.to_vec()) } else { None }
    }
}

fn is_plain_step(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line);
    let mut words = line.split_ascii_whitespace();
    match words.next() {
        None => true,
        Some(word) if word.starts_with('#') => true,
        Some("update-ref" | "u") => words.next().is_some_and(|name| name.starts_with("refs/heads/")),
        Some(word) => TODO_COMMANDS.split(' ').any(|command| command == word),
    }
}

/// Git before 2.20 gave this file to a shell.
fn is_author_line(line: &str) -> bool {
    let Some((name, value)) = line.split_once('=') else { return false };
    let inner = value.strip_prefix('\'').and_then(|value| value.strip_suffix('\''));
    ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE"].contains(&name)
        && inner.is_some_and(|inner| !inner.replace("'\\''", "").replace("'\\!'", "").contains('\''))
}

fn are_plain_pick_options(text: &[u8]) -> bool {
    let config = git_config::parse(text);
    let is_plain = |entry: &git_config::Entry| match entry.name.as_str() {
        "strategy" => STRATEGIES.iter().any(|known| known.as_bytes() == entry.value),
        name => PICK_OPTIONS.split_ascii_whitespace().any(|known| known == name),
    };
    config.broken_at.is_none() && config.entries.iter().all(|it| it.section == "options" && is_plain(it))
}
