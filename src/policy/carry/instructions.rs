//! Brings the files that instructions import with `@PATH`, and the instructions above the workspace.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::copies::add_file;
use super::found::{Content, NeedKind};
use super::host::Reader;
use crate::paths::tidy;
use crate::policy::layer::read_regular;
use crate::policy::network::wildcard_matches;

const LARGEST_FILE: u64 = 1 << 20;
const MAX_FILES: usize = 256;

/// A file whose imports are still to be read.
struct Pending {
    /// On the host, as it was named.
    source: PathBuf,
    /// In the harness's home, unless the box sees it at its own path.
    target: Option<PathBuf>,
}

pub fn follow(reader: &mut Reader<'_>) {
    let mut pending = Vec::new();
    let (workspace, home) = (reader.policy.workspace.clone(), reader.policy.dirs.home.clone());
    for pattern in reader.harness.instructions.iter().map(|entry| &entry.value) {
        if pattern.contains('/') {
            let files =
                reader.carried.files.iter().filter(|(_, content)| matches!(content, Content::File(_)));
            for (target, _) in files.filter(|(it, _)| wildcard_matches(pattern, &it.to_string_lossy())) {
                pending.push(Pending { source: reader.source_of(target), target: Some(target.clone()) });
            }
            continue;
        }
        pending.push(Pending { source: workspace.join(pattern), target: None });
        for above in workspace.ancestors().skip(1).take_while(|above| above.starts_with(&home)) {
            let source = above.join(pattern);
            if reader.locate(&source).is_some_and(|found| found.metadata.is_file()) {
                reader.grant_read(source.clone());
                pending.push(Pending { source, target: None });
            }
        }
    }
    let mut seen = HashSet::new();
    while let Some(file) = pending.pop() {
        if seen.len() < MAX_FILES && seen.insert(file.source.clone()) {
            pending.extend(imports_of(reader, &file));
        }
    }
}

fn imports_of(reader: &mut Reader<'_>, file: &Pending) -> Vec<Pending> {
    let Some(found) = reader.locate(&file.source) else { return Vec::new() };
    let text =
        String::from_utf8_lossy(&read_regular(&found.real, LARGEST_FILE).unwrap_or_default()).into_owned();
    let mut imports = Vec::new();
    for named in mentions(&text) {
        let source = reader.absolute(named).unwrap_or_else(|| tidy(&file.source.with_file_name(named)));
        let Some(import) = reader.locate(&source).filter(|import| import.metadata.is_file()) else {
            continue;
        };
        let target = match (named.strip_prefix("~/"), &file.target) {
            (Some(rest), _) => Some(tidy(Path::new(rest))),
            (None, Some(target)) if !named.starts_with('/') => Some(tidy(&target.with_file_name(named))),
            (None, _) => None,
        };
        // Only the user's own files bring others in.
        if reader.is_writable(&found.real) {
            let subject = reader.file_subject(&source, false);
            match target {
                Some(target) if !reader.carried.files.contains_key(&target) => {
                    reader.lose(subject, "the project imports it; name it in harness.copy");
                }
                Some(_) => {}
                None => reader.need(&subject, NeedKind::Path(source)),
            }
            continue;
        }
        match &target {
            Some(target) if reader.carried.files.contains_key(target) => {}
            Some(target) => add_file(reader, import, target.clone()),
            None => reader.grant_read(source.clone()),
        }
        imports.push(Pending { source, target });
    }
    imports
}

/// The paths after each `@` that starts a word, outside code.
fn mentions(text: &str) -> Vec<&str> {
    let prose = text.split("```").step_by(2).flat_map(|part| part.split('`').step_by(2));
    let named = prose.flat_map(str::split_whitespace).filter_map(|word| word.strip_prefix('@'));
    named.map(|path| path.trim_end_matches([',', '.', ';', ':', ')'])).filter(|it| !it.is_empty()).collect()
}
