//! The parts of the workspace that the box can change. A change anywhere else is the user's.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::node::RawPath;

/// Its paths are from the workspace.
#[derive(Serialize, Deserialize)]
pub struct Reach {
    /// Git's and agentbox's directories, and what is denied, protected or held.
    pub closed: BTreeSet<RawPath>,
    /// The data directories inside held ones. The box can change what they hold.
    pub reopened: Vec<RawPath>,
    /// The first name of each of those paths.
    #[serde(skip)]
    tops: OnceLock<BTreeSet<OsString>>,
}

impl Reach {
    pub fn new(closed: BTreeSet<RawPath>, reopened: Vec<RawPath>) -> Self {
        Self { closed, reopened, tops: OnceLock::new() }
    }

    pub fn covers(&self, path: &Path) -> bool {
        // This is asked of every file, and most lie far from any of those paths.
        let top = |path: &RawPath| path.iter().next().unwrap_or_default().to_owned();
        let tops = self.tops.get_or_init(|| self.closed.iter().chain(&self.reopened).map(top).collect());
        let closes_all = tops.first().is_some_and(|name| name.is_empty());
        if !closes_all && path.iter().next().is_some_and(|name| !tops.contains(name)) {
            return true;
        }
        let mut inside = path.ancestors().take_while(|dir| *dir == path || !self.is_reopened(dir));
        !inside.any(|dir| self.closed.contains(dir) || self.is_reopened(dir))
    }

    /// Whether it covers the path or anything below it.
    pub fn enters(&self, path: &Path) -> bool {
        self.covers(path) || self.reopened.iter().any(|dir| dir.starts_with(path))
    }

    /// The path from the data directory that it lies in, else all of it.
    pub fn within_data<'p>(&self, path: &'p Path) -> &'p Path {
        self.reopened.iter().find_map(|dir| path.strip_prefix(&dir.0).ok()).unwrap_or(path)
    }

    fn is_reopened(&self, dir: &Path) -> bool {
        self.reopened.iter().any(|it| it.as_os_str() == dir.as_os_str())
    }
}
