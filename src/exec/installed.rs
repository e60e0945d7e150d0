//! Remembers the paths that led to installed programs, since scripts run the same few again and again.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::policy::plan::Plan;
use crate::tier::Tier;

const REMEMBERED: usize = 64;
/// The host can still replace a program. The kernel judges the exec either way.
const TRUSTED_FOR: Duration = Duration::from_millis(250);

struct Sighting {
    tier: Tier,
    path: OsString,
    time: Instant,
    /// Whether nothing in the box can make the path lead elsewhere. Worked out when it first recurs.
    is_fixed: Option<bool>,
}

/// The latest first.
#[derive(Default)]
pub struct Installed(Vec<Sighting>);

impl Installed {
    /// Whether this path was just found to lead to an installed program, and must still do so.
    pub fn has(&mut self, plan: &Plan, tier: Tier, path: &Path) -> bool {
        let seen = self.position(tier, path).map(|index| &mut self.0[index]);
        seen.filter(|seen| seen.time.elapsed() < TRUSTED_FOR)
            .is_some_and(|seen| *seen.is_fixed.get_or_insert_with(|| plan.fixed_path(path).is_some()))
    }

    pub fn note(&mut self, tier: Tier, path: &Path) {
        let earlier = self.position(tier, path).map(|index| self.0.remove(index));
        // A path that the box can change comes here at every exec, and is traced only once.
        let is_fixed = earlier.and_then(|seen| seen.is_fixed).filter(|is_fixed| !is_fixed);
        self.0.truncate(REMEMBERED - 1);
        self.0.insert(0, Sighting { tier, path: path.into(), time: Instant::now(), is_fixed });
    }

    fn position(&self, tier: Tier, path: &Path) -> Option<usize> {
        self.0.iter().position(|seen| seen.tier == tier && seen.path == path.as_os_str())
    }
}
