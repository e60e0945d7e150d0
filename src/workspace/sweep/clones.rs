//! Ends the sharing of object files between the served repositories and their local clones in the workspace.

use std::path::Path;

use super::state::{Disposition, Sweep};
use crate::fuse::Dir;
use crate::git::objects::clones::{replace_by_copies, shared_files};
use crate::workspace::files::FileStatus;

impl Sweep<'_> {
    /// `has_run` says whether the box has had the chance to write through the clone.
    pub fn part_from_clone(&mut self, clone: &Path, has_run: bool) {
        let (record, opener) = (self.record, self.opener);
        if record.is_served(clone) || record.is_overlaid(clone) {
            return;
        }
        let objects = |git_dir: &Path| Dir::open(&opener.locate(git_dir).join("objects")).ok();
        let Some(clones) = objects(clone) else { return };
        let originals = record.repositories.iter().filter(|it| it.git_dir == it.common_dir);
        for original in originals.map(|it| &it.git_dir).filter(|dir| record.is_served(dir)) {
            let Some(own) = objects(original) else { continue };
            let shared = shared_files(&own, &clones).unwrap_or_default();
            let is_changed = |status: FileStatus| status.changed_since(record.since);
            let was_touched = has_run
                && shared
                    .iter()
                    .any(|path| opener.status(&clone.join("objects").join(path)).is_some_and(is_changed));
            let shares = format!("object files with {} by hard link", record.show(original));
            if let Err(error) = replace_by_copies(&own, &shared) {
                let warning =
                    format!("shares {shares}, so a box can write them ({error}): `git gc` ends that");
                self.report(clone, Disposition::Left, &warning);
            } else if was_touched {
                let warning =
                    format!("shared {shares}, so the box could write them: check both with `git fsck`");
                self.report(clone, Disposition::Noted, &warning);
            }
        }
    }
}
