// Runs /bin/true behind the kernel's part of a box: the namespaces, the system's mounts and guards,
// Landlock and a listener. It has no policy, log, git server or sweep, and only one process to build it.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define main floor_main
#include "floor.c"
#undef main

#define EACH(name, ...) for (const char **name = (const char *[]){__VA_ARGS__, NULL}; *name; name++)

static void map_id(const char *file, const char *format, unsigned id) {
    int map = must(open(file, O_WRONLY | O_CLOEXEC), file);
    must(dprintf(map, format, id, id), file);
}

static void mount_new(const char *kind, const char *path) {
    mkdir(path, 0755);
    must(mount(kind, path, kind, MS_NOSUID | MS_NOEXEC, NULL), path);
}

static void bind_at(const char *source, const char *path) {
    must(mount(source, path, NULL, MS_BIND | MS_REC, NULL), path);
    struct mount_attr flags = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID};
    must(mount_setattr(AT_FDCWD, path, AT_RECURSIVE, &flags, sizeof flags), path);
}

static void build(void) {
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    must(ioctl(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &loopback), "loopback");
    must(mount(NULL, "/", NULL, MS_PRIVATE | MS_REC, NULL), "private");
    mount_new("tmpfs", "/tmp");
    must(chdir("/tmp"), "root");
    mount_new("proc", "proc");
    mount_new("sysfs", "sys");
    EACH(path, "dev", "usr", "etc", "var") mkdir(*path, 0755);
    mount_new("devpts", "dev/pts");
    EACH(path, "tmp", "var/tmp", "dev/shm", "home", "store") mount_new("tmpfs", *path);
    EACH(path, "/usr", "/etc", "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty") {
        mknod(*path + 1, S_IFREG, 0);
        bind_at(*path, *path + 1);
    }
    EACH(path, "usr/bin", "usr/sbin", "usr/lib", "usr/lib64") must(symlink(*path, *path + 4), *path);
    EACH(path, "proc/sys", "proc/irq", "proc/bus") if (access(*path, F_OK) == 0) bind_at(*path, *path);
    EACH(path, "proc/keys", "etc/hosts", "etc/passwd", "etc/profile", "etc/nsswitch.conf", "etc/shadow", "etc/gshadow")
        if (access(*path, F_OK) == 0) bind_at("/dev/null", *path);
    must(syscall(SYS_pivot_root, ".", "."), "pivot_root");
    must(umount2(".", MNT_DETACH), "the old root");
}

int main(void) {
    unsigned user = geteuid(), group = getegid();
    int others = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
    must(unshare(CLONE_NEWUSER | others), "unshare");
    map_id("/proc/self/setgroups", "deny", 0);
    map_id("/proc/self/uid_map", "%u %u 1", user);
    map_id("/proc/self/gid_map", "%u %u 1", group);
    if (must(fork(), "fork") == 0) {
        build();
        must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
        restrict_by_landlock();
        return floor_main(3, (char *[]){"floor", "listener", "/bin/true", NULL});
    }
    int status;
    must(wait(&status), "wait");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 99;
}
