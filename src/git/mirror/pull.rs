//! Brings the host's files into the copy.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{OFlags, Stat};

use super::place::{Place, is_within, join, parent};
use super::sparse::IGNORED;
use super::state::{Known, Mirror};
use crate::fuse::names::{path_to_text, to_path};
use crate::fuse::{Dir, Stamp, is_absent, kind_of, read_whole};
use crate::git::refs::{LARGEST, Snapshot, Stack};
use crate::git::table::{Class, OPERATIONS};
use crate::policy::protect::credentials::{without_credentials, without_logins};
use crate::policy::protect::git_config;
use crate::policy::protect::served::{HOST_LARGE_FILES, HOST_OBJECTS};

/// A larger file that the table doesn't name, such as another tool's database, is not shown.
const LARGEST_UNNAMED: i64 = 64 << 20;
/// The same for all of them in a deferred run, where they are copied at the start.
const UNNAMED_BUDGET: i64 = 256 << 20;
pub const LONGEST_PATH: usize = 2048;
pub const ALTERNATES: &str = "objects/info/alternates";
const LOCK_REASON: &[u8] = b"it is outside the box\n";

impl Mirror {
    /// Makes what must be in the copy before the box is built.
    pub fn prepare(&mut self) -> io::Result<()> {
        if self.is_live() {
            self.is_unused = true;
            // Most is left until the box looks, but a repository that borrows these objects never does.
            let info = parent(ALTERNATES);
            self.copy.make_dir(parent(info)).and_then(|()| self.copy.make_dir(info))?;
            self.copy.create(ALTERNATES, 0o644)?.write_all(alternates().as_bytes())?;
        } else {
            self.provide_objects("")?;
        }
        let is_due = |point: &Path| !["objects", HOST_OBJECTS].iter().any(|name| point == Path::new(name));
        for point in self.setting.mount_points.iter().filter(|point| is_due(point)).cloned() {
            if self.host.status(&*point).is_some_and(|stat| !kind_of(&stat).is_dir()) {
                self.copy.replace(&*point, b"", 0o644)?;
            } else {
                self.copy.make_dirs(&*point)?;
            }
        }
        if self.is_live() {
            return Ok(());
        }
        for git_dir in self.pull_all("")? {
            let place = self.locate(&git_dir);
            let snapshot = self.copy_refs(&place).unwrap_or_default();
            self.base.refs.insert(git_dir, snapshot);
        }
        Ok(())
    }

    /// The box's objects lie over the host's, which git reads as an alternate.
    pub(super) fn provide_objects(&mut self, common_dir: &str) -> io::Result<()> {
        for dir in ["objects/pack", HOST_OBJECTS] {
            self.copy.make_dirs(join(common_dir, dir))?;
        }
        self.base.files.insert(join(common_dir, "objects"), Known { is_dir: true, ..Known::default() });
        let path = join(common_dir, ALTERNATES);
        if self.read_copy(&path, 4096).ok().flatten() == Some(alternates().into()) {
            return Ok(());
        }
        self.copy.replace(path, alternates().as_bytes(), 0o644)
    }

    /// Pulls all below a directory, and returns the git directories among it.
    pub(super) fn pull_all(&mut self, top: &str) -> io::Result<BTreeSet<String>> {
        let (mut git_dirs, mut budget) = (BTreeSet::new(), UNNAMED_BUDGET);
        // Breadth first, so that the budget goes to the shallow files.
        let mut pending = std::collections::VecDeque::from([top.to_owned()]);
        while let Some(dir) = pending.pop_front() {
            for path in self.children(&dir)? {
                let place = self.locate(&path);
                let size =
                    self.host.status(&path).filter(|it| kind_of(it).is_file()).map_or(0, |it| it.st_size);
                if place.class == Class::Own && size > 0 && size <= LARGEST_UNNAMED {
                    budget -= size;
                    if budget < 0 {
                        continue;
                    }
                }
                self.pull_place(&place)?;
                let is_mirrored = !matches!(place.class, Class::Object | Class::HostView | Class::Local);
                if is_mirrored && path.len() < LONGEST_PATH && self.copy.has_dir(&path) {
                    pending.push_back(path);
                }
                git_dirs.insert(place.git_dir);
            }
        }
        Ok(git_dirs)
    }

    /// The paths that a directory may hold on either side.
    pub(super) fn children(&mut self, dir: &str) -> io::Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for side in [Some(&self.host), self.own.as_ref(), Some(&self.copy)].into_iter().flatten() {
            let listing = if side.has_dir(dir) { side.list(dir).unwrap_or_default() } else { Vec::new() };
            names.extend(listing.into_iter().map(|(name, _)| path_to_text(name)));
        }
        let place = self.locate(dir);
        match place.name.as_str() {
            "" if place.is_linked_worktree() => names.extend(["config.worktree", "locked"].map(String::from)),
            "" => names.extend(["config.worktree".into()]),
            _ => {}
        }
        Ok(names.into_iter().map(|name| join(dir, &name)).collect())
    }

    pub(super) fn pull(&mut self, path: &str) -> io::Result<()> {
        let place = self.locate(path);
        self.pull_place(&place)
    }

    pub(super) fn pull_place(&mut self, place: &Place) -> io::Result<()> {
        let path = place.path.as_str();
        match place.class {
            _ if path.is_empty() => return Ok(()),
            Class::Object if !self.base.files.contains_key(&place.shared("objects")) => {
                return self.provide_objects(&place.common_dir);
            }
            Class::Object | Class::HostView | Class::Local => return Ok(()),
            Class::LargeFile | Class::Table => return self.pull_immutable(place),
            _ => {}
        }
        let source = self.source(place);
        let stamp = source.as_ref().map(|(_, stat)| Stamp::of(stat));
        let is_made_up = matches!(place.class, Class::Config | Class::Sparse)
            || (place.name == "locked" && place.is_linked_worktree());
        let is_current = match self.base.files.get(path) {
            Some(known) => known.source == stamp && !known.is_stale,
            None => stamp.is_none() && !is_made_up,
        };
        // While the box changes a file, the base must stay what it read.
        if is_current
            || self.writers.get(path).is_some_and(|file| file.strong_count() > 0)
            || self.copy.has(format!("{path}.lock"))
        {
            return Ok(());
        }
        let known = match source {
            Some((_, stat)) if kind_of(&stat).is_dir() => {
                self.copy.remove_if_present(path)?;
                self.copy.make_dirs(path)?;
                Known { source: stamp, is_dir: true, ..Known::default() }
            }
            None if !is_made_up => return self.forget(place),
            _ => match self.pull_file(place, source) {
                Err(error) if is_absent(&error) => return self.forget(place),
                known => known?,
            },
        };
        let is_ignore_list = place.name == IGNORED && !known.is_dir;
        self.base.files.insert(path.into(), known);
        if is_ignore_list { self.ignore_frozen(path) } else { Ok(()) }
    }

    /// What the copy should show: whether it is the box's own from an earlier run, and its status.
    pub(super) fn source(&mut self, place: &Place) -> Option<(bool, Stat)> {
        let path = place.path.as_str();
        let host = self.host.status(path);
        if place.class == Class::Index && host.is_some() && !self.is_boxs(place) {
            return None;
        }
        if place.class != Class::Own {
            return host.map(|stat| (false, stat));
        }
        let is_shown = |stat: &Stat| match kind_of(stat).is_dir() {
            // A bare repository may hold the work trees of other worktrees.
            true => !self.host.has(join(path, ".git")) && !place.name.starts_with("annex/objects"),
            false => {
                stat.st_size <= LARGEST_UNNAMED && (is_hook(place) || !place.name.contains("credential"))
            }
        };
        let own = self.own.as_ref().and_then(|own| own.status(path)).filter(|_| !self.is_read_only(path));
        match (host.filter(is_shown), own) {
            (Some(host), Some(own)) if kind_of(&host).is_dir() || changed_at(&host) >= changed_at(&own) => {
                Some((false, host))
            }
            (host, None) => host.map(|stat| (false, stat)),
            (_, own) => own.map(|stat| (true, stat)),
        }
    }

    /// Removes from the copy what the host no longer has.
    fn forget(&mut self, place: &Place) -> io::Result<()> {
        let path = place.path.as_str();
        let was_dir = self.base.files.remove(path).is_some_and(|known| known.is_dir);
        self.indexes.remove(path);
        if !was_dir {
            return self.copy.remove_if_present(path);
        }
        let was_git_dir = self.base.files.contains_key(&join(path, "HEAD"));
        if was_git_dir || OPERATIONS.contains(&place.name.as_str()) {
            self.base.files.retain(|inner, _| !is_within(inner, path));
            return self.copy.remove_tree(path);
        }
        self.children(path)?.iter().try_for_each(|child| self.pull(child))?;
        let _ = self.copy.remove_dir(path);
        Ok(())
    }

    fn pull_file(&mut self, place: &Place, source: Option<(bool, Stat)>) -> io::Result<Known> {
        let path = place.path.as_str();
        let mut known =
            Known { source: source.as_ref().map(|(_, stat)| Stamp::of(stat)), ..Known::default() };
        let made_up = match (place.class, source) {
            (Class::Config, _) => self.box_settings(place, source.is_some())?,
            (Class::Sparse, _) => self.box_patterns(place)?,
            (_, None) => Some(LOCK_REASON.to_vec()).filter(|_| !self.is_boxs(place)),
            (Class::Own, Some((false, _))) if self.holds_settings(place) => {
                Some(git_config::encode(&without_credentials(self.host_settings(path))))
            }
            (_, Some((is_own, stat))) => return self.copy_file(place, is_own, &stat),
        };
        match &made_up {
            Some(content) => self.create(path, 0o644)?.write_all(content)?,
            None => self.copy.remove_if_present(path)?,
        }
        (known.copy, known.content) = (self.copy.stamp(path), made_up);
        Ok(known)
    }

    /// Includes copies such as `config.bak`.
    fn holds_settings(&self, place: &Place) -> bool {
        let name = place.name.rsplit('/').next().unwrap_or_default();
        self.setting.included.iter().any(|file| **file == *to_path(&place.path))
            || (name.starts_with("config") && !is_hook(place) && !self.host_settings(&place.path).is_empty())
    }

    fn copy_file(&mut self, place: &Place, is_own: bool, stat: &Stat) -> io::Result<Known> {
        let path = place.path.as_str();
        let from: &Dir = self.own.as_ref().filter(|_| is_own).unwrap_or(&self.host);
        let mut known = Known { source: Some(Stamp::of(stat)), ..Known::default() };
        if !kind_of(stat).is_file() {
            self.clear(path)?;
            if kind_of(stat).is_symlink() {
                self.copy.make_link(path.as_ref(), &from.link_target(path.as_ref())?)?;
            }
            known.copy = self.copy.stamp(path);
            return Ok(known);
        }
        let mut file = match from.file(path, OFlags::RDONLY, 0) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(known),
            file => file?,
        };
        known.source = Some(Stamp::of(&rustix::fs::fstat(&file)?));
        // Git compares the index's time with those of its entries.
        let modified = file.metadata()?.modified()?;
        let content = match place.class {
            Class::Own | Class::Fixed => None,
            Class::Log => Some(without_logins(&read_whole(&file, LARGEST)?)),
            Class::Index => Some(self.box_index(place, read_whole(&file, LARGEST)?)?),
            Class::TableList => Some(self.pull_tables(place)?),
            _ => Some(read_whole(&file, LARGEST)?),
        };
        let mut copy = self.create(path, stat.st_mode & 0o777 | 0o600)?;
        match &content {
            Some(content) => copy.write_all(content),
            None => io::copy(&mut file, &mut copy).map(drop),
        }
        .and_then(|()| copy.set_modified(modified))
        .inspect_err(|_| _ = self.copy.remove(path))?;
        known.copy = self.copy.stamp(path);
        let is_in_snapshot =
            !self.is_live() && matches!(place.class, Class::Ref | Class::PackedRefs | Class::Log);
        known.content = content.filter(|_| !is_in_snapshot);
        Ok(known)
    }

    /// Copies the tables of the host's stack, and returns their list.
    fn pull_tables(&mut self, place: &Place) -> io::Result<Vec<u8>> {
        let hash = self.repository(place)?.format.hash;
        loop {
            let list = self.host.read(&place.path, LARGEST)?.unwrap_or_default();
            let copied = Stack::parse(&list, hash, |table, limit| {
                let path = Path::new(&place.git_dir).join(table);
                let content = self.host.read(&path, limit)?;
                if let Some(content) = content.as_ref().filter(|_| !self.copy.has(&path)) {
                    self.copy.replace(&path, content, 0o644)?;
                }
                Ok(content)
            });
            match copied {
                Ok(stack) => {
                    self.base.refs.insert(place.git_dir.clone(), Snapshot::of_table(stack.merged));
                    return Ok(list);
                }
                // Git compacted the stack meanwhile.
                Err(_) if self.host.read(&place.path, LARGEST)?.unwrap_or_default() != list => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// For files that never change under one name.
    fn pull_immutable(&mut self, place: &Place) -> io::Result<()> {
        let path = place.path.as_str();
        let Some(stat) = self.host.status(path).filter(|_| !self.copy.has(path)) else { return Ok(()) };
        if kind_of(&stat).is_dir() {
            return self.copy.make_dirs(path);
        }
        if let Some(below) = place.name.strip_prefix("lfs/objects/") {
            let up = "../".repeat(place.name.matches('/').count());
            self.copy.make_parents(path)?;
            return self.copy.make_link(path.as_ref(), format!("{up}{HOST_LARGE_FILES}/{below}").as_ref());
        }
        match self.host.read(path, LARGEST)? {
            Some(content) => self.copy.replace(path, &content, 0o644),
            None => Ok(()),
        }
    }

    fn clear(&self, path: &str) -> io::Result<()> {
        self.copy.remove_tree(path).and_then(|()| self.copy.make_dirs(parent(path)))
    }

    fn create(&self, path: &str, mode: u32) -> io::Result<File> {
        // While the old file is open, the new one can't get its inode number, by which the server knows it.
        let _old = self.copy.file(path, OFlags::RDONLY, 0);
        self.clear(path).and_then(|()| self.copy.create(path, mode))
    }
}

fn alternates() -> String {
    format!("../{HOST_OBJECTS}\n")
}

fn is_hook(place: &Place) -> bool {
    place.name.starts_with("hooks/")
}

fn changed_at(stat: &Stat) -> (i64, u64) {
    (stat.st_ctime, stat.st_ctime_nsec)
}
