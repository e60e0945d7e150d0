//! Compares and edits git's settings, and lists the few that may cross to the host.

use std::collections::BTreeMap;

use super::refs::is_valid_name;
use crate::fuse::names::to_text;
use crate::policy::protect::credentials::without_logins;
use crate::policy::protect::git_config::{self, Entry};

/// Section, subsection and name.
pub type Key = (String, Option<Vec<u8>>, String);
/// None at all for a key that is unset.
pub type Values = Vec<Vec<u8>>;

pub fn key(section: &str, name: &str) -> Key {
    (section.into(), None, name.into())
}

pub fn show((section, subsection, name): &Key) -> String {
    match subsection {
        Some(middle) => format!("{section}.{}.{name}", String::from_utf8_lossy(&without_logins(middle))),
        None => format!("{section}.{name}"),
    }
}

fn has_key(entry: &Entry, (section, subsection, name): &Key) -> bool {
    entry.is(section, name) && entry.subsection == *subsection
}

pub fn by_key(entries: &[Entry]) -> BTreeMap<Key, Values> {
    let mut keys = BTreeMap::<Key, Values>::new();
    for it in entries {
        keys.entry((it.section.clone(), it.subsection.clone(), it.name.clone()))
            .or_default()
            .push(it.value.clone());
    }
    keys
}

pub fn values(entries: &[Entry], key: &Key) -> Values {
    entries.iter().filter(|entry| has_key(entry, key)).map(|entry| entry.value.clone()).collect()
}

pub fn is_true(entries: &[Entry], section: &str, name: &str) -> bool {
    entries.iter().rfind(|entry| entry.is(section, name)).is_some_and(Entry::is_true)
}

pub fn set(entries: &mut Vec<Entry>, key: &Key, values: &[Vec<u8>]) {
    entries.retain(|entry| !has_key(entry, key));
    let (section, subsection, name) = key.clone();
    let template = Entry { section, subsection, name, value: Vec::new(), span: 0..0 };
    entries.extend(values.iter().map(|value| Entry { value: value.clone(), ..template.clone() }));
}

/// Sets one key in a file's text and leaves the rest as it is, or gives `None` if that would change more.
pub fn edit(text: &[u8], key: &Key, values: &[Vec<u8>]) -> Option<Vec<u8>> {
    let mut entries = Some(git_config::parse(text)).filter(|it| it.broken_at.is_none())?.entries;
    let mut edited = text.to_vec();
    if !edited.is_empty() && !edited.ends_with(b"\n") {
        edited.push(b'\n');
    }
    let mut added = Vec::new();
    set(&mut added, key, values);
    let mut lines = git_config::encode(&added);
    let last = entries.iter().rfind(|entry| entry.section == key.0 && entry.subsection == key.1);
    let at = last.map(|entry| entry.span.end).filter(|end| *end < text.len()).unwrap_or(edited.len());
    if last.is_some() {
        lines.drain(..memchr::memchr(b'\n', &lines).map_or(0, |header| header + 1));
    }
    edited.splice(at..at, lines);
    for old in entries.iter().rev().filter(|entry| has_key(entry, key)) {
        remove_line(&mut edited, old.span.clone());
    }
    set(&mut entries, key, values);
    let result = git_config::parse(&edited);
    if result.broken_at.is_none() && by_key(&result.entries) == by_key(&entries) {
        Some(edited)
    } else {
        None
    }
}

/// Removes the section's header too, if nothing else is left under it.
fn remove_line(text: &mut Vec<u8>, span: std::ops::Range<usize>) {
    let start = span.start - text[..span.start].iter().rev().take_while(|byte| b" \t".contains(byte)).count();
    text.drain(start..span.end);
    let Some(before) = text[..start].strip_suffix(b"]\n") else { return };
    let header = memchr::memrchr(b'\n', before).map_or(0, |end| end + 1);
    if text[header] == b'[' && text.get(start).is_none_or(|next| *next == b'[') {
        text.drain(header..start);
    }
}

fn is_boolean(value: &[u8]) -> bool {
    value == b"true" || value == b"false"
}

/// `NAME::ADDRESS` and an unknown scheme start a helper program.
pub fn is_plain_url(value: &[u8]) -> bool {
    let url = String::from_utf8_lossy(value);
    let has_plain_scheme = url
        .split_once("://")
        .is_none_or(|(scheme, _)| ["https", "http", "ssh", "git", "file"].contains(&scheme));
    has_plain_scheme
        && !url.starts_with('-')
        && !url.contains(char::is_control)
        && !url.split('[').next().is_some_and(|start| start.contains("::"))
}

/// With `extensions.submodulePathConfig`, git finds a submodule's directory only by this.
fn is_module_dir(value: &[u8]) -> bool {
    let name = value.strip_prefix(b".git/modules/").and_then(to_text);
    name.is_some_and(|name| is_valid_name(&name))
}

/// Whether the host may take the box's values of a key. `own` holds all the box's settings in that file.
pub fn may_cross(key: &Key, new: &Values, own: &[Entry], host: &[Entry]) -> bool {
    let all = |test: &dyn Fn(&[u8]) -> bool| new.iter().all(|value| test(value));
    let is_hosts_remote = |name: &[u8]| {
        name == b"." || host.iter().any(|it| it.is("remote", "url") && it.subsection.as_deref() == Some(name))
    };
    let is_ref =
        |value: &[u8]| to_text(value).is_some_and(|it| it.starts_with("refs/") && is_valid_name(&it));
    match (key.0.as_str(), key.1.is_some(), key.2.as_str()) {
        ("branch", true, "remote" | "merge") => {
            let remotes = values(own, &(key.0.clone(), key.1.clone(), "remote".into()));
            remotes.iter().all(|name| is_hosts_remote(name)) && (key.2 == "remote" || all(&is_ref))
        }
        ("branch", true, "rebase") | ("submodule", true, "active") => all(&is_boolean),
        ("branch", true, "description") => true,
        ("submodule", true, "url") => values(host, key).is_empty() && all(&is_plain_url),
        ("submodule", true, "gitdir") => values(host, key).is_empty() && all(&is_module_dir),
        ("core", false, "sparsecheckout" | "sparsecheckoutcone") | ("index", false, "sparse") => {
            all(&is_boolean)
        }
        // With this, the worktrees of a bare repository would be bare too.
        ("extensions", false, "worktreeconfig") => *new == [b"true"] && !is_true(host, "core", "bare"),
        // Version 1 would bring to life any other extension that is set.
        ("core", false, "repositoryformatversion") => {
            *new == [b"1"] && host.iter().all(|it| it.section != "extensions" || it.name == "worktreeconfig")
        }
        _ => false,
    }
}

/// Whether a key says how the repository is stored, on which the box's copy and the host must agree.
pub fn is_format(key: &Key) -> bool {
    (key.0 == "extensions" && key.2 != "worktreeconfig")
        || *key == self::key("core", "repositoryformatversion")
}

/// What the host keeps of the settings of a repository that the box made.
pub fn is_structural(entry: &Entry) -> bool {
    let is_one_of = |words: &[&str]| words.iter().any(|word| word.as_bytes() == entry.value);
    match entry.pattern().as_str() {
        "core.repositoryformatversion" => is_one_of(&["0", "1"]),
        "core.filemode"
        | "core.logallrefupdates"
        | "core.symlinks"
        | "core.ignorecase"
        | "remote.*.promisor" => is_boolean(&entry.value),
        "core.bare" => is_one_of(&["false"]),
        "extensions.objectformat" => is_one_of(&["sha1", "sha256"]),
        "extensions.refstorage" => is_one_of(&["files", "reftable"]),
        "remote.*.url" => is_plain_url(&entry.value),
        "remote.*.fetch" | "remote.*.partialclonefilter" | "remote.*.tagopt" => true,
        _ => false,
    }
}
