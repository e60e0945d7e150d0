//! The directories in which the box's writes are held for `apply`.

use std::path::{Path, PathBuf};

use super::{GuardKind, Holds, MountKind, Plan, trace};
use crate::policy::{Origin, Policy, Sourced};
use crate::within::is_within;

/// Lists the held directories, and takes git's hooks in them off the read-only list: husky writes
/// its own at each `npm install`.
pub fn list(plan: &mut Plan, policy: &Policy) {
    let mut listed = policy.filesystem.hold.clone();
    let is_for_git = |path: &Sourced<PathBuf>| matches!(path.origin, Origin::BuiltIn(_));
    // With hooks in `web/.husky/_`, what they run is in `web/.husky`.
    for hooks in plan.workspace.protected.iter().filter(|path| is_for_git(path)) {
        let inside = hooks.value.ancestors().skip(1).take_while(|dir| dir.starts_with(&policy.workspace));
        let mut tools = inside.filter(|dir| dir.parent().is_some_and(|it| it.starts_with(&policy.workspace)));
        let is_named_so =
            |dir: &&Path| dir.ends_with(".husky") && listed.iter().any(|it| it.value.ends_with(".husky"));
        if let Some(dir) = tools.find(is_named_so) {
            listed.push(Sourced { value: dir.to_owned(), origin: hooks.origin.clone() });
        }
    }
    let real = |path: &Sourced<PathBuf>| trace::on_host(&path.value).real;
    // A link in place of a data directory must not open up what it leads to.
    let within = |path: &Sourced<PathBuf>| {
        let dir = listed.iter().find(|dir| is_within(&path.value, &dir.value))?;
        Some(real(dir).join(path.value.strip_prefix(&dir.value).ok()?))
    };
    let except: Vec<_> = policy.filesystem.hold_except.iter().filter_map(within).collect();
    let is_held = |path: &Path| {
        listed.iter().any(|dir| is_within(path, &dir.value))
            && !except.iter().any(|dir| path.starts_with(dir))
            && trace::on_host(path).links.is_empty()
    };
    plan.workspace.protected.retain(|path| !(is_for_git(path) && is_held(&path.value)));
    plan.holds = Holds { listed, except, mount_points: Vec::new() };
}

/// Landlock doesn't keep promoted code out of these mounts, and an overlay inside one would be writable.
pub fn close_to_promoted(plan: &mut Plan) {
    for guard in plan.guards.iter_mut().filter(|guard| guard.kind == GuardKind::Hold) {
        if plan.closed_to_promoted.iter().any(|closed| guard.path.starts_with(closed)) {
            guard.kind = GuardKind::Protect;
        }
    }
}

impl Plan {
    /// The directories, present or not, that get an overlay of their own.
    pub fn held_directories(&self, policy: &Policy) -> impl Iterator<Item = &PathBuf> {
        let has_own_overlays = !policy.mode.review && !policy.mode.plan;
        let guards =
            self.guards.iter().filter(move |guard| has_own_overlays && guard.kind == GuardKind::Hold);
        // One inside a stronger guard, or inside another of its kind, needs none.
        let is_covered = |path: &Path| {
            let shorter = self.guards.iter().filter(|it| it.path.as_os_str().len() < path.as_os_str().len());
            shorter.filter(|outer| outer.kind != GuardKind::Pin).any(|outer| is_within(path, &outer.path))
        };
        let is_hosts =
            |path: &Path| self.mount_over(path).is_some_and(|it| matches!(it.kind, MountKind::Host(_)));
        guards.map(|guard| &guard.path).filter(move |path| is_hosts(path) && !is_covered(path))
    }

    /// The held directory that keeps writes to this path from the host.
    pub fn hold_over(&self, path: &Path) -> Option<&super::Guard> {
        if self.holds.except.iter().any(|dir| path.starts_with(dir)) {
            return None;
        }
        self.guards.iter().find(|guard| guard.kind == GuardKind::Hold && is_within(path, &guard.path))
    }
}
