//! From facts to causes and remedies.

use rustix::io::Errno;

use super::finding::Finding;
use super::finding::Status::{Fail, Ok as Fine, Warn};
use super::machine::{Container, Machine};
use super::trial::{Failure, Step};
use crate::text::{printable, printable_path};

const OLDEST_ABI: i64 = 2;

/// The Landlock ABI that brought a feature, and what stands in for it before.
const STAND_INS: [(i64, &str); 2] = [
    (3, "truncation is stopped by read-only mounts alone"),
    (5, "device ioctls are limited by seccomp and the minimal /dev alone"),
];
/// From this ABI on, Landlock governs `connect` to a socket file.
const SOCKET_ABI: i64 = 9;

pub fn diagnose(machine: &Machine) -> Vec<Finding> {
    if machine.in_a_box {
        let detail = "this is already a box, and a box can't start another";
        let remedy =
            "run the command directly: it is boxed as it is. For another policy, start it on the host";
        return vec![Finding::new(Fail, "nesting", detail).fix(remedy)];
    }
    if machine.is_wsl1() {
        let finding = Finding::new(Fail, "kernel", "this is WSL1, which has no Linux kernel");
        return vec![finding.fix("in Windows, run `wsl --set-version DISTRIBUTION 2`")];
    }
    let kernel = Finding::new(Fine, "kernel", format!("Linux {}", printable(&machine.kernel)));
    let mut findings = vec![kernel, namespaces(machine)];
    findings.extend(landlock(machine));
    findings.extend([listener(machine), trace(machine), roots(machine)]);
    findings.push(file_server(machine));
    findings.extend(machine.on_windows_drive.then(windows_drive));
    findings
}

fn file_server(machine: &Machine) -> Finding {
    if machine.has_fuse {
        return Finding::new(Fine, "git", "live, through /dev/fuse");
    }
    let detail = "deferred, since /dev/fuse can't be opened: a box's commits reach you when its run ends";
    let remedy = "sudo modprobe fuse && sudo chmod 666 /dev/fuse; for a container, add --device /dev/fuse";
    Finding::new(Warn, "git", detail).fix(remedy)
}

fn namespaces(machine: &Machine) -> Finding {
    let Err(failure) = machine.namespaces else {
        return Finding::new(Fine, "namespaces", "this user can create them, and mount in them");
    };
    let (cause, remedy) = namespace_cause(machine, failure);
    Finding::new(Fail, "namespaces", format!("{failure}: {cause}")).fix(remedy)
}

fn namespace_cause(machine: &Machine, failure: Failure) -> (&'static str, String) {
    let creating = matches!(failure.step, Step::UserNamespace | Step::OtherNamespaces);
    let refused = matches!(failure.errno, libc::EPERM | libc::EACCES);
    if let Some(setting) = machine.forbidding_sysctl.as_ref().filter(|_| creating) {
        let remedy = format!(
            "sudo sysctl -w {setting}\nand, to keep it: echo {setting} | sudo tee /etc/sysctl.d/60-agentbox.conf"
        );
        return ("they are switched off on this machine", remedy);
    }
    if let Some(container) = machine.container {
        return ("the container's defaults forbid it", container_remedy(container).into());
    }
    // AppArmor may let the namespace be made and refuse only what follows.
    if machine.apparmor_restricts && refused {
        let agentbox = printable_path(&machine.own_path);
        let agentbox = shlex::try_quote(&agentbox).unwrap_or_default();
        let remedy = format!(
            "allow them for this one program:\n\
             {agentbox} doctor --apparmor-profile | sudo tee /etc/apparmor.d/agentbox\n\
             sudo apparmor_parser --replace /etc/apparmor.d/agentbox"
        );
        return ("AppArmor restricts user namespaces, as on Ubuntu 24.04", remedy);
    }
    let (cause, remedy) = match (failure.step, failure.errno) {
        (Step::Start, _) => {
            ("the self-check didn't run", "mount /proc, and keep the binary where it may be run")
        }
        (Step::MountProc, _) => (
            "parts of /proc are covered, as a container or a hardened service does it",
            "unmask /proc (Docker: --security-opt systempaths=unconfined; systemd: drop ProtectKernelTunables)",
        ),
        (Step::PivotRoot, libc::EINVAL) => (
            "the root file system is an initramfs or a chroot",
            "start agentbox from a root that is a mount of its own",
        ),
        (_, libc::ENOSPC) => (
            "the limit on their number or depth is reached",
            "raise user.max_user_namespaces, or start agentbox outside other sandboxes",
        ),
        (_, libc::EINVAL) if creating => (
            "the kernel was built without them",
            "use a kernel with CONFIG_USER_NS, CONFIG_PID_NS, CONFIG_NET_NS, CONFIG_IPC_NS and CONFIG_UTS_NS",
        ),
        _ if machine.filtered => (
            "an outer seccomp filter forbids it",
            "start agentbox outside that sandbox (systemd: drop RestrictNamespaces and SystemCallFilter)",
        ),
        _ => (
            "a security module or a chroot forbids it",
            "start agentbox outside any chroot, and look for a denial in `sudo dmesg`",
        ),
    };
    (cause, remedy.into())
}

fn container_remedy(container: Container) -> &'static str {
    match container {
        Container::Docker => {
            "start the container with these (a dev container's runArgs); it needs no --privileged:\n\
             --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
             --security-opt systempaths=unconfined"
        }
        Container::Podman => {
            "start the container with these; it needs no --privileged:\n\
             --security-opt seccomp=unconfined --security-opt label=disable --security-opt unmask=ALL"
        }
        Container::Kubernetes => {
            "give the pod `hostUsers: false`, and the container this securityContext:\n\
             {procMount: Unmasked, seccompProfile: {type: Unconfined}, appArmorProfile: {type: Unconfined}}"
        }
    }
}

fn landlock(machine: &Machine) -> Vec<Finding> {
    let upgrade = match machine.is_wsl2() {
        true => "in Windows, run `wsl --update`",
        false => "use Linux 5.19 or later, built with CONFIG_SECURITY_LANDLOCK",
    };
    let failure = |detail: &str, remedy: &str| vec![Finding::new(Fail, "Landlock", detail).fix(remedy)];
    match machine.landlock {
        Ok(abi) if abi >= OLDEST_ABI => landlock_losses(abi),
        Ok(abi) => failure(&format!("Landlock ABI {abi} is too old: it forbids moving files"), upgrade),
        Err(Errno::OPNOTSUPP) => failure(
            "this kernel has Landlock, but it was not enabled at boot",
            "add `landlock` to the list in /sys/kernel/security/lsm, pass that as the kernel parameter lsm=, and reboot",
        ),
        Err(_) if machine.filtered => failure(
            "Landlock is missing from this kernel, or hidden by an outer seccomp filter",
            &format!(
                "{upgrade}\nor let the filter pass the landlock_* calls, as Docker does from version 23"
            ),
        ),
        Err(_) => failure("this kernel has no Landlock", upgrade),
    }
}

fn landlock_losses(abi: i64) -> Vec<Finding> {
    let mut findings = vec![Finding::new(Fine, "Landlock", format!("ABI {abi}"))];
    for (since, stand_in) in STAND_INS.into_iter().filter(|(since, _)| abi < *since) {
        findings.push(Finding::new(Fine, "Landlock", format!("before ABI {since}, {stand_in}")));
    }
    if abi < SOCKET_ABI {
        let detail = format!(
            "before ABI {SOCKET_ABI}, a host socket under a granted path is hidden only if it exists at the start"
        );
        let remedy = "grant no directory where the host makes sockets during a run, or use a newer kernel";
        findings.push(Finding::new(Warn, "Landlock", detail).fix(remedy));
    }
    findings
}

const WITHOUT_PROMOTION: &str = "or go on without: start built programs as `$(agentbox promote FILE)`, \
                                 and set `harness.tiers = false`";

fn listener(machine: &Machine) -> Finding {
    match machine.listener {
        Ok(()) => Finding::new(Fine, "seccomp", "filters work, and the listener is free"),
        Err(Failure { errno: libc::EBUSY, .. }) => {
            let detail = "an outer process holds the seccomp listener: no automatic promotion, and no tiers";
            let remedy = match machine.is_wsl2() {
                true => "in .wslconfig, set networkingMode=nat",
                false => "start agentbox outside the sandbox or container that holds it",
            };
            Finding::new(Warn, "seccomp", detail).fix(remedy).fix(WITHOUT_PROMOTION)
        }
        Err(failure) => Finding::new(Fail, "seccomp", failure.to_string())
            .fix("use a kernel with CONFIG_SECCOMP_FILTER, outside any sandbox that forbids seccomp(2)"),
    }
}

fn trace(machine: &Machine) -> Finding {
    let (cause, remedy) = match (machine.trace, machine.yama_scope) {
        (_, Some(3)) => (
            "Yama forbids all tracing".to_owned(),
            "set kernel.yama.ptrace_scope to 2 or less in /etc/sysctl.d, and reboot",
        ),
        // Scope 2 asks for a capability, which the supervisor has in the box's namespace.
        (Ok(()), _) | (_, Some(2)) => return Finding::new(Fine, "ptrace", "available for promotion"),
        (Err(failure), _) => {
            (failure.to_string(), "let the outer sandbox or security module allow ptrace(2)")
        }
    };
    let detail = format!("{cause}: no automatic promotion of programs, and no tiers");
    Finding::new(Warn, "ptrace", detail).fix(remedy).fix(WITHOUT_PROMOTION)
}

fn roots(machine: &Machine) -> Finding {
    match machine.roots {
        Some(bundle) => Finding::new(Fine, "TLS roots", printable_path(bundle)),
        None => {
            Finding::new(Warn, "TLS roots", "none found, so registries and other inspected hosts give 502")
                .fix("install ca-certificates, or name your file of roots in network.ca_files")
        }
    }
}

pub fn windows_drive() -> Finding {
    let detail =
        "this directory is on a Windows drive (9p), where Landlock rules and file watches are unreliable";
    Finding::new(Warn, "workspace", detail).fix("keep the project in the Linux file system, such as ~/src")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn healthy() -> Machine {
        Machine {
            kernel: "6.18.0".into(),
            own_path: "/usr/bin/agentbox".into(),
            in_a_box: false,
            container: None,
            namespaces: Ok(()),
            listener: Ok(()),
            trace: Ok(()),
            landlock: Ok(SOCKET_ABI),
            filtered: false,
            apparmor_restricts: false,
            forbidding_sysctl: None,
            yama_scope: Some(1),
            roots: Some("/etc/ssl/cert.pem".as_ref()),
            has_fuse: true,
            on_windows_drive: false,
        }
    }

    fn report(machine: Machine) -> String {
        diagnose(&machine).iter().map(|finding| format!("{finding}\n")).collect()
    }

    #[test]
    fn restrictions_that_dont_bite_are_not_reported() {
        let container = Some(Container::Docker);
        let machine = Machine { container, apparmor_restricts: true, filtered: true, ..healthy() };
        assert!(diagnose(&machine).iter().all(|finding| finding.status == Fine));
    }

    #[test]
    fn each_older_landlock_names_what_it_loses() {
        let with_abi = |abi| report(Machine { landlock: Ok(abi), ..healthy() });
        assert!(with_abi(1).contains("FAIL  Landlock"));
        assert!(with_abi(2).contains("truncation") && !with_abi(2).contains("FAIL"));
        assert!(!with_abi(3).contains("truncation"));
        assert!(with_abi(8).contains("host socket") && !with_abi(9).contains("host socket"));
    }

    // The workspace is on a Windows drive under WSL2.
    #[test]
    fn a_windows_drive_is_named_as_the_problem() {
        let wsl = Machine { kernel: "6.6.87.2-microsoft-standard-WSL2".into(), ..healthy() };
        assert!(!report(wsl.clone()).contains("Windows drive"));
        assert!(report(Machine { on_windows_drive: true, ..wsl }).contains("Windows drive"));
    }

    #[test]
    fn wsl1_is_told_to_become_wsl2() {
        assert!(
            report(Machine { kernel: "4.4.0-19041-Microsoft".into(), ..healthy() }).contains("--set-version")
        );
    }
}
