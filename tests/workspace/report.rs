//! The exit report.

use crate::fixture::{live_and_deferred, repository, says};
use crate::support::Sandbox;

fn logged(sandbox: &Sandbox) -> Vec<String> {
    let line = |event: &serde_json::Value| {
        format!("{} {}", event["change"].as_str().unwrap(), event["path"].as_str().unwrap())
    };
    let mut lines: Vec<_> = sandbox.events("file").iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn a_run_that_changes_nothing_says_nothing() {
    let sandbox = repository();
    let outcome = sandbox.sh("git status; cat README; touch x src/x; rm x src/x");
    assert_eq!((outcome.stderr.as_str(), logged(&sandbox).len()), ("", 0));
}

#[test]
fn changes_are_reported_and_logged_with_or_without_git_or_review() {
    for (has_git, flags) in [(true, &[][..]), (false, &[]), (true, &["--review"])] {
        let mut sandbox = repository();
        sandbox.write("old/a", "");
        sandbox.write("dir/b", "");
        sandbox.unboxed(if has_git { "git add ." } else { "rm -rf .git" }).ok();
        sandbox.write("untracked", "");
        let outcome = sandbox
            .flags(flags)
            .sh("echo x > new; sed -i s/a/b/ src/lib.c; rm -r README old untracked; mv dir moved");
        says(&outcome, "7 files changed");
        says(&outcome, "modified: src/lib.c");
        let expected = [
            "added moved/b",
            "added new",
            "deleted README",
            "deleted dir/b",
            "deleted old/a",
            "deleted untracked",
            "modified src/lib.c",
        ];
        assert_eq!(logged(&sandbox), expected);
    }
}

#[test]
fn a_change_that_keeps_the_size_and_resets_the_time_is_seen() {
    let sandbox = repository();
    says(&sandbox.sh("cp -p README /tmp/x; echo HELLO > README; touch -r /tmp/x README"), "modified: README");
}

#[test]
fn deletions_deep_in_a_large_repository_are_found_from_the_index() {
    let sandbox = repository();
    sandbox.unboxed("for n in $(seq 40); do mkdir -p d$n/e/f; touch d$n/e/f/g d$n/e/h; done; git add .; git update-index --index-version 4").ok();
    sandbox.sh("git rm -qrf d7/e/f; rm d9/e/h; mv d3/e/f d4/e/moved").ok();
    assert_eq!(
        logged(&sandbox),
        ["added d4/e/moved/g", "deleted d3/e/f/g", "deleted d7/e/f/g", "deleted d9/e/h"]
    );
}

#[test]
fn what_the_host_may_run_is_pointed_out() {
    for flags in [&[][..], &["--review"]] {
        let mut sandbox = repository();
        let script = "mkdir -p .github/workflows node_modules/a; touch Makefile package.json .github/workflows/ci.yml tool plain
                      touch node_modules/a/package.json; chmod +x tool; ln -s ~/.ssh out; ln -s src in; git init -q nested";
        let stderr = sandbox.flags(flags).sh(script).stderr;
        let remarks = stderr.split("read these before").nth(1).expect(&stderr);
        let expected = [
            "build scripts: Makefile\n",
            "package scripts and dependencies: package.json\n",
            "CI workflows: .github/workflows/ci.yml\n",
            "executables: tool\n",
            "links that leave the workspace: out\n",
            "config: nested/.git/\n",
            "code: node_modules/\n",
        ];
        expected.iter().for_each(|remark| assert!(remarks.contains(remark), "no {remark:?} in {stderr}"));
        assert!(!remarks.contains("plain"), "{stderr}");
    }
}

#[test]
fn hidden_text_is_pointed_out_in_added_lines_only() {
    let packed = "git commit -qm a; seq 3000 >> old.txt; git commit -qam b; git checkout -q HEAD~; git gc -q";
    for (set_up, flags) in [("true", &[][..]), (packed, &[]), ("git reset -q", &["--review"])] {
        let mut sandbox = repository();
        sandbox.write("old.txt", format!("a\u{200b}b\nc \t \t\n{}", "filler line\n".repeat(500)));
        sandbox.unboxed(&format!("git add .; {set_up}")).ok();
        let script = "echo plain >> old.txt; printf 'x\u{202e}y\\n' >> README; printf 'int b; \\t\\t \\t\\n' >> src/lib.c";
        let outcome = sandbox.flags(flags).sh(script);
        says(&outcome, "invisible characters: README:2\n");
        says(&outcome, "patterned trailing whitespace: src/lib.c:2\n");
    }
}

#[test]
fn names_show_as_text() {
    let outcome = Sandbox::new().sh("touch \"$(printf 'a\\033[2J\\nagentbox: b\\377')\"");
    says(&outcome, "a\\u{1b}[2J\\nagentbox: b\\xff");
}

#[test]
fn quiet_drops_the_summary_but_not_a_quarantine() {
    let mut sandbox = Sandbox::new();
    let stderr = sandbox.flags(&["--quiet"]).sh("touch Makefile .envrc").stderr;
    assert!(stderr.contains(".envrc") && !stderr.contains("Makefile"), "{stderr}");
}

#[test]
fn a_flood_of_changes_gives_a_few_lines_and_hides_nothing() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.sh("mkdir -p z/z; seq 21000 | xargs touch; touch z/z/Makefile");
    says(&outcome, "21001 files changed");
    says(&outcome, "build scripts: z/z/Makefile");
    assert!(outcome.stderr.len() < 500, "{outcome:#?}");
    let logged = logged(&sandbox);
    assert!(logged.contains(&"added z/z/Makefile".into()) && logged.contains(&"unlisted .".into()));
}

#[test]
fn loops_fifos_locked_and_very_deep_directories_are_survived() {
    let sandbox = Sandbox::new();
    let script = "ln -s . loop; ln -s self self; mkfifo fifo; truncate -s 1T huge; mkdir locked; touch locked/Makefile; chmod 0 locked
                  python3 -c 'import os\nfor _ in range(1000): os.mkdir(\"directory\"); os.chdir(\"directory\")'";
    let outcome = sandbox.sh(script);
    outcome.ok();
    says(&outcome, "build scripts: locked/Makefile");
    says(&outcome, "was not examined: it is too deep");
    assert_eq!(sandbox.sh("true").stderr, "");
    sandbox.unboxed("chmod 700 locked; rm -rf directory").ok();
}

#[test]
fn caches_are_only_logged_and_build_output_is_not_pointed_out() {
    let sandbox = repository();
    let outcome = sandbox.sh("mkdir -p .pytest_cache src/__pycache__ ~/.cache ~/go; touch .pytest_cache/a src/__pycache__/b ~/.cache/c ~/go/d /tmp/e");
    assert_eq!(outcome.stderr, "");
    assert_eq!(logged(&sandbox), ["added .pytest_cache", "added src/__pycache__"]);
    let stderr = sandbox.sh("mkdir target; touch target/a").stderr;
    assert!(stderr.contains("target/ (1 file)") && !stderr.contains("read these"), "{stderr}");
}

#[test]
fn every_protected_name_is_pointed_out_in_a_subdirectory() {
    let policy: toml::Table = toml::from_str(include_str!("../../policies/protect.toml")).unwrap();
    let names = |key: &str, suffix: &str| -> Vec<String> {
        let list = policy["filesystem"][key].as_array().unwrap().iter();
        list.map(|name| format!("pkg/{}{suffix}", name.as_str().unwrap())).collect()
    };
    let (paths, sandbox) = ([names("protect", ""), names("hold", "/file")].concat(), Sandbox::new());
    sandbox.sh(&format!("for p in {}; do mkdir -p ${{p%/*}}; echo > $p; done", paths.join(" "))).ok();
    let events = sandbox.events("file");
    assert_eq!(events.len(), paths.len());
    assert!(events.iter().all(|event| event["reason"] == "shell, editor and agent settings"), "{events:#?}");
}

#[test]
fn writes_beside_the_project_and_into_the_private_home_are_named() {
    for mut sandbox in live_and_deferred() {
        says(&sandbox.sh("mkdir ../lib; touch ../lib/a"), "gone with the box");
        sandbox.unboxed("mkdir -p ~/src; mv $PWD ~/src/app").ok();
        sandbox.workspace = sandbox.path("~/src/app");
        let outcome =
            sandbox.sh("git worktree add -q ../app-feat; mkdir ~/notes; echo a | tee ~/notes/a >> ~/.bashrc");
        says(&outcome, "~/.bashrc (1 file), ~/notes (1 file), ~/src/app-feat (3 files)");
        let home = outcome.stderr.split("private home, ").nth(1).unwrap().split(": ").next().unwrap();
        assert_eq!(std::fs::read_to_string(format!("{home}/notes/a")).unwrap(), "a\n");
        assert_eq!(sandbox.sh("cat ~/notes/a").stderr, "");
    }
}

#[test]
fn directories_that_are_only_named_like_gits_make_no_repository() {
    let sandbox = repository();
    sandbox.sh("mkdir -p a/head a/objects a/refs b/HEAD b/objects b/refs; echo 'not for git' | tee a/config > b/config").ok();
    assert_eq!(sandbox.read("a/config") + &sandbox.read("b/config"), "not for git\n".repeat(2));
}

#[test]
fn housekeeping_in_a_directory_that_only_hides_plugins_is_not_reported() {
    let mut sandbox = Sandbox::new();
    sandbox.policy("[harness]\nplugins = ['.agent/plugins']");
    let ended = sandbox.sh("echo x >../.agent/.gitignore && echo y >../beside");
    let said = &ended.exits(0).stderr;
    assert!(said.contains("beside (1 file)") && !said.contains(".agent"), "{said}");
}
