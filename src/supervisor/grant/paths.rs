//! The supervisor's side of a path that is granted to a running box.

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::host_program::HostProgram;
use crate::jail::protocol::{Graft, Ground, Handle};
use crate::policy::plan::{Addition, Mount, MountKind, Plan};
use crate::policy::{Policy, SecretSource};
use crate::run::Run;
use crate::status::OWN_FAILURE;
use crate::text::printable_path;
use crate::workspace::{self, Watch};

/// No grant may give the box a say in what runs on the host.
pub fn check_host_programs(policy: &Policy, old: &Plan, new: &Plan) -> Result<()> {
    crate::control::check_host_programs(policy, new)?;
    // The others are resolved again at each use.
    for (name, secret) in &policy.secrets {
        let SecretSource::Command { argv, ttl: Some(_), .. } = &secret.value.from else { continue };
        let resolve = |plan| HostProgram::resolve(policy, plan, &format!("secrets.{name}"), argv);
        if let Ok(running) = resolve(old) {
            ensure!(
                resolve(new)? == running,
                "your environment names it, and the command of secrets.{name} gets that"
            );
        }
    }
    Ok(())
}

/// Returns what keeps the guards on the path, if it has any.
pub fn mount(run: &Arc<Run>, policy: &Policy, plan: &Plan, addition: &Addition) -> Result<Option<Watch>> {
    let user_namespace = run.jail.standard(Handle::UserNamespace(policy.top_tier()));
    let mut grafts = Vec::new();
    for mount in &addition.mounts {
        let copy = || crate::sys::tree::copy_for(user_namespace, &mount.target);
        let tree =
            if mount.kind.shows_host() { Some(copy().with_context(|| cannot_mount(mount))?) } else { None };
        grafts.push((graft(run.current().1, plan, mount), tree));
    }
    let is_guarded = grafts.iter().any(|(graft, _)| !graft.guards.is_empty());
    let watch =
        is_guarded.then(|| workspace::watch_granted(run, policy, plan, &addition.root)).transpose()?;
    let mut has_appeared = false;
    for (graft, tree) in grafts {
        if let Err(error) = run.jail.graft(&graft, tree.as_ref().map(AsFd::as_fd)) {
            if has_appeared && is_guarded {
                run.stop(
                    OWN_FAILURE,
                    format!("stopped, with part of a grant in place: {}", cannot_mount(&graft.mount)),
                );
            }
            watch.map(Watch::finish).transpose()?;
            return Err(error).with_context(|| cannot_mount(&graft.mount));
        }
        has_appeared |= tree.is_some();
    }
    Ok(watch)
}

fn graft(old: &Plan, new: &Plan, mount: &Mount) -> Graft {
    let ground = match mount.target.parent().and_then(|parent| old.mount_over(parent)) {
        None => Ground::Root,
        Some(outer) if outer.kind.is_private() => Ground::Private,
        Some(_) => Ground::Host,
    };
    let is_link = matches!(mount.kind, MountKind::Symlink(_));
    let guards = new.guards.iter().filter(|guard| !is_link && guard.path.starts_with(&mount.target));
    Graft { mount: mount.clone(), ground, guards: guards.cloned().collect() }
}

fn cannot_mount(mount: &Mount) -> String {
    format!("cannot mount {}", printable_path(&mount.target))
}
