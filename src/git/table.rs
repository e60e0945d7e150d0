//! The one table that sorts every name in a git directory. It follows gitrepository-layout(5), and the
//! files that git's sequencer.c, bisect.c, builtin/am.c and builtin/rebase.c read back.

use super::refs::is_valid_name;
use super::syntax::Syntax;
use crate::policy::protect::served::{HOST_LARGE_FILES, HOST_OBJECTS};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    // Added only.
    Object,
    LargeFile,

    // Checked.
    Ref,
    PackedRefs,
    Log,
    TableList,
    Index,
    Shallow,
    Sparse,
    /// Only a short list of its settings crosses.
    Config,
    /// Where a linked worktree's files are.
    WorktreePath,
    State(Syntax),

    // These never reach the host.
    /// A reftable or a shared index, whose content crosses with the file that names it.
    Table,
    /// A read-only view of the host's objects.
    HostView,
    /// The host's, with the box's changes for one run.
    Fixed,
    /// Locks and drafts. The box doesn't see the host's.
    Local,
    /// The host's, with the box's changes for this project.
    Own,
}

pub const STASH: &str = "refs/stash";

/// The directories that hold an unfinished operation.
pub const OPERATIONS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];

/// Beside `HEAD`, the refs outside `refs/`.
const ROOT_REFS: &str = "ORIG_HEAD MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD AUTO_MERGE BISECT_HEAD \
    BISECT_EXPECTED_REV MERGE_AUTOSTASH";

const STATE: &[(&str, Syntax, &str)] = &[
    ("", Syntax::Ids, ROOT_REFS),
    ("", Syntax::Fetched, "FETCH_HEAD"),
    (
        "",
        Syntax::Text,
        "COMMIT_EDITMSG MERGE_MSG SQUASH_MSG TAG_EDITMSG NOTES_EDITMSG MERGE_MODE BISECT_LOG BISECT_ANCESTORS_OK \
         BISECT_FIRST_PARENT",
    ),
    ("", Syntax::Names, "BISECT_START BISECT_TERMS"),
    ("", Syntax::Word, "BISECT_RESET_WHEN_FOUND"),
    ("", Syntax::Paths, "BISECT_NAMES"),
    (
        "rebase-",
        Syntax::Ids,
        "onto orig-head stopped-sha amend autostash squash-onto rewritten rewritten-list rewritten-pending \
         abort-safety original-commit",
    ),
    ("rebase-", Syntax::Branch, "head-name"),
    ("rebase-", Syntax::Strategy, "strategy"),
    ("rebase-", Syntax::Author, "author-script"),
    (
        "rebase-",
        Syntax::Word,
        "msgnum end next last interactive quiet verbose signoff sign utf8 keep messageid scissors quoted-cr \
         threeway applying rebasing dirtyindex dropped drop_redundant_commits keep_redundant_commits \
         reschedule-failed-exec no-reschedule-failed-exec cdate_is_adate ignore_date allow_rerere_autoupdate \
         rerere-autoupdate",
    ),
    (
        "rebase-",
        Syntax::Text,
        "message message-squash message-fixup current-fixups patch msg final-commit info strategy_opts \
         trailer",
    ),
    ("rebase-merge", Syntax::Todo, "git-rebase-todo git-rebase-todo.backup done"),
    ("rebase-merge", Syntax::Labels, "refs-to-delete"),
    ("rebase-merge", Syntax::Branch, "update-refs"),
    ("rebase-apply", Syntax::ApplyOptions, "apply-opt"),
    ("sequencer", Syntax::Ids, "head abort-safety"),
    ("sequencer", Syntax::Todo, "todo"),
    ("sequencer", Syntax::PickOptions, "opts"),
];

/// What decides the meaning of a git directory's names.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub is_linked_worktree: bool,
    pub is_reftable: bool,
}

pub fn is_root_ref(name: &str) -> bool {
    ROOT_REFS.split_ascii_whitespace().any(|root| root == name)
}

/// Whether each worktree has its own ref of this name.
pub fn is_per_worktree(name: &str) -> bool {
    ["refs/bisect/", "refs/worktree/", "refs/rewritten/"].iter().any(|dir| name.starts_with(dir))
        || !name.starts_with("refs/")
}

/// A replace ref would show other content under a commit's name, and the pins guard against the box.
pub fn may_cross(name: &str) -> bool {
    let is_below = |dir: &str| {
        let (start, rest) = name.split_at_checked(dir.len()).unwrap_or_default();
        start.eq_ignore_ascii_case(dir) && (rest.is_empty() || rest.starts_with('/'))
    };
    let is_namespace = ["refs/heads", "refs/tags", "refs/remotes"].contains(&name);
    name == "HEAD"
        || (name.starts_with("refs/")
            && !is_namespace
            && is_valid_name(name)
            && !is_below("refs/replace")
            && !is_below("refs/agentbox"))
}

/// `name` is a path below the git directory.
pub fn classify(name: &str, layout: Layout) -> Class {
    let (top, below) = name.split_once('/').unwrap_or((name, ""));
    let is_shared = !layout.is_linked_worktree;
    match top {
        "objects" if is_shared => return Class::Object,
        HOST_OBJECTS | HOST_LARGE_FILES if is_shared => return Class::HostView,
        "lfs" if is_shared && (below.is_empty() || below == "objects" || below.starts_with("objects/")) => {
            return Class::LargeFile;
        }
        _ if top == "lfs" || is_draft(name) => return Class::Local,
        _ => {}
    }
    let is_ref = |name: &str| may_cross(name) && (is_shared || is_per_worktree(name));
    match (top, below) {
        ("reftable", _) if !layout.is_reftable => Class::Local,
        ("reftable", "tables.list") => Class::TableList,
        ("reftable", "") => Class::Fixed,
        ("reftable", _) => Class::Table,
        ("HEAD" | "refs" | "logs" | "packed-refs", _) if layout.is_reftable => Class::Fixed,
        ("HEAD" | "refs", _) if is_ref(name) => Class::Ref,
        ("logs", _) if is_ref(below) => Class::Log,
        _ if name.contains("refs/replace") => Class::Own,
        ("refs" | "logs" | "commondir", _) => Class::Fixed,
        ("packed-refs", "") if is_shared => Class::PackedRefs,
        ("shallow", "") if is_shared => Class::Shallow,
        ("config", "") if is_shared => Class::Config,
        ("config.worktree", "") => Class::Config,
        ("index", "") => Class::Index,
        (shared, "") if shared.starts_with("sharedindex") => Class::Table,
        ("info", "sparse-checkout") => Class::Sparse,
        ("gitdir", "") if !is_shared => Class::WorktreePath,
        ("locked", "") if !is_shared => Class::State(Syntax::Text),
        ("rebase-apply", number) if number.len() >= 4 && number.bytes().all(|it| it.is_ascii_digit()) => {
            Class::State(Syntax::Text)
        }
        (dir, file) if OPERATIONS.contains(&dir) => state(dir, file).unwrap_or(Class::Fixed),
        (file, "") => state("", file).unwrap_or(Class::Own),
        _ => Class::Own,
    }
}

fn state(dir: &str, file: &str) -> Option<Class> {
    let mut rows =
        STATE.iter().filter(|(start, ..)| dir.starts_with(start) && dir.is_empty() == start.is_empty());
    let row = rows.find(|(.., names)| names.split_ascii_whitespace().any(|name| name == file));
    row.map(|(_, syntax, _)| Class::State(*syntax))
}

fn is_draft(name: &str) -> bool {
    const STARTS: &str = "index. next-index gc. maintenance. shallow_ packed-refs. fsmonitor info/refs \
        logs/refs/.tmp BISECT_RUN";
    name.ends_with(".lock") || STARTS.split_ascii_whitespace().any(|start| name.starts_with(start))
}
