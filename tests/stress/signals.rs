use crate::support::Sandbox;

/// Makes each call that the listener answers under a 1 kHz timer, and prints how many were interrupted.
const STORM: &str = r#"
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>
static void ignore(int number) {}
int main(int argc, char **argv) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore, .sa_flags = argc > 1 ? SA_RESTART : 0}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
    int code = open("/bin/true", O_RDONLY), failed[4] = {0};
    for (int i = 0; i < 50000; i++) {
        failed[0] += execv("/no/such/program", argv) && errno == EINTR;
        failed[1] += access("/bin/true", X_OK) != 0;
        void *mapped = mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, code, 0);
        failed[2] += mapped == MAP_FAILED || munmap(mapped, 4096);
        failed[3] += close(memfd_create("x", 0)) != 0;
    }
    printf("%d %d %d %d\n", failed[0], failed[1], failed[2], failed[3]);
}"#;

#[test]
#[ignore = "a measurement"]
fn under_a_signal_storm_only_calls_without_sa_restart_can_fail() {
    let sandbox = Sandbox::new();
    sandbox.write("bin/storm.c", STORM);
    assert_eq!(sandbox.unboxed("cc -o bin/storm bin/storm.c && bin/storm").ok(), "0 0 0 0");
    assert_eq!(sandbox.run(&["bin/storm", "restart"]).ok(), "0 0 0 0");
    let interrupted = sandbox.run(&["bin/storm"]).ok();
    println!("EINTR in 50,000 each of execve, access, mmap and memfd_create: {interrupted}");
}
