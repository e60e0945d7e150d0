//! The harness, its tools and promoted code, with a shell script standing in for the harness.

#[path = "../support/mod.rs"]
mod support;

mod conversations;
mod guards;
mod harness;
mod home;
mod profile;
mod promoted;
mod setup;
mod tools;
mod trust;

use support::{Outcome, Sandbox};

const HARNESS: &str = "/run/agentbox/harness";

/// A harness that evaluates its argument. Its shell's built-ins are its own file tools, and
/// whatever it starts is a tool.
struct Agent {
    sandbox: Sandbox,
    program: String,
}

impl Agent {
    /// `policy` continues a `[harness]` table.
    fn new(policy: &str) -> Self {
        let mut sandbox = Sandbox::new();
        let program = sandbox.write_executable("../agent/agent", "#!/usr/bin/env bash\neval \"$1\"");
        sandbox.policy(&format!("[harness]\nprograms = ['../agent']\n{policy}"));
        Self { sandbox, program: program.display().to_string() }
    }

    fn harness(&self, script: &str) -> Outcome {
        self.sandbox.run(&[&self.program, script])
    }

    /// Runs `before` in the harness, then a tool.
    fn tool_after(&self, before: &str, script: &str) -> Outcome {
        self.sandbox.run(&[&self.program, &format!("{before}\nbash -c \"$2\"; exit"), script])
    }

    fn tool(&self, script: &str) -> Outcome {
        self.tool_after("", script)
    }
}

/// Answers every connection on the host's loopback with `hello`. Returns its port.
fn greeter() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let _ = std::io::Write::write_all(&mut connection, b"hello\n");
        }
    });
    port
}

/// Bash built-ins that print the first line from a server.
fn fetch(host: &str, port: u16) -> String {
    format!("read line < /dev/tcp/{host}/{port} && echo $line")
}
