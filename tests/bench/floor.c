// Runs a command under the least that one of the kernel's mechanisms can cost.
//   floor landlock CMD…   one rule each for / and the current directory, and a filter that allows all
//   floor listener CMD…   a listener that is told of every exec and executable mapping, and reads nothing
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// Older headers lack these two.
#define SET_FLAGS SECCOMP_IOW(4, __u64)
#define SYNC_WAKE_UP 1UL

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static int must(long result, const char *what) {
    if (result < 0) err(99, "%s", what);
    return result;
}

static int install(struct sock_filter *filter, size_t size, int flags) {
    struct sock_fprog program = {size / sizeof *filter, filter};
    return must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program), "seccomp");
}

static void restrict_by_landlock(void) {
    __u64 rights = 0x7fff;
    int ruleset = must(syscall(SYS_landlock_create_ruleset, &rights, sizeof rights, 0), "ruleset");
    const char *paths[] = {"/", "."};
    for (int index = 0; index < 2; index++) {
        struct landlock_path_beneath_attr rule = {rights, open(paths[index], O_PATH | O_CLOEXEC)};
        must(syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0), "rule");
    }
    must(syscall(SYS_landlock_restrict_self, ruleset, 0), "restrict");
    struct sock_filter filter[] = {ALLOW};
    install(filter, sizeof filter, 0);
}

static void *continue_every_call(void *argument) {
    int listener = (long)argument;
    ioctl(listener, SET_FLAGS, SYNC_WAKE_UP);
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) continue;
        struct seccomp_notif_resp reply = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
    }
    return NULL;
}

static void start_listener(void) {
    struct sock_filter filter[] = {
        LOAD(nr),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_execve, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 3),
        LOAD(args[2]),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        ALLOW,
    };
    long listener = install(filter, sizeof filter, SECCOMP_FILTER_FLAG_NEW_LISTENER);
    pthread_t thread;
    must(-pthread_create(&thread, NULL, continue_every_call, (void *)listener), "thread");
}

int main(int argc, char **argv) {
    if (argc < 3) errx(99, "usage: floor landlock|listener CMD…");
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
    if (strcmp(argv[1], "landlock") == 0) restrict_by_landlock();
    else start_listener();
    if (must(fork(), "fork") == 0) must(execvp(argv[2], argv + 2), argv[2]);
    int status;
    must(wait(&status), "wait");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 99;
}
