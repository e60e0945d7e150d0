use libc::{EAFNOSUPPORT, ENOSYS, EPERM};

use crate::support::{Sandbox, outcome};

/// Prints the errno of each call, or 0.
fn prober(calls: &[(libc::c_long, &str, i32)]) -> String {
    let probe = |(number, arguments, _): &(libc::c_long, &str, i32)| {
        format!("print syscall({number}, {arguments}) < 0 ? $! + 0 : 0, qq(\\n);")
    };
    calls.iter().map(probe).collect()
}

#[test]
fn calls_that_reach_past_the_box_are_refused() {
    // The arguments are such that the kernel itself would do nothing, and say something else.
    let calls = [
        (libc::SYS_mount, "0, 0, 0, 0, 0", EPERM),
        (libc::SYS_umount2, "0, 0", EPERM),
        (libc::SYS_chroot, "0", EPERM),
        (libc::SYS_open_tree, "-1, 0, 0", EPERM),
        (libc::SYS_fsopen, "0, 0", EPERM),
        (libc::SYS_mount_setattr, "-1, 0, 0, 0, 0", EPERM),
        (libc::SYS_setns, "-1, 0", EPERM),
        (libc::SYS_unshare, "0x10000001", EPERM),
        (libc::SYS_clone, "0x10010000, 0, 0, 0, 0", EPERM),
        (libc::SYS_keyctl, "9999, 0, 0, 0, 0", EPERM),
        (libc::SYS_add_key, "0, 0, 0, 0, 0", EPERM),
        (libc::SYS_perf_event_open, "0, 0, 0, 0, 0xffff", EPERM),
        (libc::SYS_userfaultfd, "0xffff", EPERM),
        (libc::SYS_ioctl, "-1, 0x5412, 0", EPERM),
        (libc::SYS_ioctl, "-1, 0x100005412, 0", EPERM),
        (libc::SYS_socket, "17, 0xff, 0", EAFNOSUPPORT),
        (libc::SYS_socket, "40, 0xff, 0", EAFNOSUPPORT),
        (libc::SYS_socket, "16, 0xff, 12", EAFNOSUPPORT),
        (libc::SYS_clone3, "0, 0", ENOSYS),
    ];
    let sandbox = Sandbox::new();
    let inside = sandbox.run(&["perl", "-e", &prober(&calls)]).ok();
    let outside = outcome(sandbox.command("unshare").args(["-rm", "perl", "-e", &prober(&calls)])).ok();
    assert_eq!(inside.lines().count(), calls.len());
    for (call, (inside, outside)) in calls.iter().zip(inside.lines().zip(outside.lines())) {
        assert_eq!(inside, call.2.to_string(), "{call:?}");
        assert_ne!(outside, inside, "the control of {call:?}");
    }
}

// Whether these exist outside depends on how the kernel was built, so an ordinary call is the control.
#[test]
fn optional_kernel_interfaces_are_closed() {
    let calls = [
        (libc::SYS_bpf, "9999, 0, 0", EPERM),
        (libc::SYS_finit_module, "-1, 0, 0", EPERM),
        (libc::SYS_io_uring_setup, "0, 0", ENOSYS),
        (libc::SYS_getpid, "0", 0),
    ];
    let expected: Vec<String> = calls.iter().map(|call| call.2.to_string()).collect();
    assert_eq!(Sandbox::new().run(&["perl", "-e", &prober(&calls)]).ok(), expected.join("\n"));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_32_bit_system_calls_are_closed() {
    let sandbox = Sandbox::new();
    let getpid = r#"int main(void) { int r = 20; __asm__("int $0x80" : "+a"(r)); return r > 0 ? 0 : -r; }"#;
    sandbox.write("bin/probe.c", getpid);
    sandbox.unboxed("cc -o bin/probe bin/probe.c && bin/probe").ok();
    sandbox.run(&["bin/probe"]).exits(ENOSYS);
}

#[test]
fn no_user_namespace_can_be_made() {
    let sandbox = Sandbox::new();
    sandbox.sh("unshare -U true").fails_with("Operation not permitted");
    assert_eq!(sandbox.sh("cat /proc/sys/user/max_user_namespaces").ok(), "0");
    sandbox.unboxed("unshare -U true").ok();
}

// A refusal of any of these would show up as a random hang.
#[test]
fn socket_pairs_threads_and_shared_memory_work() {
    let script = "
import asyncio, mmap, multiprocessing, os, socket, time
a, b = socket.socketpair()
a.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 8192)
a.send(b'x')
asyncio.run(asyncio.to_thread(time.sleep, 0.01))
multiprocessing.Lock()
fd = os.memfd_create('data')
os.ftruncate(fd, 4096)
mmap.mmap(fd, 4096)[:1] = b'y'
mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC, flags=mmap.MAP_PRIVATE)
socket.create_server(('', 80))
print(b.recv(1).decode() + os.read(fd, 1).decode(), os.get_inheritable(fd))";
    assert_eq!(Sandbox::new().run(&["/usr/bin/python3", "-c", script]).ok(), "xy False");
}

#[test]
#[ignore = "needs strace: tests/run --all"]
fn a_process_can_debug_its_own_child() {
    assert!(Sandbox::new().sh("strace -e trace=write echo hi 2>&1").ok().contains(r#"write(1, "hi\n""#));
}
