//! A private tmux server, for tests that need a terminal.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::{Sandbox, binary, outcome};

/// It only keeps a broken test from hanging.
const DEADLINE: Duration = Duration::from_secs(240);

pub struct Tmux<'a> {
    sandbox: &'a Sandbox,
}

impl<'a> Tmux<'a> {
    /// Starts bash in a 120×40 window. `$AB` is the agentbox binary, and the prompt is `outer$`.
    pub fn start(sandbox: &'a Sandbox) -> Self {
        let tmux = Self { sandbox };
        let shell = ["env", "PS1=outer$ ", "bash", "--norc", "--noprofile"];
        outcome(tmux.command().args(["new-session", "-d", "-x120", "-y40"]).args(shell)).ok();
        tmux.wait_for("outer$");
        tmux
    }

    pub fn command(&self) -> Command {
        let mut command = self.sandbox.command("tmux");
        command.env("AB", binary()).args(["-f", "/dev/null", "-S"]).arg(self.sandbox.root.join("tmux"));
        command
    }

    pub fn run(&self, args: &[&str]) -> String {
        outcome(self.command().args(args)).ok()
    }

    /// Presses a key by its tmux name, such as `C-z`.
    pub fn press(&self, key: &str) {
        self.run(&["send-keys", key]);
    }

    pub fn type_line(&self, line: &str) {
        self.run(&["send-keys", "-l", "--", line]);
        self.press("Enter");
    }

    pub fn screen(&self) -> String {
        self.run(&["capture-pane", "-p", "-J"])
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, done: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + DEADLINE;
        loop {
            let screen = self.screen();
            if done(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "no {what:?} on the screen:\n{screen}");
            std::thread::sleep(Duration::from_millis(30));
        }
    }

    /// For a program that ignores a key which comes too early.
    #[track_caller]
    pub fn press_until(&self, key: &str, done: impl Fn(&str) -> bool) {
        self.repeat_until(|| self.press(key), done);
    }

    /// Repeats only once the programs have had the time to act, so that a slow one gets no key twice.
    #[track_caller]
    pub fn repeat_until(&self, action: impl Fn(), done: impl Fn(&str) -> bool) {
        let deadline = Instant::now() + DEADLINE;
        while Instant::now() < deadline {
            action();
            if self.idle_ticks(30, || done(&self.screen())) {
                return;
            }
        }
        panic!("a key has no effect on:\n{}", self.screen());
    }

    /// Lets the programs finish with what they were sent.
    pub fn settle(&self) {
        self.idle_ticks(4, || false);
    }

    /// Waits until `done`, or for so many ticks at which nothing in the window wants a processor.
    /// An animation may always want one, so ten busy ticks count as one.
    fn idle_ticks(&self, ticks: u32, done: impl Fn() -> bool) -> bool {
        let (server, mut tenths) = (self.run(&["display", "-p", "#{pid}"]), 0);
        while tenths < 10 * ticks {
            std::thread::sleep(Duration::from_millis(100));
            if done() {
                return true;
            }
            tenths += if is_busy(&server) { 1 } else { 10 };
        }
        false
    }
}

/// Whether a thread of this process, or of one below it, can run or waits for the disk.
fn is_busy(top: &str) -> bool {
    let processes = statuses("/proc");
    let mut family = vec![top];
    while let Some(member) = family.pop() {
        if statuses(&format!("/proc/{member}/task")).iter().any(|[_, state, _]| state == "R" || state == "D")
        {
            return true;
        }
        family.extend(processes.iter().filter(|[.., parent]| parent == member).map(|[id, ..]| id.as_str()));
    }
    false
}

/// The id, state and parent of each process or thread in a directory of `/proc`.
fn statuses(directory: &str) -> Vec<[String; 3]> {
    let status = |entry: fs::DirEntry| {
        let line = fs::read_to_string(entry.path().join("stat")).ok()?;
        let mut fields = line.rsplit_once(')')?.1.split_whitespace();
        Some([line.split(' ').next()?, fields.next()?, fields.next()?].map(String::from))
    };
    fs::read_dir(directory).into_iter().flatten().flatten().filter_map(status).collect()
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}
