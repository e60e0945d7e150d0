use rustix::fs::inotify;
use std::fs::File;
use std::os::unix::fs::symlink;

use crate::support::{Sandbox, binary, outcome};

#[test]
fn a_host_file_is_absent_until_granted() {
    let mut sandbox = Sandbox::new();
    sandbox.write("~/.aws/credentials", "dummy-secret");
    sandbox.write("../other/notes", "notes");
    sandbox.sh("cat ~/.aws/credentials").fails_with("No such file");
    sandbox.sh("cat ../other/notes").fails_with("No such file");

    sandbox.policy(r#"filesystem.read = ["~/.aws", "../other/notes"]"#);
    assert_eq!(sandbox.sh("cat ~/.aws/credentials ../other/notes").ok(), "dummy-secretnotes");
    sandbox.agentbox(&["why", "read", sandbox.path("~/.aws").to_str().unwrap()]).exits(1);
}

#[test]
fn only_a_write_grant_can_be_changed() {
    let mut sandbox = Sandbox::new();
    sandbox.write("../docs/page", "old");
    let attempts =
        ["echo new > ../docs/page", "chmod 600 ../docs/page", "touch ../docs/new", "rm ../docs/page"];
    for key in ["read", "execute"] {
        sandbox.policy(&format!("filesystem.{key} = ['../docs']"));
        attempts.iter().for_each(|attempt| _ = sandbox.sh(attempt).fails_with("Read-only file system"));
    }
    assert_eq!(sandbox.read("../docs/page"), "old");
    sandbox.policy("filesystem.write = ['../docs']").sh(&attempts.join(" && ")).ok();
    assert!(sandbox.path("../docs/new").exists());
}

#[test]
fn a_denied_path_can_be_neither_read_changed_nor_moved() {
    let mut sandbox = Sandbox::new();
    sandbox.write("config/.env", "dummy");
    sandbox.write("secrets/key", "dummy");
    let attempts = [
        ("cat config/.env", "Permission denied"),
        ("cat secrets/key", "Permission denied"),
        ("echo x >> config/.env", "config/.env"),
        ("chmod 700 secrets", "Read-only file system"),
        ("ln config/.env link", "Invalid cross-device link"),
        ("mv secrets elsewhere", "busy"),
        ("mv config moved", "busy"),
    ];
    sandbox.policy("[filesystem]\ndeny = ['config/.env', 'secrets']\nread = ['secrets/key']");
    attempts.iter().for_each(|(attempt, error)| _ = sandbox.sh(attempt).fails_with(error));
    assert_eq!(sandbox.read("config/.env"), "dummy");

    sandbox.policy("").sh(&attempts.map(|(attempt, _)| attempt).join(" && ")).ok();
}

// A guarded path is a link: to a file elsewhere in the workspace, out of the box, or to nothing.
#[test]
fn a_guard_holds_through_a_link_and_exposes_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.write("real/make", "all:");
    sandbox.write("../dotfiles/rc", "hidden");
    for (target, link) in [("real/make", "Makefile"), ("../dotfiles/rc", "rc"), ("nowhere", "dangling")] {
        symlink(target, sandbox.path(link)).unwrap();
    }
    sandbox.policy("filesystem.protect = ['Makefile', 'rc', 'dangling']");
    assert_eq!(sandbox.sh("cat Makefile").ok(), "all:");
    sandbox.sh("echo x > Makefile").fails_with("Read-only file system");
    sandbox.sh("cat rc").fails_with("No such file");
    for link in ["Makefile", "rc", "dangling"] {
        sandbox.sh(&format!("rm {link}")).fails_with("busy");
    }
    sandbox.policy("").sh("echo x > Makefile && rm Makefile rc dangling").ok();
}

// `mv` would hide a failure by copying, so this makes the calls themselves.
#[test]
fn rename_and_link_work_between_directories_even_beside_a_guard() {
    let mut sandbox = Sandbox::new();
    sandbox.write("guarded/keep", "");
    sandbox.policy("filesystem.protect = ['guarded/keep']");
    let moves = r#"mkdir "new"; open(F, ">file"); rename("file", "new/file") or die $!;
        link("new/file", "guarded/link") or die $!; rename("guarded/link", "back") or die $!"#;
    sandbox.run(&["perl", "-e", moves]).ok();
    assert!(sandbox.path("back").exists());
}

#[test]
fn a_grant_through_a_link_that_a_box_could_make_is_refused() {
    let mut sandbox = Sandbox::new();
    sandbox.write("vendor/data/file", "public");
    sandbox.write("~/.ssh/file", "dummy-secret");
    sandbox.policy("filesystem.read = ['vendor/data']");
    assert_eq!(sandbox.sh("cat vendor/data/file").ok(), "public");
    sandbox.sh("mv vendor old").fails_with("busy");

    sandbox.policy("").sh("rm -r vendor/data && ln -s ~/.ssh vendor/data").ok();
    let refused = sandbox.policy("filesystem.read = ['vendor/data']").sh("cat vendor/data/file");
    refused.exits(125).fails_with("a link that a box can change");
}

#[test]
fn a_grant_keeps_the_name_of_the_users_own_link() {
    let mut sandbox = Sandbox::new();
    sandbox.write("../store/notes/today", "hello");
    sandbox.write("../store/other", "hidden");
    symlink("../store/notes", sandbox.path("~/notes")).unwrap();
    sandbox.policy("filesystem.read = ['~/notes']");
    assert_eq!(sandbox.sh("cat ~/notes/today").ok(), "hello");
    sandbox.sh("cat ~/notes/../other").fails_with("No such file");
}

#[test]
fn no_grant_exposes_the_state_directory() {
    let mut sandbox = Sandbox::new();
    sandbox.write("~/.local/state/other/file", "visible");
    sandbox.sh("true").ok();
    for grant in ["read = ['~']", "write = ['~/.local']", "read = ['/', '..']"] {
        sandbox.policy(&format!("filesystem.{grant}"));
        let state = sandbox.path("~/.local/state").display().to_string();
        if !grant.contains("..") {
            assert_eq!(sandbox.sh(&format!("cat {state}/other/file")).ok(), "visible");
        }
        let listed = sandbox.sh(&format!("ls {state}/agentbox/runs"));
        let is_refused = ["Permission denied", "No such file"].iter().any(|why| listed.stderr.contains(why));
        assert!(is_refused && listed.stdout.is_empty(), "{grant}: {listed:?}");
    }
    sandbox.unboxed("ls ~/.local/state/agentbox/runs").ok();
    sandbox.policy("filesystem.read = ['~/.local/state/agentbox/runs']").sh("true").exits(125);
}

#[test]
fn a_missing_grant_is_never_silent() {
    let mut sandbox = Sandbox::new();
    let warned = sandbox.policy("filesystem.read = ['~/typo']").sh("true");
    assert!(warned.code == 0 && warned.stderr.contains("policy.toml:1: filesystem.read has"), "{warned:?}");
    sandbox.policy("").flags(&["--read", "typo"]).sh("true").exits(125).fails_with("doesn't exist");
}

#[test]
fn the_workspace_holds_no_file_of_ours() {
    let mut sandbox = Sandbox::new();
    sandbox.policy("[filesystem]\ndeny = ['.env']\nprotect = ['a/b']");
    assert_eq!(sandbox.sh("ls -A").ok(), "");
    assert_eq!(sandbox.unboxed("ls -A").ok(), "");
}

// The workspace also has a link loop and an unreadable directory.
#[test]
fn starting_opens_only_a_few_directories_of_a_large_workspace() {
    let sandbox = Sandbox::new();
    sandbox.unboxed("mkdir locked && ln -s loop loop && chmod 0 locked").ok();
    let watcher = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
    for number in 0..2000 {
        let dir = sandbox.write(&format!("deep/{number}/file"), "").with_file_name("");
        inotify::add_watch(&watcher, dir, inotify::WatchFlags::OPEN).unwrap();
    }
    // The command's own open ends the count.
    let mut run = sandbox.start(": <deep/0/file; echo started; read line");
    assert_eq!(run.line(), "started");
    let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
    let (mut events, mut opened) = (inotify::Reader::new(&watcher, &mut buffer), 0);
    while events.next().unwrap().file_name().is_none_or(|name| name != c"file") {
        opened += 1;
    }
    drop(run);
    sandbox.unboxed("chmod 700 locked").ok();
    assert!(opened < 500, "{opened}");
}

#[test]
fn long_state_and_temporary_paths_are_no_trouble() {
    let mut sandbox = Sandbox::new();
    let long = sandbox.write(&format!("../{}/x", "long".repeat(40)), "").with_file_name("");
    sandbox.env("XDG_STATE_HOME", &long).env("TMPDIR", &long);
    assert_eq!(sandbox.sh("agentbox why read . >/dev/null && dirname $(mktemp)").ok(), "/tmp");
}

// The system's ssh configuration belongs to root, who is nobody in an ordinary user's box.
#[test]
#[ignore = "needs ssh: tests/run --all"]
fn ssh_reads_its_configuration_without_complaint() {
    let configured = Sandbox::new().sh("ssh -G example.com");
    assert!(configured.ok().contains("hostname example.com") && !configured.stderr.contains("owner"));
}

#[test]
fn the_kernels_settings_and_roots_files_are_out_of_reach() {
    let sandbox = Sandbox::new();
    let script = r#"
        for path in /proc/sys/kernel /proc/irq /proc/bus /sys/kernel /dev/null /etc /usr /; do
            findmnt -no OPTIONS -T $path | tail -1 | grep -q ^ro, || echo "$path is writable"
        done
        for path in /proc/sys/vm/swappiness /proc/sysrq-trigger /sys/power/state; do
            (: >> $path) 2>/dev/null && echo "$path can be written"
        done
        head -c1 /etc/shadow /proc/keys /proc/kpageflags /proc/vmallocinfo 2>/dev/null
        chmod --reference=/proc/meminfo /proc/meminfo 2>/dev/null && echo "modes can be changed"
        echo 5 > /proc/self/oom_score_adj && cat /proc/self/oom_score_adj >/dev/null && ls /dev"#;
    let devices = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero";
    assert_eq!(sandbox.sh(script).ok().replace('\n', " "), devices);
    if rustix::process::getuid().is_root() {
        sandbox.unboxed(": >> /proc/sys/vm/swappiness && head -c1 /etc/shadow").ok();
    }
}

#[test]
fn a_file_on_stdin_is_read_in_place_and_cannot_be_changed() {
    let mut sandbox = Sandbox::new();
    sandbox.write("input", "one\ntwo\nthree\n");
    sandbox.policy("filesystem.protect = ['input']").env("AB", binary());
    let shared = "{ read a; $AB run -- sh -c 'read b; echo $b'; read c; echo $c; } < input";
    assert_eq!(sandbox.unboxed(shared).ok(), "two\nthree");

    let rewrite = ["sh", "-c", "echo changed > /dev/stdin"];
    let input = || File::open(sandbox.path("input")).unwrap();
    outcome(sandbox.boxed(&rewrite).stdin(input())).fails_with("Read-only file system");
    outcome(sandbox.command("sh").args(&rewrite[1..]).stdin(input())).ok();
    assert_eq!(sandbox.read("input"), "changed\n");
}

#[test]
fn a_file_on_stdout_can_be_opened_again_but_not_read() {
    let mut sandbox = Sandbox::new();
    sandbox.write("../log", "earlier\n");
    sandbox.env("AB", binary());
    sandbox.unboxed("$AB run -- sh -c 'echo later >> /dev/stdout' >> ../log").ok();
    assert_eq!(sandbox.read("../log"), "earlier\nlater\n");
    let peek = "sh -c 'head -1 /proc/$$/fd/1 | cat >&2; exec 3</dev/stdout' >> ../log";
    sandbox.unboxed(&format!("$AB run -- {peek}")).fails_with("Permission denied");
    assert!(sandbox.unboxed(peek).stderr.contains("earlier"));
}

#[test]
fn a_directory_as_a_standard_stream_is_refused() {
    let sandbox = Sandbox::new();
    let directory = File::open(&sandbox.home).unwrap();
    outcome(sandbox.boxed(&["true"]).stdin(directory)).exits(125).fails_with("is a directory");
}

#[test]
fn dry_run_shows_the_plan_and_runs_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.env("TOKEN", "dummy-value").flags(&["--env", "TOKEN", "--dry-run"]);
    let plan = sandbox.sh("touch ran").ok();
    let workspace = sandbox.workspace.to_str().unwrap();
    assert!(plan.lines().any(|line| line.trim().starts_with("write") && line.contains(workspace)), "{plan}");
    assert!(plan.contains("TOKEN") && !plan.contains("dummy-value") && !sandbox.path("ran").exists());
}

#[test]
fn why_in_a_box_reveals_nothing_of_the_host() {
    let sandbox = Sandbox::new();
    let ask =
        || sandbox.sh("for action in read write exec; do agentbox why $action ~/secret; done; true").ok();
    let while_absent = ask();
    symlink("/hidden/target", sandbox.path("~/secret")).unwrap();
    assert_eq!(ask(), while_absent);
    sandbox.sh("agentbox why read ~/secret").exits(1);
    sandbox.sh("touch ~/secret && agentbox why read ~/secret").exits(0);
}
