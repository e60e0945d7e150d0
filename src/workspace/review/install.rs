//! Makes one change on the host, in one atomic step.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use rustix::fs::{Mode, RenameFlags};
use rustix::io::Errno;

use super::store::{PendingChange, Review, store};
use crate::workspace::files::transfer::copy_entry;
use crate::workspace::files::{Opener, Place};

impl Review {
    /// `AlreadyExists` means that the host's file changed meanwhile.
    pub(super) fn install(&self, opener: &Opener, change: &PendingChange, sync: bool) -> io::Result<()> {
        let target = opener.writable_place(&change.path)?;
        let Some(after) = change.after else {
            return if change.is_dir() { target.remove_dir() } else { target.unlink() };
        };
        let seen = target.status();
        if change.before.is_none() && seen.is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        if after.is_dir() {
            if change.before.is_none() {
                rustix::fs::mkdirat(&target.dir, &target.name, Mode::from_raw_mode(after.mode | 0o700))?;
            }
            return Ok(());
        }
        let source = opener.place(&self.content(change.layer, &change.path))?;
        let draft = target.sibling(self.draft_name())?;
        let installed = copy_entry(&source, &draft, after.kind, after.mode).and_then(|file| {
            if let Some(file) = file
                && sync
            {
                file.sync_all()?;
            }
            // A large file takes long enough to copy for the user to save over the target.
            if target.status() != seen {
                return Err(ErrorKind::AlreadyExists.into());
            }
            if seen.is_some() {
                draft.rename_to(&target)?
            } else {
                rename_to_free_name(&draft, &target)?
            }
            if sync { Ok(rustix::fs::fsync(&target.dir)?) } else { Ok(()) }
        });
        if installed.is_err() {
            let _ = draft.unlink();
        }
        installed
    }

    fn draft_name(&self) -> String {
        format!(".agentbox-{}", self.run_id)
    }

    /// Exists while drafts may lie in the workspace.
    pub(super) fn applying_mark(&self) -> PathBuf {
        self.run_dir.join("applying")
    }

    /// Removes the half-written file that an interrupted `apply` may have left.
    pub(super) fn remove_drafts(&self) {
        // The first release kept its mark in the store.
        if !self.applying_mark().exists() && !store(&self.run_dir).join("applying").exists() {
            return;
        }
        let opener = self.opener();
        let dirs: BTreeSet<_> = self.changes.iter().filter_map(|change| change.path.parent()).collect();
        let drafts = dirs.into_iter().map(|dir| dir.join(self.draft_name()));
        for draft in drafts.filter(|draft| opener.status(draft).is_some()) {
            let _ = opener.writable_place(&draft).and_then(|place| place.unlink());
        }
    }
}

fn rename_to_free_name(from: &Place, to: &Place) -> io::Result<()> {
    match rustix::fs::renameat_with(&from.dir, &from.name, &to.dir, &to.name, RenameFlags::NOREPLACE) {
        // NFS doesn't know the flag.
        Err(Errno::INVAL) => from.rename_to(to),
        renamed => Ok(renamed?),
    }
}
