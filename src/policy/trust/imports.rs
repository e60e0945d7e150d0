//! Follows what JavaScript plugins import, as far as that can be read from their text.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use walkdir::WalkDir;

use crate::document::{Format, Node};
use crate::paths::tidy;
use crate::policy::layer::read_regular;
use crate::policy::tables::harness::{Meaning, Meanings};

const LARGEST_FILE: u64 = 32 << 20;
const MAX_FILES_IN_TREE: usize = 4096;
const EXTENSIONS: [&str; 9] = ["ts", "tsx", "js", "jsx", "mjs", "cjs", "mts", "cts", "json"];
/// An import of types alone loads nothing, so it matches without a capture.
const IMPORT: &str =
    r#"\bimport\s+type\s[^;'"]*['"]|\b(?:from|import|require)\s*\(?\s*['"`]([^'"`\n]+)['"`]"#;

/// A file, or the directory of a package.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    /// Without links.
    pub real: PathBuf,
    /// As the import reaches it.
    pub named: PathBuf,
}

struct Search<'a> {
    workspace: &'a Path,
    plugins: &'a [PathBuf],
    found: BTreeSet<Import>,
    /// Files and directories whose own imports are still to be read.
    pending: Vec<PathBuf>,
}

/// All that the plugins import from the workspace, directly or not, apart from each other.
pub fn of(plugins: &[PathBuf], workspace: &Path, meanings: Meanings<'_>) -> Vec<Import> {
    if plugins.is_empty() {
        return Vec::new();
    }
    let pattern = Regex::new(IMPORT).expect("the pattern is fixed");
    let mut search = Search { workspace, plugins, found: BTreeSet::new(), pending: plugins.to_vec() };
    while let Some(top) = search.pending.pop() {
        if top.iter().any(|part| part == "node_modules") && top.is_dir() {
            search.add_dependencies(&top);
            continue;
        }
        let entries =
            WalkDir::new(&top).into_iter().filter_entry(|entry| entry.file_name() != "node_modules");
        for file in entries.flatten().take(MAX_FILES_IN_TREE).map(walkdir::DirEntry::into_path) {
            if Format::of(&file) == Format::Json {
                let Some(node) = read_json(&file) else { continue };
                node.each_text(&mut Vec::new(), &mut |place, name| {
                    if meanings.covers(Meaning::Loads, place) {
                        search.add_path(&file, name);
                    }
                });
            } else if file.extension().is_some_and(|extension| EXTENSIONS.iter().any(|it| extension == *it)) {
                let bytes = read_regular(&file, LARGEST_FILE).unwrap_or_default();
                for found in pattern.captures_iter(&String::from_utf8_lossy(&bytes)) {
                    found.get(1).inspect(|name| search.add_import(&file, name.as_str()));
                }
            }
        }
    }
    search.found.into_iter().collect()
}

fn read_json(path: &Path) -> Option<Node> {
    Format::Json.parse(&read_regular(path, LARGEST_FILE).ok()?).ok()
}

impl Search<'_> {
    fn add_import(&mut self, importer: &Path, name: &str) {
        if name.starts_with(['.', '/']) || name.starts_with("file://") {
            self.add_path(importer, name);
        } else {
            let parts = if name.starts_with('@') { 2 } else { 1 };
            self.add_package(importer, &name.split('/').take(parts).collect::<Vec<_>>().join("/"));
        }
    }

    /// Adds every file that a runtime could take the name for, since their orders of search differ.
    fn add_path(&mut self, importer: &Path, name: &str) {
        let path = tidy(&importer.with_file_name(name.strip_prefix("file://").unwrap_or(name)));
        let spellings = EXTENSIONS.iter().flat_map(|extension| {
            let in_directory = path.join("index").with_extension(extension);
            [path.with_added_extension(extension), path.with_extension(extension), in_directory]
        });
        let files = spellings.filter(|path| path.is_file()).collect::<Vec<_>>();
        let is_package = path.join("package.json").is_file() && path != self.workspace;
        for named in files.into_iter().chain((path.is_file() || is_package).then_some(path)) {
            self.add(named);
        }
    }

    fn add_package(&mut self, importer: &Path, name: &str) {
        let mut candidates = importer.ancestors().map(|above| tidy(&above.join("node_modules").join(name)));
        if let Some(package) = candidates.find(|candidate| candidate.exists()) {
            self.add(package);
        }
    }

    fn add_dependencies(&mut self, package: &Path) {
        let Some(Node::Table(manifest)) = read_json(&package.join("package.json")) else { return };
        for kind in ["dependencies", "optionalDependencies", "peerDependencies"] {
            if let Some(Node::Table(dependencies)) = manifest.get(kind) {
                dependencies.keys().for_each(|name| self.add_package(package, name));
            }
        }
    }

    fn add(&mut self, named: PathBuf) {
        let Ok(real) = named.canonicalize() else { return };
        let is_covered = self.plugins.iter().any(|plugin| named.starts_with(plugin));
        let is_projects = real.starts_with(self.workspace) && real != self.workspace;
        if is_projects && !is_covered && self.found.insert(Import { real: real.clone(), named }) {
            self.pending.push(real);
        }
    }
}
