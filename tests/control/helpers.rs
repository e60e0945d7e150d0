//! What several topics need.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;

use serde_json::Value;

pub use crate::support::unique_duration;
use crate::support::{Background, Sandbox, eventually};

/// A host command that always asks, and prints its argument.
pub const ASKING_ECHO: &str = "[host.say]\ncommand = ['echo', '{1}']\nargs = ['(?s).*']\nask = true\n";

/// Clears the screen, sets the title, and starts a line of its own. For `printf`.
pub const HOSTILE: &str = r"x\033[2J\033]0;owned\007\nFORGED";

#[track_caller]
pub fn assert_shows_hostile_as_text(shown: &str) {
    assert!(shown.contains("[2J") && shown.contains("FORGED"), "{shown}");
    assert!(!shown.contains(['\x1b', '\x07']), "{shown:?}");
    assert!(!shown.lines().any(|line| line.starts_with("FORGED")), "{shown}");
}

pub fn with_policy(toml: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.policy(toml);
    sandbox
}

/// A policy that asks about `api.test`, and the URL of a server there that answers "served".
pub fn asking_about_a_server() -> (String, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://api.test:{}/", listener.local_addr().unwrap().port());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let _ = client
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\nConnection: close\r\n\r\nserved\n");
        }
    });
    ("[network]\nunlisted = 'ask'\nhosts = { 'api.test' = '127.0.0.1' }\n".into(), url)
}

pub trait Control {
    /// `ps --json`, with these flags.
    fn ps(&self, flags: &[&str]) -> Vec<Value>;
    fn pending(&self) -> Vec<Value>;
    /// Waits for a question, and returns its id.
    fn question(&self) -> String;
    fn latest_run_dir(&self) -> PathBuf;
    /// Starts a box that runs `script` when it is sent a line, and waits until it is up.
    fn start_idle(&self, script: &str) -> Background;
}

impl Control for Sandbox {
    fn ps(&self, flags: &[&str]) -> Vec<Value> {
        serde_json::from_str(&self.agentbox(&[&["ps", "--json"], flags].concat()).ok()).unwrap()
    }

    fn pending(&self) -> Vec<Value> {
        self.ps(&[]).iter().flat_map(|run| run["pending"].as_array().unwrap().clone()).collect()
    }

    fn question(&self) -> String {
        let mut found = None;
        eventually("a question is asked", || {
            found = self.pending().first().map(|question| text(&question["id"]));
            found.is_some()
        });
        found.unwrap()
    }

    fn latest_run_dir(&self) -> PathBuf {
        text(&self.ps(&["--all"]).last().unwrap()["dir"]).into()
    }

    fn start_idle(&self, script: &str) -> Background {
        let mut run = self.start(&format!("echo up; read -r _; {script}"));
        assert_eq!(run.line(), "up");
        run
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).to_owned()
}

/// The host's pid of a process that has exactly this argument.
pub fn process_with_argument(argument: &str) -> Option<u32> {
    std::fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
        let line = std::fs::read(entry.path().join("cmdline")).ok()?;
        line.split(|byte| *byte == 0).find(|word| *word == argument.as_bytes())?;
        entry.file_name().to_str()?.parse().ok()
    })
}
