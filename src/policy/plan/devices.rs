//! The device nodes of `filesystem.devices`.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::trace::{self, expand};
use super::{Basis, Mount, MountKind, Plan};
use crate::policy::network::wildcard_matches;
use crate::policy::{Policy, Sourced};
use crate::text::printable_path;

/// The kernel's memory, raw access to disks, and the user's keyboard and consoles. Each is without its number.
const HAZARDOUS: [&str; 13] = [
    "/dev/mem",
    "/dev/kmem",
    "/dev/port",
    "/dev/cpu/*",
    "/dev/sg",
    "/dev/bsg/*",
    "/dev/nvme",
    "/dev/ng*",
    "/dev/uinput",
    "/dev/input/*",
    "/dev/console",
    "/dev/tty",
    "/dev/vcs*",
];

/// Runs before the grants, while the plan has only the box's own mounts.
pub fn add_mounts(plan: &mut Plan, policy: &Policy) -> Result<()> {
    for entry in &policy.filesystem.devices {
        let mut is_found = false;
        for named in expand(&entry.value) {
            let nodes = if named.is_dir() { expand(&named.join("*")) } else { vec![named] };
            for node in nodes {
                is_found |= add_node(plan, policy, entry, node)?;
            }
        }
        if !is_found && entry.origin.is_users() {
            let name = printable_path(&entry.value);
            plan.warnings.push(format!(
                "{}: filesystem.devices has {name}, which is no device on this machine",
                entry.origin
            ));
        }
    }
    Ok(())
}

/// Returns whether it is a device.
fn add_node(plan: &mut Plan, policy: &Policy, entry: &Sourced<PathBuf>, node: PathBuf) -> Result<bool> {
    let trace = trace::on_host(&node);
    let Some(kind) = trace.file_type.filter(|kind| kind.is_char_device() || kind.is_block_device()) else {
        return Ok(false);
    };
    let is_denied = |denied: &Sourced<PathBuf>| {
        node.starts_with(&denied.value) || trace.real.starts_with(trace::on_host(&denied.value).real)
    };
    let own = plan.mount_over(&trace.real).map(|mount| &mount.kind);
    if own == Some(&MountKind::Device) && trace.links.is_empty()
        || policy.filesystem.deny.iter().any(is_denied)
    {
        return Ok(true);
    }
    let is_placed = |step: &std::path::Path| {
        let kind = plan.mount_over(step).map(|mount| &mount.kind);
        step.starts_with("/dev")
            && (kind.is_none()
                || step != trace.real && matches!(kind, Some(MountKind::Symlink(_)))
                || kind == Some(&MountKind::Device))
    };
    let objection = if kind.is_block_device() {
        "a disk, which would get around every rule for files. Grant the directory that it is mounted on"
    } else if !trace.steps().all(is_placed) {
        "which leads outside /dev, or to a part of it that is the box's own. Remove it"
    } else {
        let real = trace.real.to_string_lossy();
        if HAZARDOUS.iter().any(|pattern| wildcard_matches(pattern, real.trim_end_matches(char::is_numeric)))
        {
            let (origin, name) = (&entry.origin, printable_path(&node));
            plan.warnings.push(format!(
                "{origin}: filesystem.devices has {name}, through which the box can take over the machine"
            ));
        }
        let mut add = |target: PathBuf, kind: MountKind| {
            plan.add_mount(Mount {
                target,
                kind,
                basis: Basis::key("filesystem.devices"),
                origin: entry.origin.clone(),
            });
        };
        trace.links.into_iter().for_each(|(link, content)| add(link, MountKind::Symlink(content)));
        add(trace.real, MountKind::Device);
        return Ok(true);
    };
    bail!("{}: filesystem.devices has {}, {objection}", entry.origin, printable_path(&node))
}
