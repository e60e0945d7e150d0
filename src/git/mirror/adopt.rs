//! Gives the host the git directories of the submodules and worktrees that the box adds.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::place::{Place, is_within, join};
use super::state::{Known, Mirror};
use crate::fuse::Dir;
use crate::git::config;
use crate::git::errors::refused;
use crate::git::lock::Lock;
use crate::git::refs::{LIST, Target, is_valid_name};
use crate::git::repository::Format;
use crate::git::table::Class;
use crate::paths::{resolve, tidy};
use crate::policy::protect::git_config;
use crate::policy::protect::layout::{LARGEST_CONFIG, named_path};

/// `HEAD` until the box's own has passed.
const UNBORN: &str = "refs/heads/agentbox-new";

impl Mirror {
    /// Whether the host's git may be sent to work in this directory.
    pub(super) fn is_fit_work_tree(&self, tree: &Path) -> bool {
        let setting = &self.setting;
        let is_data = setting.data.iter().any(|dir| tree.starts_with(&**dir));
        let meets = |path: &Path| {
            (tree.starts_with(path) && !is_data) || (path.starts_with(tree) && !path.ends_with(".git"))
        };
        self.is_in_areas(tree)
            && resolve(tree) == tree
            && !tree.starts_with(&*setting.dir)
            && !setting.workspace.starts_with(tree)
            && !tree.iter().any(|name| name.eq_ignore_ascii_case(".git"))
            && !setting.protected.iter().any(|path| meets(path))
    }

    /// The `.git` file that a worktree's `gitdir` in the copy names, if it is fit and leads back.
    fn dot_git_of(&self, git_dir: &str) -> Option<PathBuf> {
        let (text, own) = (self.read_copy(&join(git_dir, "gitdir"), 4096).ok()??, self.on_host(git_dir));
        let dot_git = tidy(&own.join(named_path(&text)));
        let tree =
            dot_git.parent().filter(|tree| dot_git.ends_with(".git") && self.is_fit_work_tree(tree))?;
        let back = Dir::open(tree).ok()?.read(".git", 4096).ok()??;
        if tidy(&tree.join(named_path(back.strip_prefix(b"gitdir: ")?))) == own {
            Some(dot_git)
        } else {
            None
        }
    }

    /// Whether the box may have made a git directory here.
    pub(super) fn may_be_new_git_dir(&self, place: &Place) -> bool {
        let is_worktree =
            place.name.strip_prefix("worktrees/").is_some_and(|it| !it.contains('/') && is_valid_name(it));
        place.class == Class::Own
            && ((is_worktree && !place.is_linked_worktree()) || place.name.starts_with("modules/"))
            && self.copy.has(join(&place.path, "HEAD"))
            && !self.host.has(&place.path)
    }

    /// Does nothing unless the copy has a whole git directory there, and the host has none.
    pub(super) fn adopt(&mut self, dir: &str) -> io::Result<()> {
        let outer = self.locate(dir);
        if !self.may_be_new_git_dir(&outer) || self.is_read_only(dir) {
            return Ok(());
        }
        if self.is_live() {
            self.pull_all(dir)?;
        }
        let is_worktree = outer.name.starts_with("worktrees/");
        let (format, files) = if is_worktree {
            let Some(dot_git) = self.dot_git_of(dir) else { return Ok(()) };
            (
                self.repository(&outer)?.format,
                vec![("commondir", b"../..\n".to_vec()), ("gitdir", line(&dot_git))],
            )
        } else {
            if !self.copy.has_dir(join(dir, "objects"))
                || !self.copy.has(join(dir, "config"))
                || !self.is_boxs(&outer)
            {
                return Ok(());
            }
            let mut settings = self.copy_settings(&join(dir, "config"))?;
            settings.retain(config::is_structural);
            (Format::of(&settings), vec![("config", git_config::encode(&settings))])
        };
        let draft = format!("agentbox-{}.lock", std::process::id());
        self.host.remove_tree(&draft)?;
        let made = self.make_git_dir(&draft, format, is_worktree, &files).and_then(|()| {
            self.host.make_parents(dir)?;
            self.host.rename_new(&draft, dir)
        });
        made.inspect_err(|_| _ = self.host.remove_tree(&draft))?;

        self.base.files.retain(|path, _| !is_within(path, dir));
        for (name, content) in files {
            let path = join(dir, name);
            let known = Known { source: self.host.stamp(&path), content: Some(content), ..Known::default() };
            self.base.files.insert(path, known);
        }
        self.base.refs.insert(dir.into(), format.refs(&self.host.sub(dir)?).snapshot(&["HEAD"])?);
        self.base.frozen.insert(dir.into(), Vec::new());
        if !is_worktree {
            self.provide_objects(dir)?;
        }
        self.carry_git_dir(dir, true)?;
        self.own.as_ref().map_or(Ok(()), |own| own.remove_tree(dir))
    }

    fn make_git_dir(
        &self,
        path: &str,
        format: Format,
        is_worktree: bool,
        files: &[(&str, Vec<u8>)],
    ) -> io::Result<()> {
        self.host.make_dir(path)?;
        let dir = self.host.sub(path)?;
        let write = |name: &str, content: &[u8]| Lock::take(&dir, name)?.commit(content);
        files.iter().try_for_each(|(name, content)| write(name, content))?;
        if !is_worktree {
            ["objects/pack", "objects/info", "refs"].into_iter().try_for_each(|name| dir.make_dirs(name))?;
        }
        if format.is_reftable {
            write("HEAD", b"ref: refs/heads/.invalid\n")?;
            write("refs/heads", b"this repository uses the reftable format\n")?;
            write(LIST, b"")?;
        }
        format.refs(&dir).set("HEAD", None, Some(&Target::Symbolic(UNBORN.into())))
    }

    /// After `git worktree move`.
    pub(super) fn push_worktree_path(&mut self, place: &Place) -> io::Result<()> {
        let Some(text) = self.read_copy(&place.path, 4096)? else { return Ok(()) };
        if self.host.read(&place.path, LARGEST_CONFIG)?.as_ref() != Some(&text) {
            self.ensure_boxs(place)?;
            let dot_git = self
                .dot_git_of(&place.git_dir)
                .ok_or_else(|| refused("it names no worktree of the box's"))?;
            Lock::take(&self.host, &place.path)?.commit(&line(&dot_git))?;
        }
        self.settle(&place.path, Some(text));
        Ok(())
    }

    /// Called once the box has removed a worktree's git directory. The host's goes only if the worktree
    /// is really gone.
    pub(super) fn remove_worktree(&mut self, place: &Place) -> io::Result<()> {
        let is_gone = self.work_tree(place).is_some_and(|tree| tree.join(".git").symlink_metadata().is_err());
        let is_there = |name: &str| self.host.has(place.sibling(name));
        // Its submodules' history lies in it.
        if !is_gone || is_there("modules") || !self.is_boxs(place) {
            return Ok(());
        }
        if let Some(Target::Object(id)) = self.host_ref(place, "HEAD")? {
            self.pin_unreachable(place, "HEAD", id, None)?;
        }
        self.host.remove_tree(&place.git_dir)?;
        let _ = self.host.remove_dir(place.shared("worktrees"));
        self.base.files.retain(|path, _| !is_within(path, &place.git_dir));
        self.base.refs.remove(&place.git_dir);
        self.indexes.remove(&place.sibling("index"));
        Ok(())
    }
}

fn line(path: &Path) -> Vec<u8> {
    [path.as_os_str().as_bytes(), b"\n"].concat()
}
