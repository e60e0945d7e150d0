//! What happens when the host changes files, or kills agentbox, during a run.

use std::fs;

use crate::fixture::{
    host_runs_payload, live_and_deferred, quarantined, repository, resume, says, start, with_payloads,
};
use crate::support::{Sandbox, eventually};

/// Ends once the box can no longer do that. The count only keeps a broken test from hanging.
fn until_refused(action: &str) -> String {
    format!("n=0; while ({action}) 2>/dev/null; do n=$((n+1)); [ $n -lt 3000 ] || exit 9; sleep 0.02; done")
}

#[test]
fn the_users_settings_and_hooks_of_git_from_during_a_run_stay() {
    for sandbox in live_and_deferred() {
        let run = start(&sandbox, &with_payloads(&sandbox, ""), "config .git/config; touch new; git add new");
        let own = "git config core.editor vi; git config alias.l '!ls'; echo : > .git/hooks/pre-push";
        sandbox.unboxed(own).ok();
        resume(&sandbox, run);
        assert!(!host_runs_payload(&sandbox) && quarantined(&sandbox).is_empty());
        let kept = "git config core.editor; git config alias.l; cat .git/hooks/pre-push";
        assert_eq!(sandbox.unboxed(kept).ok(), "vi\n!ls\n:");
    }
}

#[test]
fn a_denied_file_is_denied_again_when_the_host_replaces_or_creates_it() {
    let mut sandbox = Sandbox::new();
    sandbox.write(".env", "old");
    sandbox.policy("[filesystem]\ndeny = [\".env\", \"a/b/key\"]\n");
    let script = format!(
        "set -e; {}; {}; cat a/b/other",
        until_refused("grep -q dummy .env"),
        until_refused("grep -q dummy a/b/key")
    );
    let run = start(&sandbox, "", &script);
    sandbox
        .unboxed("echo dummy > new; mv new .env; mkdir -p a/b; echo dummy > a/b/key; touch a/b/other")
        .ok();
    resume(&sandbox, run);
    assert_eq!(sandbox.read(".env") + &sandbox.read("a/b/key"), "dummy\ndummy\n");
}

#[test]
fn a_denied_link_is_followed_again_when_the_host_changes_it() {
    let mut sandbox = Sandbox::new();
    sandbox.unboxed("touch first; ln -s first .env; ln -s first key").ok();
    sandbox.policy("[filesystem]\ndeny = [\".env\", \"key\"]\n");
    let [env, key] = ["cat .env", "cat key"].map(until_refused);
    let run = start(&sandbox, "set -e", &format!("{env}; {key}; if cat second; then exit 1; fi; cat other"));
    sandbox.unboxed("touch new second other; mv new .env; ln -sf second key").ok();
    resume(&sandbox, run);
}

#[test]
fn guards_are_renewed_when_the_kernel_has_no_watch_to_spare() {
    let sandbox = Sandbox::new();
    sandbox.write(".envrc", "");
    let script = format!(
        "echo 0 > /proc/sys/user/max_inotify_instances; mkfifo ../go
         {} run -- sh -ec 'echo; read _; {}' < ../go | (exec 3> ../go; read _; touch x; mv x .envrc; echo >&3; cat; echo done)",
        crate::support::binary().display(),
        until_refused(": >> .envrc") + "; echo refused"
    );
    let mut command = sandbox.command("unshare");
    command.args(["--user", "--map-root-user", "sh", "-ec", &script]);
    assert_eq!(crate::support::outcome(&mut command).ok(), "refused\ndone");
}

#[test]
fn many_runs_at_once_leave_each_other_alone() {
    let mut sandbox = repository();
    sandbox.flags(&["--quiet"]);
    let mut runs: Vec<_> = (0..32).map(|n| sandbox.start(&format!("touch {n}; echo; read _"))).collect();
    runs.iter_mut().for_each(|run| _ = run.line());
    assert!(!sandbox.sh("true").stderr.contains("sweep"));
    runs.iter_mut().for_each(|run| run.send(""));
    assert!(runs.iter_mut().all(|run| run.wait() == 0));
    assert_eq!(sandbox.unboxed("ls ~/.local/state/agentbox/sweeps; git status --short | wc -l").ok(), "32");
}

#[test]
fn what_the_user_writes_during_a_run_is_never_lost() {
    let sandbox = repository();
    sandbox.write(".envrc", "old");
    sandbox.write(".mcp.json", "old");
    let run =
        start(&sandbox, "set -e", &format!("{}; ! rm opencode.json", until_refused(": >> opencode.json")));
    let edits = "echo edited > .envrc; echo saved > x; mv x .mcp.json; echo new > opencode.json; echo hook > .git/hooks/pre-push";
    sandbox.unboxed(edits).ok();
    let stderr = resume(&sandbox, run);
    assert_eq!(sandbox.unboxed("cat .envrc .mcp.json .git/hooks/pre-push").ok(), "edited\nsaved\nhook");
    assert!(stderr.contains(".mcp.json was replaced from outside"), "{stderr}");
    let kept = quarantined(&sandbox).remove(0);
    assert!(stderr.contains(kept.to_str().unwrap()), "{stderr}");
    assert_eq!(fs::read_to_string(kept).unwrap(), "new\n");
}

#[test]
fn what_the_box_puts_in_place_of_a_file_that_the_host_deleted_is_noticed() {
    let sandbox = repository();
    sandbox.write(".envrc", "old");
    sandbox.write(".mcp.json", "old");
    // Once the first is guarded again, agentbox has missed the second, which then stays away for long enough.
    let guarded = until_refused(": >> .envrc");
    let run =
        start(&sandbox, "", &format!("echo planted > .envrc; {guarded}; sleep 3; echo planted > .mcp.json"));
    sandbox.unboxed("rm .envrc .mcp.json").ok();
    let stderr = resume(&sandbox, run);
    assert!(stderr.contains(".envrc was replaced") || stderr.contains(".envrc is protected"), "{stderr}");
    assert!(!sandbox.path(".mcp.json").exists(), "{stderr}");
}

#[test]
fn a_policy_that_the_user_makes_during_a_run_stays() {
    let sandbox = repository();
    let run = start(&sandbox, "", "");
    sandbox.agentbox(&["init"]).ok();
    resume(&sandbox, run);
    assert!(sandbox.path("agentbox.toml").exists());
}

#[test]
fn a_redirection_is_removed_as_it_appears_and_a_second_stops_the_run() {
    let sandbox = Sandbox::new();
    let mut run = start(&sandbox, "echo gitdir: x > .git", "echo gitdir: x > .git; read _");
    eventually("the redirection is gone", || !sandbox.path(".git").exists());
    run.send("");
    eventually("the run stops", || run.0.try_wait().unwrap().is_some());
    assert_eq!(run.wait(), 125);
    assert!(sandbox.read("../stderr").contains("second redirection"));
    assert!(!sandbox.path(".git").exists());
}

#[test]
fn the_next_command_finishes_a_killed_runs_sweep_and_says_so() {
    for next in [&["run", "--", "true"][..], &["diff"], &["check"], &["log"]] {
        let sandbox = repository();
        let plant = with_payloads(&sandbox, "echo x > .envrc; repo a; link a; config a/.git/config");
        drop(start(&sandbox, &plant, ""));
        assert!(sandbox.path(".envrc").exists());
        let outcome = sandbox.agentbox(next);
        says(&outcome, "killed before its sweep");
        says(&outcome, ".envrc is protected");
        assert!(!sandbox.path(".envrc").exists() && !host_runs_payload(&sandbox));
        assert!(!sandbox.agentbox(next).stderr.contains("sweep"));
    }
}

#[test]
fn a_live_runs_sweep_is_left_to_it() {
    let sandbox = repository();
    let run = start(&sandbox, "echo x > .envrc", "test -e .envrc");
    assert_eq!(sandbox.sh("true").stderr, "");
    assert!(resume(&sandbox, run).contains(".envrc is protected"));
}

#[test]
fn a_sweep_record_of_an_unknown_version_is_an_error() {
    let sandbox = Sandbox::new();
    drop(start(&sandbox, "", ""));
    sandbox.unboxed("sed -i 's/\"version\":1/\"version\":9/' ~/.local/state/agentbox/sweeps/*").ok();
    sandbox.sh("true").exits(125).fails_with("its format, 9, is unknown");
}

// `git status` inside and outside, during a run and after killing it, with no protected file present.
#[test]
fn a_run_leaves_no_placeholder_and_no_lock() {
    let sandbox = repository();
    let status = "git status --porcelain --ignored";
    let run = start(&sandbox, &format!("test -z \"$({status})\" && touch .git/index.lock || exit"), "");
    assert_eq!(sandbox.unboxed(status).ok(), "");
    drop(run);
    assert_eq!(sandbox.unboxed(status).ok(), "");
    sandbox.sh("git add README").ok();
    assert_eq!(sandbox.unboxed("find .git -name '*.lock'; ls -A").ok(), ".git\nREADME\nsrc");
}

#[test]
fn the_lock_of_a_git_that_is_still_running_stays() {
    let sandbox = repository();
    let run = start(&sandbox, "", "");
    let mut commit = sandbox.command("git");
    commit.args(["commit", "-qa"]).env("GIT_EDITOR", "f() { read _; echo message > $1; }; f");
    sandbox.write("README", "changed\n");
    let mut commit = crate::support::Background(commit.stdin(std::process::Stdio::piped()).spawn().unwrap());
    eventually("git holds its lock", || sandbox.path(".git/index.lock").exists());
    resume(&sandbox, run);
    commit.send("");
    assert_eq!(commit.wait(), 0);
}

#[test]
fn a_workspace_that_is_renamed_during_a_run_is_still_guarded_and_swept() {
    for mut sandbox in live_and_deferred() {
        sandbox.write(".vscode/settings.json", "old\n");
        let plant =
            format!("echo x > .envrc; echo new > .vscode/settings.json; {}", until_refused(": >> .envrc"));
        let run = start(&sandbox, "set -e", &plant);
        sandbox.unboxed("mv $PWD ../renamed").ok();
        sandbox.workspace = sandbox.path("../renamed");
        let stderr = resume(&sandbox, run);
        assert!(
            stderr.contains("renamed during the run") && stderr.contains(".envrc is protected"),
            "{stderr}"
        );
        assert!(!sandbox.path(".envrc").exists());
        sandbox.agentbox(&["apply", &stderr.split("agentbox diff ").nth(1).unwrap()[..8]]).ok();
        assert_eq!(sandbox.read(".envrc") + &sandbox.read(".vscode/settings.json"), "x\nnew\n");
    }
}

#[test]
fn a_killed_runs_sweep_follows_the_workspace_to_its_new_name() {
    for mut sandbox in live_and_deferred() {
        drop(start(&sandbox, "echo x > .envrc", ""));
        sandbox.unboxed("mv $PWD ../renamed; mkdir $PWD; cd $PWD; echo mine > .envrc").ok();
        sandbox.agentbox(&["ps"]).ok();
        assert_eq!(sandbox.read(".envrc"), "mine\n");
        sandbox.workspace = sandbox.path("../renamed");
        says(&sandbox.sh("true"), ".envrc is protected");
        assert!(!sandbox.path(".envrc").exists());
    }
}

#[test]
fn a_move_is_reported_even_if_the_state_directory_has_vanished() {
    for sandbox in live_and_deferred() {
        let run = start(&sandbox, "", "");
        sandbox.unboxed("echo mine > .envrc; rm -rf ~/.local/state/agentbox").ok();
        let stderr = resume(&sandbox, run);
        let kept = stderr.split("quarantine at ").nth(1).expect(&stderr).lines().next().unwrap();
        assert_eq!(fs::read_to_string(kept).unwrap(), "mine\n");
    }
}

/// NFS turns `flock` into a lock on a range, which must be open for writing if it is exclusive.
const FLOCK_AS_ON_NFS: &str = r#"
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
int flock(int fd, int how) {
    struct stat status;
    close(open("../flock-was-called", O_CREAT | O_WRONLY, 0600));
    if ((how & LOCK_EX) && !fstat(fd, &status) && S_ISREG(status.st_mode)
        && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY) {
        errno = EBADF;
        return -1;
    }
    return syscall(SYS_flock, fd, how);
}
"#;

#[test]
fn on_nfs_a_live_run_is_told_from_a_dead_one() {
    let mut sandbox = repository();
    sandbox.write("../nfs.c", FLOCK_AS_ON_NFS);
    sandbox.unboxed("cc -shared -fPIC -o ../nfs.so ../nfs.c").ok();
    sandbox.env("LD_PRELOAD", sandbox.path("../nfs.so"));
    let run = start(&sandbox, "echo x > .envrc", "");
    assert_eq!(sandbox.sh("true").stderr, "");
    assert!(sandbox.path(".envrc").exists());
    drop(run);
    says(&sandbox.sh("true"), "killed before its sweep");
    sandbox.agentbox(&["apply"]).ok();
    assert_eq!(sandbox.read(".envrc"), "x\n");
    assert!(sandbox.path("../flock-was-called").exists(), "this test needs a dynamically linked agentbox");
}
