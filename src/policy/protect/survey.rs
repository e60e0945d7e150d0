//! Lists every file that decides what the host's git runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::FileType;
use std::path::{Path, PathBuf};

use super::git_config::{Config, Entry};
use super::layout::{
    LARGEST_CONFIG, Repository, children, declared_submodules, is_git_dir, named_path, read_config,
};
use crate::paths::{resolve, tidy};
use crate::policy::Policy;

const MAX_DIRECTORIES: usize = 2048;
const MAX_INCLUDES: usize = 1024;

/// From githooks(5): the client's side.
const HOOKS: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit \
    prepare-commit-msg commit-msg post-commit pre-rebase post-checkout post-merge pre-push \
    reference-transaction pre-auto-gc post-rewrite sendemail-validate post-index-change";

pub struct Survey<'a> {
    policy: &'a Policy,
    /// Real paths of all that the box may write.
    writable: Vec<PathBuf>,
    /// The system's and the user's settings.
    pub user_settings: Vec<Entry>,
    pub repositories: Vec<Repository>,
    pub protected: BTreeMap<PathBuf, &'static str>,
    /// The protected files that hold settings, as they are now.
    pub configs: BTreeMap<PathBuf, Config>,
    /// Hook directories and scripts that git looks for in whichever work tree it is in.
    pub relative_commands: BTreeSet<PathBuf>,
    /// Git directories whose refs lie in another directory, each with that one.
    pub refs_elsewhere: Vec<(PathBuf, PathBuf)>,
    /// A file of settings that is too long to read, or one include too many.
    pub unread: Option<PathBuf>,
    visited: BTreeSet<PathBuf>,
}

impl<'a> Survey<'a> {
    pub fn new(policy: &'a Policy, writable: Vec<PathBuf>) -> Self {
        let mut survey = Self {
            policy,
            writable,
            user_settings: Vec::new(),
            repositories: Vec::new(),
            protected: BTreeMap::new(),
            configs: BTreeMap::new(),
            relative_commands: BTreeSet::new(),
            refs_elsewhere: Vec::new(),
            unread: None,
            visited: BTreeSet::new(),
        };
        let variable = |name: &str| {
            policy
                .host_env
                .get(std::ffi::OsStr::new(name))
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let config_home = variable("XDG_CONFIG_HOME").unwrap_or_else(|| policy.dirs.home.join(".config"));
        survey.user_settings = survey.settings(vec![
            variable("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into()),
            config_home.join("git/config"),
            variable("GIT_CONFIG_GLOBAL").unwrap_or_else(|| policy.dirs.home.join(".gitconfig")),
        ]);
        survey
    }

    pub fn was_cut_short(&self) -> bool {
        self.visited.len() >= MAX_DIRECTORIES
    }

    /// Adds a repository with its worktrees and submodules, and returns its own settings.
    pub fn add(&mut self, repository: Repository) -> Vec<Entry> {
        let mut pending = Vec::new();
        let settings = self.add_one(repository, &mut pending);
        while let Some(next) = pending.pop() {
            self.add_one(next, &mut pending);
        }
        settings
    }

    fn add_one(&mut self, repository: Repository, pending: &mut Vec<Repository>) -> Vec<Entry> {
        let Repository { git_dir, common_dir, work_tree } = &repository;
        if let Some(dot_git) = work_tree.as_ref().map(|tree| tree.join(".git")).filter(|path| path != git_dir)
        {
            self.protect(dot_git, "it names a git directory");
        }
        if !self.visit(git_dir) {
            return Vec::new();
        }
        self.protect(git_dir.join("commondir"), "it redirects git");
        let settings = self.settings(vec![common_dir.join("config"), git_dir.join("config.worktree")]);
        let base = work_tree.as_ref().unwrap_or(git_dir);
        for entry in self.user_settings.clone().iter().chain(&settings) {
            self.protect_what_it_runs(entry, base);
        }
        if git_dir == common_dir {
            if let Some(refs) = refs_directory(&settings).filter(|_| self.is_writable(git_dir)) {
                self.refs_elsewhere.push((git_dir.clone(), tidy(&git_dir.join(refs))));
            }
            self.protect_hooks(&git_dir.join("hooks"));
            self.find_worktrees(git_dir, pending);
        } else {
            self.protect(git_dir.join("gitdir"), "it names a worktree");
            pending.push(Repository::of_git_dir(common_dir.clone()));
        }
        self.find_submodules(&repository, pending);
        if self.is_writable(git_dir) {
            self.repositories.push(repository);
        }
        settings
    }

    fn visit(&mut self, dir: &Path) -> bool {
        !self.was_cut_short() && self.visited.insert(dir.to_owned())
    }

    fn find_worktrees(&mut self, common_dir: &Path, pending: &mut Vec<Repository>) {
        let worktrees = children(&common_dir.join("worktrees"), FileType::is_dir).map(Repository::of_git_dir);
        let is_reachable = |tree: &PathBuf| {
            // A bare repository may hold worktrees, which the box doesn't get along with it.
            let is_inside = tree.starts_with(common_dir);
            self.writable.iter().any(|root| tree.starts_with(root) && !(is_inside && self.is_lent(root)))
        };
        pending.extend(worktrees.filter(|worktree| worktree.work_tree.as_ref().is_some_and(is_reachable)));
    }

    /// Whether the box has this directory only because the workspace's `.git` names it.
    fn is_lent(&self, root: &Path) -> bool {
        let mut grants = self.policy.filesystem.write.iter();
        root != self.policy.workspace && !grants.any(|grant| resolve(&grant.value) == root)
    }

    /// The outermost git directories in the box's reach, sorted.
    pub fn roots(&self) -> Vec<PathBuf> {
        let dirs = self.repositories.iter().map(|repository| repository.common_dir.clone());
        let dirs: BTreeSet<_> = dirs.filter(|dir| self.is_writable(dir) && is_git_dir(dir)).collect();
        dirs.iter().filter(|dir| !self.is_in_git_dir(dir.parent().unwrap_or(dir), &dirs)).cloned().collect()
    }

    fn is_in_git_dir<'p>(&self, path: &Path, dirs: impl IntoIterator<Item = &'p PathBuf>) -> bool {
        let trees = self.repositories.iter().filter_map(|repository| repository.work_tree.as_ref());
        let is_in_tree =
            |dir: &Path| trees.clone().any(|it| path.starts_with(it) && it.starts_with(dir) && it != dir);
        dirs.into_iter().any(|dir| path.starts_with(dir) && !is_in_tree(dir))
    }

    /// The box has only a copy of what lies in these directories. What a link there leads to stays protected.
    pub fn protected_outside(&self, roots: &[PathBuf]) -> Vec<(PathBuf, &'static str)> {
        const MAX_LINKS: usize = 16;
        let leave = |path: &PathBuf| {
            let mut path = path.clone();
            for _ in 0..MAX_LINKS {
                if !self.is_in_git_dir(&path, roots) {
                    return Some(path);
                }
                let link =
                    path.ancestors().filter(|it| self.is_in_git_dir(it, roots) && it.is_symlink()).last()?;
                let rest = path.strip_prefix(link).ok()?;
                path = tidy(&link.parent()?.join(link.read_link().ok()?).join(rest));
            }
            None
        };
        let outside = self.protected.iter().filter_map(|(path, why)| Some((leave(path)?, *why)));
        outside.filter(|(path, _)| self.is_writable(path) || self.is_writable(&resolve(path))).collect()
    }

    fn find_submodules(&mut self, repository: &Repository, pending: &mut Vec<Repository>) {
        // A submodule's name may have slashes, so its git directory may lie at any depth.
        let mut dirs: Vec<_> = children(&repository.git_dir.join("modules"), FileType::is_dir).collect();
        while let Some(dir) = dirs.pop() {
            if is_git_dir(&dir) {
                pending.push(Repository::of_git_dir(dir));
            } else if self.visit(&dir) {
                dirs.extend(children(&dir, FileType::is_dir));
            }
        }
        // One that was cloned before it was added keeps its git directory in its work tree.
        let Some(tree) = repository.work_tree.as_ref().filter(|tree| self.is_writable(tree)) else { return };
        pending.extend(declared_submodules(tree).iter().filter_map(|tree| Repository::of_work_tree(tree)));
    }

    /// Protects and reads these files and all that they include, under any condition.
    fn settings(&mut self, mut files: Vec<PathBuf>) -> Vec<Entry> {
        let (mut entries, mut seen) = (Vec::new(), BTreeSet::new());
        for index in 0.. {
            let Some(file) = files.get(index).map(|file| tidy(file)) else { break };
            if !seen.insert(file.clone()) {
                continue;
            }
            if seen.len() > MAX_INCLUDES || file.metadata().is_ok_and(|it| it.len() > LARGEST_CONFIG) {
                self.unread = Some(file);
                break;
            }
            let is_protected = self.protect(file.clone(), "git reads settings from it");
            let Some(config) = read_config(&file) else { continue };
            let includes =
                config.entries.iter().filter(|it| it.is("include", "path") || it.is("includeif", "path"));
            files.extend(includes.map(|entry| self.locate(entry.path(), file.parent().unwrap_or(&file))));
            entries.extend_from_slice(&config.entries);
            if is_protected {
                self.configs.insert(resolve(&file), config);
            }
        }
        entries
    }

    fn protect_what_it_runs(&mut self, entry: &Entry, work_tree: &Path) {
        if entry.is("core", "hookspath") && !entry.value.is_empty() {
            self.protect_hooks(&self.locate(entry.path(), work_tree));
            self.note_if_relative(entry.path());
        }
        let runs_unasked = matches!(
            (entry.section.as_str(), entry.name.as_str()),
            ("core", "fsmonitor")
                | ("filter", "clean" | "smudge" | "process")
                | ("diff", "textconv" | "command" | "external")
                | ("merge", "driver")
                | ("hook", "command")
        );
        if runs_unasked {
            for word in shlex::bytes::split(&entry.value).unwrap_or_default().into_iter().take(16) {
                let script = self.locate(named_path(&word), work_tree);
                if script.is_file() {
                    self.protect(script, "git's settings run it");
                    self.note_if_relative(named_path(&word));
                }
            }
        }
    }

    fn note_if_relative(&mut self, path: &Path) {
        let path = without_optional(path);
        if path.is_relative() && !path.starts_with("~") && !tidy(path).as_os_str().is_empty() {
            self.relative_commands.insert(tidy(path));
        }
    }

    fn protect_hooks(&mut self, dir: &Path) {
        const WHY: &str = "git runs hooks from it";
        if self.policy.workspace.starts_with(dir) {
            for hook in HOOKS.split(' ') {
                self.protect(dir.join(hook), WHY);
            }
            return;
        }
        self.protect(dir.to_owned(), WHY);
        for link in children(dir, FileType::is_symlink) {
            self.protect(link, WHY);
        }
    }

    /// Protects a path that lies in the box's reach, or leads there.
    fn protect(&mut self, path: PathBuf, why: &'static str) -> bool {
        let in_reach =
            self.is_writable(&path) || path.canonicalize().is_ok_and(|real| self.is_writable(&real));
        if in_reach {
            self.protected.entry(path).or_insert(why);
        }
        in_reach
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|root| path.starts_with(root))
    }

    fn locate(&self, path: &Path, base: &Path) -> PathBuf {
        let path = without_optional(path);
        tidy(
            &path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| self.policy.dirs.home.join(rest)),
        )
    }
}

/// The path in a ref storage such as `reftable:///srv/refs`.
fn refs_directory(settings: &[Entry]) -> Option<&Path> {
    let value = &settings.iter().rfind(|entry| entry.is("extensions", "refstorage"))?.value;
    Some(named_path(&value[memchr::memmem::find(value, b"://")? + 3..]))
}

/// From git 2.52 on, a path in a setting may start so.
fn without_optional(path: &Path) -> &Path {
    path.as_os_str().as_encoded_bytes().strip_prefix(b":(optional)").map_or(path, named_path)
}
