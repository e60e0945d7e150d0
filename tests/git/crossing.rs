//! The host's git runs and writes nothing that the box chose, and its credentials stay out.

use crate::fixture::{BOTH, MODES, Mode, Repo, has};

/// Stages an ordinary file, then renames its entry to a path of the same length.
const RENAME_ENTRY: &str = r#"
import hashlib, os, subprocess, sys
want = sys.argv[1]; name = "." + "0" * (len(want) - 1)
open(name, "w").write("planted"); subprocess.run(["git", "add", name]); os.remove(name)
data = open(".git/index", "rb").read()[:-20].replace(name.encode(), want.encode())
with open(".git/index", "wb") as index: index.write(data + hashlib.sha1(data).digest())
"#;

#[test]
fn an_index_entry_that_leaves_the_work_tree_never_reaches_the_host() {
    for path in [".git/hooks/pre-commit", "../outside"] {
        let plant = format!("python3 edit.py {path}");
        let control = Repo::new(Mode::Live);
        control.write("edit.py", RENAME_ENTRY);
        control.try_host(&format!("{plant}; git restore ."));
        assert_eq!(control.read(path), "planted");
        for mode in MODES {
            let repo = Repo::new(mode);
            repo.write("edit.py", RENAME_ENTRY);
            has(&repo.try_box(&plant).stderr, "git would not take its entry");
            repo.try_host("git restore .");
            assert!(!repo.path(path).exists(), "{mode:?}");
        }
    }
}

/// Changes a file, and gives its entry the new status with the old content.
const FORGE_STATUS: &str = r#"
import hashlib, os, struct
open("README", "w").write("other\n"); os.utime("README", (1, 1)); it = os.stat("README")
data = bytearray(open(".git/index", "rb").read()[:-20])
data[12:52] = struct.pack(">10I", *divmod(it.st_ctime_ns, 10**9), 1, 0, 0, it.st_ino, 0o100644, it.st_uid, it.st_gid, 6)
with open(".git/index", "wb") as index: index.write(data + hashlib.sha1(data).digest())
"#;

#[test]
fn the_index_hides_no_change_of_the_boxs() {
    for hide in [
        "python3 .git/forge.py",
        "git update-index --assume-unchanged README; echo other > README",
        "git update-index --skip-worktree README; echo other > README",
    ] {
        for mode in [None, Some(Mode::Live), Some(Mode::AtExit)] {
            let repo = Repo::new(mode.unwrap_or(Mode::Live));
            repo.write(".git/forge.py", FORGE_STATUS);
            repo.host("git update-index --assume-unchanged src/a; echo mine > src/a");
            let ran = if mode.is_some() { repo.try_box(hide) } else { repo.try_host(hide) };
            ran.ok();
            assert_eq!(ran.stderr.contains("to overlook"), mode.is_some() && hide.starts_with("git"));
            let expected = if mode.is_some() { "README" } else { "" };
            assert_eq!(repo.host("git diff --name-only"), expected, "{mode:?} {hide}");
        }
    }
}

#[test]
fn nor_does_it_once_a_killed_run_has_been_settled() {
    let repo = Repo::new(Mode::Live);
    repo.write(".git/forge.py", FORGE_STATUS);
    let mut shell = repo.shell();
    shell.ok("python3 .git/forge.py; git update-index --skip-worktree src/a; echo other > src/a");
    drop(shell);
    assert_eq!(repo.host("git diff --name-only"), "");
    has(&repo.try_box("true").stderr, "src/a: changed, but git is told to overlook that");
    assert_eq!(repo.host("git diff --name-only"), "README");
}

#[test]
#[ignore = "needs the newest git: tests/run --all"]
fn a_repository_whose_refs_lie_elsewhere_is_read_only() {
    for refs in ["store", ".git/store"] {
        let repo = Repo::with(Mode::Live, "", true);
        let write = format!("git rev-parse HEAD > {refs}/refs/heads/planted");
        repo.host(&format!(
            "mkdir {refs}; cp -r .git/HEAD .git/refs .git/logs {refs}; git config core.repositoryFormatVersion 1
             git config extensions.refStorage files://$PWD/{refs}; {write}; git branch -qD planted"
        ));
        assert_eq!(repo.boxed("git log --format=%s"), "first");
        for change in [&write, "c f one"] {
            let ran = repo.try_box(change);
            ran.fails_with("Read-only");
            has(&ran.stderr, "extensions.refStorage keeps its refs in");
        }
    }
}

#[test]
fn an_index_with_a_false_checksum_is_mended() {
    let repo = Repo::new(Mode::Live);
    let spoil = "git rm -q --cached README; cp .git/index /tmp/i; git add README
                 head -c -20 /tmp/i > .git/index.lock; printf %020d 1 >> .git/index.lock; mv .git/index.lock .git/index";
    repo.boxed(spoil);
    assert_eq!(repo.host("git ls-files"), "src/a");
    repo.assert_whole();
}

#[test]
fn commands_and_options_of_an_unfinished_operation_stay_in_the_box() {
    let diverged = "git switch -qc side; c README one; c other two; git switch -q main; c README three";
    let helper =
        "mkdir git-merge-x; printf '#!/bin/sh\\ntouch ../ran' > git-merge-x/y; chmod +x git-merge-x/y";
    for (name, start, plant) in [
        ("rebase", "git rebase --exec 'touch ../ran' main side", ":"),
        ("rebase", "git rebase main side", "echo x/y > .git/rebase-merge/strategy"),
        (
            "cherry-pick",
            "git cherry-pick main..side",
            "git config -f .git/sequencer/opts options.strategy x/y",
        ),
        (
            "am",
            "git format-patch --stdout main..side | git am",
            "echo \"'--build-fake-ancestor=../ran'\" > .git/rebase-apply/apply-opt",
        ),
    ] {
        for mode in [None, Some(Mode::Live), Some(Mode::AtExit)] {
            let (repo, script) =
                (Repo::new(mode.unwrap_or(Mode::Live)), format!("{start} || :; {helper}; {plant}"));
            repo.host(diverged);
            match mode {
                Some(_) => has(&repo.try_box(&script).stderr, "they stay in the box"),
                None => _ = repo.host(&script),
            }
            let continued = repo.try_host(&format!("git {name} --skip"));
            assert_eq!(repo.path("../ran").exists(), mode.is_none(), "{mode:?} {start} {continued:?}");
            assert!(mode.is_none() || repo.read("other") == "two\n");
        }
    }
}

#[test]
fn a_rebase_with_commands_runs_them_in_the_box() {
    for mode in BOTH {
        let repo = Repo::new(mode);
        assert_eq!(repo.boxed("c f one; c f two; git rebase -q --exec 'cat f' HEAD~2"), "one\ntwo");
        assert!(!repo.path(".git/rebase-merge").exists());
    }
}

#[test]
fn a_new_submodule_gives_the_host_only_its_structure() {
    for mode in BOTH {
        let repo = Repo::new(mode);
        repo.host("git init -q -b main lib; cd lib; c l lib");
        repo.try_box(
            "git submodule -q add ./lib sub; cd sub; git config core.fsmonitor 'touch ../../ran; false'
             git config remote.origin.url 'ext::touch ../../ran'; git config pull.twohead x/y; git config core.worktree /
             cd ../.git/modules/sub; printf '#!/bin/sh\\ntouch ../../ran' > hooks/pre-commit; chmod +x hooks/pre-commit",
        );
        let settings =
            repo.host("git status; git -C sub commit --allow-empty -m x; cat .git/modules/sub/config");
        assert!(!repo.path("../ran").exists());
        assert!(
            ["fsmonitor", "ext::", "twohead", "worktree = /"].iter().all(|text| !settings.contains(text)),
            "{settings}"
        );
    }
}

#[test]
fn credentials_in_the_repositorys_settings_are_not_in_the_box() {
    let set_up = "git remote add origin https://me:dummy-token@git.test/a.git; cp .git/config .git/config.bak
        git config http.https://git.test/.extraheader 'AUTHORIZATION: basic dummy-token'
        git config url.https://dummy-token@git.test/.insteadOf git@git.test:
        git config -f .git/more github.token dummy-token; git config include.path more";
    let look = "git config -l; cat .git/config .git/more";
    for (mode, flags) in [(Mode::Live, &[][..]), (Mode::AtExit, &[]), (Mode::Live, &["--plan"])] {
        let mut repo = Repo::new(mode);
        let config = repo.host(&format!("{set_up}; cat .git/config"));
        has(&repo.host(look), "dummy-token");
        repo.flags(flags);
        let seen = repo.boxed(look);
        has(&seen, "remote.origin.url=https://git.test/a.git");
        assert!(!seen.contains("dummy-token"), "{seen}");
        if flags.is_empty() {
            repo.boxed("git branch -q -t topic main; ! grep -r dummy-token .git");
            assert!(repo.read(".git/config").starts_with(&config));
        }
    }
}

#[test]
fn the_users_settings_and_hooks_of_a_run_stay_theirs() {
    for mode in MODES {
        let repo = Repo::new(mode);
        let mut shell = repo.shell();
        repo.host("git config core.sshCommand 'ssh -i key'; git config pull.twohead ort; echo '#!/bin/sh' > .git/hooks/pre-push");
        shell.ok("c f one; git branch -t topic main");
        assert!(!shell.finish().contains("quarantine"));
        assert_eq!(
            repo.host("git config core.sshCommand; git config branch.topic.remote; cat .git/hooks/pre-push"),
            "ssh -i key\n.\n#!/bin/sh"
        );
    }
}

#[test]
fn a_policy_can_still_protect_or_deny_gits_files() {
    for mode in BOTH {
        let mut repo = Repo::new(mode);
        repo.host("echo secret > .git/key");
        assert_eq!(repo.boxed("cat .git/key; git config a.b c"), "secret");
        repo.set_policy("[filesystem]\ndeny = ['.git/key']\nprotect = ['.git/config']");
        assert_eq!(repo.boxed("cat .git/key || :; ! git config a.b d; c f one"), "");
        repo.set_policy("[filesystem]\nprotect = ['.git']");
        repo.try_box("git log -1; c f two").fails_with("Read-only");
    }
}

#[test]
fn what_a_linked_or_optional_hook_runs_is_protected() {
    for set_up in ["ln -s ../../hooks/pre-commit .git/hooks", "git config core.hooksPath ':(optional)hooks'"]
    {
        let repo = Repo::new(Mode::Live);
        repo.write_executable("hooks/pre-commit", "#!/bin/sh\n");
        repo.boxed("echo : >> hooks/pre-commit");
        repo.host(set_up);
        repo.try_box("echo : >> hooks/pre-commit").fails_with("Read-only");
    }
}
