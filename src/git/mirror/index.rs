//! Merges what the box staged into the host's index, entry by entry.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::place::Place;
use super::state::{Mirror, list};
use crate::fuse::Stamp;
use crate::git::errors::{conflict, refused};
use crate::git::index::{
    Edit, Entry, Index, LARGEST, Revisions, is_valid_path, same_content, stage_the_same,
};
use crate::git::lock::{self, Lock};
use crate::git::memory::HeldEntry;
use crate::policy::protect::served::Timing;
use crate::stored::StoredPath;

/// The host's git makes so few again in no time.
const MAX_OUTDATED_TREES: usize = 32;

/// The protected paths of one work tree.
struct Protected {
    paths: Vec<Vec<u8>>,
    data: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Merged {
    entries: Vec<Entry>,
    /// The path, the host's entries and the box's.
    held: Vec<(Vec<u8>, Vec<Entry>, Vec<Entry>)>,
    conflicts: Vec<Vec<u8>>,
    /// The paths of the entries that are now the box's, each with whether it added a mark.
    taken: Vec<(Vec<u8>, bool)>,
    /// Whether a path is staged that the host didn't have, or had in conflict.
    adds_a_path: bool,
}

/// Ignores case, as some file systems do.
pub(super) fn is_within(path: &[u8], dir: &[u8]) -> bool {
    let Some((start, rest)) = path.split_at_checked(dir.len()) else { return false };
    dir.is_empty() || (start.eq_ignore_ascii_case(dir) && (rest.is_empty() || rest.starts_with(b"/")))
}

/// Those of the paths that lie in a work tree, relative to it.
pub(super) fn relative_to(tree: &Path, paths: &[StoredPath]) -> Vec<Vec<u8>> {
    paths
        .iter()
        .filter_map(|path| Some(path.strip_prefix(tree).ok()?.as_os_str().as_bytes().to_vec()))
        .collect()
}

impl Protected {
    /// A link or a repository in place of a parent would decide what the protected path holds.
    fn covers(&self, path: &[u8], entries: &[Entry]) -> bool {
        let is_data = self.data.iter().any(|dir| is_within(path, dir) && path.len() > dir.len());
        let leads_elsewhere = entries.iter().any(|entry| !entry.is_gitlink());
        self.paths.iter().any(|protected| {
            let is_above = is_within(protected, path) && (leads_elsewhere || !protected.ends_with(b"/.git"));
            (is_within(path, protected) && !is_data) || (is_above && !entries.is_empty())
        })
    }
}

fn is_gitlink(entries: &[Entry]) -> bool {
    !entries.is_empty() && entries.iter().all(Entry::is_gitlink)
}

fn same(a: &[Entry], b: &[Entry]) -> bool {
    a.iter().map(Entry::staged).eq(b.iter().map(Entry::staged))
}

impl Mirror {
    /// A split index's other half may be on either side.
    pub(super) fn parse_index(&mut self, place: &Place, data: &[u8]) -> io::Result<Index> {
        let repository = self.repository(place)?;
        let sibling = |name: &str| {
            [&self.host, &self.copy]
                .into_iter()
                .find_map(|side| side.read(place.sibling(name), LARGEST).ok()?)
        };
        let index = Index::parse(data, repository.format.hash, &sibling);
        let mut index = index.ok_or_else(|| refused("it is no valid index"))?;
        index.expand(&repository.objects).ok_or_else(|| refused("it names a tree that is missing"))?;
        Ok(index)
    }

    pub(super) fn base_index(&mut self, place: &Place) -> io::Result<Index> {
        match self.base_content(&place.path).map(<[u8]>::to_vec) {
            Some(data) => self.parse_index(place, &data),
            None => Ok(Index::default()),
        }
    }

    /// The host's index as the box gets it: with what the box staged for protected paths, and with
    /// the files that it can't write left out of the checkout.
    pub(super) fn box_index(&mut self, place: &Place, data: Vec<u8>) -> io::Result<Vec<u8>> {
        self.indexes.remove(&place.path);
        let held: Vec<_> =
            self.memory.held.iter().filter(|it| it.git_dir == place.git_dir).cloned().collect();
        let mut frozen = self.unwritable(place);
        let parsed =
            if frozen.is_empty() && held.is_empty() { None } else { self.parse_index(place, &data).ok() };
        let Some(mut index) = parsed else {
            self.set_frozen(place, Vec::new());
            return Ok(data);
        };
        let (repository, host, mut is_needed) = (self.repository(place)?, index.clone(), false);
        for entry in held.iter().filter(|entry| same_content(host.at(&entry.path), &entry.host)) {
            if !self.told.held.contains(&(place.git_dir.clone(), entry.path.clone())) {
                // Of an earlier run's, only what was committed counts. The work tree doesn't have it.
                let committed =
                    self.host_head(place)?.and_then(|head| repository.objects.at_path(head, &entry.path));
                if entry.own.iter().map(|it| (it.mode, it.id)).ne(committed) {
                    continue;
                }
                frozen.push(entry.path.clone());
                is_needed = true;
            }
            index.set(&entry.path, &entry.own);
        }
        for entry in index.entries.iter_mut().filter(|it| it.stage() == 0) {
            if frozen.iter().any(|path| is_within(&entry.path, path)) {
                entry.set_checked_out(false);
                is_needed = true;
            }
        }
        if is_needed && !self.is_sparse(place) {
            // A sparse checkout would undo the user's own `--skip-worktree`.
            frozen.extend(host.entries.iter().filter(|it| !it.is_checked_out()).map(|it| it.path.clone()));
        }
        self.set_frozen(place, if is_needed { frozen } else { Vec::new() });
        if index.entries == host.entries {
            return Ok(data);
        }
        index.verify_trees(&host, repository.format.hash, &|id| repository.objects.has(id));
        Ok(index.encode(repository.format.hash))
    }

    /// Moves `revisions` on from the base's file to `data`.
    fn revise(&mut self, place: &Place, revisions: &mut Revisions, data: &[u8]) -> io::Result<Edit> {
        let hash = self.repository(place)?.format.hash;
        match revisions.update(self.base_content(&place.path).unwrap_or_default(), data, hash) {
            Some(edit) => Ok(edit),
            None => Ok(revisions.replace(self.parse_index(place, data)?)),
        }
    }

    pub(super) fn push_index(&mut self, place: &Place) -> io::Result<()> {
        let path = place.path.as_str();
        let Some(data) = self.read_copy(path, LARGEST)? else { return Ok(()) };
        let modified = self.copy.file(path, rustix::fs::OFlags::RDONLY, 0)?.metadata()?.modified()?;
        self.import(place)?;
        let repository = self.repository(place)?;
        let hash = repository.format.hash;
        let (revisions, mut cached) = self.indexes.remove(path).unzip();
        let mut revisions = revisions.unwrap_or_default();
        if let Some(base) = self.base_content(path).filter(|_| cached.is_none())
            && revisions.update(&[], base, hash).is_none()
        {
            revisions.replace(self.base_index(place)?);
        }
        let edit = self.revise(place, &mut revisions, &data)?;
        let new = revisions.latest();
        let (removed, added) = (edit.removed.entries.as_slice(), &new.entries[edit.added.clone()]);
        let source = self.base.files.get(path).and_then(|known| known.source);
        // `git commit` rewrites it for its cache of trees alone, of which the next change takes care.
        if removed == added
            && new.resolved == edit.removed.resolved
            && let Some(host) = cached.take_if(|(_, host)| host.outdated_trees() <= MAX_OUTDATED_TREES)
        {
            let is_stale = self.base.files.get(path).is_some_and(|known| known.is_stale);
            let known = self.settle(path, Some(data));
            (known.source, known.is_stale) = (source, is_stale);
            self.indexes.insert(path.into(), (revisions, host));
            return Ok(());
        }
        // `git status` rewrites the index for its cached times alone, which must never fail it.
        if stage_the_same(removed, added)
            && (self.setting.timing == Timing::AtApply
                || !self.is_boxs(place)
                || lock::is_held(&self.host, path.as_ref()))
        {
            self.settle(path, Some(data)).source = source;
            return Ok(());
        }
        self.ensure_boxs(place)?;

        let dir = self.host.sub(&place.git_dir)?;
        let mut lock = Lock::take(&dir, "index")?;
        let (stat, stamp) = (dir.status("index"), dir.stamp("index"));
        // If the host's index is the base, or what the last merge made of it, only the edit is news to it.
        let (mut host, old) = match cached.filter(|(then, _)| Some(*then) == stamp) {
            Some((_, index)) => (index, None),
            None => match dir.read("index", LARGEST)? {
                Some(data) if self.base_content(path) == Some(&data) => (revisions.before(&edit), None),
                Some(data) => (self.parse_index(place, &data)?, Some(revisions.before(&edit))),
                None => (Index::default(), Some(revisions.before(&edit))),
            },
        };
        let (removed, added, span) = match &old {
            Some(old) => (old.entries.as_slice(), new.entries.as_slice(), 0..host.entries.len()),
            None => (removed, added, host.span_like(new, &edit.added)),
        };
        let tree = self.work_tree(place);
        let relative = |paths| tree.as_ref().map(|tree| relative_to(tree, paths)).unwrap_or_default();
        let protected =
            Protected { paths: relative(&self.setting.protected), data: relative(&self.setting.data) };
        let importer = self.importers.entry(place.common_dir.clone()).or_default();
        let mut is_whole = |entry: &Entry| {
            let needs_object = !entry.is_gitlink() && entry.is_stored() && !repository.format.is_partial;
            entry.is_valid() && (!needs_object || importer.is_present(entry.id, &repository.objects))
        };
        let written = stat.map_or(0, |stat| stat.st_mtime);
        let Merged { entries, held, conflicts, taken, adds_a_path } =
            merge([removed, added, &host.entries[span.clone()]], written, &protected, &mut is_whole)?;
        let is_frozen = self.base.frozen.get(&place.git_dir).is_some_and(|paths| {
            let is_loose =
                |entry: &Entry| entry.is_checked_out() && paths.iter().any(|it| is_within(&entry.path, it));
            paths.is_empty() || !new.entries.iter().any(is_loose)
        });
        let may_clash = adds_a_path && !host.has_clash();
        let is_changed = host.splice(span, entries, new, (hash, &|id| repository.objects.has(id)));
        if may_clash && host.has_clash() {
            return Err(refused("it has a path as both a file and a directory"));
        }
        if self.is_live() && !conflicts.is_empty() {
            return Err(conflict());
        }
        // `git checkout -m` would bring these back.
        let mut resolved = new.resolved.clone();
        resolved.retain(|record| {
            let (path, mut sides) = (&record.0, record.1.iter().flatten());
            let entries: Vec<_> =
                sides.clone().map(|(mode, id)| Entry::new(path.clone(), *mode, *id)).collect();
            host.resolved.contains(record)
                || (is_valid_path(path, false)
                    && !protected.covers(path, &entries)
                    && entries.iter().all(Entry::is_valid)
                    && sides.all(|(mode, id)| *mode == Entry::GITLINK || repository.objects.has(*id)))
        });
        let is_changed = is_changed || host.resolved != resolved;
        host.resolved = resolved;
        self.hold(place, tree.as_deref(), held)?;
        let mut now = stamp;
        if is_changed || stamp.is_none() {
            let written = self.written.entry(path.into()).or_default();
            for (path, is_marked) in taken {
                *written.entry(path).or_default() |= is_marked;
            }
            if written.len() > host.entries.len() {
                written.retain(|path, _| !host.at(path).is_empty());
            }
            // Hashing would be a third of the work, so the box's checksum is checked only at its end.
            lock.file.write_all(&host.encode_like(&data, hash))?;
            lock.file.set_modified(modified)?;
            // The user's git may replace it as soon as the lock is gone.
            let file = lock.file.try_clone()?;
            dir.free_later("index", || lock.commit_written())?;
            now = Some(Stamp::of(&rustix::fs::fstat(file)?));
        }
        if !conflicts.is_empty() {
            let paths = list(conflicts);
            self.warn(format!("{paths}: staged on both sides, and your index keeps yours"));
        }
        let known = self.settle(path, Some(data));
        (known.source, known.is_stale) = (now, stamp != source || !is_frozen);
        if let Some(stamp) = now {
            self.indexes.insert(path.into(), (revisions, (stamp, host)));
        }
        Ok(())
    }

    fn hold(
        &mut self,
        place: &Place,
        tree: Option<&Path>,
        held: Vec<(Vec<u8>, Vec<Entry>, Vec<Entry>)>,
    ) -> io::Result<()> {
        let Some(tree) = tree.filter(|_| !held.is_empty()) else { return Ok(()) };
        self.told.held.extend(held.iter().map(|(path, ..)| (place.git_dir.clone(), path.clone())));
        self.remember(|memory| {
            let paths: std::collections::HashSet<_> = held.iter().map(|(path, ..)| path.clone()).collect();
            memory.held.retain(|it| it.git_dir != place.git_dir || !paths.contains(&it.path));
            for (path, host, own) in held.into_iter().filter(|(_, host, own)| !same_content(host, own)) {
                let (common_dir, git_dir) = (place.common_dir.clone(), place.git_dir.clone());
                memory.held.push(HeldEntry {
                    common_dir,
                    git_dir,
                    work_tree: (&tree).into(),
                    path,
                    host,
                    own,
                });
            }
        })
    }
}

/// `written` is when the host's index was written, in seconds.
fn merge(
    mut rests: [&[Entry]; 3],
    written: i64,
    protected: &Protected,
    is_whole: &mut dyn FnMut(&Entry) -> bool,
) -> io::Result<Merged> {
    let mut merged = Merged::default();
    while let Some(path) =
        rests.iter().filter_map(|rest| rest.first()).map(|entry| entry.path.as_slice()).min()
    {
        let [old, new, host] = rests.each_mut().map(|rest| {
            rest.split_off(..rest.iter().take_while(|entry| entry.path == path).count()).unwrap_or_default()
        });
        let takes_new = if new == host && same(old, new) {
            true
        } else if protected.covers(path, new) && !(is_gitlink(new) && is_gitlink(host)) {
            if !same_content(old, new) {
                merged.held.push((path.to_vec(), host.to_vec(), new.to_vec()));
            }
            false
        } else if same(new, host) || same(old, new) {
            same(new, host)
        } else if let Some(bad) = new.iter().find(|entry| !is_whole(entry)) {
            return Err(refused(format!("git would not take its entry {} from a tree", list([&bad.path]))));
        } else if same(old, host) {
            true
        } else {
            merged.conflicts.push(path.to_vec());
            false
        };
        if takes_new && new != host && !new.is_empty() {
            let is_marked = |entries: &[Entry]| entries.iter().any(Entry::is_marked);
            merged.taken.push((path.to_vec(), is_marked(new) && !is_marked(host)));
        }
        if takes_new {
            let is_staged = |entries: &[Entry]| entries.iter().any(|entry| entry.stage() == 0);
            merged.adds_a_path |= is_staged(new) && !is_staged(host);
            merged.entries.extend_from_slice(new);
        } else {
            merged.entries.extend(host.iter().map(|entry| entry.doubted_since(written)));
        }
    }
    Ok(merged)
}
