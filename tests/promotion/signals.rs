//! A signal that arrives while a call waits for the listener.

use crate::support::{Sandbox, binary};

/// Prints how many calls failed under a storm of signals. Its handler asks for restarts only if the
/// kernel lacks `SECCOMP_FILTER_FLAG_RESTART_BEFORE_RECV`.
const STORM: &str = r#"
#include <errno.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>
static volatile sig_atomic_t signals;
static void count(int number) { signals++; }
int main(void) {
    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER | 1 << 6, 0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count, .sa_flags = errno == EINVAL ? SA_RESTART : 0}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
    int failed = 0;
    while (signals < 200) failed += access("/bin/sh", X_OK) != 0;
    printf("%d\n", failed);
}"#;

#[test]
fn no_call_is_interrupted_where_the_kernel_or_the_handler_restarts_it() {
    let sandbox = Sandbox::new();
    sandbox.write("storm.c", STORM);
    assert_eq!(sandbox.sh("cc -o storm storm.c && ./storm").ok(), "0");
}

#[test]
#[ignore = "needs strace: tests/run --all"]
fn the_kernel_is_asked_to_restart_calls() {
    let mut sandbox = Sandbox::new();
    // Raw, since older versions of strace have no name for the flag.
    sandbox.env("AB", binary()).unboxed("strace -f -e seccomp -e raw=seccomp -o calls $AB run -- true").ok();
    assert!(sandbox.read("calls").contains("seccomp(0x1, 0x68,"), "{}", sandbox.read("calls"));
}
