//! A repository, and the three ways in which a box's changes reach it.

use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::process::Stdio;

use crate::support::{Background, Outcome, SYSTEM_PATH, Sandbox, tool};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    Live,
    AtExit,
    /// `--review`, then `apply`.
    Review,
}

pub const MODES: [Mode; 3] = [Mode::Live, Mode::AtExit, Mode::Review];
/// `Review` differs from `AtExit` only in when it carries changes over.
pub const BOTH: [Mode; 2] = [Mode::Live, Mode::AtExit];
pub const REFTABLE: &str = "--ref-format=reftable --object-format=sha256";

/// Fixed times give the same commits inside and outside. `c FILE TEXT` commits a file.
pub const PRELUDE: &str = r#"set -e
export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000' GIT_EDITOR=true
export GIT_AUTHOR_NAME=A GIT_AUTHOR_EMAIL=a@example.com GIT_COMMITTER_NAME=A GIT_COMMITTER_EMAIL=a@example.com
export GIT_ALLOW_PROTOCOL=file
c() { mkdir -p "$(dirname "$1")"; echo "$2" > "$1"; git add "$1"; git commit -qm "$2"; }
"#;

/// All that a user would call the repository's state.
pub const STATE: &str =
    "git for-each-ref | grep -v refs/agentbox/; git symbolic-ref -q HEAD || git rev-parse HEAD
    git ls-files --stage -t; git status --porcelain; git stash list --format='%H %gs'; git diff";

pub struct Repo {
    sandbox: Sandbox,
    pub mode: Mode,
}

impl Deref for Repo {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Repo {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}

impl Repo {
    /// With one commit.
    pub fn new(mode: Mode) -> Self {
        Self::with(mode, "", false)
    }

    pub fn with(mode: Mode, init_options: &str, newest_git: bool) -> Self {
        let mut repo = Self { sandbox: Sandbox::new(), mode };
        if newest_git {
            repo.env("PATH", format!("{}:{SYSTEM_PATH}", tool("git/bin").display()));
        }
        // A git that went on in the background would hold locks, and move objects.
        repo.write("~/.gitconfig", "[gc]\nautoDetach = false\n");
        repo.set_policy("");
        repo.host(&format!(
            "git init -q -b main {init_options}; mkdir src; echo a > src/a; git add src; c README first"
        ));
        repo
    }

    pub fn set_policy(&mut self, toml: &str) {
        let is_live = self.mode != Mode::AtExit;
        self.sandbox.policy(&format!("git.live = {is_live}\n{toml}"));
        if self.mode == Mode::Review {
            self.flags(&["--review"]);
        }
    }

    pub fn try_host(&self, script: &str) -> Outcome {
        self.unboxed(&format!("{PRELUDE}{script}"))
    }

    #[track_caller]
    pub fn host(&self, script: &str) -> String {
        self.try_host(script).ok()
    }

    /// Leaves a review pending.
    pub fn only_box(&self, script: &str) -> Outcome {
        self.sh(&format!("{PRELUDE}{script}"))
    }

    pub fn try_box(&self, script: &str) -> Outcome {
        let mut outcome = self.only_box(script);
        outcome.stderr += &self.apply();
        outcome
    }

    fn apply(&self) -> String {
        if self.mode == Mode::Review { self.agentbox(&["apply"]).stderr } else { String::new() }
    }

    #[track_caller]
    pub fn boxed(&self, script: &str) -> String {
        let outcome = self.try_box(script);
        assert!(
            !outcome.stderr.contains("didn't reach") && outcome.code == 0,
            "{:?} {outcome:#?}",
            self.mode
        );
        outcome.ok()
    }

    pub fn state(&self) -> String {
        self.host(STATE)
    }

    #[track_caller]
    pub fn assert_whole(&self) {
        let fsck = self.try_host("git fsck --full --no-dangling --no-progress");
        assert!(fsck.code == 0 && !fsck.stderr.contains("error"), "{:?} {fsck:#?}", self.mode);
    }

    /// A box that runs each line that it is sent.
    pub fn shell(&self) -> Shell<'_> {
        let script =
            format!("{PRELUDE}set +e; while read -r line; do (eval \"$line\") >&2 </dev/null; echo $?; done");
        let mut command = self.sandbox.boxed(&["sh", "-c", &script]);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(self.path("../stderr")).unwrap());
        let mut shell = Shell { repo: self, run: Background(command.spawn().unwrap()) };
        shell.ok("true");
        shell
    }
}

pub struct Shell<'a> {
    repo: &'a Repo,
    pub run: Background,
}

impl Shell<'_> {
    pub fn succeeds(&mut self, line: &str) -> bool {
        self.run.send(line);
        self.run.line() == "0"
    }

    #[track_caller]
    pub fn ok(&mut self, line: &str) {
        assert!(self.succeeds(line), "{:?} {line}\n{}", self.repo.mode, self.repo.read("../stderr"));
    }

    /// Returns all that the run said.
    #[track_caller]
    pub fn finish(mut self) -> String {
        assert_eq!(self.run.wait(), 0, "{}", self.repo.read("../stderr"));
        self.repo.read("../stderr") + &self.repo.apply()
    }
}

#[track_caller]
pub fn has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
