//! What a mirror holds, and the questions that all its parts ask.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::place::{Place, join, parent};
use crate::fd::{FileId, descriptor_path, identity};
use crate::fuse::names::{to_bytes, to_path};
use crate::fuse::{Dir, Stamp};
use crate::git::errors::refused;
use crate::git::id::Id;
use crate::git::index::{Index, Revisions};
use crate::git::memory::{FILES, Memory};
use crate::git::objects::import::Importer;
use crate::git::refs::Snapshot;
use crate::git::repository::Repository;
use crate::git::table::{Class, Layout, classify};
use crate::paths::tidy;
use crate::policy::protect::git_config::{self, Entry};
use crate::policy::protect::layout::{LARGEST_CONFIG, named_path, read_config};
use crate::policy::protect::served::{Served, Timing};
use crate::text::{printable, printable_path};

const MAX_WARNINGS: usize = 20;
const MAX_LISTED: usize = 5;

/// What the kernel was told of a path, and may keep for a moment.
pub struct Answer {
    pub place: Place,
    pub given: Instant,
    /// The source of the copy's file at the time.
    pub source: Option<Stamp>,
    pub is_dir: bool,
}

/// The paths of the index entries that the box wrote, each with whether it marked them.
pub type Written = HashMap<Vec<u8>, bool>;

pub struct Mirror {
    pub setting: Served,
    pub(super) run_id: String,
    pub(super) started: SystemTime,
    pub(super) host: Dir,
    pub(super) copy: Dir,
    /// The box's own files from earlier runs.
    pub(super) own: Option<Dir>,
    pub(super) memory: Memory,
    pub base: Base,
    repositories: HashMap<String, (FileId, Arc<Repository>)>,
    pub(super) importers: HashMap<String, Importer>,
    pub(super) indexes: HashMap<String, Parsed>,
    /// By the path of each index that the box changed.
    pub(super) written: HashMap<String, Written>,
    /// By path, what the kernel may still remember.
    pub(super) answers: HashMap<String, Answer>,
    /// The files that the box has open for writing.
    pub(super) writers: HashMap<String, Weak<File>>,
    /// The loose refs that the box has just packed, and will now remove without meaning to delete them.
    pub(super) packed: HashSet<String>,
    /// Whether the box has tried to remove `HEAD`, as no git does, and no git has started since.
    pub(super) is_being_removed: bool,
    pub(super) told: Told,
    /// Whether this process made the copy, and nothing but its mount points was looked at since.
    pub is_unused: bool,
}

/// The index of the base, and the host's into which it was merged, as that was when it had the stamp.
type Parsed = (Revisions, (Stamp, Index));

/// The last state on which the copy and the host agreed.
#[derive(Default, Serialize, Deserialize)]
pub struct Base {
    pub(super) files: BTreeMap<String, Known>,
    /// By git directory, where refs are compared as a whole.
    pub(super) refs: BTreeMap<String, Snapshot>,
    /// By git directory, the paths of the work tree that the box's git must leave alone.
    pub(super) frozen: BTreeMap<String, Vec<Vec<u8>>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Known {
    /// The file that it was pulled from.
    pub source: Option<Stamp>,
    pub copy: Option<Stamp>,
    pub is_dir: bool,
    /// Whether to pull it again, even if the source is the same.
    pub is_stale: bool,
    /// For the classes whose changes are worked out from it.
    pub content: Option<Vec<u8>>,
}

/// What the user will hear at the end.
#[derive(Default)]
pub(super) struct Told {
    pub warnings: BTreeSet<String>,
    /// The repository, name and object of each pin, and the ref that it stands for.
    pub pins: BTreeSet<(String, String, Id, String)>,
    /// The git directories and paths of the entries that were held back.
    pub held: BTreeSet<(String, Vec<u8>)>,
    /// Files of an unfinished operation, of which the host got less than the box wrote.
    pub withheld: BTreeSet<String>,
    /// The settings and files that stay in the box.
    pub own: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub warnings: Vec<String>,
    pub summary: Vec<String>,
}

pub(super) fn list(names: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    crate::text::at_most(
        MAX_LISTED,
        names.iter().map(|name| printable(to_bytes(name)).chars().take(100).collect()),
    )
}

impl Mirror {
    pub fn open(setting: Served, run_id: &str, copy: &Path) -> io::Result<Self> {
        Ok(Self {
            run_id: run_id.into(),
            started: SystemTime::now(),
            host: Dir::open(&setting.dir)?,
            copy: Dir::open(&copy.canonicalize()?)?,
            own: setting.store.join(FILES).canonicalize().and_then(|files| Dir::open(&files)).ok(),
            memory: Memory::load(&setting.store)?,
            setting,
            base: Base::default(),
            repositories: HashMap::new(),
            importers: HashMap::new(),
            indexes: HashMap::new(),
            written: HashMap::new(),
            answers: HashMap::new(),
            writers: HashMap::new(),
            packed: HashSet::new(),
            is_being_removed: false,
            told: Told::default(),
            is_unused: false,
        })
    }

    pub(super) fn is_live(&self) -> bool {
        self.setting.timing == Timing::Live
    }

    /// Until the host has a git directory, all in it is the box's own.
    pub(super) fn locate(&mut self, path: &str) -> Place {
        let (mut common_dir, mut git_dir, mut name) = (String::new(), String::new(), path);
        loop {
            let mut ends = name.match_indices('/').map(|(end, _)| end).chain([name.len()]).skip(1);
            let has = |end: &usize, file: &str| self.host.has(join(&join(&git_dir, &name[..*end]), file));
            let is_module = name.starts_with("modules/");
            let end = if is_module {
                ends.find(|end| has(end, "HEAD") && has(end, "objects"))
            } else if name.starts_with("worktrees/") && git_dir == common_dir {
                ends.next().filter(|end| has(end, "commondir"))
            } else {
                None
            };
            let Some(end) = end else { break };
            git_dir = join(&git_dir, &name[..end]);
            name = name[end..].trim_start_matches('/');
            if is_module {
                common_dir.clone_from(&git_dir);
            }
        }
        let is_reftable = self.repository_at(&common_dir).is_ok_and(|it| it.format.is_reftable);
        let mut class = classify(name, Layout { is_linked_worktree: git_dir != common_dir, is_reftable });
        let mut covered = self.setting.hidden.iter().chain(&self.setting.mount_points);
        if !matches!(class, Class::Object | Class::HostView)
            && covered.any(|it| to_path(path).starts_with(&**it))
        {
            class = Class::Local;
        }
        Place { path: path.into(), name: name.into(), git_dir, common_dir, class }
    }

    pub(super) fn repository(&mut self, place: &Place) -> io::Result<Arc<Repository>> {
        self.repository_at(&place.common_dir)
    }

    pub(super) fn repository_at(&mut self, common_dir: &str) -> io::Result<Arc<Repository>> {
        // The host may make a submodule's directory anew.
        let now = || self.host.status(join(common_dir, "objects")).as_ref().map(identity);
        if let Some((id, repository)) = self.repositories.get(common_dir)
            && (common_dir.is_empty() || now() == Some(*id))
        {
            return Ok(repository.clone());
        }
        let id = now().unwrap_or_default();
        let repository = Arc::new(Repository::new(self.host.sub(common_dir)?, &self.on_host(common_dir))?);
        self.repositories.insert(common_dir.into(), (id, repository.clone()));
        Ok(repository)
    }

    pub(super) fn on_host(&self, path: &str) -> PathBuf {
        self.setting.dir.iter().chain(&*to_path(path)).collect()
    }

    /// The settings in one of the host's files, which may be a link.
    pub(super) fn host_settings(&self, path: &str) -> Vec<Entry> {
        read_config(&descriptor_path(&self.host).join(to_path(path))).unwrap_or_default().entries
    }

    pub(super) fn copy_settings(&self, path: &str) -> io::Result<Vec<Entry>> {
        let config = git_config::parse(&self.read_copy(path, LARGEST_CONFIG)?.unwrap_or_default());
        if config.broken_at.is_some() { Err(refused("it is malformed")) } else { Ok(config.entries) }
    }

    /// By the host's own records.
    pub(super) fn work_tree(&self, place: &Place) -> Option<PathBuf> {
        let git_dir = self.on_host(&place.git_dir);
        if place.is_linked_worktree() {
            let text = self.host.read(place.sibling("gitdir"), LARGEST_CONFIG).ok()??;
            let recorded = tidy(&git_dir.join(named_path(&text))).parent()?.to_owned();
            let known =
                self.setting.work_trees.iter().find(|(dir, _)| **dir == git_dir && !recorded.exists());
            return Some(known.map_or_else(|| crate::paths::resolve(&recorded), |(_, tree)| tree.0.clone()));
        }
        if let Some((_, tree)) = self.setting.work_trees.iter().find(|(dir, _)| **dir == git_dir) {
            return Some(tree.0.clone());
        }
        let settings =
            ["config", "config.worktree"].map(|name| self.host_settings(&place.sibling(name))).concat();
        match settings.iter().rfind(|entry| entry.is("core", "worktree")) {
            Some(entry) => Some(tidy(&git_dir.join(entry.path()))),
            None => git_dir.parent().filter(|_| git_dir.ends_with(".git")).map(Path::to_owned),
        }
    }

    pub(super) fn is_in_areas(&self, path: &Path) -> bool {
        self.setting.areas.iter().any(|area| path.starts_with(&**area))
    }

    /// Whether the box may change this git directory's `HEAD`, index and unfinished operations.
    pub(super) fn is_boxs(&mut self, place: &Place) -> bool {
        match self.work_tree(place) {
            Some(tree) if self.is_in_areas(&tree) => true,
            _ if place.git_dir.is_empty() => self.is_in_areas(&self.setting.dir),
            // A submodule that is not checked out goes with the repository around it.
            None if !place.is_linked_worktree() => {
                let outer = self.locate(parent(&place.git_dir));
                self.is_boxs(&outer)
            }
            _ => false,
        }
    }

    pub(super) fn ensure_boxs(&mut self, place: &Place) -> io::Result<()> {
        if self.is_boxs(place) { Ok(()) } else { Err(refused("it belongs to another worktree")) }
    }

    /// Whether the policy protects this file of git's.
    pub(super) fn is_read_only(&self, path: &str) -> bool {
        let path = self.on_host(path);
        self.setting.read_only.iter().any(|it| path.starts_with(&**it))
    }

    /// Whatever else than a readable file the box has put there is a refusal.
    pub(super) fn read_copy(&self, path: &str, limit: u64) -> io::Result<Option<Vec<u8>>> {
        self.copy.read(path, limit).map_err(|error| match error.raw_os_error() {
            Some(libc::EACCES | libc::ELOOP | libc::ENXIO) => refused("it is no readable file"),
            _ => error,
        })
    }

    pub(super) fn base_content(&self, path: &str) -> Option<&[u8]> {
        self.base.files.get(path)?.content.as_deref()
    }

    pub(super) fn is_changed(&self, path: &str) -> bool {
        self.copy.stamp(path) != self.base.files.get(path).and_then(|known| known.copy)
    }

    /// Notes that the host has taken what the copy holds.
    pub(super) fn settle(&mut self, path: &str, content: Option<Vec<u8>>) -> &mut Known {
        let known =
            Known { source: self.host.stamp(path), copy: self.copy.stamp(path), content, ..Known::default() };
        self.base.files.entry(path.into()).insert_entry(known).into_mut()
    }

    pub(super) fn mark_stale(&mut self, path: &str) {
        self.base.files.entry(path.into()).or_default().is_stale = true;
    }

    pub(super) fn remember(&mut self, change: impl FnOnce(&mut Memory)) -> io::Result<()> {
        self.memory = Memory::change(&self.setting.store, |memory| {
            memory.dir = self.setting.dir.clone();
            change(memory);
        })?;
        Ok(())
    }

    pub fn reload_memory(&mut self) {
        self.memory = Memory::load(&self.setting.store).unwrap_or_default();
    }

    /// A path in the git directory as the user reads it.
    pub(super) fn show(&self, path: &str) -> String {
        self.show_on_host(&self.on_host(path))
    }

    pub(super) fn show_on_host(&self, path: &Path) -> String {
        let relative =
            path.strip_prefix(&*self.setting.workspace).ok().filter(|it| !it.as_os_str().is_empty());
        printable_path(relative.unwrap_or(path))
    }

    pub(super) fn warn(&mut self, line: String) {
        if self.told.warnings.len() < MAX_WARNINGS {
            self.told.warnings.insert(line);
        } else {
            self.told.warnings.insert("more of the box's changes to git's directory were refused".into());
        }
    }

    pub(super) fn warn_refused(&mut self, path: &str, error: &io::Error) {
        let why = printable(error.to_string());
        self.warn(format!("{}: the box's change didn't reach your repository: {why}", self.show(path)));
    }
}
