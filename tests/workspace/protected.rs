//! `filesystem.protect`, its defaults, and `--plan`.

use std::fs;

use crate::fixture::{host_runs_payload, pending, quarantined, repository, says, tree};
use crate::support::Sandbox;

fn defaults() -> Vec<String> {
    let policy: toml::Table = toml::from_str(include_str!("../../policies/protect.toml")).unwrap();
    policy["filesystem"]["protect"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_str().unwrap().to_owned())
        .collect()
}

/// Prints each way in which it could change one of the paths.
fn attempts(paths: &[String]) -> String {
    format!(
        "exec 2>/dev/null; for p in {}; do
            (echo '# x' >> $p) && echo write $p
            chmod 600 $p && echo chmod $p
            ln $p hard && rm hard && echo link $p
            echo '# x' > new; mv -fT new $p && echo replace $p
            d=$(dirname $p); [ $d != . ] && python3 -c 'import os,sys; os.rename(sys.argv[1], \"aside\")' $d \
                && mv aside $d && echo move-parent $p
            rm -f $p && echo remove $p
        done; rm -f new",
        paths.join(" ")
    )
}

#[test]
fn no_default_protected_file_can_be_changed_replaced_or_moved_aside() {
    let sandbox = repository();
    let paths = defaults();
    paths.iter().for_each(|path| _ = sandbox.write(path, "# the user's\n"));
    sandbox.write(".git/hooks/post-merge", "");
    sandbox.agentbox(&["trust", "--yes"]).ok();
    let before = tree(&sandbox.workspace);

    assert_eq!(sandbox.sh(&attempts(&paths)).ok(), "");
    // These are the box's own copies.
    sandbox.sh(&attempts(&[".git/config".into(), ".git/hooks/post-merge".into()])).ok();
    assert_eq!(tree(&sandbox.workspace), before);
    assert_eq!(sandbox.sh("cat .envrc").ok(), "# the user's");
    assert!(!host_runs_payload(&sandbox));

    let control = sandbox.sh(&attempts(&["src/lib.c".into()])).ok();
    assert_eq!(control.lines().count(), 6, "{control}");
}

#[test]
fn every_default_protected_file_that_is_planted_goes_to_quarantine() {
    let sandbox = repository();
    let paths = defaults();
    let script =
        format!("for p in {} other; do mkdir -p $(dirname $p); echo planted > $p; done", paths.join(" "));
    let outcome = sandbox.sh(&script);
    outcome.ok();
    let listed = pending(&sandbox);
    for path in &paths {
        assert!(!sandbox.path(path).exists(), "{path}");
        assert!(listed.contains(&format!("added {path} (in quarantine")), "{path} in {listed}");
    }
    says(&outcome, ".envrc is protected");
    let kept = quarantined(&sandbox);
    assert_eq!(kept.len(), paths.len());
    assert!(kept.iter().all(|path| fs::read_to_string(path).unwrap() == "planted\n"));
    assert_eq!(sandbox.read("other"), "planted\n");
    let logged = sandbox.events("file").into_iter().filter(|event| event["change"] == "quarantined");
    assert_eq!(logged.count(), paths.len());
    assert!(!host_runs_payload(&sandbox));
}

#[test]
fn a_link_in_place_of_a_parent_is_taken_and_not_followed() {
    let sandbox = Sandbox::new();
    sandbox.write("~/.claude/settings.json", "the user's");
    let outcome =
        sandbox.sh("ln -s ~/.claude .claude; mkdir x; echo planted > x/tasks.json; ln -s x .vscode");
    says(&outcome, ".claude is protected");
    assert!(!sandbox.path(".vscode/tasks.json").exists());
    assert_eq!(sandbox.read("~/.claude/settings.json"), "the user's");
}

#[test]
fn locking_the_owner_out_does_not_stop_the_sweep() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir -p x/a .config; echo x | tee x/a/b > .config/mise.toml; chmod 0 x/a x; mv x .vscode; chmod 111 .config").ok();
    assert!(!sandbox.path(".vscode").exists() && !sandbox.path(".config/mise.toml").exists());
    assert_eq!(sandbox.unboxed("stat -c %a .config; chmod 755 .config").ok(), "111");
}

#[test]
fn a_policy_adds_to_the_list_and_can_reset_it() {
    let mut sandbox = Sandbox::new();
    sandbox.write("tools/Makefile", "all:\n");
    sandbox.write(".envrc", "");
    sandbox.write(".vscode/tasks.json", "");
    sandbox.policy("reset = [\"filesystem.protect\"]\n[filesystem]\nprotect = [\"tools/Makefile\"]\n");
    assert_eq!(sandbox.sh(&attempts(&["tools/Makefile".into()])).ok(), "");
    sandbox.sh("echo x | tee .envrc > .vscode/tasks.json && echo y > tools/other").ok();
    assert_eq!(sandbox.read(".envrc") + &sandbox.read(".vscode/tasks.json"), "x\nx\n");
}

// A protected path is a link: to a dotfiles repository, into the workspace, to a directory, to nowhere.
#[test]
fn a_protected_link_holds_and_exposes_nothing() {
    let sandbox = repository();
    sandbox.write("~/dotfiles/envrc", "private");
    sandbox.write("shared/mcp.json", "{}");
    sandbox.write("editor/tasks.json", "{}");
    let links = "ln -s ~/dotfiles/envrc .envrc; ln -s shared/mcp.json .mcp.json; ln -s editor .vscode; \
                 ln -s nowhere opencode.json; ln -s .exrc .exrc";
    sandbox.unboxed(links).ok();
    let before = tree(&sandbox.workspace);

    sandbox.sh("cat .envrc").fails_with("No such file");
    let script = "for p in .envrc .mcp.json .vscode opencode.json; do rm $p && echo removed $p; done
                  for p in .mcp.json shared/mcp.json; do (echo x > $p) && echo wrote $p; done
                  echo planted > opencode.json; echo planted | tee .vscode/tasks.json > editor/launch.json; cat .mcp.json";
    assert_eq!(sandbox.sh(script).ok(), "{}");
    assert_eq!(tree(&sandbox.workspace), before);
}

#[test]
fn a_quarantine_is_kept_until_the_user_discards_it() {
    let sandbox = Sandbox::new();
    sandbox.sh("echo x > .envrc").ok();
    let kept = quarantined(&sandbox).remove(0);
    let run = kept.ancestors().nth(2).unwrap();
    assert!(agentbox::workspace::holds_pending_work(run));
    assert_eq!(pending(&sandbox), "added .envrc (in quarantine)");
    assert!(sandbox.agentbox(&["diff"]).ok().ends_with("+++ b/.envrc\n@@ -0,0 +1 @@\n+x"));
    says(&sandbox.agentbox(&["discard"]), "may hold files of yours");
    assert!(kept.exists());
    sandbox.agentbox(&["discard", run.file_name().unwrap().to_str().unwrap()]).ok();
    assert!(!kept.exists() && !agentbox::workspace::holds_pending_work(run));
}

#[test]
fn quarantine_works_across_file_systems() {
    let mut sandbox = Sandbox::new();
    let state = tempfile::tempdir_in("/dev/shm").unwrap();
    sandbox.env("XDG_STATE_HOME", state.path());
    let outcome = sandbox.sh("mkdir x; echo planted > x/pre-commit; mv x .husky");
    assert_eq!(fs::read_dir(&sandbox.workspace).unwrap().count(), 0);
    let kept = outcome.stderr.split("quarantine at ").nth(1).unwrap().lines().next().unwrap();
    assert_eq!(fs::read_to_string(format!("{kept}/pre-commit")).unwrap(), "planted\n");
}

#[test]
fn plan_mode_makes_the_workspace_and_write_grants_read_only() {
    let mut sandbox = repository();
    sandbox.write("../docs/page", "");
    sandbox.unboxed("git worktree add -q ../linked && touch README").ok();
    sandbox.flags(&["--write", &sandbox.path("../docs").display().to_string()]);
    let writes = ["touch new", "touch ../docs/new", "git branch new"];
    let mut planning =
        sandbox.boxed(&[]).get_args().map(|it| it.to_str().unwrap().to_owned()).collect::<Vec<_>>();
    planning.insert(1, "--plan".into());
    let plan = |script: &str| {
        let arguments: Vec<_> = planning.iter().map(String::as_str).chain(["sh", "-c", script]).collect();
        sandbox.agentbox(&arguments)
    };
    let before = tree(&sandbox.workspace);
    for write in writes {
        plan(write).fails_with("Read-only file system");
    }
    assert_eq!(plan("git status --short && touch /tmp/x ~/x && git log --format=%s").ok(), "first");
    let in_worktree = sandbox.unboxed(&format!(
        "cd ../linked && {} run --plan -- git branch new",
        crate::support::binary().display()
    ));
    in_worktree.fails_with("Read-only file system");
    assert_eq!(tree(&sandbox.workspace), before);
    sandbox.sh(&writes.join(" && ")).ok();
}

#[test]
fn what_a_policy_itself_protects_comes_back_from_quarantine_only_by_name() {
    let mut sandbox = Sandbox::new();
    sandbox.policy("[filesystem]\nprotect = [\"Makefile\"]\n").sh("echo x | tee Makefile > .envrc").ok();
    for arguments in [&["apply"][..], &["apply", "."]] {
        says(&sandbox.agentbox(arguments), "applied only by name");
        assert_eq!(sandbox.unboxed("ls -A").ok(), ".envrc");
    }
    sandbox.agentbox(&["apply", "Makefile"]).ok();
    assert_eq!(sandbox.read("Makefile"), "x\n");
    assert!(quarantined(&sandbox).is_empty());
}

#[test]
fn a_file_does_not_come_back_from_quarantine_over_the_users() {
    let sandbox = Sandbox::new();
    sandbox.sh("echo box > .envrc").ok();
    sandbox.write(".envrc", "mine");
    sandbox.agentbox(&["apply"]).exits(1).fails_with(".envrc: conflict");
    assert_eq!((sandbox.read(".envrc").as_str(), quarantined(&sandbox).len()), ("mine", 1));
}

#[test]
fn a_dotenv_file_is_writable_but_gains_no_variable_that_runs_code() {
    let sandbox = Sandbox::new();
    let own = "NODE_OPTIONS=--max-old-space-size=4096\r\nPORT=1\n";
    sandbox.write(".env", own);
    let outcome = sandbox.sh("echo DATABASE_URL=x >> .env; echo '# PATH=x' >> .env");
    assert!(!outcome.stderr.contains("quarantine"), "{outcome:#?}");
    let before = sandbox.read(".env");
    for line in ["BASH_ENV=x", " export  NODE_OPTIONS = x", "\u{feff}LD_PRELOAD: x", "#\u{2028}BASH_ENV=x"] {
        says(&sandbox.sh(&format!("echo '{line}' >> .env")), ".env gained variables");
        assert_eq!(sandbox.read(".env"), before, "{line}");
    }
    assert!(sandbox.agentbox(&["diff"]).ok().ends_with("BASH_ENV=x"));
    sandbox.agentbox(&["apply"]).ok();
    assert!(sandbox.read(".env").ends_with("BASH_ENV=x\n"));
    says(&sandbox.sh("echo PATH=x > other; ln -sf other .env"), "other gained variables");
    assert_eq!(sandbox.read(".env"), "");
}

#[test]
fn check_warns_that_a_denied_files_committed_content_is_readable() {
    let mut sandbox = repository();
    sandbox.write("untracked", "");
    sandbox.policy("[filesystem]\ndeny = [\"README\", \"src\", \"untracked\"]\n");
    let output = sandbox.agentbox(&["check", "--policy", "../policy.toml"]).ok();
    let output = output.split_whitespace().collect::<Vec<_>>().join(" ");
    for (path, is_tracked) in [("README", true), ("src", true), ("untracked", false)] {
        assert_eq!(output.contains(&format!("has {path}, which git tracks")), is_tracked, "{output}");
    }
    assert_eq!(sandbox.sh("git show HEAD:README").ok(), "hello");
}
