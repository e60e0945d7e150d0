//! Finds the files that choose toolchain profiles, in a project and in a monorepo's packages.
//!
//! It lists a bounded number of directories, two levels deep at most, and never walks the tree.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::network::wildcard_matches;
use super::profiles::{self, Profile};

/// Directories that hold a package in each of their own.
const GROUPS: [&str; 12] = [
    "packages",
    "apps",
    "services",
    "crates",
    "libs",
    "modules",
    "projects",
    "components",
    "tools",
    "bindings",
    "clients",
    "src",
];
/// Directories whose markers are other people's, or a build's.
const FOREIGN: [&str; 9] =
    ["node_modules", "vendor", "third_party", "target", "build", "dist", "out", "venv", "testdata"];
/// Of one level's directories, and of one directory's entries.
const MAX_DIRECTORIES: usize = 64;
const MAX_ENTRIES: usize = 512;

pub struct Markers {
    /// Most markers are one plain name. A large project shows a thousand names, so these are looked up.
    names: HashSet<&'static str>,
    patterns: Vec<&'static str>,
    found: HashSet<&'static str>,
}

fn all() -> impl Iterator<Item = &'static str> {
    profiles::ALL.iter().flat_map(|profile| profile.markers).copied()
}

impl Markers {
    pub fn find(workspace: &Path, current: &Path) -> Self {
        let (patterns, names): (Vec<_>, Vec<_>) = all().partition(|marker| marker.contains(['*', '/']));
        let mut markers = Self { names: names.into_iter().collect(), patterns, found: HashSet::new() };
        if current != workspace && current.starts_with(workspace) {
            _ = markers.look_in(current);
        }
        let mut packages = Vec::new();
        for directory in markers.look_in(workspace).take(MAX_DIRECTORIES) {
            let below = markers.look_in(&directory);
            if GROUPS.iter().any(|group| directory.ends_with(group)) {
                packages.extend(below);
            }
        }
        for package in packages.iter().take(MAX_DIRECTORIES) {
            _ = markers.look_in(package);
        }
        markers
    }

    pub fn choose(&self, profile: &Profile) -> bool {
        profile.markers.iter().any(|marker| self.found.contains(marker))
    }

    /// Returns the directories in it that may be packages, in order. No link counts as one.
    fn look_in(&mut self, directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let (mut below, mut count) = (Vec::new(), 0);
        for entry in directory.read_dir().into_iter().flatten().flatten().take(MAX_ENTRIES) {
            count += 1;
            let Ok(name) = entry.file_name().into_string() else { continue };
            let names_it = |marker: &&str| match marker.strip_prefix(&name) {
                Some(rest) if rest.starts_with('/') => directory.join(marker).exists(),
                _ => wildcard_matches(marker, &name),
            };
            self.found.extend(self.names.get(name.as_str()));
            self.found.extend(self.patterns.iter().copied().filter(names_it));
            let may_be_package = !name.starts_with('.') && !FOREIGN.contains(&name.as_str());
            if may_be_package && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                below.push(name);
            }
        }
        if count == MAX_ENTRIES {
            self.found.extend(all().filter(|marker| directory.join(marker).symlink_metadata().is_ok()));
        }
        below.sort_unstable();
        let directory = directory.to_owned();
        below.into_iter().map(move |name| directory.join(name))
    }
}
