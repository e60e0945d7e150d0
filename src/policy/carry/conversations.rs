//! Finds where the host may have this project's conversations.

use super::found::{ConversationStore, HostFile, Importable, SharedLines};
use super::host::{Reader, with_dashed};

pub fn add(reader: &mut Reader<'_>) {
    let harness = reader.harness;
    let names = reader.policy.command.iter().filter_map(|argument| argument.to_str()?.split('=').next());
    let resumes = names.skip(1).any(|name| harness.resume.iter().any(|entry| entry.value == name));
    reader.carried.resumes = resumes;
    let workspace = reader.policy.workspace.clone();
    let current = std::env::current_dir().ok().filter(|current| current.starts_with(&workspace));
    for kind in harness.conversations.iter().map(|entry| &entry.value) {
        let directories = current.iter().chain([&workspace]);
        let mut targets: Vec<_> = directories.map(|it| with_dashed(&kind.path, it)).collect();
        targets.dedup();
        for target in targets {
            let source = reader.source_of(&target);
            let Some(found) = reader.locate(&source) else { continue };
            let database = (!kind.rows.is_empty()).then(|| found.real.clone());
            // Files that aren't asked for come later, in the background.
            if let Some(importer) = kind.importer.clone().filter(|_| resumes || database.is_some()) {
                reader.carried.imports.push(Importable { importer, database, rows: kind.rows.clone() });
            }
            match &kind.after {
                _ if !kind.rows.is_empty() => {}
                Some(after) if found.metadata.is_file() => {
                    let file = HostFile::new(found.real, &found.metadata);
                    reader.carried.shared_lines.push(SharedLines { file, target, after: after.clone() });
                }
                after => {
                    let store = ConversationStore {
                        denied: reader.denied_in(&found.real),
                        path: found.real,
                        target,
                        after: after.clone(),
                        marker: kind.marker.clone(),
                    };
                    reader.carried.conversations.push(store);
                }
            }
        }
    }
}
