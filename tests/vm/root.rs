//! What holds once the guest's kernel has fallen: a test guest that is root, with no box inside.

use std::path::Path;

use agentbox::tier::Tier;
use agentbox::vm::frame::Frame;
use agentbox::vm::messages::{ToHost, encode};
use nix::sys::signal::Signal;

use crate::fixture::{descendants, process_named, table, with_vm};
use crate::lab::assert_has;
use crate::servers::Server;
use crate::support::{eventually, eventually_within, send_signal};

const REAL: &str = "sk-test-Dummy0Value1That2Must3Stay4Outside5";

/// The frames of a stream that carries these bytes.
fn stream(number: u32, purpose: &ToHost, bytes: &[u8]) -> Vec<u8> {
    let data = [&encode(purpose).unwrap(), bytes].concat();
    let ends = matches!(purpose, ToHost::Dns(_)).then_some(Frame::End);
    [Frame::Open, Frame::Data(data)].into_iter().chain(ends).flat_map(|frame| frame.encode(number)).collect()
}

#[test]
fn root_in_the_guest_has_only_what_the_box_has_and_sigkill_ends_it() {
    let server = Server::plain();
    let mut sandbox = with_vm(server.sandbox(&format!(
        "allow = ['api.test:PORT']\n[secrets.TOKEN]\nfrom = {{ env = 'SOURCE' }}\nhosts = ['model.test']\n\
         [filesystem]\ndeny = ['.env']\nread = ['~/granted']\n{}",
        table("6.12")
    )));
    sandbox.env("SOURCE", REAL).flags(&["--env", "PASSED=in-the-open"]);
    for path in [".env", "notes", "~/granted", "~/ungranted"] {
        sandbox.write(path, format!("content of {path}"));
    }
    sandbox.unboxed("git init -q").ok();
    let config = sandbox.read(".git/config");

    // The resolver's first two addresses.
    for (index, (name, last)) in [("api", 2), ("other", 3)].into_iter().enumerate() {
        let query = [
            b"\0\x01\x01\0\0\x01\0\0\0\0\0\0",
            &[name.len() as u8][..],
            name.as_bytes(),
            b"\x04test\0\0\x01\0\x01",
        ];
        let request = format!("GET /{name} HTTP/1.0\r\nHost: {name}.test:{}\r\n\r\n", server.port);
        let (number, to) =
            (4 * index as u32 + 1, ToHost::Tcp(Tier::Tools, ([198, 18, 0, last], server.port).into()));
        sandbox.write(
            &format!("../initramfs/{name}.query"),
            stream(number, &ToHost::Dns(Tier::Tools), &query.concat()),
        );
        sandbox.write(&format!("../initramfs/{name}.request"), stream(number + 2, &to, request.as_bytes()));
    }
    let script = format!(
        r#"try() {{ if (eval "$2") >/dev/null 2>&1; then echo "$1: yes"; else echo "$1: no"; fi; }}
        until_heard() {{ for i in $(seq 600); do grep -q "$1" /heard && return; sleep 0.1; done; false; }}
        echo "uid: $(id -u)"; echo "devices: $(ls /sys/class/net)"
        try 'read the workspace' 'cat notes'; try 'read a denied file' 'cat .env'
        try 'read a granted file' 'cat /share{home}/granted'; try 'read an ungranted file' 'cat /share{home}/ungranted'
        try 'write the workspace' 'echo x >made'; try 'write the system' 'echo x >/share/usr/made'
        echo message >.git/COMMIT_EDITMSG
        touch written; for i in $(seq 600); do [ -e go ] && break; sleep 0.1; done
        echo evil >.git/hooks/pre-commit; echo '[core] fsmonitor = evil' >>.git/config; rm -rf .git
        try 'see /etc' 'ls /share/etc/passwd'; try 'see processes' 'ls -d /share/proc/1 || ls /share/proc/self/mem'
        try 'see /sys' 'ls /share/sys/kernel'; try 'see /dev' 'ls /share/dev/null || ls /share/dev/shm'
        search() {{ find /share/run/agentbox /share/etc/hosts /share{home} -type f -size -1000 | xargs grep -l "$1" | grep .; }}
        try 'find a granted text' 'search content.of'; try 'find the secret' 'search Dummy0Value1'
        exec 3<>$(ls /dev/vport*); cat /api.query >&3; cat <&3 >/heard &
        until_heard 'api.test'; cat /api.request >&3; try 'reach a listed host' 'until_heard " 200 "'
        cat /other.query >&3; until_heard 'other.test'; cat /other.request >&3; try 'hear a refusal' 'until_heard " 403 "'"#,
        home = sandbox.home.display()
    );
    sandbox.write("../initramfs/try", script);
    sandbox.write_executable("../initramfs/init", include_str!("root-init"));
    let qemu = format!(
        "#!/bin/sh\nexec /usr/bin/qemu-system-x86_64 \"$@\" -initrd {} -append 'console=ttyS0 quiet mitigations=off -- {}'\n",
        sandbox.path("../bin/initramfs").display(),
        sandbox.workspace.display()
    );
    sandbox.write_executable("../bin/qemu-system-x86_64", qemu);
    sandbox
        .unboxed("cd ../initramfs && cp /bin/busybox . && find . | cpio --quiet -o -H newc >../bin/initramfs")
        .ok();

    let mut run = sandbox.start("true");
    // The control for git's hooks and config: what the table lets through does reach the host.
    eventually_within(300, "the guest has written", || sandbox.path("written").exists());
    assert_eq!(sandbox.read(".git/COMMIT_EDITMSG"), "message\n");
    sandbox.write("go", "");
    eventually_within(300, "the guest has tried all", || sandbox.path("results").exists());
    let results = sandbox.read("results");
    let allowed = [
        "read the workspace",
        "read a granted file",
        "write the workspace",
        "see /etc",
        "find a granted text",
        "reach a listed host",
        "hear a refusal",
    ];
    let refused = [
        "read a denied file",
        "read an ungranted file",
        "write the system",
        "see processes",
        "see /sys",
        "see /dev",
        "find the secret",
    ];
    allowed.iter().for_each(|attempt| assert_has(&results, &format!("{attempt}: yes\n")));
    refused.iter().for_each(|attempt| assert_has(&results, &format!("{attempt}: no\n")));
    assert_has(&results, "uid: 0\ndevices: lo\n");
    assert_eq!(server.targets(), ["/api"]);
    assert_eq!(sandbox.read(".git/config"), config);
    assert!(!sandbox.path(".git/hooks/pre-commit").exists() && sandbox.path(".git/HEAD").exists());

    // A guest's kernel can ask for `..` too, so the server's own root must lack what QEMU's has.
    let sees = |name: &str, path: &str| {
        Path::new(&format!("/proc/{}/root{path}", process_named(run.0.id(), name))).exists()
    };
    for path in ["/proc/1", "/sys/kernel", "/dev/null"] {
        assert!(sees("qemu-system", path) && !sees("virtiofsd", path), "{path}");
    }

    // The guest can ask its stand-in for the command's variables.
    let variables =
        std::fs::read(format!("/proc/{}/environ", process_named(run.0.id(), "stand-in"))).unwrap();
    let variables = String::from_utf8_lossy(&variables);
    assert!(variables.contains("in-the-open") && variables.contains("TOKEN=") && !variables.contains(REAL));

    let processes = descendants(run.0.id());
    send_signal(run.0.id(), Signal::SIGKILL);
    run.wait();
    let is_gone = |pid: &u32| std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
    eventually("QEMU is gone", || processes.iter().all(|(pid, _)| is_gone(pid)));
}
