//! Keeps the box's own files for the project's later runs.

use std::io;

use super::state::Mirror;
use crate::fuse::Dir;
use crate::fuse::names::to_path;
use crate::git::memory::FILES;
use crate::git::table::Class;
use crate::state::create_private_dir;

/// What git and its extensions write by themselves, which is not worth a mention.
const ROUTINE: [&str; 7] =
    ["rr-cache", "MERGE_RR", "description", "branches", "modules", "worktrees", "opencode"];

impl Mirror {
    /// Moves them out of the copy. Nothing in the box may be alive. After a killed live run there is no
    /// base, so only what the host lacks is known to be the box's.
    pub fn save_own(&mut self, has_base: bool) -> io::Result<()> {
        if let Some(own) = &self.own {
            let pulled = self.base.files.iter().filter(|(_, known)| known.source.is_some());
            for (path, _) in pulled.filter(|(path, _)| own.has(path) && !self.copy.has(path)) {
                own.remove_tree(path)?;
            }
        }
        for (path, kind) in self.walk_copy("")? {
            let place = self.locate(&path);
            let is_changed = match kind.is_dir() {
                true => !self.host.has(&path) && !self.base.files.contains_key(&path),
                false => (kind.is_file() || kind.is_symlink()) && self.is_changed(&path),
            };
            let holds_mount = self.setting.mount_points.iter().any(|point| point.starts_with(to_path(&path)));
            if place.class != Class::Own || !is_changed || holds_mount || self.is_read_only(&path) {
                continue;
            }
            if !has_base && self.host.has(&path) {
                continue;
            }
            if self.own.is_none() {
                let files = self.setting.store.join(FILES);
                create_private_dir(&files).map_err(io::Error::other)?;
                self.own = Some(Dir::open(&files.canonicalize()?)?);
            }
            let Some(own) = &self.own else { continue };
            if kind.is_dir() {
                own.remove_if_present(&path).and_then(|()| own.make_dirs(&path))?;
                continue;
            }
            let top = place.name.split('/').next().unwrap_or_default();
            let is_routine = ROUTINE.contains(&top) || path.ends_with(".sample") || !place.git_dir.is_empty();
            if !own.has(&path) && !is_routine {
                self.told.own.insert(self.show(&path));
            }
            own.remove_tree(&path).and_then(|()| own.make_parents(&path))?;
            self.copy.move_to(&path, own)?;
        }
        Ok(())
    }
}
