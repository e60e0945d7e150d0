//! Tracked files that the box can't read or change.

use crate::fixture::{BOTH, MODES, Mode, Repo, has};

/// On `feat`, while `main` has changed this file.
fn teammate_changed(mode: Mode, file: &str) -> Repo {
    let repo = Repo::new(mode);
    repo.host(&format!(
        "c {file} old; git switch -qc feat; c f mine; git switch -q main; c {file} new; c README more; git switch -q feat"
    ));
    repo
}

#[test]
fn rebase_merge_and_switch_cross_a_teammates_change_and_never_revert_it() {
    for file in [".mcp.json", ".vscode/settings.json"] {
        for mode in BOTH {
            for work in ["git rebase -q main", "git merge -q main", "git switch -q main"] {
                let repo = teammate_changed(mode, file);
                let outcome =
                    repo.try_box(&format!("{work}; git status -s; echo x >> README; git commit -qam later"));
                assert_eq!(outcome.ok(), "");
                has(&outcome.stderr, &format!("{file}: protected, so your index keeps your version"));
                assert_eq!(repo.boxed("git status -s; echo y >> README; git commit -qam next-run"), "");
                let look = format!(
                    "git show HEAD:{file} :{file}; cat {file}; git ls-files -t {file}; git config core.sparseCheckout || :"
                );
                assert_eq!(repo.host(&look), format!("new\nold\nold\nH {file}"), "{mode:?} {work}");
                assert!(!repo.path(".git/info/sparse-checkout").exists());
            }
        }
    }
}

#[test]
fn work_goes_on_from_a_commit_that_lacks_a_protected_file() {
    for mode in BOTH {
        let repo = teammate_changed(mode, ".mcp.json");
        let ignored = repo.read(".git/info/exclude");
        let work = "git switch -qc old HEAD~2; git status -s; echo x > n; git add -A; git commit -qm n
                    git switch -q feat; git status -s; echo own >> .git/info/exclude";
        assert_eq!(repo.boxed(work), "");
        assert_eq!(repo.host("git status -s; git show --format= --name-only old"), "n");
        assert_eq!(repo.read(".git/info/exclude"), ignored);
        repo.host("git rm -q .mcp.json");
        assert_eq!(repo.boxed("git check-ignore own .mcp.json"), "own");
    }
}

#[test]
fn apply_brings_a_held_file_and_its_staging() {
    for mode in MODES {
        let repo = teammate_changed(mode, ".vscode/settings.json");
        let ran = repo.only_box("git rebase -q main");
        ran.ok();
        repo.agentbox(&["apply"]).ok();
        if mode == Mode::Review {
            // Among a review's other changes, it must be named.
            assert_eq!(repo.read(".vscode/settings.json"), "old\n");
            let run = ran.stderr.split("`agentbox diff ").nth(1).unwrap().split('`').next().unwrap();
            repo.agentbox(&["apply", run, ".vscode/settings.json"]).ok();
        }
        assert_eq!(repo.host("git status -s; cat .vscode/settings.json"), "new", "{mode:?}");
    }
}

#[test]
fn a_staged_hook_is_not_restored_by_the_host() {
    let stage = "id=$(printf '#!/bin/sh\\ntouch ../ran' | git hash-object -w --stdin)
                 git update-index --add --cacheinfo 100755,$id,.husky/post-checkout";
    for mode in [None, Some(Mode::Live), Some(Mode::AtExit), Some(Mode::Review)] {
        let repo = Repo::new(mode.unwrap_or(Mode::Live));
        repo.host("c .husky/keep x; git config core.hooksPath .husky");
        if mode.is_some() {
            repo.boxed(stage)
        } else {
            repo.host(stage)
        };
        repo.host("git restore .; git restore .");
        assert_eq!(repo.path("../ran").exists(), mode.is_none(), "{mode:?}");
    }
}

#[test]
fn a_denied_or_hidden_file_is_no_change() {
    for mode in MODES {
        let mut repo = Repo::new(mode);
        repo.host("c secrets/key dummy; c .opencode/plugin/p.js x; c local v1; git update-index --skip-worktree local; echo mine > local");
        repo.set_policy("[filesystem]\ndeny = ['secrets']");
        repo.flags(&["--profile", "opencode"]);
        let work = "git status -s; echo x >> README; git stash -q; git stash pop -q; git add -A; git commit -qam work; git reset -q --hard";
        assert_eq!(repo.boxed(work), "");
        assert_eq!(
            repo.host(
                "git show --format= --name-status; git status -s; cat local; git ls-files -t | grep ^S"
            ),
            "M\tREADME\nmine\nS local"
        );
    }
}

#[test]
fn a_new_worktree_has_the_protected_files_too() {
    for mode in BOTH {
        let repo = teammate_changed(mode, ".mcp.json");
        assert_eq!(repo.boxed("git worktree add -q wt main; cat wt/.mcp.json"), "new");
        assert_eq!(repo.host("git -C wt status -s; git -C wt ls-files -t .mcp.json"), "H .mcp.json");
    }
}

#[test]
fn a_sparse_checkout_beside_a_protected_file_is_the_hosts_too() {
    for mode in BOTH {
        let repo = teammate_changed(mode, ".mcp.json");
        repo.host("c docs/d one");
        assert_eq!(repo.boxed("git sparse-checkout set --cone src; git status -s"), "");
        let look = "git sparse-checkout list; git status -s; git ls-files -t docs .mcp.json";
        assert_eq!(repo.host(look), "src\nH .mcp.json\nS docs/d", "{mode:?}");
    }
}

// As husky's `prepare` script does at each `npm install`.
#[test]
fn a_hook_manager_installs_itself_and_its_hook_runs() {
    let install = "git config core.hooksPath .husky/_; mkdir -p .husky/_; echo '*' > .husky/_/.gitignore
        printf '#!/bin/sh\\nsh .husky/pre-commit\\n' > .husky/_/pre-commit; chmod +x .husky/_/pre-commit";
    for mode in BOTH {
        let repo = Repo::new(mode);
        repo.host("c .husky/pre-commit 'echo hook ran'");
        assert_eq!(repo.boxed(&format!("{install}; c f one 2>&1")), "hook ran");
        assert_eq!(repo.host("c f two 2>&1"), "");
        repo.host(install);
        assert_eq!(repo.boxed(&format!("{install}; c f three 2>&1")), "hook ran");
    }
}
