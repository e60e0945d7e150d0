//! `--review`, with `diff`, `apply` and `discard`.

use std::fs;
use std::process::Stdio;

use crate::fixture::{
    IDENTITY, host_runs_payload, pending, repository, resume, says, start, tree, with_own_mounts,
    with_payloads,
};
use crate::support::{Background, Sandbox, binary, eventually};

fn reviewed() -> Sandbox {
    let mut sandbox = repository();
    sandbox.policy(IDENTITY).flags(&["--review"]);
    sandbox
}

#[test]
fn the_workspace_is_untouched_until_apply() {
    let mut sandbox = reviewed();
    sandbox.flags(&["--write", "src"]);
    let before = tree(&sandbox.workspace);
    let outcome = sandbox.sh("echo more >> README; rm src/lib.c; echo new > src/new; cat README");
    assert_eq!(outcome.ok(), "hello\nmore");
    says(&outcome, "agentbox apply");
    assert_eq!(tree(&sandbox.workspace), before);

    let diff = sandbox.agentbox(&["diff"]).ok();
    assert!(diff.contains("--- a/README\n+++ b/README\n@@ -1 +1,2 @@\n hello\n+more"), "{diff}");
    sandbox.write("../patch", diff + "\n");
    sandbox.unboxed("git apply --check ../patch").ok();
    sandbox.agentbox(&["apply"]).ok();
    assert_eq!(sandbox.unboxed("git status --short").ok(), " M README\n D src/lib.c\n?? src/new");
    says(&sandbox.agentbox(&["apply"]), "no pending changes");
}

#[test]
fn looking_around_leaves_nothing_pending() {
    let sandbox = reviewed();
    sandbox.unboxed("touch README").ok();
    assert_eq!(sandbox.sh("git status; touch src/lib.c x; rm x").stderr, "");
    assert_eq!(pending(&sandbox), "");
}

#[test]
fn changes_can_be_taken_by_path_or_one_by_one() {
    let sandbox = reviewed();
    sandbox.sh("mkdir -p a/b; touch a/b/c a/d e f g; rm -r src").ok();
    sandbox.agentbox(&["apply", "e", "typo"]).exits(1).fails_with("no pending change at typo");
    sandbox.unboxed(&format!("cd src && {} apply ../a/b lib.c", binary().display())).ok();
    assert_eq!(pending(&sandbox), "added a/d\nadded e\nadded f\nadded g");
    sandbox.unboxed(&format!("printf 'n\\nwhat\\ny\\nno\\n' | {} apply -i", binary().display())).ok();
    sandbox.agentbox(&["discard"]).ok();
    assert_eq!(sandbox.unboxed("find * | sort").ok(), "README\na\na/b\na/b/c\ne");
}

#[test]
fn apply_refuses_what_the_host_changed_during_or_after_the_run() {
    let host = "echo host > edited; echo host > added; echo host > deleted; rm vanished; touch dir/host";
    for is_during in [true, false] {
        let sandbox = reviewed();
        sandbox.unboxed("mkdir dir; touch edited deleted vanished dir/old").ok();
        let run = start(
            &sandbox,
            "for f in edited added vanished fine; do echo box > $f; done; rm -r deleted dir",
            "",
        );
        sandbox.agentbox(&["apply"]).exits(1).fails_with("still going");
        is_during.then(|| sandbox.unboxed(host).ok());
        resume(&sandbox, run);
        (!is_during).then(|| sandbox.unboxed(host).ok());

        let outcome = sandbox.agentbox(&["apply"]);
        for name in ["edited", "added", "deleted", "vanished"] {
            outcome.exits(1).fails_with(&format!("{name}: conflict"));
        }
        assert_eq!(
            sandbox.unboxed("cat edited added deleted fine; ls dir; ! test -e vanished").ok(),
            "host\nhost\nhost\nbox\nhost"
        );
        assert!(sandbox.agentbox(&["diff", "edited"]).ok().ends_with("-host\n+box"));
    }
}

#[test]
fn apply_follows_no_link() {
    let sandbox = reviewed();
    sandbox.write("../outside/lib.c", "outside");
    sandbox.unboxed("mkdir docs; ln -s ../outside old").ok();
    let before = tree(&sandbox.path("../outside"));
    sandbox.sh("rm -r src; ln -s ../outside src; rm old; mkdir old; touch old/new docs/new; ln -sf ../outside/lib.c README").ok();
    sandbox.unboxed("rmdir docs; ln -s ../outside docs").ok();
    assert!(!sandbox.agentbox(&["diff"]).ok().contains("+outside"));
    sandbox.agentbox(&["apply", "src"]).ok();
    for _ in 0..2 {
        sandbox.agentbox(&["apply"]).exits(1).fails_with("docs/new: conflict");
    }
    assert_eq!(tree(&sandbox.path("../outside")), before);
    assert!(sandbox.path("src").is_symlink() && sandbox.path("old/new").exists());
}

#[test]
fn apply_installs_nothing_protected_unless_it_is_named() {
    let sandbox = reviewed();
    let plant =
        "echo x > .envrc; ln -s src .vscode; hook .husky/pre-commit; repo a; link a; config a/.git/config
                 cp -r .git x; config x/config; echo ../x > .git/commondir; touch suid; chmod 4755 suid";
    sandbox.sh(&with_payloads(&sandbox, plant)).ok();
    assert!(pending(&sandbox).contains("added .envrc (protected: applied only by name)"));
    for _ in 0..2 {
        let outcome = sandbox.agentbox(&["apply"]);
        outcome.ok();
        says(&outcome, "applied only by name");
        assert!(!host_runs_payload(&sandbox));
        assert_eq!(sandbox.unboxed("ls -A; stat -c %a suid").ok(), ".git\nREADME\na\nsrc\nsuid\nx\n755");
    }
    sandbox.agentbox(&["apply", ".envrc", ".husky"]).ok();
    assert!(sandbox.path(".envrc").exists() && sandbox.path(".husky/pre-commit").exists());
}

#[test]
fn commits_are_held_and_applied_whole_also_in_a_linked_worktree() {
    for dir in [".", "../linked"] {
        let mut sandbox = reviewed();
        sandbox.unboxed("git worktree add -q ../linked").ok();
        sandbox.workspace = sandbox.path(dir);
        sandbox.sh("echo more >> README && git commit -qam boxed").ok();
        // This rewrites the index, and changes nothing that matters.
        assert_eq!(sandbox.unboxed("touch src/lib.c; git status --short; git log --format=%s").ok(), "first");
        sandbox.agentbox(&["apply"]).ok();
        assert_eq!(
            sandbox.unboxed("git fsck && git status --short && git log --format=%s").ok(),
            "boxed\nfirst"
        );
    }
}

#[test]
fn an_interrupted_apply_can_be_repeated() {
    let script = "rm -r src README; echo file > src; mkdir README; for n in $(seq 1000 1400); do seq $n > README/$n; done";
    let (sandbox, direct) = (reviewed(), Sandbox::new());
    direct.unboxed(&format!("touch src README; {script}")).ok();
    sandbox.sh(script).ok();
    for progress in ["README/1000", "README/1200"] {
        let _killed_when_dropped =
            Background(sandbox.command(binary()).arg("apply").stderr(Stdio::null()).spawn().unwrap());
        eventually("apply is under way", || (0..2000).any(|_| sandbox.path(progress).exists()));
    }
    sandbox.agentbox(&["apply"]).ok();
    fs::remove_dir_all(sandbox.path(".git")).unwrap();
    assert!(tree(&sandbox.workspace) == tree(&direct.workspace));
}

#[test]
fn pending_changes_survive_a_crash() {
    let sandbox = reviewed();
    drop(start(&sandbox, "echo kept > new; rm README", ""));
    says(&sandbox.agentbox(&["run", "--", "true"]), "the changes wait for review");
    assert_eq!(pending(&sandbox), "deleted README\nadded new");
    sandbox.agentbox(&["apply"]).ok();
    assert_eq!(sandbox.read("new"), "kept\n");
}

#[test]
fn repeating_apply_never_reaches_an_older_review() {
    let sandbox = reviewed();
    let first = sandbox.sh("touch first").stderr;
    let first = &first.split("agentbox diff ").nth(1).unwrap()[..8];
    sandbox.sh("touch second").ok();
    sandbox.agentbox(&["apply"]).ok();
    says(&sandbox.agentbox(&["apply"]), first);
    assert!(!sandbox.path("first").exists());
    sandbox.agentbox(&["apply", first]).ok();
    assert!(sandbox.path("first").exists());
}

#[test]
fn modes_that_lock_the_owner_out_and_holes_carry_over() {
    let sandbox = reviewed();
    let script = "mkdir -p a/b; echo x > a/b/c; chmod 0 a/b/c a/b a; touch src/new; chmod 555 src; truncate -s 100G huge; mkfifo fifo";
    sandbox.sh(script).ok();
    sandbox.agentbox(&["discard"]).ok();
    sandbox.sh(script).ok();
    assert!(sandbox.agentbox(&["diff"]).ok().contains("+x"));
    sandbox.agentbox(&["apply"]).ok();
    let modes =
        "for p in src a a/b a/b/c; do stat -c %a $p; chmod 700 $p; done; cat a/b/c; stat -c '%s %b' huge";
    assert_eq!(sandbox.unboxed(modes).ok(), "555\n0\n0\n0\nx\n107374182400 0");
}

#[test]
fn a_tree_too_deep_to_apply_can_still_be_discarded() {
    let sandbox = reviewed();
    let deep =
        "python3 -c 'import os\nfor _ in range(1000): os.mkdir(\"directory\"); os.chdir(\"directory\")'";
    says(&sandbox.sh(deep), "nested too deeply");
    says(&sandbox.agentbox(&["discard"]), "discarded");
}

#[test]
fn a_diff_shows_control_characters_as_text() {
    let sandbox = reviewed();
    sandbox
        .sh("printf '\\ta\\033[2J\\r\\377\u{202e}\\n' > \"$(printf 'b\\nc\\377')\"; printf '\\0' > binary")
        .ok();
    let diff = sandbox.agentbox(&["diff"]).ok();
    assert!(
        diff.contains("+++ b/b\\nc\\xff\n") && diff.contains("+\ta\\u{1b}[2J\\r\\xff\\u{202e}\n"),
        "{diff}"
    );
    assert!(diff.contains("Binary files /dev/null and b/binary differ"), "{diff}");
    sandbox.agentbox(&["apply"]).ok();
}

#[test]
fn apply_spares_a_directory_that_the_user_moved_in() {
    for change in ["rm -r docs; mkdir docs", "echo box > docs/notes/thesis.md"] {
        let sandbox = reviewed();
        sandbox.write("../notes/thesis.md", "only copy");
        sandbox.write("docs/notes/thesis.md", "old");
        let run = start(&sandbox, change, "");
        sandbox.unboxed("mv docs/notes ../old; mv ../notes docs/").ok();
        resume(&sandbox, run);
        sandbox.agentbox(&["apply"]).exits(1).fails_with("docs/notes/thesis.md: conflict");
        assert_eq!(sandbox.read("docs/notes/thesis.md"), "only copy");
    }
}

#[test]
fn apply_does_not_bring_back_a_directory_that_the_user_renamed() {
    let sandbox = reviewed();
    let run = start(&sandbox, "echo box > src/new.c; mkdir fresh; touch fresh/a", "");
    sandbox.unboxed("mv src lib").ok();
    resume(&sandbox, run);
    sandbox.agentbox(&["apply"]).exits(1).fails_with("src: conflict, the host has renamed or removed it");
    assert_eq!(sandbox.unboxed("ls").ok(), "README\nfresh\nlib");
    sandbox.unboxed("mv lib src").ok();
    sandbox.agentbox(&["apply"]).ok();
    assert_eq!(sandbox.read("src/new.c"), "box\n");
}

#[test]
fn the_users_other_work_in_a_directory_is_no_conflict() {
    let sandbox = reviewed();
    let run = start(&sandbox, "echo box > src/lib.c", "");
    sandbox.unboxed("touch mine src/mine").ok();
    resume(&sandbox, run);
    sandbox.agentbox(&["apply"]).ok();
}

#[test]
fn a_rename_that_conflicts_keeps_the_old_name() {
    for rest in ["true", "echo more >> notes.md", "echo new > draft.md"] {
        let sandbox = reviewed();
        sandbox.write("draft.md", "only copy");
        sandbox.sh(&format!("mv draft.md notes.md; {rest}")).ok();
        sandbox.write("notes.md", "other");
        sandbox.agentbox(&["apply"]).exits(1).fails_with("draft.md: kept");
        sandbox.agentbox(&["discard"]).ok();
        assert_eq!(sandbox.read("draft.md"), "only copy");
    }
}

#[test]
fn a_mount_inside_the_workspace_is_named_as_the_reason_that_there_is_no_review() {
    let script =
        "mkdir 'node modules'; mount -t tmpfs none 'node modules'; $A run -- true; $A run --review -- true";
    with_own_mounts(&repository(), script).exits(125).fails_with("node modules is a mount inside it");
}

#[test]
fn a_file_of_another_group_or_owner_is_named_at_the_start() {
    let mut sandbox = reviewed();
    assert_eq!(sandbox.sh("true").stderr, "");
    // Only root can give a file away. Anyone else finds files of root's.
    if sandbox.unboxed("chgrp 1 README").code != 0 {
        sandbox.workspace = "/usr/share/git-core".into();
    }
    says(&sandbox.sh("true"), "writing a file of another owner or group");
}
