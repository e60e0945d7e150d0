// Runs a command under a seccomp filter that fails CALL with ERROR. With -DLISTENER it also holds
// the process tree's one listener.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef LISTENER
#define FLAGS SECCOMP_FILTER_FLAG_NEW_LISTENER
#else
#define FLAGS 0
#endif

int main(int argc, char **argv) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ERROR),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (argc < 2 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0) return 99;
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, FLAGS, &program) < 0) return 99;
    // The listener closes on exec, so this process stays.
    if (fork() == 0) {
        execvp(argv[1], argv + 1);
        return 99;
    }
    int status;
    wait(&status);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 99;
}
