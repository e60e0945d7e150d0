//! The seccomp filter.

use libc::{c_long, sock_filter};

use crate::sys::arch;

/// Calls that reach past the namespaces, or far into the kernel.
const REFUSED: &[c_long] = &[
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    arch::SYS_OPEN_TREE_ATTR,
    libc::SYS_open_by_handle_at,
    libc::SYS_bpf,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_kexec_load,
    libc::SYS_kexec_file_load,
    libc::SYS_reboot,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_acct,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
    libc::SYS_syslog,
    libc::SYS_fanotify_init,
    libc::SYS_vhangup,
];

/// Calls whose arguments a filter can't see. Programs fall back to older ones on ENOSYS.
const ABSENT: &[c_long] = &[
    libc::SYS_clone3,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_memfd_secret,
];

const NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;

const fn fail(errno: libc::c_int) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno.unsigned_abs()
}

type Block = Vec<sock_filter>;

/// With `hears_loader`, the listener also hears of the loader's first mapping of each library.
pub fn program(has_listener: bool, hears_loader: bool) -> Block {
    let ask_or = |otherwise: u32| finish(if has_listener { libc::SECCOMP_RET_USER_NOTIF } else { otherwise });
    let refuse = || finish(fail(libc::EPERM));
    let on_bits = |index: u32, bits: libc::c_int, body: Block| {
        [load_argument(index), when(libc::BPF_JSET, bits as u32, body)].concat()
    };
    let on_values =
        |index: u32, values: &[u32], body: Block| [load_argument(index), when_any(values, body)].concat();

    let maps_file = [on_bits(3, libc::MAP_ANONYMOUS, finish(ALLOW)), ask_or(ALLOW)].concat();
    let first_mapping =
        [on_bits(3, libc::MAP_FIXED, finish(ALLOW)), on_bits(3, libc::MAP_DENYWRITE, ask_or(ALLOW))];
    let mappings = [
        on_bits(2, libc::PROT_EXEC, maps_file),
        if hears_loader { first_mapping.concat() } else { Vec::new() },
    ];
    // The listener refuses too, and says why.
    let refuse_nesting = || ask_or(fail(libc::EPERM));
    let terminal_tricks = [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD].map(|request| request as u32);
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6].map(libc::c_int::unsigned_abs);
    let netlink = [libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG].map(libc::c_int::unsigned_abs);
    let sockets = [
        on_values(0, &families, finish(ALLOW)),
        when(libc::BPF_JEQ, libc::AF_NETLINK.unsigned_abs(), on_values(2, &netlink, finish(ALLOW))),
        finish(fail(libc::EAFNOSUPPORT)),
    ];

    let or_allow = |body: Block| [body, finish(ALLOW)].concat();
    let rules: [(&[c_long], Block); _] = [
        (&[libc::SYS_mmap], or_allow(mappings.concat())),
        (&[libc::SYS_ioctl], or_allow(on_values(1, &terminal_tricks, refuse()))),
        (arch::SYS_ACCESS.as_slice(), or_allow(on_bits(1, libc::X_OK, ask_or(ALLOW)))),
        (&[libc::SYS_faccessat, libc::SYS_faccessat2], or_allow(on_bits(2, libc::X_OK, ask_or(ALLOW)))),
        (&[libc::SYS_clone], or_allow(on_bits(0, NAMESPACES, refuse_nesting()))),
        (&[libc::SYS_unshare], or_allow(on_bits(0, NAMESPACES | libc::CLONE_NEWTIME, refuse_nesting()))),
        (&[libc::SYS_socket, libc::SYS_socketpair], sockets.concat()),
        (&[libc::SYS_execve, libc::SYS_execveat], ask_or(ALLOW)),
        (&[libc::SYS_memfd_create], ask_or(fail(libc::ENOSYS))),
        (&[libc::SYS_setns], refuse_nesting()),
        (ABSENT, finish(fail(libc::ENOSYS))),
        (REFUSED, refuse()),
        (arch::REFUSED, refuse()),
    ];
    let mut calls: Vec<(u32, &Block)> =
        rules.iter().flat_map(|(calls, body)| calls.iter().map(move |&call| (call as u32, body))).collect();
    calls.sort_unstable_by_key(|(number, _)| *number);

    [
        load(std::mem::offset_of!(libc::seccomp_data, arch)),
        unless_equal(arch::AUDIT_ARCH, finish(fail(libc::ENOSYS))),
        load(std::mem::offset_of!(libc::seccomp_data, nr)),
        when(libc::BPF_JEQ, arch::ASK as u32, ask_or(fail(libc::ENOSYS))),
        // Also the x32 calls, whose numbers have a high bit set.
        when(libc::BPF_JGT, arch::SYS_NEWEST as u32, finish(fail(libc::ENOSYS))),
        search(&calls),
    ]
    .concat()
}

/// Runs the block of a listed call, and allows any other. It halves the sorted list at each step: the
/// kernel tries a new filter on every call number, so a long chain of tests would slow each start.
fn search(calls: &[(u32, &Block)]) -> Block {
    if calls.len() <= 2 {
        let tests = calls.iter().flat_map(|(number, body)| when(libc::BPF_JEQ, *number, body.to_vec()));
        return tests.chain(finish(ALLOW)).collect();
    }
    let (low, high) = calls.split_at(calls.len() / 2);
    [when(libc::BPF_JGE, high[0].0, search(high)), search(low)].concat()
}

fn instruction(code: u32, k: u32, jt: usize, jf: usize) -> sock_filter {
    let short = |jump: usize| u8::try_from(jump).expect("every block is shorter than a jump's reach");
    sock_filter { code: code as u16, jt: short(jt), jf: short(jf), k }
}

fn load(offset: usize) -> Block {
    vec![instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0)]
}

/// The low half, which is all that the kernel reads of the arguments tested here.
fn load_argument(index: u32) -> Block {
    load(std::mem::offset_of!(libc::seccomp_data, args) + 8 * index as usize)
}

fn finish(action: u32) -> Block {
    vec![instruction(libc::BPF_RET | libc::BPF_K, action, 0, 0)]
}

fn when(test: u32, value: u32, body: Block) -> Block {
    [vec![instruction(libc::BPF_JMP | test, value, 0, body.len())], body].concat()
}

fn unless_equal(value: u32, body: Block) -> Block {
    [vec![instruction(libc::BPF_JMP | libc::BPF_JEQ, value, body.len(), 0)], body].concat()
}

fn when_any(values: &[u32], body: Block) -> Block {
    let test = |(index, &value): (usize, &u32)| {
        let remaining = values.len() - 1 - index;
        let past_body = if remaining == 0 { body.len() } else { 0 };
        instruction(libc::BPF_JMP | libc::BPF_JEQ, value, remaining, past_body)
    };
    [values.iter().enumerate().map(test).collect(), body.clone()].concat()
}

#[cfg(test)]
mod tests;
