//! Git's state on the host: refs, the stash, the index, and a merge or rebase in progress.
//!
//! Settings and hooks are no part of it, so restoring it can't make git run anything.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::content::Content;
use super::node::{Change, Node, RawPath, Subject, Unsaved};
use super::snapshot::Stamp;
use super::store::Store;
use crate::fuse::Dir;
use crate::fuse::names::{path_to_text, to_path};
use crate::git::id::{Hash, Id};
use crate::git::index::{self, Index};
use crate::git::lock::Lock;
use crate::git::objects::Objects;
use crate::git::refs::{LogLine, RefStore, Target};
use crate::git::repository::{self, Format};
use crate::git::table::{OPERATIONS, is_per_worktree};
use crate::policy::protect::layout;
use crate::text::printable_path;
use crate::workspace::files::{Opener, Time};

const INDEX: &str = "index";
const STASH: &str = "refs/stash";
const STASH_LOG: &str = "logs/refs/stash";
/// Each work tree has its own of these, and of the directories of unfinished operations.
const HEADS: [&str; 7] =
    ["HEAD", "ORIG_HEAD", "AUTO_MERGE", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "MERGE_AUTOSTASH"];
const FILES: [&str; 4] = ["MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "SQUASH_MSG"];
/// The pins that keep dropped commits, and the refs of a background job.
const OTHERS_REFS: [&str; 2] = ["refs/agentbox/", "refs/prefetch/"];
const LARGEST_FILE: u64 = 16 << 20;
const MAX_REPOSITORIES: usize = 256;

pub type State = BTreeMap<Subject, Node>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Repository {
    /// From the workspace.
    pub work_tree: RawPath,
    pub git_dir: RawPath,
    pub common_dir: RawPath,
    pub hash: Hash,
    is_reftable: bool,
}

/// Whether a change to it is worth a mention.
pub fn is_of_interest(name: &Path) -> bool {
    name.starts_with("refs") || name == "HEAD" || name == INDEX
}

pub fn drops_a_stash(change: &Change) -> bool {
    let size = |node: &Option<Node>| node.as_ref().and_then(Node::content).map_or(0, |content| content.size);
    matches!(&change.subject, Subject::Git(_, name) if name.0 == Path::new(STASH_LOG))
        && size(&change.after) < size(&change.before)
}

/// The workspace's repository, then the submodules whose objects lie in it, out of the box's reach.
pub fn repositories(workspace: &Path, own: Option<&layout::Repository>) -> Vec<Repository> {
    let Some(own) = own.filter(|own| own.git_dir != workspace) else { return Vec::new() };
    let (mut found, mut pending) = (Vec::new(), vec![(workspace.to_owned(), own.clone())]);
    while let Some((work_tree, layout)) = pending.pop().filter(|_| found.len() < MAX_REPOSITORIES) {
        let Ok(relative) = work_tree.strip_prefix(workspace) else { continue };
        let entries = layout::read_config(&layout.common_dir.join("config")).unwrap_or_default().entries;
        let Format { hash, is_reftable, .. } = Format::of(&entries);
        found.push(Repository {
            work_tree: RawPath(relative.to_owned()),
            git_dir: RawPath(layout.git_dir),
            common_dir: RawPath(layout.common_dir),
            hash,
            is_reftable,
        });
        for tree in layout::declared_submodules(&work_tree) {
            let is_inside = |it: &layout::Repository| {
                it.common_dir.starts_with(&own.common_dir) && it.common_dir != own.common_dir
            };
            pending.extend(layout::Repository::of_work_tree(&tree).filter(is_inside).map(|it| (tree, it)));
        }
    }
    found
}

impl Repository {
    pub fn refs<'d>(&self, dir: &'d Dir) -> RefStore<'d> {
        RefStore { dir, hash: self.hash, is_reftable: self.is_reftable }
    }

    /// The objects that a branch, a tag, a detached `HEAD` or the stash keeps alive.
    pub fn tips(&self, store: &Store, name: &Path, node: &Option<Node>) -> io::Result<BTreeSet<Id>> {
        Ok(match node {
            Some(Node::Ref(target)) if is_of_interest(name) => target.id().into_iter().collect(),
            Some(Node::File { content, .. }) if name == STASH_LOG => {
                LogLine::parse_all(&store.read(content)?, self.hash).iter().map(|line| line.new).collect()
            }
            _ => BTreeSet::new(),
        })
    }

    fn dir_of(&self, name: &Path) -> &Path {
        if name.starts_with("refs") || name == STASH_LOG { &self.common_dir } else { &self.git_dir }
    }

    /// The file whose time tells when it last changed.
    pub fn file_of(&self, name: &Path) -> PathBuf {
        let dir = self.dir_of(name);
        let candidates = [dir.join(name), dir.join("reftable/tables.list"), dir.join("packed-refs")];
        candidates.into_iter().find(|path| path.exists()).unwrap_or_default()
    }

    fn objects(&self) -> Option<Objects> {
        Some(repository::Repository::open(&self.common_dir).ok()?.objects)
    }

    /// All but the index.
    fn read(&self, store: &Store) -> io::Result<Vec<(PathBuf, Node)>> {
        let (own, common) = (Dir::open(&self.git_dir)?, Dir::open(&self.common_dir)?);
        let mut refs = self.refs(&common).below("refs/")?;
        refs.retain(|name, _| !is_per_worktree(name) && !OTHERS_REFS.iter().any(|it| name.starts_with(it)));
        for name in HEADS {
            // Git too passes over a damaged one.
            let target = self
                .refs(&own)
                .get(name)
                .or_else(|error| if name == "HEAD" { Err(error) } else { Ok(None) })?;
            refs.extend(target.map(|target| (name.to_owned(), target)));
        }
        let mut paths = FILES.map(PathBuf::from).to_vec();
        for dir in OPERATIONS.into_iter().filter(|dir| own.has_dir(dir)) {
            paths.extend(
                own.walk(dir, |_| true)?.into_iter().filter(|(_, kind)| kind.is_file()).map(|(path, _)| path),
            );
        }
        let mut files = Vec::new();
        for path in paths {
            files.extend(own.read(&path, LARGEST_FILE)?.map(|bytes| (path, bytes)));
        }
        if refs.contains_key(STASH) {
            files.push((
                STASH_LOG.into(),
                self.refs(&common).log(STASH)?.iter().flat_map(LogLine::encode).collect(),
            ));
        }
        let mut state: Vec<_> =
            refs.into_iter().map(|(name, target)| (to_path(&name).into(), Node::Ref(target))).collect();
        for (path, bytes) in files {
            state.push((path, Node::File { mode: 0o644, content: save(store, self.hash, &bytes) }));
        }
        Ok(state)
    }

    fn restore(&self, store: &Store, name: &Path, change: &Change) -> io::Result<()> {
        let dir = Dir::open(self.dir_of(name))?;
        let bytes =
            |node: &Option<Node>| node.as_ref().and_then(Node::content).map(|it| store.read(it)).transpose();
        if change.sides().any(|node| matches!(node, Node::Ref(_))) {
            return self.restore_ref(&dir, &path_to_text(name), change);
        }
        if name == STASH_LOG {
            let lines = LogLine::parse_all(&bytes(&change.after)?.unwrap_or_default(), self.hash);
            return self.refs(&dir).replace_log(STASH, &self.refs(&dir).log(STASH)?, &lines);
        }
        let lock = Lock::take(&dir, name)?;
        if let Some(bytes) = bytes(&change.after)? {
            (&lock.file).write_all(&bytes)?;
            if name == INDEX {
                lock.file.set_modified(newest_entry(&bytes, self.hash))?;
            }
            return lock.commit_written();
        }
        dir.remove_if_present(name)?;
        drop(lock);
        // While its directory is there, git takes a rebase to be in progress.
        name.ancestors().skip(1).filter(|parent| *parent != "").for_each(|parent| _ = dir.remove_dir(parent));
        Ok(())
    }

    fn restore_ref(&self, dir: &Dir, name: &str, change: &Change) -> io::Result<()> {
        let [old, new] = [&change.before, &change.after].map(|node| node.as_ref().and_then(Node::target));
        let refs = self.refs(dir);
        refs.set(name, old, new)?;
        if name == STASH || !(name == "HEAD" || name.starts_with("refs/heads/")) {
            return Ok(());
        }
        let [old, id] = [old, new].map(|target| target.and_then(Target::id).unwrap_or(self.hash.zero()));
        if new.is_none() {
            return refs.replace_log(name, &refs.log(name)?, &[]);
        }
        if id.is_zero() {
            return Ok(());
        }
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let (author, message) = (b"agentbox".to_vec(), b"agentbox undo".to_vec());
        refs.append_log(
            name,
            &[LogLine { old, new: id, name: author, email: Vec::new(), time, zone: 0, message }],
        )
    }
}

/// Without room it is only named, which is enough to see that it changed.
fn save(store: &Store, hash: Hash, bytes: &[u8]) -> Content {
    let content = Content::of_bytes(hash, bytes);
    let _ = store.add_bytes(&content, bytes);
    content
}

/// Git reads a file again if it is no older than the index. A later time on the index would hide an
/// edit that was made in the second in which the file was staged.
fn newest_entry(index: &[u8], hash: Hash) -> SystemTime {
    const MODIFIED: usize = 2;
    let entries = Index::parse(index, hash, &|_| None).unwrap_or_default().entries;
    let seconds = entries.iter().map(|entry| entry.status[MODIFIED]).max().unwrap_or(0);
    SystemTime::now().min(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.max(1).into()))
}

/// A remote-tracking ref says where the remote is, which no undo changes. So it is only brought back.
pub fn follows_a_remote(action: &Change) -> bool {
    matches!(&action.subject, Subject::Git(_, name) if name.starts_with("refs/remotes"))
        && action.before.is_some()
}

/// Deletions come first, since a ref may have given way to a directory of its name.
pub fn restore(repositories: &[Repository], store: &Store, actions: &[Change]) -> Result<()> {
    let (deletions, others): (Vec<_>, Vec<_>) = actions.iter().partition(|action| action.after.is_none());
    for action in deletions.into_iter().chain(others) {
        let Subject::Git(number, name) = &action.subject else { continue };
        let restored = repositories[*number].restore(store, name, action);
        restored.with_context(|| format!("cannot restore git's {}", printable_path(name)))?;
    }
    Ok(())
}

/// The branches that other work trees have checked out. What moved them was not this run.
pub fn branches_elsewhere(repositories: &[Repository]) -> BTreeSet<Subject> {
    let mut branches = BTreeSet::new();
    for (number, repository) in repositories.iter().enumerate() {
        let linked = layout::children(&repository.common_dir.join("worktrees"), std::fs::FileType::is_dir);
        // A bare repository's HEAD is checked out nowhere.
        let main = Some(repository.common_dir.to_path_buf()).filter(|dir| dir.join(INDEX).exists());
        for dir in linked.chain(main).filter(|dir| *dir != *repository.git_dir) {
            if let Ok(Some(Target::Symbolic(name))) =
                Dir::open(&dir).and_then(|dir| repository.refs(&dir).get("HEAD"))
            {
                branches.insert(Subject::Git(number, RawPath(to_path(&name).into())));
            }
        }
    }
    branches
}

/// Follows the repositories from one checkpoint to the next.
pub struct Tracker {
    repositories: Vec<(Repository, KnownIndex)>,
}

#[derive(Default)]
struct KnownIndex {
    stamp: Option<Stamp>,
    index: Index,
    node: Option<Node>,
}

impl Tracker {
    pub fn new(repositories: &[Repository]) -> Self {
        Self { repositories: repositories.iter().map(|it| (it.clone(), KnownIndex::default())).collect() }
    }

    /// The present state. A repository that can't be read keeps its `previous` state, if one is given.
    pub fn look(&mut self, store: &Store, now: Time, previous: Option<&State>) -> Result<State> {
        let mut state = State::new();
        for (number, (repository, known)) in self.repositories.iter_mut().enumerate() {
            let read = known.refresh(repository, store, now).and_then(|()| repository.read(store));
            match (read, previous) {
                (Ok(items), _) => {
                    let items = items.into_iter().chain(known.node.clone().map(|node| (INDEX.into(), node)));
                    state.extend(items.map(|(name, node)| (Subject::Git(number, RawPath(name)), node)));
                }
                (Err(_), Some(previous)) => {
                    let own = previous
                        .iter()
                        .filter(|(subject, _)| matches!(subject, Subject::Git(its, _) if *its == number));
                    state.extend(own.map(|(subject, node)| (subject.clone(), node.clone())));
                }
                (Err(error), None) => {
                    return Err(error)
                        .with_context(|| format!("cannot read {}", printable_path(&repository.git_dir)));
                }
            }
        }
        Ok(state)
    }

    /// The indexes that may have a path of the workspace's, each with the path as it would.
    fn around<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a Index, &'a Path)> {
        let all = self.repositories.iter();
        all.filter_map(move |(repository, known)| {
            Some((&known.index, path.strip_prefix(&*repository.work_tree).ok()?))
        })
    }

    /// The name of the blob that is staged for a file.
    pub fn staged<'a>(&'a self, path: &'a Path) -> Option<&'a [u8]> {
        self.around(path).find_map(|(index, path)| index.get(path)).map(|entry| entry.id.as_bytes())
    }

    pub fn tracks_any_in(&self, dir: &Path) -> bool {
        self.around(dir).any(|(index, dir)| !index.below(dir).is_empty())
    }
}

impl KnownIndex {
    fn refresh(&mut self, repository: &Repository, store: &Store, now: Time) -> io::Result<()> {
        let status = Opener::default().status(&repository.git_dir.join(INDEX));
        let stamp = status.and_then(|status| Stamp::of(&status, now));
        if stamp.is_some() && stamp == self.stamp {
            return Ok(());
        }
        let (dir, is_split) = (Dir::open(&repository.git_dir)?, Cell::new(false));
        let Some((bytes, status)) = dir.read(INDEX, index::LARGEST)?.zip(status) else {
            *self = Self::default();
            return Ok(());
        };
        let shared = |name: &str| {
            is_split.set(true);
            dir.read(name, index::LARGEST).ok()?
        };
        let Some(index) = Index::parse(&bytes, repository.hash, &shared) else {
            *self = Self {
                stamp,
                index: Index::default(),
                node: Some(Node::unsaved_file(Unsaved::Unreadable, &status)),
            };
            return Ok(());
        };
        if !(matches!(self.node, Some(Node::Index { .. })) && index.stages_same_as(&self.index)) {
            // Git expires the file that a split index names, so the copy must stand alone.
            let bytes = if is_split.get() { index.encode(repository.hash) } else { bytes };
            self.node =
                Some(Node::Index { content: save(store, repository.hash, &bytes), staged: summary(&index) });
        }
        (self.stamp, self.index) = (stamp, index);
        Ok(())
    }
}

fn summary(index: &Index) -> Box<[u8]> {
    let mut bytes = Vec::with_capacity(index.entries.len() * 64);
    for entry in &index.entries {
        let (mode, id, flags, extended_flags) = entry.staged();
        for part in [
            &entry.path,
            &b"\0"[..],
            &mode.to_be_bytes(),
            id.as_bytes(),
            &(flags | extended_flags >> 8).to_be_bytes(),
        ] {
            bytes.extend_from_slice(part);
        }
    }
    crate::hash::sha256(bytes).as_ref().into()
}

/// The repositories' objects. Each is checked against its name when it is read.
pub struct Blobs(Vec<Option<Objects>>);

impl Blobs {
    pub fn open(repositories: &[Repository]) -> Self {
        Self(repositories.iter().map(Repository::objects).collect())
    }

    pub fn read(&self, content: &Content) -> Option<Vec<u8>> {
        let read = |objects: &Objects| objects.read(objects.hash.id(&content.name)?, content.size);
        self.0.iter().flatten().find_map(read).map(|(_, bytes)| bytes)
    }

    pub fn copy(&self, content: &Content, store: &Store) -> io::Result<()> {
        store.add_bytes(content, &self.read(content).ok_or(io::ErrorKind::NotFound)?)
    }

    /// Makes sure that the store has the wanted content, and git all that a wanted ref or index names.
    pub fn can_provide(&self, action: &Change, store: &Store) -> io::Result<bool> {
        let Some(wanted) = &action.after else { return Ok(true) };
        if let Some(content) = wanted.content().filter(|content| store.verified(content).is_err()) {
            store.forget(content);
            match self.copy(content, store) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
                copied => copied?,
            }
        }
        let Subject::Git(number, name) = &action.subject else { return Ok(true) };
        let Some(objects) = &self.0[*number] else { return Ok(false) };
        let parse = |node: &Node| Index::parse(&store.read(node.content()?).ok()?, objects.hash, &|_| None);
        Ok(match wanted {
            Node::Ref(target) => target.id().is_none_or(|id| objects.has(id)),
            Node::File { content, .. } if name.0 == Path::new(STASH_LOG) => {
                LogLine::parse_all(&store.read(content)?, objects.hash)
                    .iter()
                    .all(|line| objects.has(line.new))
            }
            Node::Index { .. } => {
                let present = action.before.as_ref().and_then(parse).unwrap_or_default();
                let is_there = |entry: &index::Entry| {
                    let needs_none = entry.is_gitlink() || !entry.is_checked_out() || !entry.is_settled();
                    needs_none
                        || present.at(&entry.path).iter().any(|it| it.id == entry.id)
                        || objects.has(entry.id)
                };
                parse(wanted).is_some_and(|index| index.entries.iter().all(is_there))
            }
            _ => true,
        })
    }
}
