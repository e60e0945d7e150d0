//! Lists the files that an entry of `harness.copy` brings.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::credentials::is_credential_file;
use super::found::{Content, HostFile, Package};
use super::host::{Located, Reader};
use crate::paths::tidy;
use crate::policy::network::wildcard_matches;

const MAX_FILES: usize = 100_000;
const MAX_DEPTH: usize = 64;

pub fn add(reader: &mut Reader<'_>, source: &Path, target: &Path) {
    let Some(found) = reader.locate(source) else { return };
    let is_asset = reader.harness.assets.iter().any(|asset| asset.value == target);
    if is_asset && found.metadata.is_dir() {
        reader.carried.assets.push((target.to_owned(), source.to_owned()));
    }
    if !found.metadata.is_dir() {
        return add_file(reader, found, target.to_owned());
    }
    let mut pending = vec![(found.real, target.to_owned(), 0)];
    let mut budget = MAX_FILES;
    while let Some((directory, here, depth)) = pending.pop() {
        if is_package(reader, &directory, &here) {
            add_package(reader, directory, here);
            continue;
        }
        let Ok(entries) = directory.read_dir() else {
            let subject = reader.file_subject(&directory, true);
            reader.lose(subject, "it can't be read");
            continue;
        };
        for entry in entries.flatten() {
            if budget == 0 || depth == MAX_DEPTH {
                let subject = reader.file_subject(source, true);
                return reader.lose(subject, "it holds too many files; name less of it in harness.copy");
            }
            budget -= 1;
            let (name, path) = (entry.file_name(), entry.path());
            let Ok(kind) = entry.file_type() else { continue };
            let child = here.join(&name);
            if name == ".git" || reader.is_denied_entry(&path) {
                continue;
            }
            if is_asset && is_credential_file(&name) {
                let subject = reader.file_subject(&path, false);
                reader.lose(subject, "it may hold credentials; name it in harness.copy");
            } else if kind.is_dir() {
                pending.push((path, child, depth + 1));
            } else if !kind.is_symlink() {
                let Ok(metadata) = entry.metadata() else { continue };
                add_file(reader, Located { real: path, metadata }, child);
            } else if let Some(content) = link_within(&path, &child, target) {
                reader.carried.files.insert(child, Content::Link(content));
            } else if let Some(found) = reader.locate(&path) {
                // A link deep in a cloned plugin is a stranger's, and may point at a private key.
                if depth == 0 && found.metadata.is_dir() {
                    pending.push((found.real, child, 1));
                } else if depth == 0 || is_public(&found.metadata) {
                    add_file(reader, found, child);
                } else {
                    let subject = reader.file_subject(&path, false);
                    reader.lose(subject, "it is a link to a private file; name it in harness.copy");
                }
            }
        }
    }
}

pub fn add_file(reader: &mut Reader<'_>, found: Located, target: PathBuf) {
    if found.metadata.is_file() {
        reader.carried.files.insert(target, Content::File(HostFile::new(found.real, &found.metadata)));
    }
}

/// Whether a path in the harness's home matches a pattern, part by part.
pub fn matches(pattern: &str, target: &Path) -> bool {
    // A `*` that took a slash would leave too few for the pattern's own.
    let slashes = |text: &[u8]| text.iter().filter(|byte| **byte == b'/').count();
    wildcard_matches(pattern, &target.to_string_lossy())
        && slashes(pattern.as_bytes()) == slashes(target.as_os_str().as_encoded_bytes())
}

/// A mount would show a denied part, and what a tool writes there during the run.
fn is_package(reader: &Reader<'_>, real: &Path, target: &Path) -> bool {
    let names =
        |pattern: &str| matches(pattern, target) || (!pattern.contains('/') && target.ends_with(pattern));
    reader.harness.packages.iter().any(|pattern| names(&pattern.value))
        && !reader.overlaps_writable(real)
        && reader.denied_in(real).is_empty()
}

fn add_package(reader: &mut Reader<'_>, path: PathBuf, target: PathBuf) {
    let names = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    let is_plain_file = |name: &PathBuf| {
        name.ancestors().all(|part| !path.join(part).is_symlink()) && path.join(name).is_file()
    };
    let mut blanked = Vec::new();
    for name in names {
        if name == ".git" {
            // A private clone's URL can hold a token.
            blanked.extend(Some(".git/config".into()).filter(is_plain_file));
        } else if is_credential_file(&name) && is_plain_file(&name.clone().into()) {
            let subject = reader.file_subject(&path.join(&name), false);
            reader.lose(subject, "it may hold credentials; give them through [secrets]");
            blanked.push(name.into());
        }
    }
    reader.carried.files.insert(target, Content::Package(Package { path, blanked }));
}

/// The content of a link that leads to something else in the same copied tree.
fn link_within(link: &Path, target: &Path, tree: &Path) -> Option<PathBuf> {
    let content = link.read_link().ok().filter(|content| content.is_relative())?;
    let mut ups = content.iter().take_while(|part| *part == "..");
    let base = target.parent()?.ancestors().find(|_| ups.next().is_none())?;
    let stays = base.starts_with(tree) && tidy(&target.with_file_name(&content)).starts_with(tree);
    stays.then_some(content)
}

fn is_public(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.mode() & 0o004 != 0
}
