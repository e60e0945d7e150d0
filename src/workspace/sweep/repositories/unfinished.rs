//! The state of an unfinished rebase, cherry-pick, `am` or bisection, which git acts on when the user
//! continues it. The table of the served directories decides here too.

use std::path::Path;

use super::state::RepositoryCheck;
use crate::git::syntax::Syntax;
use crate::git::table::{Class, Layout, classify};
use crate::policy::protect::layout::LARGEST_CONFIG;
use crate::workspace::git::read;

impl RepositoryCheck<'_, '_> {
    /// For a file in a git directory that may be the box's doing.
    pub(super) fn unfinished_operation(&mut self, git_dir: &Path, common_dir: &Path, path: &Path) {
        let name = path.strip_prefix(git_dir).ok().and_then(Path::to_str).unwrap_or_default();
        let layout = Layout { is_linked_worktree: git_dir != common_dir, is_reftable: false };
        let Class::State(syntax) = classify(name, layout) else { return };
        // Git takes no command, option or path from these.
        if matches!(syntax, Syntax::Text | Syntax::Word | Syntax::Ids | Syntax::Fetched)
            || name.ends_with("/done")
            || name.ends_with(".backup")
        {
            return;
        }
        let Ok(text) = self.sweep.opener.read(path, LARGEST_CONFIG) else {
            return self.sweep.quarantine(path, "is too large to be checked");
        };
        match syntax.check(&text, read::hash(self.sweep.opener, common_dir), |_| true) {
            Some(passed) if passed == text => {}
            // A list of steps is the only record of what is left to do, so its other lines stay.
            Some(passed) => {
                self.sweep.rewrite(path, &text, &passed, "had commands that git's `--continue` would run")
            }
            None => self
                .sweep
                .quarantine(path, "has options by which git's `--continue` could run or overwrite a file"),
        }
    }
}
