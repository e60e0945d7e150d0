//! What must hold of the readers of git's files for any bytes.

use agentbox::fuse::names::{to_bytes, to_text};
use agentbox::git::config;
use agentbox::git::id::Hash;
use agentbox::git::index::{Index, Revisions};
use agentbox::git::objects::{Gaps, Kind};
use agentbox::git::refs::{LogLine, Table, Target, is_valid_name, parse_packed};
use agentbox::git::syntax::Syntax;
use agentbox::git::table::{Class, Layout, classify};
use agentbox::policy::protect::credentials::without_logins;
use agentbox::policy::protect::git_config;

const HASHES: [Hash; 2] = [Hash::Sha1, Hash::Sha256];

/// What the host is given reads back as what was checked.
pub fn index(bytes: &[u8]) {
    for hash in HASHES {
        let Some(mut index) = Index::parse(bytes, hash, &|_| Some(bytes.to_vec())) else { continue };
        let mut shorter = index.clone();
        shorter.entries.retain(|entry| entry.path.len() != bytes.len() % 8);
        revisions(&[bytes, &shorter.encode(hash), bytes], hash);
        index.verify_trees(&Index::default(), hash, &|_| true);
        index.has_clash();
        assert_eq!(Index::parse(&index.encode(hash), hash, &|_| None).as_ref(), Some(&index));
        for entry in index.entries.iter().filter(|entry| entry.is_valid()) {
            let mut parts = entry.path.split(|byte| *byte == b'/');
            assert!(
                parts.all(|part| !part.is_empty() && part != b".." && !part.eq_ignore_ascii_case(b".git"))
            );
        }
    }
}

/// Reading only what changed gives what reading all gives.
pub fn revisions(files: &[&[u8]], hash: Hash) {
    let (mut revisions, mut old) = (Revisions::default(), &[][..]);
    for file in files {
        let (before, whole) = (revisions.latest().clone(), Index::parse(file, hash, &|_| None));
        let Some(edit) = revisions.update(old, file, hash) else {
            assert!(whole.is_none_or(|index| index.entries.iter().any(|entry| entry.mode == 0o40000)));
            assert_eq!(revisions.latest(), &before);
            continue;
        };
        assert_eq!(Some(revisions.latest()), whole.as_ref());
        assert_eq!(revisions.before(&edit), before);
        assert_eq!(before.entries[before.span_like(revisions.latest(), &edit.added)], edit.removed.entries);
        old = file;
    }
}

pub fn config(bytes: &[u8]) {
    let entries = git_config::parse(bytes).entries;
    let again = git_config::parse(&git_config::encode(&entries));
    if again.broken_at.is_none() {
        assert_eq!(config::by_key(&again.entries), config::by_key(&entries));
    }
    let key = ("branch".into(), Some(b"main".to_vec()), "remote".into());
    for values in [vec![], vec![b"origin".to_vec()]] {
        if let Some(edited) = config::edit(bytes, &key, &values) {
            assert_eq!(config::values(&git_config::parse(&edited).entries, &key), values);
        }
    }
    assert!(without_logins(bytes).len() <= bytes.len());
}

pub fn refs(bytes: &[u8]) {
    assert!(to_text(bytes).is_none_or(|text| *to_bytes(&text) == *bytes));
    for hash in HASHES {
        if let Some(target) = Target::parse(bytes, hash) {
            assert_eq!(Target::parse(&target.encode(), hash), Some(target));
        }
        assert!(parse_packed(bytes, hash).unwrap_or_default().keys().all(|name| is_valid_name(name)));
        for line in LogLine::parse_all(bytes, hash) {
            assert_eq!(LogLine::parse_all(&line.encode(), hash), [line]);
        }
        if let Some(encoded) = Table::parse(bytes, hash).and_then(|table| table.encode(hash)) {
            assert!(Table::parse(&encoded, hash).is_some());
        }
    }
}

/// The files of unfinished operations, objects, and the names in a git directory.
pub fn state(bytes: &[u8]) {
    let todo = Syntax::Todo.check(bytes, Hash::Sha1, |_| true).unwrap_or_default();
    for line in todo.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_start) {
        assert!(!line.starts_with(b"x") && !line.starts_with(b"exec"));
    }
    for syntax in [Syntax::Ids, Syntax::Branch, Syntax::Author, Syntax::ApplyOptions, Syntax::PickOptions] {
        assert!(syntax.check(bytes, Hash::Sha1, |_| true).is_none_or(|passed| passed == bytes));
    }
    for kind in [Kind::Commit, Kind::Tree, Kind::Tag] {
        let needs = Gaps::default().needs(Hash::Sha1.zero(), kind, bytes, Hash::Sha1);
        assert!(needs.is_none_or(|needs| needs.len() * 20 <= bytes.len()));
    }
    let name = String::from_utf8_lossy(bytes);
    if classify(&name, Layout { is_linked_worktree: false, is_reftable: false }) == Class::Ref {
        assert!(
            is_valid_name(&name) && !name.starts_with("refs/agentbox/") && !name.starts_with("refs/replace/")
        );
    }
}
