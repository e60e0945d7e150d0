//! Brings this project's lines of a file that all projects write to, such as the history of prompts.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::conversations::named_after;
use crate::policy::carry::found::HostFile;

/// Of each side's file, only this much of the end is read.
const TAIL: u64 = 8 << 20;

/// The lines in which `after` is followed by the workspace, or by the id that ends a conversation's name.
pub fn of_project(file: &HostFile, after: &str, workspace: &Path, conversations: &[&PathBuf]) -> Vec<u8> {
    let Ok(text) = File::open(&file.path).and_then(|file| tail(&file)) else { return Vec::new() };
    let stems = conversations.iter().filter_map(|path| path.file_stem()?.to_str());
    let ids: HashSet<&OsStr> = stems.flat_map(endings).map(OsStr::new).collect();
    let is_ours = |named: &Path| named.starts_with(workspace) || ids.contains(named.as_os_str());
    let lines = whole_lines(&text).filter(|line| named_after(line, after).is_some_and(is_ours));
    lines.flatten().copied().collect()
}

/// What must be appended to the box's file, for it to have all these lines.
pub fn missing_from(boxed: &File, lines: &[u8]) -> io::Result<Vec<u8>> {
    let text = tail(boxed)?;
    let known: HashSet<_> = whole_lines(&text).collect();
    let mut missing: Vec<u8> =
        whole_lines(lines).filter(|line| !known.contains(line)).flatten().copied().collect();
    if !missing.is_empty() && text.last().is_some_and(|last| *last != b'\n') {
        missing.insert(0, b'\n');
    }
    Ok(missing)
}

/// The name, and what follows each of its dashes.
fn endings(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('-').map(|(index, _)| &name[index + 1..]).chain([name])
}

fn whole_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"))
}

/// It starts at the start of a line.
fn tail(mut file: &File) -> io::Result<Vec<u8>> {
    let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
    let mut text = Vec::new();
    file.take(TAIL).read_to_end(&mut text)?;
    if start > 0 {
        text.drain(..memchr::memchr(b'\n', &text).map_or(text.len(), |end| end + 1));
    }
    Ok(text)
}
