//! Settles the protected paths that had no mount on them for a while.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::record::Present;
use super::state::{Disposition, Sweep};
use crate::workspace::files::Time;
use crate::workspace::files::walk::walk;

const APPEARED: &str = "is protected, and appeared during the run";

impl Sweep<'_> {
    pub(super) fn settle_absent(&mut self, state: &Path) {
        let record = self.record;
        let user_trusted =
            self.opener.status(&state.join("trust")).is_some_and(|it| it.changed_since(record.since));
        let top_changed =
            self.opener.status(&record.workspace).is_none_or(|it| it.changed_since(record.since));
        let mut untrusted: Vec<_> = record.untrusted.iter().collect();
        // Most runs add nothing to the top of the workspace, and the other parents are mostly absent.
        let mut may_hold_any = HashMap::from([(&*record.workspace, top_changed)]);
        for path in &record.absent {
            let parent = path.parent().unwrap_or(path);
            if !*may_hold_any.entry(parent).or_insert_with(|| self.standing_at(parent).is_some()) {
                continue;
            }
            // Ordinary git commands make these, so their content decides.
            if path.ends_with(".git") || path.ends_with("config.worktree") {
                continue;
            }
            // Most likely `agentbox init` wrote it. If not, it has no effect until it is trusted.
            if user_trusted && path.ends_with("agentbox.toml") {
                untrusted.push(path);
            } else if let Some(planted) = self.standing_at(path).filter(|it| !self.was_out_of_reach(it)) {
                self.unaccounted(&planted).iter().for_each(|path| self.quarantine(path, APPEARED));
            }
        }
        for path in untrusted {
            if let Some(planted) = self.standing_at(path).filter(|it| !self.was_out_of_reach(it)) {
                let warning = "appeared during the run, and takes effect only once trusted";
                self.report(&planted, Disposition::Left, warning);
            }
        }
    }

    /// A mount ends when the host replaces its file, and the box may write before it is back.
    pub(super) fn settle_replaced(&mut self) {
        for present in &self.record.present {
            let Some(path) = self.standing_at(&present.path) else { continue };
            let Some(now) = self.opener.status(&path) else { continue };
            // Without a time of birth, a reused inode number looks like the same file.
            if !now.changed_since(self.record.since) || (present.is_intact(&now) && now.born.is_some()) {
                continue;
            }
            if !present.status.is_same_file(&now) {
                self.settle_other_file(present, &path);
            } else if !present.is_intact(&now) {
                let warning =
                    "changed during the run, and has a hard link that the box may have written through";
                self.report(&path, Disposition::Left, warning);
            }
        }
    }

    fn settle_other_file(&mut self, present: &Present, path: &Path) {
        if self.was_out_of_reach(path) {
            return;
        }
        let unaccounted = self.unaccounted(path);
        if present.was_deleted {
            unaccounted.iter().for_each(|path| self.quarantine(path, APPEARED));
        } else if !unaccounted.is_empty() {
            let warning = "was replaced from outside during the run, which opens it to the box for a moment: \
                           check that it holds what you wrote";
            self.report(path, Disposition::Left, warning);
        }
    }

    /// Whether a path lies in a directory that was held all along, so that only the host can have made it.
    fn was_out_of_reach(&self, path: &Path) -> bool {
        let record = self.record;
        let is_around = |dir: &Path| path.starts_with(dir) && path != dir;
        let is_intact = |dir: &Path| self.opener.status(dir).is_some_and(|now| record.kept_safe(dir, &now));
        record.held.iter().any(|dir| is_around(dir) && is_intact(dir))
            && !record.hold_except.iter().any(|dir| path.starts_with(&**dir))
    }

    /// The outermost paths at or below `top` that hold files, and none that the host's git checked out.
    fn unaccounted(&self, top: &Path) -> Vec<PathBuf> {
        let is_dir = |path: &Path| self.opener.status(path).is_some_and(|status| status.is_dir());
        let (mut kept, mut files) = (Vec::new(), vec![top.to_owned()]);
        if is_dir(top) {
            let data = self.record.hold_except.iter().filter(|dir| dir.starts_with(top) && is_dir(dir));
            kept.extend(data.map(|dir| dir.0.clone()));
            let found = walk(self.opener, top, Time::MIN, &kept);
            files = found.files.into_iter().map(|(path, _)| path).chain(found.dot_gits).collect();
            files.extend(found.unexamined);
        }
        kept.extend(files.extract_if(.., |path| self.is_checked_out(path)));
        let shared: HashSet<_> = kept.iter().flat_map(|path| path.ancestors()).collect();
        let outermost = |file: &PathBuf| {
            let own = file.ancestors().take_while(|path| path.starts_with(top) && !shared.contains(path));
            own.last().map(Path::to_owned)
        };
        let mut paths: Vec<_> = files.iter().filter_map(outermost).collect();
        paths.sort();
        paths.dedup();
        paths
    }
}
