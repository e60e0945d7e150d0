//! Shells and git.

use crate::support::Sandbox;

#[test]
fn a_git_hook_runs_and_decides_the_commit() {
    let mut sandbox = Sandbox::new();
    sandbox.unboxed("git init -q").ok();
    sandbox.write_executable(".git/hooks/pre-commit", "#!/bin/sh\n! grep -H unfinished notes.txt\n");
    sandbox.policy("[git]\nidentity = 'Agent <agent@example.com>'");
    let commit =
        |text: &str| sandbox.sh(&format!("echo {text} > notes.txt && git add . && git commit -qm notes"));
    commit("unfinished").fails_with("notes.txt:unfinished");
    commit("done").ok();
    assert_eq!(sandbox.unboxed("git show HEAD:notes.txt").ok(), "done");
}

/// zsh keeps a here-document in a file under /tmp, whatever `TMPDIR` says.
#[test]
fn temporary_files_work_with_default_settings() {
    let mut sandbox = Sandbox::new();
    sandbox.env("TMPDIR", sandbox.root.clone());
    let script =
        "file=$(mktemp) && cat > $file <<END\nhere\nEND\ncat $file =(echo there) && touch $(mktemp -d)/x";
    assert_eq!(sandbox.run(&["zsh", "-c", script]).ok(), "here\nthere");
}
