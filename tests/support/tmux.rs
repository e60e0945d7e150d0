//! A private tmux server, for tests that need a terminal.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::{Sandbox, binary, outcome};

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
        let deadline = Instant::now() + Duration::from_secs(90);
        loop {
            let screen = self.screen();
            if screen.contains(text) {
                return screen;
            }
            assert!(Instant::now() < deadline, "no {text:?} on the screen:\n{screen}");
            std::thread::sleep(Duration::from_millis(30));
        }
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}
