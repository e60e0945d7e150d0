//! Host tools' directories, whose writes wait for `apply`.

use crate::fixture::{
    IDENTITY, host_runs_payload, pending, quarantined, repository, resume, says, start, tree, until,
    with_own_mounts, with_payloads,
};
use crate::support::Sandbox;

fn with_settings() -> Sandbox {
    let sandbox = repository();
    sandbox.write(".vscode/settings.json", "old\n");
    sandbox.write(".vscode/deep/tasks.json", "old\n");
    sandbox
}

#[test]
fn writes_in_every_default_directory_reach_the_host_only_through_apply() {
    let policy: toml::Table = toml::from_str(include_str!("../../policies/protect.toml")).unwrap();
    let dirs = policy["filesystem"]["hold"].as_array().unwrap().iter().map(|dir| dir.as_str().unwrap());
    let each = |body: &str| {
        format!("set -e; for d in {}; do {body}; done", dirs.clone().collect::<Vec<_>>().join(" "))
    };
    let (sandbox, direct) = (Sandbox::new(), Sandbox::new());
    for side in [&sandbox, &direct] {
        side.unboxed(&each("mkdir -p $d; echo old | tee $d/edited > $d/removed")).ok();
    }
    let before = tree(&sandbox.workspace);
    let edit = each(
        "sed -i s/old/new/ $d/edited; rm $d/removed; mkdir $d/sub; echo new > $d/sub/added; grep -q new $d/edited",
    );
    let outcome = sandbox.sh(&edit);
    outcome.ok();
    says(&outcome, "held back");
    says(&outcome, "`agentbox apply ");
    assert_eq!(tree(&sandbox.workspace), before);
    assert_eq!(
        sandbox.events("file").iter().filter(|event| event["change"] == "held").count(),
        3 * dirs.clone().count()
    );

    assert!(sandbox.agentbox(&["diff", ".claude/edited"]).ok().ends_with("-old\n+new"));
    sandbox.agentbox(&["apply"]).ok();
    direct.unboxed(&edit).ok();
    assert_eq!(tree(&sandbox.workspace), tree(&direct.workspace));
    assert_eq!(pending(&sandbox), "");
}

#[test]
fn a_held_directory_cannot_be_moved_aside_or_linked_into() {
    let sandbox = with_settings();
    let before = tree(&sandbox.workspace);
    let rename = |dir: &str| format!("perl -e 'rename \"{dir}\", \"aside\" or die $!'");
    sandbox.sh(&rename(".vscode")).fails_with("busy");
    sandbox.sh("ln .vscode/settings.json other").fails_with("cross-device");
    sandbox.sh("rm -r .vscode").fails_with("busy");
    sandbox.agentbox(&["discard"]).ok();
    assert_eq!(tree(&sandbox.workspace), before);
    sandbox.sh(&(rename("src") + " && ln README other")).ok();
}

#[test]
fn the_box_sees_the_users_edits_and_the_user_keeps_them() {
    let sandbox = with_settings();
    let look = "cat .vscode/settings.json .vscode/deep/tasks.json; test -e .vscode/new";
    let waits = [
        "grep -q mine .vscode/settings.json",
        "grep -q mine .vscode/new",
        "! test -e .vscode/deep/tasks.json",
    ];
    let after = format!("{}; echo box >> .vscode/settings.json", waits.map(until).join("; "));
    let run = start(&sandbox, &format!("({look}) >&2"), &after);
    sandbox
        .unboxed("cd .vscode; echo mine | tee new > saved; mv saved settings.json; rm deep/tasks.json")
        .ok();
    let stderr = resume(&sandbox, run);
    assert!(!stderr.contains("quarantine") && !stderr.contains("replaced"), "{stderr}");
    assert_eq!(pending(&sandbox), "modified .vscode/settings.json");
    sandbox.agentbox(&["apply"]).ok();
    assert_eq!(sandbox.read(".vscode/settings.json") + &sandbox.read(".vscode/new"), "mine\nbox\nmine\n");
}

#[test]
fn an_edit_that_the_user_makes_after_the_boxs_is_a_conflict() {
    let sandbox = with_settings();
    let run = start(&sandbox, "echo box > .vscode/settings.json", "");
    assert_eq!(pending(&sandbox), "modified .vscode/settings.json");
    sandbox.write(".vscode/settings.json", "mine");
    resume(&sandbox, run);
    sandbox.agentbox(&["apply"]).exits(1).fails_with("conflict");
    assert_eq!(sandbox.read(".vscode/settings.json"), "mine");
}

#[test]
fn an_edit_that_the_boxs_version_hid_stays_a_conflict_when_the_box_replaces_its_file() {
    for edit in ["echo mine > settings.json", "echo mine > saved; mv saved settings.json"] {
        let sandbox = with_settings();
        let again = format!("{}; sed -i s/box/again/ .vscode/settings.json", until("test -e .vscode/done"));
        let run = start(&sandbox, "echo box > .vscode/settings.json; test -e .vscode/done", &again);
        sandbox.unboxed(&format!("cd .vscode; {edit}; touch done")).ok();
        resume(&sandbox, run);
        sandbox.agentbox(&["apply"]).exits(1).fails_with("conflict");
        assert_eq!(sandbox.read(".vscode/settings.json"), "mine\n");
    }
}

#[test]
fn so_does_a_save_that_the_box_missed_since_it_had_the_file_open() {
    let sandbox = with_settings();
    let wait = |name: &str| until(&format!("test -e .vscode/{name}"));
    let after = format!(
        "{}; test -e .vscode/two; echo; {}; echo box >> .vscode/settings.json",
        wait("one"),
        wait("two")
    );
    let mut run = start(&sandbox, "exec 3< .vscode/settings.json; test -e .vscode/one", &after);
    sandbox.unboxed("cd .vscode; echo mine > saved; mv saved settings.json; touch one").ok();
    run.send("");
    run.line();
    // The box sees this only after a further look at the directory.
    sandbox.write(".vscode/two", "");
    assert_eq!(run.wait(), 0);
    sandbox.agentbox(&["apply"]).exits(1).fails_with("conflict");
    assert_eq!(sandbox.read(".vscode/settings.json"), "mine\n");
}

#[test]
fn a_protected_file_in_it_shows_each_version_that_the_user_saves_and_stays_read_only() {
    let mut sandbox = with_settings();
    sandbox.policy("[harness]\ntiers = true\n[filesystem]\nprotect = [\".vscode/settings.json\"]\n");
    sandbox.flags(&["--quiet"]);
    let look = "for word in one two three; do echo ready; read _
                until grep -q $word .vscode/settings.json; do sleep 0.02; done
                (echo box > .vscode/settings.json) 2>/dev/null && echo wrote; done; echo end";
    let mut run = sandbox.start(&format!("timeout 60 sh -c '{look}'"));
    for word in ["one", "two", "three"] {
        assert_eq!(run.line(), "ready");
        sandbox.unboxed(&format!("cd .vscode; echo {word} > saved; mv saved settings.json")).ok();
        run.send("");
    }
    assert_eq!((run.line().as_str(), run.wait()), ("end", 0));
    assert_eq!((sandbox.read(".vscode/settings.json"), pending(&sandbox)), ("three\n".into(), String::new()));
}

#[test]
fn the_box_sees_the_users_edits_in_deep_and_new_directories_and_of_open_files() {
    let sandbox = with_settings();
    let before = "exec 3< .vscode/settings.json; cd .vscode/deep; ls -R .. >&2; test -e ../fresh/a/b";
    let waits = [
        "grep -q mine ../settings.json",
        "grep -q mine tasks.json",
        "grep -q mine ../fresh/a/b",
        "ls .. | grep -q fresh",
    ];
    let run = start(&sandbox, before, &waits.map(until).join("; "));
    let edits = "cd .vscode; mkdir -p fresh/a; echo mine | tee settings.json fresh/a/b > saved; mv saved deep/tasks.json";
    sandbox.unboxed(edits).ok();
    assert!(!resume(&sandbox, run).contains("held back"));
}

#[test]
fn a_directory_that_the_box_makes_stays_writable_and_is_applied_whole() {
    let sandbox = repository();
    let is_held = until("[ $(stat -c %d .) != $(stat -c %d .claude) ]");
    let script = format!(
        "set -e; mkdir -p x/commands; echo first | tee x/commands/a x/commands/b > x/gone; mv x .claude; {is_held}
         echo second >> .claude/commands/b; echo third > .claude/commands/c; rm .claude/gone"
    );
    sandbox.sh(&script).ok();
    assert!(!sandbox.path(".claude").exists());
    let names =
        "added .claude/commands/a (in quarantine)\nadded .claude/commands/b\nadded .claude/commands/c";
    assert_eq!(pending(&sandbox), names);
    sandbox.agentbox(&["apply"]).ok();
    assert_eq!(
        sandbox.unboxed("ls .claude; cat .claude/commands/*").ok(),
        "commands\nfirst\nfirst\nsecond\nthird"
    );
    assert_eq!((pending(&sandbox).as_str(), quarantined(&sandbox).len()), ("", 0));
}

#[test]
fn a_directory_that_the_host_makes_anew_is_held_again() {
    let mut sandbox = with_settings();
    sandbox.policy("[filesystem]\ndeny = [\".vscode/key\"]\n");
    let is_held = until("grep -q mine .vscode/settings.json && [ $(stat -c %d .) != $(stat -c %d .vscode) ]");
    let after = format!("{is_held}; {}; echo box > .vscode/second", until("! cat .vscode/key"));
    let run = start(&sandbox, "echo box > .vscode/first", &after);
    sandbox.unboxed("mkdir x; echo mine | tee x/key > x/settings.json; rm -r .vscode; mv x .vscode").ok();
    resume(&sandbox, run);
    assert!(!sandbox.path(".vscode/second").exists());
    assert!(
        pending(&sandbox).contains("added .vscode/first\n")
            && pending(&sandbox).contains("added .vscode/second")
    );
}

#[test]
fn data_directories_stay_ordinary_and_leave_nothing_behind() {
    let sandbox = repository();
    sandbox.write(".claude/settings.json", "{}");
    assert_eq!(sandbox.sh("true").stderr, "");
    assert_eq!(sandbox.unboxed("ls .claude").ok(), "settings.json");
    for set_up in ["true", "rm -r .claude"] {
        sandbox.unboxed(set_up).ok();
        let run = start(&sandbox, "mkdir -p .claude/worktrees/a; echo work > .claude/worktrees/a/file", "");
        assert_eq!(sandbox.read(".claude/worktrees/a/file"), "work\n");
        assert!(!resume(&sandbox, run).contains("held back"));
        assert_eq!(sandbox.read(".claude/worktrees/a/file"), "work\n");
    }
}

#[test]
fn one_run_does_not_take_a_data_directory_from_another() {
    let sandbox = repository();
    sandbox.write(".claude/settings.json", "{}");
    let mut first = sandbox.start("echo; read _");
    first.line();
    let second = start(&sandbox, "", "touch .claude/worktrees/file");
    first.send("");
    first.wait();
    resume(&sandbox, second);
    assert!(sandbox.path(".claude/worktrees/file").exists());
}

#[test]
fn a_policys_own_protection_still_refuses_writes() {
    for (protected, other) in [(".vscode", "README"), (".vscode/settings.json", ".vscode/other")] {
        let mut sandbox = with_settings();
        sandbox.policy(&format!("[filesystem]\nprotect = [\"{protected}\"]\n"));
        sandbox.sh("echo x > .vscode/settings.json").fails_with("Read-only");
        sandbox.sh(&format!("echo x > {other}")).ok();
    }
    let mut sandbox = with_settings();
    sandbox.policy("[filesystem]\nprotect = [\".vscode/absent\"]\n");
    sandbox.sh(&format!("echo x > .vscode/absent; {}", until("! (: >> .vscode/absent)"))).ok();
    assert_eq!(pending(&sandbox), "added .vscode/absent (protected: applied only by name)");
}

#[test]
fn a_write_grant_is_no_way_past_the_hold() {
    let mut sandbox = with_settings();
    sandbox.flags(&["--write", ".vscode/deep"]).sh("echo x > .vscode/deep/tasks.json").ok();
    assert_eq!(sandbox.read(".vscode/deep/tasks.json"), "old\n");
}

#[test]
fn a_policy_can_hold_other_directories_or_none() {
    let mut sandbox = with_settings();
    sandbox.policy("reset = [\"filesystem.hold\"]\n[filesystem]\nhold = [\"src\"]\n");
    sandbox.sh("echo new | tee src/lib.c > .vscode/settings.json").ok();
    assert_eq!(sandbox.read("src/lib.c") + &sandbox.read(".vscode/settings.json"), "int a;\nnew\n");
    let answer = sandbox.agentbox(&["why", "--policy", "../policy.toml", "write", "src/lib.c"]).ok();
    assert!(answer.contains("waits for `agentbox apply`"), "{answer}");
}

#[test]
fn a_directory_that_cannot_be_held_is_read_only_and_the_user_is_told() {
    let script = "mount -t tmpfs none .vscode/deep; $A run -- sh -c 'echo x > .vscode/settings.json'";
    with_own_mounts(&with_settings(), script)
        .fails_with("Read-only")
        .fails_with(".vscode: read-only in this run");
}

#[test]
fn held_writes_survive_a_kill() {
    let sandbox = with_settings();
    drop(start(&sandbox, "echo box > .vscode/settings.json", ""));
    says(&sandbox.agentbox(&["apply"]), "applied 1 change");
    assert_eq!(sandbox.read(".vscode/settings.json"), "box\n");
}

#[test]
fn empty_directories_and_what_a_harness_installs_at_each_start_are_not_pending() {
    let sandbox = Sandbox::new();
    sandbox.write(".opencode/agent.md", "");
    let outcome =
        sandbox.sh("mkdir -p .opencode/node_modules/a .opencode/empty; touch .opencode/node_modules/a/b");
    assert_eq!((outcome.stderr.as_str(), pending(&sandbox).as_str()), ("", ""));
    assert_eq!(sandbox.unboxed("ls .opencode").ok(), "agent.md");
}

#[test]
fn huskys_hooks_work_in_the_box_and_are_held_at_any_depth() {
    for dir in [".husky", "web/.husky"] {
        for is_boxed in [false, true] {
            let mut sandbox = repository();
            let dispatcher = "#!/bin/sh\nsh \"$(dirname \"$0\")/../pre-commit\"\n";
            sandbox.write_executable(&format!("{dir}/_/pre-commit"), dispatcher);
            sandbox.write(&format!("{dir}/pre-commit"), "echo hook ran\n");
            sandbox.policy(IDENTITY).unboxed(&format!("git config core.hooksPath {dir}/_")).ok();
            // husky writes its dispatchers again at each install.
            let install =
                format!("cp {dir}/_/pre-commit /tmp/h$$; cat /tmp/h$$ > {dir}/_/pre-commit; rm /tmp/h$$");
            let script = format!("{install}; git commit -q --allow-empty -m a; hook {dir}/pre-commit");
            let script = with_payloads(&sandbox, &script);
            let outcome = if is_boxed { sandbox.sh(&script) } else { sandbox.unboxed(&script) };
            outcome.ok();
            says(&outcome, "hook ran");
            assert_eq!(host_runs_payload(&sandbox), !is_boxed, "{dir}");
        }
    }
}

#[test]
fn a_harness_is_not_shown_settings_that_a_tool_made_for_it() {
    let mut sandbox = with_settings();
    sandbox.policy(
        "[harness]\ntiers = true\n[filesystem]\nprotect = [\".vscode/settings.json\", \".vscode/absent\"]\n",
    );
    sandbox.sh("sh -c 'echo tool > .vscode/settings.json'").fails_with("Read-only");
    // The harness's own commands are the shell's built-in ones.
    let is_empty = until("! test -s .vscode/absent");
    let script =
        format!("sh -c 'echo tool | tee .vscode/other > .vscode/absent'; {is_empty}; test -s .vscode/other");
    sandbox.sh(&script).ok();
    assert!(sandbox.agentbox(&["diff", ".vscode/absent"]).ok().ends_with("+tool"));
}
