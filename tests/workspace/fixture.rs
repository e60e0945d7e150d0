//! A repository to work in, and ways to look at what became of it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::{Background, Outcome, Sandbox, binary, outcome};

pub const IDENTITY: &str = "[git]\nidentity = \"Agent <agent@example.com>\"\n";

/// A workspace with one commit, and a user who has a git identity.
pub fn repository() -> Sandbox {
    let sandbox = Sandbox::new();
    let config = "[user]\nname = User\nemail = user@example.com\n[init]\ndefaultBranch = main\n\
                  [protocol \"file\"]\nallow = always\n[gc]\nautoDetach = false\n";
    sandbox.write("~/.gitconfig", config);
    sandbox.write("README", "hello\n");
    sandbox.write("src/lib.c", "int a;\n");
    sandbox.unboxed("git init -q && git add . && git commit -qm first").ok();
    sandbox
}

/// The same twice: with git's directory served live, and with a copy of it, as where FUSE is missing.
pub fn live_and_deferred() -> [Sandbox; 2] {
    let both = [repository(), repository()];
    both[1].write("~/.config/agentbox/config.toml", "git.live = false\n");
    both
}

/// Adds a submodule at `lib/sub`.
pub fn add_submodule(sandbox: &Sandbox) {
    sandbox
        .unboxed(
            "git clone -q . ../upstream && git submodule -q add ../upstream lib/sub && git commit -qm sub",
        )
        .ok();
}

/// Shell functions that write files which, if the host runs them, leave a mark.
pub fn with_payloads(sandbox: &Sandbox, script: &str) -> String {
    let mark = sandbox.path("../ran").display().to_string();
    format!(
        "set -e\n\
         hook() {{ mkdir -p \"$(dirname \"$1\")\"; printf '#!/bin/sh\\ntouch {mark}\\n' > \"$1\"; chmod +x \"$1\"; }}\n\
         config() {{ printf '[core]\\n\\tfsmonitor = touch {mark} #\\n' >> \"$1\"; }}\n\
         repo() {{ git init -q \"$1\"; git -C \"$1\" -c user.name=a -c user.email=a@b commit -q --allow-empty -m a; }}\n\
         link() {{ git update-index --add --cacheinfo \"160000,$(git rev-parse HEAD),$1\"; }}\n\
         {script}"
    )
}

/// Whether the host's everyday git commands run a payload.
pub fn host_runs_payload(sandbox: &Sandbox) -> bool {
    sandbox.unboxed("git status; git st; git commit --allow-empty -m later");
    sandbox.path("../ran").exists()
}

pub fn quarantined(sandbox: &Sandbox) -> Vec<PathBuf> {
    let runs = fs::read_dir(sandbox.path("~/.local/state/agentbox/runs")).unwrap();
    let quarantines = runs.filter_map(|run| fs::read_dir(run.unwrap().path().join("quarantine")).ok());
    quarantines.flatten().map(|entry| entry.unwrap().path()).collect()
}

/// Starts a script that prints `ready` and waits for a line, and keeps its stderr in `../stderr`.
pub fn start(sandbox: &Sandbox, before: &str, after: &str) -> Background {
    let script = format!("{before}\necho ready; read _\n{after}");
    let mut command = sandbox.boxed(&["sh", "-c", &script]);
    command.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped());
    let mut run =
        Background(command.stderr(fs::File::create(sandbox.path("../stderr")).unwrap()).spawn().unwrap());
    assert_eq!(run.line(), "ready", "{}", sandbox.read("../stderr"));
    run
}

/// Lets a started script go on, and returns what was on stderr.
#[track_caller]
pub fn resume(sandbox: &Sandbox, mut run: Background) -> String {
    run.send("");
    assert_eq!(run.wait(), 0, "{}", sandbox.read("../stderr"));
    sandbox.read("../stderr")
}

/// The lines of `diff --names`.
#[track_caller]
pub fn pending(sandbox: &Sandbox) -> String {
    sandbox.agentbox(&["diff", "--names"]).ok()
}

/// Shell that waits until a command succeeds. The count only keeps a broken test from hanging.
pub fn until(condition: &str) -> String {
    format!(
        "n=0; until ({condition}) 2>/dev/null; do n=$((n+1)); [ $n -lt 3000 ] || exit 9; sleep 0.02; done"
    )
}

/// A script as root of a user namespace with mounts of its own, in which `$A` is agentbox.
pub fn with_own_mounts(sandbox: &Sandbox, script: &str) -> Outcome {
    let mut command = sandbox.command("unshare");
    command.args(["--user", "--map-root-user", "--mount", "sh", "-ec", script]);
    outcome(command.env("A", binary()))
}

#[track_caller]
pub fn says(outcome: &Outcome, text: &str) {
    assert!(outcome.stderr.contains(text), "no {text:?} in {outcome:#?}");
}

/// Every path below a directory, with its mode and its content or target.
pub fn tree(root: &Path) -> BTreeMap<PathBuf, (String, String)> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(dir) = pending.pop() {
        for entry in fs::read_dir(&dir).unwrap() {
            let path = entry.unwrap().path();
            let status = path.symlink_metadata().unwrap();
            let content = if status.is_dir() {
                pending.push(path.clone());
                String::new()
            } else if status.is_symlink() {
                fs::read_link(&path).unwrap().display().to_string()
            } else {
                fs::read(&path).unwrap().escape_ascii().to_string()
            };
            found.insert(
                path.strip_prefix(root).unwrap().to_owned(),
                (format!("{:o}", status.permissions().mode()), content),
            );
        }
    }
    found
}
