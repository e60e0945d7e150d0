//! Runs steps one by one, and notes all that an undo must bring back.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::support::{Background, Sandbox};

/// Commits made after it have the same names each time.
pub const IDENTITY: &str = "export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@a.test GIT_COMMITTER_NAME=a \
    GIT_COMMITTER_EMAIL=a@a.test GIT_AUTHOR_DATE=2020-01-01T00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00Z";

/// A repository with every kind of work that is in no commit.
pub const LIVED_IN: &str = "
    mkdir src; echo one > src/a.txt; echo two > src/b.txt; echo three > c.txt; ln -s c.txt link
    printf '.env\\n/target\\n' > .gitignore; git add .; git commit -qm first; git tag v1; git branch side
    echo stashed >> c.txt; git stash -q; echo staged >> src/b.txt; git add src; echo unstaged >> src/a.txt
    echo secret > .env; chmod 600 .env; mkdir -p notes/empty; echo 'echo' > notes/run; chmod 755 notes/run";

const GIT_STATE: &str = "test -e .git || exit 0
    git for-each-ref | grep -v refs/agentbox/; git symbolic-ref -q HEAD || git rev-parse HEAD
    git ls-files --stage; git stash list --format='%H %gs'; git --no-optional-locks status --porcelain=2 -uno";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct State {
    pub files: BTreeMap<PathBuf, String>,
    pub git: String,
}

pub fn state(sandbox: &Sandbox) -> State {
    let mut files = BTreeMap::new();
    list(&sandbox.workspace, Path::new(""), &mut files);
    let has_git = sandbox.path(".git").exists();
    State { files, git: if has_git { sandbox.unboxed(GIT_STATE).ok() } else { String::new() } }
}

fn list(root: &Path, dir: &Path, files: &mut BTreeMap<PathBuf, String>) {
    for entry in fs::read_dir(root.join(dir)).unwrap() {
        let entry = entry.unwrap();
        let (name, path, status) = (dir.join(entry.file_name()), entry.path(), entry.metadata().unwrap());
        let mode = status.permissions().mode();
        if name == Path::new(".git") {
            continue;
        }
        let is_closed = !status.is_symlink() && (mode & 0o400 == 0 || (status.is_dir() && mode & 0o100 == 0));
        if is_closed {
            fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
        }
        let content = if status.is_symlink() {
            format!("{:?}", fs::read_link(&path).unwrap())
        } else if status.is_dir() {
            list(root, &name, files);
            String::new()
        } else if status.file_type().is_fifo() {
            String::new()
        } else {
            let bytes = fs::read(&path).unwrap();
            let digest = || hex::encode(ring::digest::digest(&ring::digest::SHA256, &bytes));
            if bytes.len() > 100 { digest() } else { bytes.escape_ascii().to_string() }
        };
        if is_closed {
            fs::set_permissions(&path, status.permissions()).unwrap();
        }
        files.insert(name, format!("{mode:o} {content}"));
    }
}

/// A workspace that this script has filled, and whose runs take checkpoints.
pub fn project(script: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    // A git that went on in the background would hold locks, and move objects.
    sandbox.write("~/.gitconfig", "[gc]\nautoDetach = false\n");
    sandbox.flags(&["--checkpoints"]).unboxed(&format!("set -e; {IDENTITY}\n{script}")).ok();
    sandbox
}

pub fn repository() -> Sandbox {
    project(&format!("git init -qb main; {LIVED_IN}"))
}

/// A live run in which each line is one step.
pub struct Stepper(pub Background);

impl Stepper {
    pub fn start(sandbox: &Sandbox) -> Self {
        let step = "sh -c \"echo; read _; exec <&- >&2; $step\"";
        let script = format!("{IDENTITY}; while read -r step; do {step}; echo $?; done");
        let mut command = sandbox.boxed(&["sh", "-c", &script]);
        let errors = fs::File::create(sandbox.path("../stderr")).unwrap();
        Self(Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors).spawn().unwrap()))
    }

    /// Returns whether it succeeded.
    pub fn step(&mut self, script: &str) -> bool {
        self.begin(script);
        self.finish()
    }

    /// Returns once the checkpoint before the step is taken.
    fn begin(&mut self, script: &str) {
        self.0.send(script);
        self.0.line();
    }

    fn finish(&mut self) -> bool {
        self.0.send("");
        self.0.line() == "0"
    }
}

/// Returns the state before each step, and last the state after the run.
#[track_caller]
pub fn run_steps(sandbox: &Sandbox, steps: &[impl AsRef<str>]) -> Vec<State> {
    let (mut states, mut stepper) = (vec![state(sandbox)], Stepper::start(sandbox));
    for (number, step) in steps.iter().enumerate() {
        stepper.begin(step.as_ref());
        if number > 0 {
            states.push(state(sandbox));
        }
        assert!(stepper.finish(), "{}: {}", step.as_ref(), sandbox.read("../stderr"));
    }
    assert_eq!(stepper.0.wait(), 0);
    states.push(state(sandbox));
    states
}

/// With `false`, the box works on a copy of git's directory, as where FUSE is missing.
pub fn serve_git_live(sandbox: &mut Sandbox, is_live: bool) {
    sandbox.policy(&format!("git.live = {is_live}")).flags(&["--checkpoints"]);
}

/// Goes back one step at a time, then forth again, and ends at the start.
#[track_caller]
pub fn assert_each_step_is_restored(sandbox: &Sandbox, before_steps: &[State]) {
    let numbers = 1..=before_steps.len();
    for step in numbers.clone().rev().chain(numbers.last()) {
        sandbox.agentbox(&["undo", "--step", &step.to_string()]).ok();
        assert_eq!(state(sandbox), before_steps[step - 1], "before step {step}");
    }
    sandbox.agentbox(&["undo"]).ok();
    assert_eq!(state(sandbox), before_steps[0], "at the start");
}
