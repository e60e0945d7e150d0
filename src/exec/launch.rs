//! Tells the trampoline how to enter a tier and start a program.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::call::MAX_LIST_BYTES;
use super::caller::{Caller, errno_of};
use super::tickets::{Launch, Stage};
use super::trampoline::Script;
use crate::fd::open_exact;
use crate::jail::protocol::Handle;
use crate::jail::{confine, landlock};
use crate::policy::plan::MountKind;
use crate::sys::arch;
use crate::sys::seccomp::{Place, Reply};
use crate::text::printable;
use crate::tier::Tier;

/// A value this long, found anywhere in a tool's environment, is taken to be the harness's own.
const DISTINCTIVE_LENGTH: usize = 20;

/// Only the trampoline may change its namespaces.
pub fn allow_setns(caller: &Caller<'_>) -> Result<Reply> {
    match caller.state.tickets.lock().get(&caller.call.tid) {
        Some((Stage::Running(_), _)) => Ok(Reply::Continue),
        _ => Err(Errno::PERM),
    }
}

/// Answers the trampoline: with its script, or after a step has failed with `result`.
pub fn instruct(caller: &Caller<'_>, stack: u64, result: u64) -> Result<Reply> {
    let tickets = &caller.state.tickets;
    let stage = tickets.lock().remove(&caller.call.tid);
    let (name, error) = match stage {
        Some((Stage::Issued(launch), issued)) if caller.tier()? == launch.from => {
            match write_script(caller, &launch, stack) {
                Ok(()) => {
                    tickets.lock().insert(caller.call.tid, (Stage::Running(launch.name), issued));
                    return Ok(Reply::Succeed);
                }
                Err(error) => (launch.name, error),
            }
        }
        Some((Stage::Running(name), _)) => {
            (name, io::Error::from_raw_os_error((result as i32).wrapping_neg()))
        }
        None if result != 0 => {
            ("the program".into(), io::Error::from_raw_os_error((result as i32).wrapping_neg()))
        }
        _ => return Err(Errno::NOSYS),
    };
    caller.tell(&format!("cannot start {}: {error}", printable(name.as_bytes())));
    Err(errno_of(&error))
}

fn write_script(caller: &Caller<'_>, launch: &Launch, stack: u64) -> io::Result<()> {
    // Opened before the check, this can't come to mean another process's memory.
    let memory = File::options().write(true).open(caller.proc_path("mem"))?;
    caller.confirm()?;
    let mut script = Script::new();
    if launch.to != launch.from {
        enter_tier(caller, &mut script, launch)?;
    }

    let mut argv = stack.wrapping_add(8);
    let mut envp = argv.wrapping_add(caller.memory().word(stack)?.wrapping_add(1).wrapping_mul(8));
    if !launch.interpreters.is_empty() {
        let mut pointers: Vec<u64> = launch.interpreters.iter().map(|word| script.string(word)).collect();
        pointers.extend(caller.memory().pointers(argv, MAX_LIST_BYTES / 8)?.iter().skip(1));
        argv = script.list(&pointers);
    }
    if launch.from == Tier::Harness && launch.to != Tier::Harness {
        envp = tools_environment(caller, &mut script, envp)?;
    }
    let alias = caller.state.store.alias(give(caller, &launch.program)?, &launch.name)?;
    let alias = script.string(alias);
    script.call(libc::SYS_execve, &[alias, argv, envp]);
    memory.write_all_at(script.bytes(), arch::SCRIPT)
}

fn give(caller: &Caller<'_>, fd: impl AsFd) -> io::Result<u64> {
    caller.pool.listener.give(&caller.call, fd, Place::Anywhere, true)
}

fn enter_tier(caller: &Caller<'_>, script: &mut Script, launch: &Launch) -> io::Result<()> {
    let jail = &caller.run.jail;
    // Until the exec this process holds the upper tier's environment, so its new peers mustn't read it.
    script.call(libc::SYS_prctl, &[libc::PR_SET_DUMPABLE as u64, 0]);
    for tier in
        [Tier::Tools, Tier::Promoted].into_iter().filter(|tier| launch.from < *tier && *tier <= launch.to)
    {
        let namespaces =
            [Handle::UserNamespace(tier), Handle::MountNamespace(tier), Handle::NetNamespace(tier)];
        for namespace in namespaces.into_iter().filter_map(|handle| jail.handle(handle)) {
            script.call(libc::SYS_setns, &[give(caller, namespace)?, 0]);
        }
    }
    // Entering a user namespace gives every capability in it.
    for number in 0..confine::capability_count() {
        script.call(libc::SYS_prctl, &[libc::PR_CAPBSET_DROP as u64, number.into()]);
    }
    const CAPABILITY_VERSION: u64 = 0x2008_0522;
    let (header, no_capabilities) = (script.data(CAPABILITY_VERSION.to_le_bytes()), script.data([0; 24]));
    script.call(libc::SYS_capset, &[header, no_capabilities]);

    // Entering a mount namespace moves a process to its root.
    if jail.handle(Handle::MountNamespace(launch.to)).is_some() || launch.from == Tier::Harness {
        let directory = script.string(caller.directory()?);
        script.call(libc::SYS_chdir, &[directory]);
    }
    if let Some(writable) = caller.run.policy.promoted.write.as_ref().filter(|_| launch.to == Tier::Promoted)
    {
        let root: BorrowedFd<'_> = jail.root(Tier::Promoted);
        let is_closed =
            |path: &Path| caller.run.plan.closed_to_promoted.iter().any(|closed| path.starts_with(closed));
        for path in writable.iter().filter(|path| is_closed(&path.value)) {
            // A path that is missing or guarded stays read-only.
            let _ = jail.reopen_for_promoted(&path.value);
        }
        // Opened at each start, since a build makes `target` late; and through no link of the box's.
        let devices = caller.run.plan.mounts.iter().filter(|mount| mount.kind == MountKind::Device);
        let writable = writable.iter().map(|path| &path.value).chain(devices.map(|mount| &mount.target));
        let writable = writable.filter_map(|path| open_exact(root, path, OFlags::PATH).ok());
        let streams: Vec<OwnedFd> = (1..=2).filter_map(|number| caller.descriptor(number).ok()).collect();
        let layer =
            landlock::write_layer(root, &writable.collect::<Vec<_>>(), &streams).map_err(io::Error::other)?;
        script.call(libc::SYS_landlock_restrict_self, &[give(caller, layer)?, 0]);
    }
    Ok(())
}

/// The caller's environment without what is the harness's alone, under whatever name.
fn tools_environment(caller: &Caller<'_>, script: &mut Script, envp: u64) -> io::Result<u64> {
    let variables = &caller.run.variables;
    let own_values = variables.harness_env.iter().filter(|(name, value)| {
        value.len() >= DISTINCTIVE_LENGTH
            && !value.as_bytes().starts_with(b"/")
            && variables.env.get(*name) != Some(value)
    });
    let own_values: Vec<&[u8]> = own_values.map(|(_, value)| value.as_bytes()).collect();

    let (mut memory, mut pointers) = (caller.memory(), Vec::new());
    for pointer in memory.pointers(envp, MAX_LIST_BYTES / 8)? {
        let entry = memory.string(pointer)?;
        let name = OsStr::from_bytes(entry.as_bytes().split(|&byte| byte == b'=').next().unwrap_or_default());
        let holds = |value: &&[u8]| memchr::memmem::find(entry.as_bytes(), value).is_some();
        if !variables.harness_env.contains_key(name) && !own_values.iter().any(holds) {
            pointers.push(pointer);
        }
    }
    for (name, value) in variables.harness_env.keys().filter_map(|name| variables.env.get_key_value(name)) {
        pointers.push(script.string([name.as_os_str(), value].join(OsStr::new("="))));
    }
    Ok(script.list(&pointers))
}
