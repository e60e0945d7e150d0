//! Finds the files of `harness.checked`, and reads the guards in the front matter of those that are Markdown.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::copies::matches;
use super::found::{Content, HostFile, PLAIN_RECORD};
use super::host::Reader;
use super::settings::{LARGEST_FILE, check_in_place};
use crate::document::{Format, Node, Table};
use crate::policy::imported::formats::format::Format as Foreign;
use crate::policy::layer::read_regular;
use crate::policy::plan::trace::{expand, expand_in};
use crate::policy::tables::harness::{Meaning, Meanings};
use crate::stored;
use crate::within::is_within;

pub fn check_all(reader: &mut Reader<'_>) {
    let mut checker = Checker { reader, known_plain: None };
    for entry in &checker.reader.harness.checked {
        let policy = &*checker.reader.policy;
        let in_home = entry.value.strip_prefix(&policy.dirs.home).ok();
        let is_copied = |target: &&Path| checker.reader.copied.iter().any(|it| is_within(target, it));
        match in_home.filter(|_| !is_within(&entry.value, &policy.workspace)).filter(is_copied) {
            Some(pattern) => checker.check_copies(pattern),
            None => expand(&checker.reader.moved(&entry.value)).iter().for_each(|it| checker.check_path(it)),
        }
    }
}

struct Checker<'a, 'r> {
    reader: &'a mut Reader<'r>,
    /// The fingerprints of the Markdown files that had no guard at the last start, once they are needed.
    known_plain: Option<Vec<u64>>,
}

impl Checker<'_, '_> {
    /// These were listed already.
    fn check_copies(&mut self, pattern: &Path) {
        let (mut copies, mut in_packages) = (Vec::new(), Vec::new());
        let text = pattern.to_string_lossy();
        let start = text.split('*').next().unwrap_or_default().as_bytes();
        let may_match = |target: &Path| target.as_os_str().as_encoded_bytes().starts_with(start);
        for (target, content) in &self.reader.carried.files {
            match content {
                Content::File(file) if may_match(target) && matches(&text, target) => {
                    copies.push((target.clone(), file.clone()))
                }
                Content::Package(package) => {
                    let mut rest = pattern.iter();
                    let start: PathBuf = rest.by_ref().take(target.iter().count()).collect();
                    if matches(&start.to_string_lossy(), target) {
                        in_packages.extend(expand_in(&package.path, rest.as_path()));
                    }
                }
                _ => {}
            }
        }
        for (target, file) in copies {
            if self.check(&file.path, &file)
                && let Some(Content::File(copy)) = self.reader.carried.files.get_mut(&target)
            {
                copy.is_guard = true;
            }
        }
        in_packages.iter().for_each(|path| self.check_path(path));
    }

    fn check_path(&mut self, path: &Path) {
        if let Some(found) = self.reader.locate(path) {
            self.check(path, &HostFile::new(found.real, &found.metadata));
        }
    }

    /// Returns false for Markdown that declares no guard.
    fn check(&mut self, path: &Path, file: &HostFile) -> bool {
        let read = || read_regular(&file.path, LARGEST_FILE);
        if !is_markdown(path) {
            check_in_place(self.reader, path, read().and_then(|bytes| Format::of(path).parse(&bytes)));
            return true;
        }
        let (policy, harness) = (&*self.reader.policy, self.reader.harness);
        let record = || policy.dirs.project(&policy.workspace).join("harness").join(&harness.name);
        let load = || stored::load(&record().join(PLAIN_RECORD)).unwrap_or_default();
        let mut hasher = DefaultHasher::new();
        let guards = harness.keys.get(&Meaning::Guards).map(|keys| &keys.value);
        (file.path.as_os_str(), file.stamp, guards).hash(&mut hasher);
        if !self.known_plain.get_or_insert_with(load).contains(&hasher.finish()) {
            let found =
                read().and_then(|it| guards_in(&String::from_utf8_lossy(&it), Meanings(&harness.keys)));
            if !found.as_ref().is_ok_and(Table::is_empty) {
                check_in_place(self.reader, path, found.map(Node::Table));
                return true;
            }
            self.reader.carried.has_new_plain = true;
        }
        self.reader.carried.plain.push(hasher.finish());
        false
    }
}

fn is_markdown(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b".md")
}

/// Only the guards' own lines are parsed, since harnesses put up with descriptions that aren't YAML.
fn guards_in(text: &str, meanings: Meanings<'_>) -> Result<Table> {
    let mut lines = text.trim_start_matches('\u{feff}').trim_start().lines().map(str::trim_end);
    if lines.next() != Some("---") {
        return Ok(Table::new());
    }
    // The rest become blank, so that an error names the right line.
    let (mut kept, mut is_guard) = (String::from("\n"), false);
    for line in lines.take_while(|line| *line != "---") {
        if !line.is_empty() && !line.starts_with([' ', '\t', '-', '#', '}', ']']) {
            let key = line.split(':').next().unwrap_or_default().trim().trim_matches(['"', '\'']);
            is_guard = meanings.names(Meaning::Guards, &[key.into()]);
        }
        kept.extend([if is_guard { line } else { "" }, "\n"]);
    }
    if kept.trim().is_empty() {
        return Ok(Table::new());
    }
    let json = Foreign::Yaml.rewrite(&kept, &mut |_, value| Some(value.into()))?;
    Ok(serde_json::from_str(&json)?)
}
