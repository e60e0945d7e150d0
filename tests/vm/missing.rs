//! What `--vm` needs, and what it refuses.

use crate::fixture::{kernel, search_path, table, with_vm};
use crate::lab::assert_has;
use crate::support::{Sandbox, binary, outcome};

fn with_policy(policy: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.policy(policy);
    with_vm(sandbox)
}

/// Where /dev/kvm doesn't open, and the system has no virtiofsd or kernel.
fn on_a_bare_machine(sandbox: &Sandbox, args: &[&str]) -> crate::support::Outcome {
    let script = "[ ! -e /dev/kvm ] || { mount --bind /dev/kvm /dev/kvm && mount -o remount,bind,nodev /dev/kvm; }
        for place in /boot /usr/lib/modules; do [ ! -d $place ] || mount -t tmpfs none $place; done
        for place in /usr/libexec /usr/lib; do [ ! -e $place/virtiofsd ] || mount --bind /dev/null $place/virtiofsd; done
        PATH=/nonexistent exec \"$@\"";
    let mut command = sandbox.command("unshare");
    outcome(
        command
            .args(["--map-current-user", "--keep-caps", "--mount", "sh", "-ec", script, "sh"])
            .arg(binary())
            .args(args),
    )
}

#[test]
fn all_that_is_missing_is_named_with_its_remedy_and_only_for_vm() {
    let sandbox = Sandbox::new();
    for (args, status) in
        [(&["run", "--vm", "--", "/bin/true"][..], 125), (&["check", "--vm"], 1), (&["doctor", "--vm"], 1)]
    {
        let outcome = on_a_bare_machine(&sandbox, args);
        for remedy in
            ["apt install qemu-system-x86", "apt install virtiofsd", "apt-get download", "--vm needs KVM"]
        {
            outcome.exits(status).fails_with(remedy);
        }
    }
    on_a_bare_machine(&sandbox, &["check"]).ok();
}

#[test]
fn what_a_guest_cannot_have_is_refused_by_name() {
    let vm = table("6.12");
    let refuses =
        |policy: String, cause: &str| _ = with_policy(&policy).sh("true").exits(125).fails_with(cause);
    refuses(format!("{vm}[filesystem]\ndevices = ['/dev/null']"), "a guest can't have filesystem.devices");
    refuses(format!("{vm}modules = '/usr'"), "has no modules.builtin");
    refuses(vm.replace("'1G'", "'1M'"), "less than 256M");
    refuses(vm.replace("vmlinuz", "absent"), "cannot read vm.kernel");
}

#[test]
fn a_kernel_that_the_box_could_change_is_refused() {
    let dry_run = |place: &str| {
        let mut sandbox = Sandbox::new();
        sandbox.env("PATH", search_path(&sandbox));
        let image = sandbox.write(place, "");
        let policy = table("6.12").replace(kernel("6.12").to_str().unwrap(), image.to_str().unwrap());
        sandbox.write("../policy.toml", policy);
        sandbox.agentbox(&["run", "--vm", "--policy", "../policy.toml", "--dry-run", "--", "true"])
    };
    dry_run("kernel").exits(125).fails_with("the box could change");
    assert_has(&dry_run("../kernel").ok(), "/kernel (the guest's kernel)");
}

#[test]
fn doctor_boots_a_guest() {
    let sandbox = with_vm(Sandbox::new());
    sandbox.write("~/.config/agentbox/config.toml", table("6.12"));
    let report = sandbox.agentbox(&["doctor", "--vm"]).ok();
    assert_has(&report, "booted Linux 6.12.");
    assert_has(&report, "no security boundary");

    sandbox.write_executable("../bin/qemu-system-x86_64", "#!/bin/sh\nexec sleep 900\n");
    sandbox.write("~/.config/agentbox/config.toml", table("6.12") + "timeout = '1s'");
    sandbox.agentbox(&["doctor", "--vm"]).exits(1).fails_with("didn't boot within 1s");
}
