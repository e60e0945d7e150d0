//! Says what the plan lets a process do to a path, and why.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Access, Action, Guard, GuardKind, HARNESS_HOME, Mount, MountKind, Plan, trace};
use crate::policy::{Origin, Permission, Policy, Tier, Verdict};
use crate::text::{printable, printable_path};

fn verdict(allowed: bool, rule: String, origin: &Origin) -> Verdict {
    let permission = if allowed { Permission::Allow } else { Permission::Deny };
    Verdict { permission, rule, origin: origin.clone() }
}

fn entry(key: &str, path: &Path) -> String {
    let path = printable_path(path);
    if key.contains(' ') || !key.contains('.') {
        format!("{path} is {key}")
    } else {
        format!("{key} has {path}")
    }
}

impl Plan {
    /// Whether a process of this tier may do that to an absolute path.
    pub fn verdict(&self, policy: &Policy, tier: Tier, action: Action, path: &Path) -> Verdict {
        let path = &trace::follow(path, |step| self.host_place(tier, step)).real;
        if let Some(refusal) = self.restriction(tier, action, path) {
            return refusal;
        }
        let flag = ["--read", "--write", "--execute"][action as usize];
        let ungranted = |why: &str| {
            verdict(false, format!("{why}; {flag} {} would", printable_path(path)), &Origin::default())
        };
        let Some(mount) = self.mount_over(path) else { return ungranted("nothing grants it") };
        let is_private = matches!(mount.kind, MountKind::State { .. } | MountKind::Scratch);
        let is_in_private = || self.host_place(tier, path).is_some_and(|place| place.exists());
        if is_private && mount.target != *path && path.exists() && !is_in_private() {
            return ungranted(&format!(
                "the host's file isn't there: {}, and nothing grants it",
                entry(mount.key, &mount.target)
            ));
        }
        let rule = entry(mount.key, &mount.target);
        match (action, mount.kind.access()) {
            (Action::Read, _) | (Action::Exec, Access::Execute) => verdict(true, rule, &mount.origin),
            (Action::Write, Access::Write) => self.write_verdict(policy, tier, path, mount),
            (Action::Write, _) if policy.mode.plan && self.is_writable_area(path) => {
                verdict(false, format!("{rule}, read-only in plan mode"), &Origin::Flag("--plan"))
            }
            (Action::Write, _) => verdict(false, format!("{rule}, which is read-only"), &mount.origin),
            (Action::Exec, _) if self.host_place(tier, path).is_some_and(|place| is_script(&place)) => {
                let scripts = &policy.exec.scripts;
                verdict(
                    scripts.value,
                    format!("it is a script, and exec.scripts is {}", scripts.value),
                    &scripts.origin,
                )
            }
            (Action::Exec, _) => self.promotion_verdict(policy, tier, path),
        }
    }

    /// Whether native code at a real path, on a mount that isn't executable, is promoted unasked.
    pub fn promotion_verdict(&self, policy: &Policy, tier: Tier, path: &Path) -> Verdict {
        let own = Origin::BuiltIn("every box");
        if let Some(denied) = policy.exec.deny.iter().find(|denied| path.ends_with(&denied.value)) {
            return verdict(false, entry("exec.deny", &denied.value), &denied.origin);
        }
        let in_harness_home = path.starts_with(HARNESS_HOME) && !self.is_shared(path);
        if in_harness_home && policy.harness.is_some() && tier == policy.top_tier() {
            return verdict(true, "code in the harness's home is promoted".into(), &own);
        }
        if tier == Tier::Harness {
            return verdict(false, "the harness tier loads no code that its tools can write".into(), &own);
        }
        if let Some(promote) = self.promotable.entry_for(path) {
            let rule = format!("exec.promote has {}, so a sealed copy runs", printable(&promote.value));
            return verdict(true, rule, &promote.origin);
        }
        let remedy = match policy.exec.request.value {
            Permission::Deny => "The user can add it to exec.promote".into(),
            _ => {
                let path = printable_path(path);
                let path = shlex::try_quote(&path).unwrap_or_default();
                format!(
                    "Run a sealed copy with \"$(agentbox promote {path})\", or ask the user to add it to exec.promote"
                )
            }
        };
        verdict(
            false,
            format!("it is on a noexec mount and outside exec.promote. {remedy}"),
            &Origin::default(),
        )
    }

    /// The guard, or the border between tiers, that refuses this.
    pub fn restriction(&self, tier: Tier, action: Action, path: &Path) -> Option<Verdict> {
        if let Some(private) = self.harness_only_over(tier, path) {
            let rule = format!("{} belongs to the harness tier", printable_path(private));
            return Some(verdict(false, rule, &Origin::BuiltIn("harness.tiers")));
        }
        let applies = |guard: &&Guard| match guard.kind {
            GuardKind::Pin => false,
            GuardKind::Protect => action == Action::Write && path.starts_with(&guard.path),
            GuardKind::Hide | GuardKind::Deny => path.starts_with(&guard.path),
        };
        let guard = self.guards.iter().chain(&self.unseen).filter(applies).max_by_key(|guard| guard.kind)?;
        let state = match guard.kind {
            GuardKind::Hide if guard.key == "harness.plugins" => ", hidden until `agentbox trust`",
            GuardKind::Protect => ", which is read-only",
            _ => "",
        };
        Some(verdict(false, entry(guard.key, &guard.path) + state, &guard.origin))
    }

    fn write_verdict(&self, policy: &Policy, tier: Tier, path: &Path, mount: &Mount) -> Verdict {
        let is_device = matches!(mount.kind, MountKind::Device | MountKind::Terminals);
        let narrowed = policy.promoted.write.as_ref().filter(|_| tier == Tier::Promoted && !is_device);
        match narrowed.map(|list| list.iter().find(|allowed| path.starts_with(&allowed.value))) {
            None => verdict(true, entry(mount.key, &mount.target), &mount.origin),
            Some(Some(allowed)) => verdict(true, entry("promoted.write", &allowed.value), &allowed.origin),
            Some(None) => verdict(false, "it is outside promoted.write".into(), &Origin::default()),
        }
    }

    fn is_shared(&self, path: &Path) -> bool {
        self.shared.iter().any(|shared| path.starts_with(shared))
    }

    fn harness_only_over(&self, tier: Tier, path: &Path) -> Option<&PathBuf> {
        let private = self.harness_only.iter().find(|private| path.starts_with(private));
        private.filter(|_| tier != Tier::Harness && !self.is_shared(path))
    }

    /// Where the host keeps what a tier sees at this path. The answer to `why` depends on no other
    /// link, so it tells the box nothing of where the host's hidden ones lead.
    fn host_place(&self, tier: Tier, path: &Path) -> Option<PathBuf> {
        if self.restriction(tier, Action::Read, path).is_some() {
            return None;
        }
        let mount = self.mount_over(path)?;
        match &mount.kind {
            MountKind::Host(_) | MountKind::Overlay { .. } => Some(path.to_owned()),
            MountKind::Symlink(_) if !path.starts_with("/dev") => Some(path.to_owned()),
            MountKind::State { source, .. } => Some(source.join(path.strip_prefix(&mount.target).ok()?)),
            _ => None,
        }
    }
}

fn is_script(path: &Path) -> bool {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let opened = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    let mut start = [0; 2];
    let is_file = |file: &std::fs::File| file.metadata().is_ok_and(|metadata| metadata.is_file());
    let file = opened.ok().map(std::fs::File::from).filter(is_file);
    file.is_some_and(|mut file| file.read_exact(&mut start).is_ok()) && start == *b"#!"
}
