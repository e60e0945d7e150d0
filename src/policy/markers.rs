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

#[derive(Default)]
pub struct Markers {
    found: HashSet<&'static str>,
}

impl Markers {
    pub fn find(workspace: &Path, current: &Path) -> Self {
        let mut markers = Self::default();
        if current != workspace && current.starts_with(workspace) {
            markers.look_in(current);
        }
        let mut packages = Vec::new();
        for directory in markers.look_in(workspace).into_iter().take(MAX_DIRECTORIES) {
            let below = markers.look_in(&directory);
            if GROUPS.iter().any(|group| directory.ends_with(group)) {
                packages.extend(below);
            }
        }
        for package in packages.iter().take(MAX_DIRECTORIES) {
            markers.look_in(package);
        }
        markers
    }

    pub fn choose(&self, profile: &Profile) -> bool {
        profile.markers.iter().any(|marker| self.found.contains(marker))
    }

    /// Returns the directories in it that may be packages, in order. No link counts as one.
    fn look_in(&mut self, directory: &Path) -> Vec<PathBuf> {
        let all = || profiles::ALL.iter().flat_map(|profile| profile.markers).copied();
        let (mut below, mut count) = (Vec::new(), 0);
        for entry in directory.read_dir().into_iter().flatten().flatten().take(MAX_ENTRIES) {
            count += 1;
            let Ok(name) = entry.file_name().into_string() else { continue };
            let names_it = |marker: &&str| match marker.split_once('/') {
                Some((first, _)) => first == name && directory.join(marker).exists(),
                None => wildcard_matches(marker, &name),
            };
            self.found.extend(all().filter(names_it));
            let may_be_package = !name.starts_with('.') && !FOREIGN.contains(&name.as_str());
            if may_be_package && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                below.push(entry.path());
            }
        }
        if count == MAX_ENTRIES {
            self.found.extend(all().filter(|marker| directory.join(marker).symlink_metadata().is_ok()));
        }
        below.sort();
        below
    }
}
