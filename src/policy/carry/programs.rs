//! Brings the scripts that hooks, status lines and MCP servers run. Code comes along, read-only and at
//! its own path. Data that a command names does not.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::credentials::has_token;
use super::found::{NeedKind, Subject};
use super::host::{Located, ORIGIN, Reader};
use crate::paths::on_path;
use crate::policy::layer::read_regular;
use crate::policy::origin::Sourced;

const SCRIPT_EXTENSIONS: [&str; 14] =
    ["sh", "bash", "zsh", "fish", "py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php", "jar"];
/// Files that mark the top of a package.
const MANIFESTS: [&str; 5] = ["package.json", "pyproject.toml", "uv.lock", "requirements.txt", "pyvenv.cfg"];
const CODE_DIRECTORIES: [&str; 9] =
    ["node_modules", ".venv", "venv", "src", "lib", "lib64", "dist", "build", "utils"];
const MAX_NEIGHBOURS: usize = 64;
const LARGEST_SCRIPT: u64 = 1 << 20;
/// How far scripts that start other scripts are followed.
const MAX_DEPTH: usize = 3;

pub fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|extension| SCRIPT_EXTENSIONS.iter().any(|known| extension == *known))
}

/// Notes what a command line or one of its words needs. Only the user's own settings `open` anything.
pub fn add_command(reader: &mut Reader<'_>, subject: &Subject, text: &str, opens: bool) {
    let words = shlex::split(text).unwrap_or_default();
    let first = words.first().and_then(|word| reader.absolute(word));
    let bare = words.first().filter(|word| subject.is_guard && !word.contains('/'));
    let search = reader.policy.search_path();
    if let Some(program) = bare.and_then(|name| on_path(search, name.as_ref()).find(|path| path.is_file())) {
        reader.need(subject, NeedKind::Program(program));
    }
    let whole = words.iter().map(String::as_str).chain([text]).filter(|word| word.contains(' '));
    for word in pieces(text).into_iter().chain(whole) {
        let Some(path) = reader.absolute(word) else { continue };
        let Some(found) = reader.locate(&path) else {
            if path.exists() {
                reader.need(subject, NeedKind::Path(path));
            }
            continue;
        };
        if opens && is_code(&path, &found) {
            bring(reader, &path, 0);
        }
        let is_program = first.as_ref() == Some(&path) && is_code(&path, &found);
        reader.need(subject, if is_program { NeedKind::Program(path) } else { NeedKind::Path(path) });
    }
}

/// Grants a path that the harness loads: a directory whole, and a file with its package.
pub fn add_loaded(reader: &mut Reader<'_>, path: &Path, found: &Located) {
    if is_code(path, found) {
        return bring(reader, path, 0);
    }
    if reader.policy.dirs.home.starts_with(&found.real) {
        return;
    }
    reader.grant_read(path.to_owned());
    for entry in found.real.read_dir().into_iter().flatten().flatten() {
        if entry.file_name() == ".git" || super::credentials::is_credential_file(&entry.file_name()) {
            reader.policy.filesystem.hide.push(Sourced { value: entry.path(), origin: ORIGIN });
        }
    }
}

/// What could be a path in shell text, except where output goes.
fn pieces(text: &str) -> Vec<&str> {
    let separates = |c: char| c.is_whitespace() || "\"'`;|&()<=,".contains(c);
    let mut pieces = Vec::new();
    for (index, part) in text.split('>').enumerate() {
        pieces.extend(part.split(separates).filter(|piece| !piece.is_empty()).skip(usize::from(index > 0)));
    }
    pieces
}

/// An execute bit alone says little, since some file systems give it to every file.
fn is_code(path: &Path, found: &Located) -> bool {
    let starts_as_program = || {
        let mut head = [0; 4];
        let read =
            std::fs::File::open(&found.real).and_then(|mut it| std::io::Read::read_exact(&mut it, &mut head));
        read.is_ok() && (head.starts_with(b"#!") || head == *b"\x7fELF")
    };
    found.metadata.is_file()
        && (is_script(path) || (found.metadata.mode() & 0o111 != 0 && starts_as_program()))
}

fn bring(reader: &mut Reader<'_>, path: &Path, depth: usize) {
    let Some(found) = reader.locate(path).filter(|found| is_code(path, found)) else { return };
    let is_system = |entry: &Sourced<PathBuf>| entry.origin != ORIGIN && path.starts_with(&entry.value);
    if reader.is_writable(&found.real) || reader.policy.filesystem.execute.iter().any(is_system) {
        return;
    }
    let text = text_of(&found.real);
    let is_asset = reader.carried.assets.iter().any(|(_, source)| path.starts_with(source));
    if !is_asset {
        if has_token(&text) {
            return;
        }
        grant(reader, path.to_owned());
        // Whatever is on PATH comes with its own surroundings.
        if !std::env::split_paths(reader.policy.search_path()).any(|entry| path.parent() == Some(&entry)) {
            add_neighbours(reader, path);
            if found.real != path {
                add_neighbours(reader, &found.real);
            }
        }
    }
    if depth < MAX_DEPTH {
        for other in pieces(&text).into_iter().filter(|piece| is_script(Path::new(piece))) {
            if let Some(other) = reader.absolute(other).filter(|other| other != path) {
                bring(reader, &other, depth + 1);
            }
        }
    }
}

/// Grants the code around a script: its package's, or else that of its own kind beside it.
fn add_neighbours(reader: &mut Reader<'_>, script: &Path) {
    let home = reader.policy.dirs.home.clone();
    let is_mixed =
        |it: &Path| home.starts_with(it) || reader.policy.toolchains.mixed.iter().any(|m| m.value == it);
    let candidates: Vec<_> = script.ancestors().skip(1).take(3).take_while(|it| !is_mixed(it)).collect();
    let package = candidates.iter().find(|it| MANIFESTS.iter().any(|manifest| it.join(manifest).is_file()));
    let Some(top) = package.or(candidates.first()) else { return };
    let mut entries: Vec<_> =
        top.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    entries.sort();
    let is_wanted = |path: &PathBuf| {
        let is_named = |names: &[&str]| names.iter().any(|name| path.ends_with(name));
        if path.is_dir() {
            return is_named(&CODE_DIRECTORIES) || script.starts_with(path);
        }
        let is_akin = is_script(path) && (package.is_some() || path.extension() == script.extension());
        (is_named(&MANIFESTS) || is_akin) && (is_granted(reader, path) || !has_token(&text_of(path)))
    };
    let wanted: Vec<_> = entries.into_iter().filter(is_wanted).take(MAX_NEIGHBOURS).collect();
    for path in wanted {
        grant(reader, path);
    }
}

fn is_granted(reader: &Reader<'_>, path: &Path) -> bool {
    reader.policy.filesystem.execute.iter().any(|entry| entry.value == path)
}

fn grant(reader: &mut Reader<'_>, path: PathBuf) {
    let holds_workspace = reader.policy.workspace.starts_with(&path);
    if !holds_workspace
        && !is_granted(reader, &path)
        && reader.locate(&path).is_some_and(|it| !reader.is_writable(&it.real))
    {
        reader.policy.filesystem.execute.push(Sourced { value: path, origin: ORIGIN });
    }
}

/// Empty for what is large or not text.
fn text_of(path: &Path) -> String {
    let is_small = path.metadata().is_ok_and(|metadata| metadata.len() <= LARGEST_SCRIPT);
    if !is_small {
        return String::new();
    }
    String::from_utf8(read_regular(path, LARGEST_SCRIPT).unwrap_or_default()).unwrap_or_default()
}
