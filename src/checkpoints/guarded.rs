//! The paths that a program on the host acts on.
//!
//! A checkpoint in the middle of a run holds whatever the box had put there, before any sweep. `undo`
//! writes with the user's authority, so it must not bring that back.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::content::Content;
use super::git::Blobs;
use super::node::Node;
use super::store::Store;
use super::timeline::{Header, Timeline};
use crate::paths::{resolve, tidy};
use crate::workspace::files::Opener;
use crate::workspace::{NamedFiles, gains_steering_lines};

/// Of a file of settings.
const LARGEST_FILE: u64 = 1 << 20;
const DOTENV: &str = ".env";

pub struct Guarded<'a> {
    header: &'a Header,
    contents: Contents<'a>,
    /// In lower case, as some file systems compare them.
    protected: Vec<Vec<OsString>>,
    /// Directories of other names than `.git` that git took, or would take, for its own.
    bare_repositories: BTreeSet<PathBuf>,
    /// For each repository in which the run changed something.
    named: Vec<NamedFiles>,
    /// `.env`, and the files that it leads to now or led to at the start.
    dotenv: Vec<PathBuf>,
    /// What those hold now, and held at the start.
    known_dotenv: Vec<Vec<u8>>,
}

#[derive(Clone, Copy)]
struct Contents<'a>(&'a Store, &'a Blobs);

impl Contents<'_> {
    fn read(self, content: &Content) -> Option<Vec<u8>> {
        if content.size > LARGEST_FILE {
            return None;
        }
        self.0.read(content).ok().or_else(|| self.1.read(content))
    }
}

impl<'a> Guarded<'a> {
    pub fn of(timeline: &'a Timeline, store: &'a Store, blobs: &'a Blobs) -> Self {
        // Its own opener, so that the directories that it opens up have their modes back before they are looked at.
        let (header, opener, contents) = (&timeline.header, Opener::default(), Contents(store, blobs));
        let (top, mut at_start) = (&*header.workspace, HashMap::new());
        for change in timeline.changes() {
            if let Some(path) = change.subject.path() {
                at_start.entry(path).or_insert(change.before.as_ref());
            }
        }
        let ever_has = |dir: &Path, name: &str| {
            at_start.contains_key(&*dir.join(name)) || opener.status(&top.join(dir).join(name)).is_some()
        };
        let dirs: BTreeSet<_> = at_start.keys().flat_map(|path| path.ancestors().skip(1)).collect();
        let is_bare = |dir: &&&Path| {
            ever_has(dir, "HEAD")
                && (ever_has(dir, "commondir") || ever_has(dir, "objects") && ever_has(dir, "refs"))
        };
        let first = |path: &Path| *at_start.get(path.strip_prefix(top).ok()?)?;
        let versions = |path: &Path| -> Vec<_> {
            let old = first(path).and_then(Node::content).and_then(|content| contents.read(content));
            old.into_iter().chain(opener.read(path, LARGEST_FILE).ok()).collect()
        };
        let mut dotenv = vec![top.join(DOTENV), resolve(&top.join(DOTENV))];
        if let Some(Node::Link(target)) = first(&dotenv[0]) {
            dotenv.push(tidy(&top.join(target)));
        }
        let trees = dirs.iter().filter(|dir| ever_has(dir, ".git"));
        Self {
            header,
            contents,
            protected: header.protected.iter().map(|path| lowered(path)).collect(),
            bare_repositories: dirs.iter().filter(is_bare).map(|dir| dir.to_path_buf()).collect(),
            named: trees.map(|tree| NamedFiles::of(&top.join(tree), versions)).collect(),
            known_dotenv: dotenv.iter().flat_map(|path| versions(path)).collect(),
            dotenv,
        }
    }

    /// Whether the host would act on this, at this path.
    pub fn has(&self, path: &Path, node: &Node) -> bool {
        let (whole, is_link) = (self.header.workspace.join(path), matches!(node, Node::Link(_)));
        let steers = |content| {
            self.contents.read(content).is_none_or(|text| gains_steering_lines(&text, &self.known_dotenv))
        };
        match node {
            _ if self.git_dir_around(path).is_some() => true,
            Node::Dir { .. } => false,
            Node::File { mode, .. } if mode & 0o6000 != 0 => true,
            _ if self.dotenv.contains(&whole) && node.content().is_none_or(steers) => true,
            _ => {
                self.is_protected(path, is_link) || self.named.iter().any(|named| named.has(&whole, is_link))
            }
        }
    }

    /// The outermost git directory that the path is, or lies in. Half of one is of no use.
    pub fn git_dir_around<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let is_git_dir = |dir: &&Path| {
            dir.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
                || self.bare_repositories.contains(*dir)
        };
        path.ancestors().filter(is_git_dir).last()
    }

    /// A protected name counts in any directory, since tools look in the one that they start in. So
    /// does a link on the way to it.
    fn is_protected(&self, path: &Path, is_link: bool) -> bool {
        let names = lowered(self.header.reach.within_data(path));
        let starts_at = |protected: &[OsString], start: usize| {
            names[start..].starts_with(protected) || (is_link && protected.starts_with(&names[start..]))
        };
        self.protected.iter().any(|protected| (0..names.len()).any(|start| starts_at(protected, start)))
    }
}

fn lowered(path: &Path) -> Vec<OsString> {
    path.iter().map(|name| name.to_ascii_lowercase()).collect()
}
