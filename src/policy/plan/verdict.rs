//! Says what the plan lets a process do to a path, and why.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::trace::{self, Node};
use super::{Access, Action, Basis, Guard, GuardKind, Mount, MountKind, Plan};
use crate::box_paths::HARNESS_HOME;
use crate::fd::descriptor_path;
use crate::policy::{Origin, Permission, Policy, Verdict};
use crate::text::{printable, printable_path};
use crate::tier::Tier;
use crate::within::is_within;

fn verdict(allowed: bool, rule: String, origin: &Origin) -> Verdict {
    let permission = if allowed { Permission::Allow } else { Permission::Deny };
    Verdict { permission, rule, origin: origin.clone() }
}

impl Plan {
    /// Whether a process of this tier may do that to an absolute path.
    pub fn verdict(&self, policy: &Policy, tier: Tier, action: Action, path: &Path) -> Verdict {
        self.verdict_in(None, policy, tier, action, path)
    }

    /// [`Self::verdict`]. Given the tier's root in a live box, it looks at that box, and not at what a
    /// box would be made from.
    pub fn verdict_in(
        &self,
        root: Option<BorrowedFd<'_>>,
        policy: &Policy,
        tier: Tier,
        action: Action,
        path: &Path,
    ) -> Verdict {
        let mut path = trace::follow(path, |step| node(self.open(root, tier, step)?)).real;
        if root.is_none() && self.open(root, tier, &path).is_none() {
            path = self.path_beside(&path).unwrap_or(path);
        }
        let path = &path;
        if let Some(refusal) = self.restriction(tier, action, path) {
            return refusal;
        }
        let flag = ["--read", "--write", "--execute"][action as usize];
        let ungranted = |why: &str| {
            verdict(false, format!("{why}; {flag} {} would", printable_path(path)), &Origin::default())
        };
        let Some(mount) = self.mount_over(path) else { return ungranted("nothing grants it") };
        if self.means_ungranted_path(root, tier, action, path, mount) {
            return ungranted(&format!(
                "{}, and nothing grants the host's file",
                mount.basis.explain(&mount.target)
            ));
        }
        let rule = mount.basis.explain(&mount.target);
        match (action, mount.kind.access()) {
            (Action::Read, _) | (Action::Exec, Access::Execute) => verdict(true, rule, &mount.origin),
            (Action::Write, Access::Write) => self.write_verdict(policy, tier, path, mount),
            (Action::Write, _) if policy.mode.plan && self.is_writable_area(path) => {
                verdict(false, format!("{rule}, read-only in plan mode"), &Origin::Flag("--plan"))
            }
            (Action::Write, _) => verdict(false, format!("{rule}, which is read-only"), &mount.origin),
            (Action::Exec, _) if self.open(root, tier, path).is_some_and(is_script) => {
                let scripts = &policy.exec.scripts;
                verdict(
                    scripts.value,
                    format!("it is a script, and exec.scripts is {}", scripts.value),
                    &scripts.origin,
                )
            }
            (Action::Exec, _)
                if policy.promotes_built(tier, path)
                    && self.open(root, tier, path).is_some_and(|place| self.promotable.is_built(&place)) =>
            {
                verdict(
                    true,
                    "a granted linker made it, and exec.built is true".into(),
                    &policy.exec.built.origin,
                )
            }
            (Action::Exec, _) => self.promotion_verdict(policy, tier, path),
        }
    }

    /// Whether native code at a real path, on a mount that isn't executable, is promoted unasked.
    pub fn promotion_verdict(&self, policy: &Policy, tier: Tier, path: &Path) -> Verdict {
        let own = Origin::BuiltIn("every box");
        if let Some(denied) = policy.exec.deny.iter().find(|denied| path.ends_with(&denied.value)) {
            return verdict(false, Basis::ExecDeny.explain(&denied.value), &denied.origin);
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
        let unbuilt = if policy.exec.built.value {
            ", and wasn't built in a box of this project (building it again would do)"
        } else {
            ""
        };
        verdict(
            false,
            format!("it is on a noexec mount and outside exec.promote{unbuilt}. {remedy}"),
            &Origin::default(),
        )
    }

    /// The guard, or the border between tiers, that refuses this.
    pub fn restriction(&self, tier: Tier, action: Action, path: &Path) -> Option<Verdict> {
        let is_shown =
            action != Action::Write && self.shown_to_tools.iter().any(|shown| path.starts_with(shown));
        if let Some(private) = self.harness_only_over(tier, path).filter(|_| !is_shown) {
            let rule = format!("{} belongs to the harness tier", printable_path(private));
            return Some(verdict(false, rule, &Origin::BuiltIn("harness.tiers")));
        }
        let applies = |guard: &&Guard| match guard.kind {
            GuardKind::Pin | GuardKind::Hold => false,
            GuardKind::Protect => action == Action::Write && is_within(path, &guard.path),
            GuardKind::Hide | GuardKind::Deny => is_within(path, &guard.path),
        };
        let guard = self
            .guards
            .iter()
            .chain(&self.unmounted_denials)
            .filter(applies)
            .max_by_key(|guard| guard.kind)?;
        let state = match guard.kind {
            GuardKind::Hide if guard.basis == Basis::HarnessPlugins => ", hidden until `agentbox trust`",
            GuardKind::Protect => ", which is read-only",
            _ => "",
        };
        Some(verdict(false, guard.basis.explain(&guard.path) + state, &guard.origin))
    }

    fn write_verdict(&self, policy: &Policy, tier: Tier, path: &Path, mount: &Mount) -> Verdict {
        let is_device = matches!(mount.kind, MountKind::Device | MountKind::Terminals);
        let narrowed = policy.promoted.write.as_ref().filter(|_| tier == Tier::Promoted && !is_device);
        match narrowed.map(|list| self.promoted_write_entry(list, path)) {
            None => match self.hold_over(path) {
                Some(held) => {
                    let rule = held.basis.explain(&held.path) + ", so the write waits for `agentbox apply`";
                    verdict(true, rule, &held.origin)
                }
                None => verdict(true, mount.basis.explain(&mount.target), &mount.origin),
            },
            Some(Some(allowed)) => {
                verdict(true, Basis::key("promoted.write").explain(&allowed.value), &allowed.origin)
            }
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

    /// Whoever asks about a path in the private home or /tmp means the host's, unless only the box has it.
    fn means_ungranted_path(
        &self,
        root: Option<BorrowedFd<'_>>,
        tier: Tier,
        action: Action,
        path: &Path,
        mount: &Mount,
    ) -> bool {
        let is_there = |path: &Path| path == mount.target || self.open(root, tier, path).is_some();
        if !mount.kind.is_private() || path == mount.target {
            return false;
        }
        // An answer for the box must not reveal what the host has.
        let is_on_host = root.is_none() && path.exists();
        is_on_host
            || match action {
                Action::Read => !is_there(path),
                Action::Write => !path.parent().is_some_and(is_there),
                Action::Exec => false,
            }
    }

    /// What a tier sees at a path, as `O_PATH` and through no link.
    fn open(&self, root: Option<BorrowedFd<'_>>, tier: Tier, path: &Path) -> Option<File> {
        let mount = self.mount_over(path).filter(|_| self.restriction(tier, Action::Read, path).is_none())?;
        let open = |root: BorrowedFd<'_>, path: &Path, resolve: ResolveFlags| {
            let (flags, resolve) =
                (OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, resolve | ResolveFlags::NO_SYMLINKS);
            rustix::fs::openat2(root, path, flags, Mode::empty(), resolve).ok().map(File::from)
        };
        match (&mount.kind, root) {
            // Their links mean something else to each process.
            _ if path.starts_with("/proc") || (path.starts_with("/dev") && !path.starts_with("/dev/shm")) => {
                None
            }
            (_, Some(root)) => open(root, path, ResolveFlags::IN_ROOT),
            (
                MountKind::Host(_) | MountKind::Git(_) | MountKind::Overlay { .. } | MountKind::Symlink(_),
                _,
            ) => open(CWD, path, ResolveFlags::empty()),
            (MountKind::State { source, .. } | MountKind::Cache { source, .. }, _) => {
                open(CWD, &source.join(path.strip_prefix(&mount.target).ok()?), ResolveFlags::empty())
            }
            _ => None,
        }
    }
}

fn node(place: File) -> Option<Node> {
    match place.metadata().ok()?.file_type() {
        kind if kind.is_symlink() => {
            let content = rustix::fs::readlinkat(place, "", Vec::new()).ok()?;
            Some(Node::Link(OsString::from_vec(content.into_bytes()).into()))
        }
        kind => Some(Node::Other(kind)),
    }
}

fn is_script(place: File) -> bool {
    let mut start = [0; 2];
    let read = |mut file: File| file.read_exact(&mut start);
    place.metadata().is_ok_and(|metadata| metadata.is_file())
        && File::open(descriptor_path(&place)).and_then(read).is_ok()
        && start == *b"#!"
}
