//! Runs the filter in an interpreter, so that each answer is checked whatever the kernel has.

use libc::*;

use super::{arch, program};

const ALLOWED: u32 = SECCOMP_RET_ALLOW;
const ASKED: u32 = SECCOMP_RET_USER_NOTIF;

fn fails(errno: c_int) -> u32 {
    SECCOMP_RET_ERRNO | errno as u32
}

fn answer_for(filter: &[sock_filter], processor: u32, number: c_long, arguments: &[u64]) -> u32 {
    let mut data = vec![number as u32, processor, 0, 0];
    data.extend(arguments.iter().chain(&[0; 6]).take(6).flat_map(|&word| [word as u32, (word >> 32) as u32]));
    let (mut next, mut register) = (0, 0);
    loop {
        let sock_filter { code, jt, jf, k } = filter[next];
        let jump_if = |holds: bool| usize::from(if holds { jt } else { jf });
        next += 1;
        match u32::from(code) {
            code if code == BPF_LD | BPF_W | BPF_ABS => register = data[k as usize / 4],
            code if code == BPF_JMP | BPF_JEQ => next += jump_if(register == k),
            code if code == BPF_JMP | BPF_JGT => next += jump_if(register > k),
            code if code == BPF_JMP | BPF_JGE => next += jump_if(register >= k),
            code if code == BPF_JMP | BPF_JSET => next += jump_if(register & k != 0),
            code if code == BPF_RET | BPF_K => return k,
            code => panic!("unknown instruction {code:#x}"),
        }
    }
}

/// The answers with a listener and without one.
fn answers(number: c_long, arguments: &[u64]) -> [u32; 2] {
    [true, false].map(|listens| answer_for(&program(listens, false), arch::AUDIT_ARCH, number, arguments))
}

// The lists are written out again here, so that dropping a call from the filter fails the test.
#[test]
fn every_call_has_the_answer_that_the_threat_model_gives() {
    let mounting = [
        SYS_mount,
        SYS_umount2,
        SYS_pivot_root,
        SYS_chroot,
        SYS_open_tree,
        SYS_move_mount,
        SYS_fsopen,
        SYS_fsconfig,
        SYS_fsmount,
        SYS_fspick,
        SYS_mount_setattr,
        467,
        SYS_open_by_handle_at,
    ];
    let kernel = [
        SYS_bpf,
        SYS_add_key,
        SYS_request_key,
        SYS_keyctl,
        SYS_perf_event_open,
        SYS_userfaultfd,
        SYS_init_module,
        SYS_finit_module,
        SYS_delete_module,
        SYS_kexec_load,
        SYS_kexec_file_load,
    ];
    let machine = [
        SYS_reboot,
        SYS_swapon,
        SYS_swapoff,
        SYS_acct,
        SYS_quotactl,
        SYS_quotactl_fd,
        SYS_syslog,
        SYS_fanotify_init,
        SYS_vhangup,
    ];
    #[cfg(target_arch = "x86_64")]
    let processor = [SYS_iopl, SYS_ioperm, SYS_uselib, SYS_modify_ldt];
    #[cfg(not(target_arch = "x86_64"))]
    let processor = [];
    let refused = [&mounting[..], &kernel, &machine, &processor].concat();
    let absent =
        [SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_memfd_secret];
    for number in (0..1024).chain([arch::ASK]) {
        let expected = match number {
            _ if refused.contains(&number) => [fails(EPERM); 2],
            _ if number == SYS_execve || number == SYS_execveat => [ASKED, ALLOWED],
            _ if number == SYS_memfd_create || number == arch::ASK => [ASKED, fails(ENOSYS)],
            _ if number == SYS_setns => [ASKED, fails(EPERM)],
            _ if number == SYS_socket || number == SYS_socketpair => [fails(EAFNOSUPPORT); 2],
            _ if absent.contains(&number) || number > 469 => [fails(ENOSYS); 2],
            _ => [ALLOWED; 2],
        };
        assert_eq!(answers(number, &[]), expected, "call {number}");
    }
}

#[test]
fn no_call_of_another_processor_or_of_x32_passes() {
    const I386: u32 = 0x4000_0003;
    for filter in [true, false].map(|listens| program(listens, false)) {
        assert_eq!(answer_for(&filter, arch::AUDIT_ARCH, SYS_getpid, &[]), ALLOWED);
        for number in 0..1024 {
            assert_eq!(answer_for(&filter, I386, number, &[]), fails(ENOSYS));
            assert_eq!(answer_for(&filter, arch::AUDIT_ARCH, 0x4000_0000 | number, &[]), fails(ENOSYS));
        }
    }
}

#[test]
fn arguments_decide_where_a_call_has_harmless_uses() {
    let of = |number: c_long, arguments: &[c_int]| {
        let low: Vec<u64> = arguments.iter().map(|&argument| argument as u64).collect();
        // The kernel reads only the low half of each, so the high half must change nothing.
        let high: Vec<u64> = low.iter().map(|argument| argument | 1 << 32).collect();
        assert_eq!(answers(number, &low), answers(number, &high));
        answers(number, &low)
    };
    for flag in
        [CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC, CLONE_NEWUTS, CLONE_NEWCGROUP]
    {
        assert_eq!([of(SYS_clone, &[flag | SIGCHLD]), of(SYS_unshare, &[flag])], [[ASKED, fails(EPERM)]; 2]);
    }
    assert_eq!(of(SYS_unshare, &[CLONE_NEWTIME]), [ASKED, fails(EPERM)]);
    assert_eq!([of(SYS_clone, &[CLONE_VM | SIGCHLD]), of(SYS_unshare, &[CLONE_FILES])], [[ALLOWED; 2]; 2]);

    for request in [TIOCSTI, TIOCLINUX, TIOCSETD] {
        assert_eq!(of(SYS_ioctl, &[0, request as c_int]), [fails(EPERM); 2]);
    }
    assert_eq!(of(SYS_ioctl, &[0, TIOCGWINSZ as c_int]), [ALLOWED; 2]);

    for (family, protocol) in
        (0..64).flat_map(|family| [0, NETLINK_SOCK_DIAG, NETLINK_NETFILTER].map(|it| (family, it)))
    {
        let is_open = [AF_UNIX, AF_INET, AF_INET6].contains(&family)
            || (family == AF_NETLINK && protocol != NETLINK_NETFILTER);
        let expected = if is_open { ALLOWED } else { fails(EAFNOSUPPORT) };
        assert_eq!(of(SYS_socket, &[family, SOCK_DGRAM, protocol]), [expected; 2], "{family} {protocol}");
    }

    assert_eq!(of(SYS_mmap, &[0, 0, PROT_READ | PROT_EXEC, MAP_PRIVATE]), [ASKED, ALLOWED]);
    assert_eq!(of(SYS_mmap, &[0, 0, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS]), [ALLOWED; 2]);
    assert_eq!(of(SYS_mmap, &[0, 0, PROT_READ, MAP_PRIVATE]), [ALLOWED; 2]);
    for call in [SYS_faccessat, SYS_faccessat2] {
        assert_eq!([of(call, &[0, 0, X_OK]), of(call, &[0, 0, R_OK])], [[ASKED, ALLOWED], [ALLOWED; 2]]);
    }
}

#[test]
fn the_loaders_first_mapping_is_heard_only_on_request() {
    let first = MAP_PRIVATE | MAP_DENYWRITE;
    for (hears_loader, flags, expected) in [
        (true, first, ASKED),
        (true, first | MAP_FIXED, ALLOWED),
        (true, MAP_PRIVATE, ALLOWED),
        (false, first, ALLOWED),
    ] {
        let (filter, arguments) = (program(true, hears_loader), [0, 0, PROT_READ as u64, flags as u64]);
        assert_eq!(answer_for(&filter, arch::AUDIT_ARCH, SYS_mmap, &arguments), expected, "{flags:#x}");
    }
}
