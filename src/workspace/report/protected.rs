//! Explains what a protection kept git from finishing.

use super::Baseline;
use crate::workspace::files::Access;
use crate::workspace::git::index::Index;
use crate::workspace::list;
use crate::workspace::sweep::record::Record;

pub const CONFIG_REFUSED: &str = "git could not change its config, which is protected (`git push -u`, \
    `git remote add` and `git config` do that). A push or checkout itself took effect. To finish, \
    repeat the command outside the box";

/// A checkout moves the index on, even if it can't replace a protected file.
pub fn left_behind(access: &Access, record: &Record, baseline: &Baseline) -> Option<String> {
    let path = record.repository()?.git_dir.join("index");
    access.status(&path).filter(|status| status.changed_since(record.since))?;
    let kept = record
        .present
        .iter()
        .filter(|it| access.status(&it.path).is_some_and(|now| !now.changed_since(record.since)));
    let kept = kept.filter_map(|present| present.path.strip_prefix(&*record.workspace).ok());
    let kept: Vec<_> = kept.filter(|path| !path.starts_with(".git")).collect();
    if kept.is_empty() {
        return None;
    }
    let (before, after) = (baseline.index()?, Index::read(access, &path, baseline.hash())?);
    let differs = |path| before.get(path) != after.get(path) || !before.below(path).eq(after.below(path));
    // Staging a file as it is changes the index too, and leaves nothing to finish.
    let is_current = |path: &std::path::Path| {
        let mut entries = after.get(path).into_iter().chain(after.below(path)).peekable();
        entries.peek().is_some()
            && entries.all(|entry| {
                let content = access.read(&record.workspace.join(entry.relative_path()), 1 << 20);
                content.is_ok_and(|content| baseline.hash().names_blob(entry.object, &content))
            })
    };
    let stale: Vec<_> = kept.into_iter().filter(|path| differs(path) && !is_current(path)).collect();
    (!stale.is_empty()).then(|| {
        format!(
            "git could not update {}: protected by filesystem.protect. Outside the box, read `git diff -R -- PATH`, \
             then finish with `git restore PATH`, or delete the file if git no longer tracks it",
            list(stale.iter().map(|path| record.show(path)))
        )
    })
}
