//! Finds the host's directories that may hold this project's conversations.

use std::path::{Path, PathBuf};

use super::found::ConversationStore;
use super::host::Reader;

pub fn add(reader: &mut Reader<'_>) {
    let workspace = reader.policy.workspace.clone();
    let current = std::env::current_dir().ok().filter(|current| current.starts_with(&workspace));
    for kind in reader.harness.conversations.iter().map(|entry| &entry.value) {
        let directories = current.iter().chain([&workspace]);
        let mut targets: Vec<_> = directories.map(|it| kind.path.replace("{dashed}", &dashed(it))).collect();
        targets.dedup();
        for target in targets.into_iter().map(PathBuf::from) {
            let Some(found) = reader.locate(&reader.source_of(&target)) else { continue };
            let store = ConversationStore {
                denied: reader.denied_in(&found.real),
                path: found.real,
                target,
                after: kind.after.clone(),
                marker: kind.marker.clone(),
            };
            reader.carried.conversations.push(store);
        }
    }
}

fn dashed(path: &Path) -> String {
    path.to_string_lossy().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect()
}
