//! Works out what one more granted path adds to the plan of a box that is running.
//!
//! Such a box can gain mounts. It can't lose one, and its Landlock rules are final.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::{Access, Action, Basis, Guard, GuardKind, Mount, MountKind, Plan, trace};
use crate::policy::grant::ORIGIN;
use crate::policy::{Policy, Verdict};
use crate::text::printable_path;
use crate::tier::Tier;

/// For a directory that is granted entry by entry.
const MAX_PARTS: usize = 256;
/// The bounds of the search for repositories in a directory that becomes writable.
const SEARCH_DEPTH: usize = 4;
const SEARCH_ENTRIES: usize = 100_000;

/// What the box lacks, so far.
pub struct Addition {
    /// The granted path, without links.
    pub root: PathBuf,
    /// Host paths and links.
    pub mounts: Vec<Mount>,
    /// What the user should hear.
    pub notes: Vec<String>,
}

impl Plan {
    /// `policy` has the grant already. The result differs from this plan only at the granted path.
    pub fn widened(&self, policy: &Policy, named: &Path, access: Access) -> Result<(Self, Addition)> {
        let fresh = Self::from_policy(policy)?;
        let trace::Trace { real: root, links, file_type } = trace::on_host(named);
        // The box is running, so it may have planted a link since the policy was compiled.
        ensure!(
            self.is_writable_area(&root) || !links.iter().any(|(link, _)| self.is_writable_area(link)),
            "it passes through a link that the box can change. If you mean {}, name that path",
            printable_path(&root)
        );
        let (action, key) = match access {
            Access::Write => (Action::Write, "filesystem.write"),
            _ => (Action::Read, "filesystem.read"),
        };
        let mount = |target, kind| Mount { target, kind, basis: Basis::key(key), origin: ORIGIN };
        let refuse_guarded = |plan: &Self| match plan.restriction(Tier::Tools, action, &root) {
            Some(Verdict { rule, origin, .. }) => bail!("{rule} ({origin}), and no grant overrides that"),
            None => Ok(()),
        };
        refuse_guarded(&fresh).and_then(|()| refuse_guarded(self))?;

        let (mut plan, mut addition) =
            (self.clone(), Addition { root: root.clone(), mounts: vec![], notes: vec![] });
        let is_missing = |link: &Path| !self.shows_host(link) && self.mounts_in(link).next().is_none();
        let links = links.into_iter().filter(|(link, _)| is_missing(link) && !link.starts_with(&root));
        addition.mounts.extend(links.map(|(link, content)| mount(link, MountKind::Symlink(content))));

        if !self.gives(&root, access) {
            ensure!(
                file_type.is_some_and(|kind| kind.is_dir() || kind.is_file()),
                restart("only a directory or a regular file can be added to a running box")
            );
            let parts = if access == Access::Write {
                self.check_writable(&root)?;
                plan.writable.push(root.clone());
                vec![(root.clone(), MountKind::Host(access))]
            } else {
                self.readable_parts(&root, &mut addition.notes)?
            };
            addition.mounts.extend(parts.into_iter().map(|(target, kind)| mount(target, kind)));
            plan.guards.extend(fresh.guards.iter().filter(|guard| guard.path.starts_with(&root)).map(late));
            let protected = fresh.workspace.protected.iter().filter(|path| path.value.starts_with(&root));
            plan.workspace.protected.extend(protected.cloned());
            if access == Access::Write {
                plan.protect_repositories(&fresh, &root, &mut addition.notes);
                refuse_guarded(&plan)?;
            }
            super::guards::sort(&mut plan);
        }
        addition.mounts.iter().for_each(|mount| plan.add_mount(mount.clone()));
        ensure!(
            plan.mounts_closed_to_promoted(policy) == self.closed_to_promoted,
            restart("promoted code could write it too, which promoted.write doesn't allow")
        );
        Ok((plan, addition))
    }

    fn gives(&self, path: &Path, access: Access) -> bool {
        let outer = self.mount_over(path).filter(|mount| mount.kind.shows_host());
        outer.is_some_and(|outer| access == Access::Read || outer.kind.access() == access)
    }

    /// The mounts at and below a path.
    fn mounts_in(&self, path: &Path) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(move |mount| mount.target.starts_with(path))
    }

    fn check_writable(&self, root: &Path) -> Result<()> {
        let explain = |mount: &Mount| mount.basis.explain(&mount.target);
        let is_executable = |mount: &&Mount| mount.kind.access() == Access::Execute;
        if let Some(programs) =
            self.mount_over(root).into_iter().chain(self.mounts_in(root)).find(is_executable)
        {
            bail!(restart(&format!(
                "{}, and no path can be both writable and executable",
                explain(programs)
            )));
        }
        // Landlock's rights pass down the tree, also to mounts that come later.
        let mut above = self.mounts.iter().filter(|mount| root.starts_with(&mount.target));
        ensure!(
            above.any(|mount| mount.kind.access() == Access::Write),
            restart(
                "the kernel can't widen a running box's Landlock rules, which allow writing only below your home, \
                     /tmp, /var/tmp and what was writable at start"
            )
        );
        if let Some(inner) = self.mounts_in(root).find(|mount| mount.kind != MountKind::Host(Access::Read)) {
            bail!(restart(&format!("it would cover what the box is using ({})", explain(inner))));
        }
        // A process keeps the directory that it is in, where such a guard could not be renewed.
        let hides = |guard: &&Guard| guard.kind >= GuardKind::Hide && guard.path.starts_with(root);
        if let Some(guard) = self.guards.iter().find(hides) {
            bail!(restart(&format!(
                "it is mounted read-only around a denial ({})",
                guard.basis.explain(&guard.path)
            )));
        }
        self.check_nothing_kept_empty(root)
    }

    fn check_nothing_kept_empty(&self, root: &Path) -> Result<()> {
        let overlaps = |path: &&PathBuf| path.starts_with(root) || root.starts_with(path);
        match self.empty_paths.iter().chain(&self.harness_only).find(overlaps) {
            Some(path) => bail!(restart(&format!("{} is kept from the box's tools", printable_path(path)))),
            None => Ok(()),
        }
    }

    /// The path itself, or else its entries around the mounts that it holds.
    fn readable_parts(&self, root: &Path, notes: &mut Vec<String>) -> Result<Vec<(PathBuf, MountKind)>> {
        if let Some(own) = self.mounts_in(root).find(|mount| mount.kind.is_private()) {
            bail!(restart(&format!(
                "it would cover what the box is using ({})",
                own.basis.explain(&own.target)
            )));
        }
        let (mut parts, mut pending) = (Vec::new(), vec![root.to_owned()]);
        while let Some(path) = pending.pop() {
            let is_denied = || self.unmounted_denials.iter().any(|guard| guard.path == path);
            match self.mounts_in(&path).next() {
                _ if is_denied() => {}
                Some(mount) if mount.target == path => {}
                Some(_) => pending.extend(path.read_dir()?.flatten().map(|entry| entry.path())),
                None if path.is_symlink() => {
                    parts.push((path.clone(), MountKind::Symlink(path.read_link()?)))
                }
                None if path.is_dir() || path.is_file() => {
                    self.check_nothing_kept_empty(&path)?;
                    parts.push((path.clone(), MountKind::Host(Access::Read)));
                }
                None => {}
            }
            ensure!(
                parts.len() <= MAX_PARTS,
                restart("it holds a mount of the box, among too many other entries")
            );
        }
        if self.mounts_in(root).next().is_some() {
            let root = printable_path(root);
            notes
                .push(format!("{root} holds what the box is using, so only its present entries are granted"));
        }
        Ok(parts)
    }

    /// Nothing checks what is written to a git directory that arrives this late, so all of it is read-only.
    fn protect_repositories(&mut self, fresh: &Self, root: &Path, notes: &mut Vec<String>) {
        let known = fresh.workspace.repositories.iter().flat_map(|found| [&found.git_dir, &found.common_dir]);
        let mut git_dirs: Vec<_> = known.filter(|dir| dir.starts_with(root)).cloned().collect();
        let is_inside_git =
            |entry: &walkdir::DirEntry| entry.path().parent().is_some_and(|dir| dir.ends_with(".git"));
        let walk = walkdir::WalkDir::new(root).max_depth(SEARCH_DEPTH).into_iter();
        let entries = walk.filter_entry(|entry| !is_inside_git(entry)).flatten().take(SEARCH_ENTRIES);
        git_dirs
            .extend(entries.filter(|entry| entry.file_name() == ".git").map(walkdir::DirEntry::into_path));
        if !git_dirs.is_empty() {
            notes.push(format!(
                "git's own files in {} stay read-only, so commit there yourself",
                printable_path(root)
            ));
        }
        let basis = Basis::role("a git directory that was granted during the run");
        let guard = |path: PathBuf| {
            let kind = if path.is_symlink() { GuardKind::Pin } else { GuardKind::Protect };
            Guard { path, kind, basis: basis.clone(), origin: ORIGIN }
        };
        self.guards.extend(git_dirs.into_iter().map(guard));
    }
}

/// Only a box that is being built can get the overlay that holds a directory's writes.
fn late(guard: &Guard) -> Guard {
    let kind = if guard.kind == GuardKind::Hold { GuardKind::Protect } else { guard.kind };
    Guard { kind, ..guard.clone() }
}

fn restart(reason: &str) -> String {
    format!("{reason}. Name another path, or start a new run with this flag")
}
