//! An index from the middle of a run, which the checks at the run's end have never seen.

use std::io;

use super::content::Content;
use super::node::{Change, Node, Subject};
use super::store::Store;
use super::timeline::Header;
use crate::git::index::{Entry, Index};

/// Takes from the wanted index the cached times by which the box could hide a change. Returns false
/// if it has something that neither the `first` nor the present one has, and that the host's git would
/// act on: a mark that hides a file, or a nested repository that `git status` would enter.
pub fn make_safe(
    header: &Header,
    store: &Store,
    first: Option<&Node>,
    action: &mut Change,
) -> io::Result<bool> {
    let (Subject::Git(number, _), Some(Node::Index { .. })) = (&action.subject, &action.after) else {
        return Ok(true);
    };
    let repository = &header.repositories[*number];
    let parse =
        |node: Option<&Node>| Index::parse(&store.read(node?.content()?).ok()?, repository.hash, &|_| None);
    let known = [first, action.before.as_ref()].map(|node| parse(node).unwrap_or_default());
    let mut wanted = parse(action.after.as_ref()).ok_or(io::ErrorKind::InvalidData)?;
    let tree = header.workspace.join(&*repository.work_tree);
    for entry in &mut wanted.entries {
        let others = || known.iter().flat_map(|index| index.at(&entry.path));
        let is_repository = || tree.join(entry.relative_path()).join(".git").is_dir();
        if (entry.is_marked() && !others().any(Entry::is_marked))
            || (entry.is_gitlink() && !others().any(Entry::is_gitlink) && is_repository())
        {
            return Ok(false);
        }
        if !others().any(|other| other == entry) {
            entry.status = [0; 9];
        }
    }
    let bytes = wanted.encode(repository.hash);
    if let Some(Node::Index { content, .. }) = &mut action.after {
        *content = Content::of_bytes(repository.hash, &bytes);
        store.add_bytes(content, &bytes)?;
    }
    Ok(true)
}
