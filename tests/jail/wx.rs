use std::os::unix::fs::symlink;

use crate::support::{SYSTEM_PATH, Sandbox, binary, listener_taker, loader, outcome};

const WRITABLE: [&str; 6] = [".", "~", "/tmp", "/var/tmp", "/dev/shm", "../granted"];

/// Copies a program into a memfd, then runs `$ARGV[0]` (if any) on it.
fn memfd_runner() -> String {
    format!(
        r#"my $name = "x"; my $fd = syscall({}, $name, 0); $fd >= 0 or die "memfd_create: $!";
        open(my $out, ">&=", $fd) or die; open(my $in, "<", "/bin/echo"); local $/; syswrite($out, <$in>);
        chmod(0755, $out); fcntl($out, 2, 0); exec(@ARGV, "/proc/self/fd/$fd", "ran") or die "exec: $!""#,
        libc::SYS_memfd_create
    )
}

#[test]
fn no_mount_is_both_writable_and_executable() {
    let mut sandbox = Sandbox::new();
    sandbox.unboxed("mkdir -p tools/cache ../sdk/out").ok();
    sandbox.policy("[filesystem]\nexecute = ['tools', '../sdk']\nwrite = ['tools/cache', '../sdk/out']");
    let mounts = sandbox.sh("cut -d' ' -f5,6 /proc/self/mountinfo").ok();
    let writable: Vec<&str> = mounts.lines().filter(|mount| mount.contains(" rw,")).collect();
    assert!(writable.iter().any(|mount| mount.contains("/sdk/out ")), "{mounts}");
    assert!(
        writable.iter().all(|mount| mount.contains("noexec") && mount.contains("nosuid")),
        "{writable:#?}"
    );
}

#[test]
fn a_copied_program_runs_from_no_writable_place() {
    let mut sandbox = Sandbox::new();
    sandbox.write("../granted/file", "");
    sandbox.policy("filesystem.write = ['../granted']");
    for place in WRITABLE {
        let copy = format!("{place}/my-new-favourite-binary");
        let script = |how: &str| format!("cp $(which git) {copy} && {how} {copy} --version");
        sandbox.sh(&script("")).exits(126).fails_with("outside exec.promote");
        sandbox.sh(&script(loader())).fails_with("failed to map segment");
    }
    for how in ["", loader()] {
        sandbox.unboxed(&format!("{how} ./my-new-favourite-binary --version")).ok();
    }
}

#[test]
fn a_library_in_a_writable_place_is_not_preloaded() {
    let sandbox = Sandbox::new();
    let library = sandbox.unboxed("ldconfig -p | awk '/libz.so.1 /{ print $NF; exit }'").ok();
    let preload = |place: &str| {
        format!("cp {library} {place}/z.so && LD_PRELOAD={place}/z.so grep -c 'r-xp.*z.so' /proc/self/maps")
    };
    for place in &WRITABLE[..5] {
        assert_eq!(sandbox.sh(&preload(place)).stdout, "0\n", "{place}");
    }
    assert_eq!(sandbox.unboxed(&preload(".")).ok(), "1");
}

#[test]
fn a_memfd_holds_data_but_never_code() {
    let sandbox = Sandbox::new();
    sandbox.write("memfd.pl", memfd_runner());
    sandbox.sh("perl memfd.pl").fails_with("exec: Permission denied");
    sandbox.sh(&format!("perl memfd.pl {}", loader())).fails_with("failed to map segment");
    assert_eq!(sandbox.unboxed(&format!("perl memfd.pl; perl memfd.pl {}", loader())).ok(), "ran\nran");

    sandbox.sh("perl memfd.pl sh -c 'cmp $0 /bin/echo'").ok();
}

#[test]
fn a_file_on_stdout_is_no_way_to_run_code() {
    let mut sandbox = Sandbox::new();
    sandbox.env("AB", binary());
    let script = format!("sh -c 'cat /bin/true; exec 3>&1; {} /proc/self/fd/3' > program", loader());
    sandbox.unboxed(&format!("$AB run -- {script}")).fails_with("failed to map segment");
    sandbox.unboxed(&script).ok();

    let mut live = sandbox.start("echo up; cat");
    assert_eq!(live.line(), "up");
    sandbox.unboxed(&format!("$AB enter -- {script}2")).fails_with("failed to map segment");
}

#[test]
fn an_installed_library_on_stdin_still_loads() {
    let mut sandbox = Sandbox::new();
    let libc = sandbox.unboxed("ldd /bin/true | grep -o '/[^ ]*libc.so[^ ]*'").ok();
    let boxed = sandbox.env("AB", binary()).unboxed(&format!("$AB run -- sha256sum < {libc}")).ok();
    assert_eq!(boxed, sandbox.unboxed(&format!("sha256sum < {libc}")).ok());
}

#[test]
fn a_path_granted_as_both_is_a_policy_error_even_through_a_link() {
    let mut sandbox = Sandbox::new();
    sandbox.write("../tools/file", "");
    symlink("tools", sandbox.path("../alias")).unwrap();
    for execute in ["../tools", "../alias", "."] {
        sandbox.policy(&format!("[filesystem]\nwrite = ['../tools']\nexecute = ['{execute}']"));
        sandbox.sh("true").exits(125).fails_with("policy.toml:");
    }
}

#[test]
fn nested_grants_keep_the_invariant_in_this_run_and_the_next() {
    let mut sandbox = Sandbox::new();
    sandbox
        .unboxed("mkdir -p vendor/tools ../sdk/cache && cp /bin/echo vendor/tools/ && cp /bin/echo ../sdk/")
        .ok();
    sandbox.policy("[filesystem]\nexecute = ['vendor/tools', '../sdk']\nwrite = ['../sdk/cache']");
    assert_eq!(sandbox.sh("vendor/tools/echo a && ../sdk/echo b").ok(), "a\nb");
    sandbox.sh("cp /bin/true vendor/tools/").fails_with("Read-only file system");
    sandbox.sh("mv vendor old").fails_with("busy");
    sandbox.sh("cp /bin/true ../sdk/cache/ && ../sdk/cache/true").exits(126);

    sandbox
        .policy("filesystem.execute = ['not-yet']")
        .sh("true")
        .exits(125)
        .fails_with("a box could create it");
}

#[test]
fn a_denied_program_runs_by_no_spelling() {
    let mut sandbox = Sandbox::new();
    let helper = sandbox.unboxed("/usr/bin/git --exec-path").ok();
    sandbox.unboxed("mkdir -p ../tools/bin ../extra/deep/down && cp /usr/bin/git ../tools/bin/vcs").ok();
    sandbox.unboxed("cp /usr/bin/git ../extra/deep/down/git2").ok();
    sandbox.env("PATH", format!("{}:{SYSTEM_PATH}", sandbox.path("../tools/bin").display()));
    let spellings = [
        "git --version".to_owned(),
        "echo git --version | bash".into(),
        "/usr/bin/git --version".into(),
        "/usr/lib/../bin/git --version".into(),
        format!("{helper}/git --version"),
        "vcs --version".into(),
        "../extra/deep/down/git2 --version".into(),
        "ln -sf /usr/bin/git link && ./link --version".into(),
        format!("{} /usr/bin/git --version", loader()),
        format!("{} ../extra/deep/down/git2 --version", loader()),
        "mkdir -p bin && cp /usr/bin/git bin/copy && bin/copy --version".into(),
        "mkdir -p bin && cp ../extra/deep/down/git2 bin/copy && bin/copy --version".into(),
        "cp ../extra/deep/down/git2 copy && sealed=$(agentbox promote copy) && $sealed --version".into(),
    ];
    sandbox.policy("filesystem.execute = ['../extra']").sh(&spellings.join(" && ")).ok();

    sandbox.policy("filesystem.execute = ['../extra']\nexec.deny = ['git']");
    for spelling in &spellings {
        let refused = sandbox.sh(spelling);
        assert!(refused.code != 0 && !refused.stdout.contains("git version"), "{spelling}: {refused:#?}");
    }
    for shell in ["sh", "bash"] {
        sandbox.run(&[shell, "-c", "git status"]).fails_with("exec.deny has").fails_with("policy.toml:2");
    }
    sandbox.run(&["git"]).exits(126);
    sandbox.policy("exec.deny = ['git', 'tac']").sh("tac /dev/null").fails_with("exec.deny has");
    sandbox.sh("git-upload-pack -h").fails_with("exec.deny has");
}

#[test]
fn without_a_listener_wx_holds_and_explicit_promotion_works() {
    let sandbox = Sandbox::new();
    sandbox.write("memfd.pl", memfd_runner());
    let run = |script: &str| {
        let mut command = sandbox.command("perl");
        outcome(command.args(["-e", &listener_taker()]).arg(binary()).args(["run", "--", "sh", "-c", script]))
    };
    run("mkdir bin; cp /bin/echo bin/; bin/echo hi").exits(126).fails_with("holds the seccomp listener");
    run(&format!("{} bin/echo hi", loader())).fails_with("failed to map segment");
    run("perl memfd.pl").fails_with("Function not implemented");
    assert_eq!(run("$(agentbox promote bin/echo) hi").ok(), "hi");
}
