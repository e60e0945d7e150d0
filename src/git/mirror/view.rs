//! Serves the copy to a live box: a path is pulled when it is looked up, and pushed when it is closed or
//! renamed into place.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{FileType, OFlags, Stat, StatVfs};
use rustix::io::Errno;

use super::answers::FIRST_NAME;
use super::place::{Place, parent};
use super::pull::ALTERNATES;
use super::sparse::PATTERNS;
use super::state::Mirror;
use crate::fuse::names::{path_to_text, to_path};
use crate::fuse::{Listing, View, kind_of};
use crate::git::table::{Class, OPERATIONS};
use crate::policy::protect::served::{HOST_LARGE_FILES, HOST_OBJECTS};

fn writes(flags: OFlags) -> bool {
    flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC)
}

/// Whether nothing that the box does there reaches the host as it is.
fn is_private(place: &Place) -> bool {
    matches!(place.class, Class::Object | Class::LargeFile | Class::Local | Class::Own)
}

impl Mirror {
    fn place(&mut self, path: &Path) -> io::Result<Place> {
        if self.is_unused {
            self.is_unused = false;
            self.provide_objects("")?;
        }
        Ok(self.locate(&path_to_text(path)))
    }

    fn writable_place(&mut self, path: &Path) -> io::Result<Place> {
        let place = self.place(path)?;
        if place.class == Class::HostView || self.is_read_only(&place.path) {
            return Err(Errno::ROFS.into());
        }
        Ok(place)
    }

    /// The host's path for one in a view of its objects.
    fn behind_view(&self, place: &Place) -> io::Result<PathBuf> {
        let (view, below) = place.name.split_once('/').unwrap_or((&place.name, ""));
        let path = place.shared(if view == HOST_OBJECTS { "objects" } else { "lfs/objects" });
        let path: PathBuf = to_path(&path).iter().chain(&*to_path(below)).collect();
        if self.setting.hidden.iter().any(|it| path.starts_with(&**it)) {
            Err(Errno::ACCESS.into())
        } else {
            Ok(path)
        }
    }

    /// On failure, the box goes back to seeing the host's version.
    fn publish(&mut self, place: &Place) -> io::Result<()> {
        let pushed = match place.class {
            Class::Own if place.name.ends_with("/index") => self.adopt(parent(&place.path)),
            Class::Own if place.name.ends_with(PATTERNS) => return self.strip_patterns(place),
            _ => self.push(place),
        };
        let Err(error) = pushed else { return Ok(()) };
        self.warn_refused(&place.path, &error);
        if place.class == Class::Own {
            return Ok(());
        }
        self.mark_stale(&place.path);
        Err(error)
    }

    /// In a new worktree, the box can write every file.
    fn strip_patterns(&mut self, place: &Place) -> io::Result<()> {
        let text = self.read_copy(&place.path, 1 << 20)?.unwrap_or_default();
        let chosen = self.chosen_patterns(&text);
        if chosen == text { Ok(()) } else { self.copy.replace(&place.path, &chosen, 0o644) }
    }

    /// Whether removing this file is a change for the host. Git deletes a ref under its lock, and `rm` doesn't.
    fn is_deletion(&self, place: &Place) -> io::Result<bool> {
        match place.class {
            Class::Ref if place.name != "HEAD" && self.copy.has(format!("{}.lock", place.path)) => Ok(true),
            Class::State(_) | Class::Shallow if self.is_being_removed => Err(Errno::PERM.into()),
            Class::State(_) | Class::Shallow => Ok(true),
            Class::Ref | Class::PackedRefs | Class::TableList | Class::Config
                if place.git_dir.is_empty() && place.name != "config.worktree" =>
            {
                Err(Errno::PERM.into())
            }
            Class::Fixed if place.path == "HEAD" => Err(Errno::PERM.into()),
            _ => Ok(false),
        }
    }
}

impl View for Mirror {
    fn status(&mut self, path: &Path) -> io::Result<Stat> {
        if self.is_unused && ["", "objects", HOST_OBJECTS].iter().any(|name| path == Path::new(name)) {
            return self.copy.status("").ok_or_else(|| Errno::NOENT.into());
        }
        let place = self.place(path)?;
        if place.name == FIRST_NAME {
            self.outwait_answers(None);
        }
        if place.class == Class::HostView && place.path != HOST_OBJECTS {
            return self.host.status(self.behind_view(&place)?).ok_or_else(|| Errno::NOENT.into());
        }
        self.pull_place(&place)?;
        self.copy.status(path).ok_or_else(|| Errno::NOENT.into())
    }

    fn is_lasting(&self, dir: &Path) -> bool {
        self.setting.mount_points.iter().any(|point| point.starts_with(dir))
    }

    fn lifetime(&mut self, path: &Path, found: Option<&Stat>) -> Duration {
        self.place(path).map_or(Duration::ZERO, |place| self.note_answer(place, found))
    }

    fn list(&mut self, dir: &Path) -> io::Result<Listing> {
        let place = self.place(dir)?;
        match place.class {
            Class::HostView => return self.host.list(self.behind_view(&place)?),
            Class::Object | Class::Local => {}
            _ => self.children(&place.path)?.iter().try_for_each(|child| self.pull(child))?,
        }
        let mut listing = self.copy.list(dir)?;
        // So `rm -r` tries it first, and shows itself before it gets to an unfinished merge.
        if let Some(head) = listing.iter().position(|(name, _)| name == "HEAD") {
            listing[..=head].rotate_right(1);
        }
        if place.name.is_empty() && self.host.has_dir(place.sibling("lfs/objects")) {
            listing.push((HOST_LARGE_FILES.into(), FileType::Directory));
        }
        Ok(listing)
    }

    fn link_target(&mut self, path: &Path) -> io::Result<PathBuf> {
        self.copy.link_target(path)
    }

    fn space(&mut self) -> io::Result<StatVfs> {
        Ok(rustix::fs::fstatvfs(&self.copy)?)
    }

    fn open(&mut self, path: &Path, flags: OFlags, mode: u32) -> io::Result<Arc<File>> {
        if !writes(flags) {
            let place = self.place(path)?;
            // Each git reads it as it starts.
            self.is_being_removed &= place.name != "HEAD";
            // After `rm -rf .git`, the box's git works again too.
            if place.path == "HEAD" && !self.copy.has(ALTERNATES) {
                self.provide_objects("")?;
                self.base
                    .files
                    .values_mut()
                    .filter(|known| known.source.is_some())
                    .for_each(|it| it.is_stale = true);
            }
            return Ok(Arc::new(match place.class {
                Class::HostView => self.host.file(self.behind_view(&place)?, flags, 0)?,
                _ => self.copy.file(path, flags, 0)?,
            }));
        }
        let place = self.writable_place(path)?;
        // What the box reads under this lock is the base of its change.
        let target = self.locate(place.path.strip_suffix(".lock").unwrap_or(&place.path));
        if target.path != place.path {
            self.pull_place(&target)?;
        }
        if target.class == Class::Ref {
            self.pull(&target.shared("packed-refs"))?;
        }
        if target.path != place.path {
            self.outwait_answers(Some(&target));
        }
        if !self.copy.has(path) {
            self.answers.remove(&place.path);
            self.copy.make_parents(path)?;
        }
        let file = Arc::new(self.copy.file(path, flags, mode & 0o777 | 0o600)?);
        self.writers.insert(place.path, Arc::downgrade(&file));
        Ok(file)
    }

    fn open_to_change(&mut self, path: &Path) -> io::Result<Option<Arc<File>>> {
        let place = self.place(path)?;
        let is_file = self.copy.status(path).is_some_and(|stat| kind_of(&stat).is_file());
        if !is_file || !is_private(&place) {
            return Ok(None);
        }
        Ok(Some(Arc::new(self.copy.file(path, OFlags::RDONLY, 0)?)))
    }

    fn flush(&mut self, path: &Path) -> io::Result<()> {
        let place = self.place(path)?;
        let is_empty = self.copy.status(path).is_some_and(|stat| stat.st_size == 0);
        match place.class {
            Class::State(_) => self.publish(&place),
            // A shell closes a file once before it writes to it.
            _ if is_empty => {
                if !is_private(&place) && place.class != Class::Fixed && place.class != Class::Table {
                    self.mark_stale(&place.path);
                }
                Ok(())
            }
            // Git never writes these in place, and half of one would read as deletions.
            Class::PackedRefs | Class::TableList => {
                self.mark_stale(&place.path);
                Err(Errno::PERM.into())
            }
            _ => self.publish(&place),
        }
    }

    fn release(&mut self) {
        self.writers.retain(|_, file| file.strong_count() > 0);
    }

    fn make_dir(&mut self, path: &Path) -> io::Result<()> {
        self.writable_place(path)?;
        self.copy.make_parents(path).and_then(|()| self.copy.make_dir(path))
    }

    fn make_link(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        if !is_private(&self.writable_place(path)?) {
            return Err(Errno::PERM.into());
        }
        self.copy.make_link(path, target)
    }

    fn hard_link(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        if !is_private(&self.writable_place(from)?) || !is_private(&self.writable_place(to)?) {
            return Err(Errno::PERM.into());
        }
        self.copy.hard_link(from, to)
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        let place = self.writable_place(path)?;
        // Git holds this lock while it deletes a ref, but not while it prunes one that it has packed.
        if self.packed.remove(&place.path) && !self.copy.has(place.shared("packed-refs.lock")) {
            return Ok(());
        }
        self.is_being_removed |= place.path == "HEAD";
        let is_deletion = self.is_deletion(&place)?;
        self.copy.remove(path)?;
        self.answers.remove(&place.path);
        if is_deletion { self.publish(&place) } else { Ok(()) }
    }

    fn remove_dir(&mut self, path: &Path) -> io::Result<()> {
        let place = self.writable_place(path)?;
        if place.path == "refs" {
            return Err(Errno::PERM.into());
        }
        self.list(path)?;
        self.copy.remove_dir(path)?;
        let depth = place.name.trim_start_matches("logs/").matches('/').count();
        if place.name.is_empty() && place.is_linked_worktree() {
            self.remove_worktree(&place)?;
        } else if OPERATIONS.contains(&place.name.as_str()) {
            self.end_operation(&place)?;
        } else if matches!(place.class, Class::Ref | Class::Log) && depth >= 2 {
            // It would stand in the way of a ref of that name.
            let _ = self.host.remove_dir(path);
            self.base.files.remove(&place.path);
        }
        Ok(())
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let (source, target) = (self.writable_place(from)?, self.writable_place(to)?);
        let is_file = self.copy.status(from).is_some_and(|stat| kind_of(&stat).is_file());
        let is_pulled = self.base.files.get(&source.path).is_some_and(|known| known.is_dir);
        if !is_file && (is_pulled || !is_private(&source) || !is_private(&target)) {
            // `mv` copies instead.
            return Err(Errno::XDEV.into());
        }
        let is_deletion = self.is_deletion(&source)?;
        self.copy.make_parents(to)?;
        // ext4 starts to write out a file that is renamed over another, which a copy doesn't need.
        if is_file && self.copy.stamp(to) != self.copy.stamp(from) {
            self.copy.free_later(to, || self.copy.remove_if_present(to))?;
        }
        self.copy.rename(from, to)?;
        self.writers.remove(&target.path);
        if is_deletion {
            self.publish(&source)?;
        }
        self.publish(&target)?;
        // The name now lasts as long as the old one would have.
        if !self.answers.contains_key(&source.path) {
            self.answers.remove(&target.path);
        }
        Ok(())
    }
}
