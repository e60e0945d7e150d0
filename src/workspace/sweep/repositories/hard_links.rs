//! Gives a new repository's files no name but their own. Later runs serve that directory and sweep
//! nothing in it, so a hard link elsewhere in the workspace would let their boxes write it.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::state::RepositoryCheck;
use crate::workspace::files::transfer::copy_entry;
use crate::workspace::files::walk::walk;
use crate::workspace::files::{FileKind, FileStatus, Time};
use crate::workspace::sweep::Disposition;
use crate::workspace::sweep::quarantine::unguessable;

/// Links cost the box nothing, and each becomes a whole copy.
const MAX_COPIED: u64 = 4 << 30;

impl RepositoryCheck<'_, '_> {
    pub(super) fn part_hard_links(&mut self, git_dir: &Path) {
        let is_object = |path: &Path| path.starts_with(git_dir.join("objects"));
        let mut files = walk(self.sweep.opener, git_dir, Time::MIN, &[]).files;
        files.retain(|(_, status)| status.kind == FileKind::File && status.links > 1);
        files.sort_by_cached_key(|(path, status)| (is_object(path), status.size));
        let mut room = MAX_COPIED;
        for (path, status) in files {
            match self.replace_by_copy(&path, &status, &mut room) {
                Ok(()) => {}
                // Without it the history would not be whole.
                Err(error) if is_object(&path) => {
                    let warning =
                        format!("has a hard link that a later box can write ({error}): `git gc` ends that");
                    self.sweep.report(&path, Disposition::Left, &warning);
                }
                Err(_) => self.sweep.quarantine(&path, "has a hard link that a later box could write"),
            }
        }
    }

    fn replace_by_copy(&self, path: &Path, status: &FileStatus, room: &mut u64) -> io::Result<()> {
        *room = room.checked_sub(status.size).ok_or(ErrorKind::FileTooLarge)?;
        let file = self.sweep.opener.writable_place(path)?;
        let draft = file.sibling(unguessable("agentbox-draft")?)?;
        let copied =
            copy_entry(&file, &draft, FileKind::File, status.mode).and_then(|_| draft.rename_to(&file));
        copied.inspect_err(|_| _ = draft.unlink())
    }
}
