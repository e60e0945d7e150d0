//! What the host's index says about files in the work tree.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::files::{FileKind, Opener};
use super::git::read;
use super::show::show;
use crate::git::id::Hash;
use crate::git::index::Index;
use crate::policy::Policy;
use crate::policy::plan::Plan;

const LARGEST_FILE: u64 = 64 << 20;

/// A work tree whose index is read when it is first needed.
pub struct WorkTree {
    root: PathBuf,
    git_dir: PathBuf,
    common_dir: PathBuf,
    index: OnceCell<Option<(Index, Hash)>>,
}

impl WorkTree {
    pub fn new(root: &Path, git_dir: &Path, common_dir: &Path) -> Self {
        Self {
            root: root.into(),
            git_dir: git_dir.into(),
            common_dir: common_dir.into(),
            index: OnceCell::new(),
        }
    }

    fn index(&self, opener: &Opener) -> Option<&(Index, Hash)> {
        let load = || {
            let hash = read::hash(opener, &self.common_dir);
            Some((read::index(opener, &self.git_dir.join("index"), hash)?, hash))
        };
        self.index.get_or_init(load).as_ref()
    }

    /// Whether a file or link holds what the index has for it. The box can't stage a protected path,
    /// so for one of those this shows that the host's own git put it there.
    pub fn vouches_for(&self, opener: &Opener, path: &Path) -> bool {
        let Ok(relative) = path.strip_prefix(&self.root) else { return false };
        let Some((index, hash)) = self.index(opener) else { return false };
        let Some((entry, status)) = index.get(relative).zip(opener.status(path)) else { return false };
        let content = match status.kind {
            FileKind::Link => {
                let target = opener.place(path).and_then(|place| place.link_target());
                target.map(|target| target.into_os_string().into_encoded_bytes())
            }
            FileKind::File => opener.read(path, LARGEST_FILE),
            _ => return false,
        };
        let is_staged = |content: &[u8]| hash.of_object("blob", content) == entry.id;
        content.is_ok_and(|content| is_staged(&content) || is_staged(&without_crlf(&content)))
    }
}

/// As git stores a file that it checks out with `eol=crlf`.
fn without_crlf(content: &[u8]) -> Vec<u8> {
    let is_kept = |(at, byte): &(usize, &u8)| **byte != b'\r' || content.get(at + 1) != Some(&b'\n');
    content.iter().enumerate().filter(is_kept).map(|(_, byte)| *byte).collect()
}

/// A warning for each entry of `filesystem.deny` whose content the box can get from git instead.
pub fn denied_but_committed(policy: &Policy, plan: &Plan) -> Vec<String> {
    let (opener, mut warnings) = (Opener::default(), Vec::new());
    for repository in &plan.workspace.repositories {
        let Some(root) = &repository.work_tree else { continue };
        let tree = WorkTree::new(root, &repository.git_dir, &repository.common_dir);
        for denied in &policy.filesystem.deny {
            let path = crate::paths::resolve(&denied.value);
            let Ok(relative) = path.strip_prefix(root) else { continue };
            let Some((index, _)) = tree.index(&opener) else { break };
            if index.get(relative).is_some() || !index.below(relative).is_empty() {
                warnings.push(format!(
                    "{}: filesystem.deny has {}, which git tracks, so the box can still read what is committed \
                     with `git show`. Take it out of the history, and replace any secret in it",
                    denied.origin,
                    show(&policy.workspace, &path)
                ));
            }
        }
    }
    warnings
}
