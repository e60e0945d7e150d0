//! What several topics need.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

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

/// The policy and text of `../agent/agent`, a harness that evaluates its argument.
pub const STAND_IN: (&str, &str) =
    ("[harness]\nprograms = ['../agent']\n", "#!/usr/bin/env bash\neval \"$1\"");

/// A port that is free on the host, below those that the kernel hands to other tests.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 500) as u16 * 20;
    let mut ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// The port of a server on the host's loopback that answers "served".
pub fn server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let _ = client
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\nConnection: close\r\n\r\nserved\n");
        }
    });
    port
}

/// A policy that asks about `api.test`, and the URL of a [`server`] there.
pub fn asking_about_a_server() -> (String, String) {
    let url = format!("http://api.test:{}/", server());
    ("[network]\nunlisted = 'ask'\nhosts = { 'api.test' = '127.0.0.1' }\n".into(), url)
}

/// One shell that lives in a box through several commands.
pub struct LiveShell(Background);

impl LiveShell {
    pub const LOOP: &str =
        r#"while read -r line; do eval "$line" 2>&1 </dev/null; printf '\nstatus %s\n' $?; done"#;

    pub fn spawn(command: &mut Command) -> Background {
        Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// `command` runs [`Self::LOOP`].
    pub fn of(mut command: Command) -> Self {
        let mut shell = Self(Self::spawn(&mut command));
        shell.ok("true");
        shell
    }

    pub fn start(sandbox: &Sandbox) -> Self {
        Self::of(sandbox.boxed(&["bash", "-c", Self::LOOP]))
    }

    pub fn start_with_stderr(sandbox: &Sandbox, file: &str) -> Self {
        let mut command = sandbox.boxed(&["bash", "-c", Self::LOOP]);
        command.stderr(std::fs::File::create(sandbox.path(file)).unwrap());
        Self::of(command)
    }

    #[track_caller]
    fn run(&mut self, line: &str, succeeds: bool) -> String {
        self.0.send(line);
        let mut output = String::new();
        loop {
            let next = self.0.line();
            if let Some(status) = next.strip_prefix("status ") {
                assert_eq!(status == "0", succeeds, "{line}\n{output}");
                return output.trim_end().to_owned();
            }
            assert!(self.0.0.try_wait().unwrap().is_none(), "the run ended at: {line}\n{output}");
            output += &(next + "\n");
        }
    }

    #[track_caller]
    pub fn ok(&mut self, line: &str) -> String {
        self.run(line, true)
    }

    #[track_caller]
    pub fn fails(&mut self, line: &str) -> String {
        self.run(line, false)
    }

    pub fn end(&mut self) {
        assert_eq!(self.0.wait(), 0);
    }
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
