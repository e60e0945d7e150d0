//! The same command with no sandbox, in agentbox and in its peers.

use std::process::Command;
use std::rc::Rc;

use crate::support::{SYSTEM_PATH, Sandbox, outcome, tool};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Side {
    /// No sandbox, unless the row says otherwise.
    Baseline,
    Agentbox,
    Bubblewrap,
    Srt,
}

pub const ALL: [Side; 4] = [Side::Baseline, Side::Agentbox, Side::Bubblewrap, Side::Srt];

pub type Sampler = Box<dyn Fn() -> f64>;
pub type Samplers = Vec<(Side, Sampler)>;

pub fn samplers(
    sandbox: Sandbox,
    sides: &[Side],
    sample: impl Fn(&Sandbox, Side) -> f64 + 'static,
) -> Samplers {
    let shared = Rc::new((sandbox, sample));
    let sampler = |side| -> Sampler {
        let shared = Rc::clone(&shared);
        Box::new(move || shared.1(&shared.0, side))
    };
    sides.iter().map(|&side| (side, sampler(side))).collect()
}

impl Side {
    pub fn command(self, sandbox: &Sandbox, argv: &[&str]) -> Command {
        let mut command = match self {
            Self::Agentbox => return sandbox.boxed(argv),
            Self::Baseline => sandbox.command("env"),
            Self::Bubblewrap => bubblewrap(sandbox),
            Self::Srt => srt(sandbox),
        };
        command.args(argv);
        command
    }

    pub fn output(self, sandbox: &Sandbox, argv: &[&str]) -> String {
        outcome(&mut self.command(sandbox, argv)).ok()
    }
}

/// The same namespaces as agentbox, and the same view of the system.
fn bubblewrap(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.command("/usr/bin/bwrap");
    command.args(["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"]);
    for path in ["/usr", "/etc", "/sys"] {
        command.args(["--ro-bind", path, path]);
    }
    for name in ["bin", "sbin", "lib", "lib64"] {
        command.args(["--symlink", &format!("usr/{name}"), &format!("/{name}")]);
    }
    command.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]);
    command.arg("--ro-bind").args([tool("rust"), tool("rust")]);
    command.arg("--bind").args([&sandbox.workspace; 2]).arg("--");
    command
}

fn srt(sandbox: &Sandbox) -> Command {
    let settings = serde_json::json!({
        "network": { "allowedDomains": ["localhost"], "deniedDomains": [] },
        "filesystem": { "denyRead": [], "allowWrite": [".", "/tmp"], "denyWrite": [] },
    });
    let mut command = sandbox.command(tool("conda/bin/node"));
    command.arg(tool("npm/node_modules/.bin/srt"));
    command.arg("--settings").arg(sandbox.write("../srt.json", settings.to_string())).arg("--");
    command
}

/// Puts a copy of a system program on `PATH` under a harness's name.
pub fn install_harness(sandbox: &mut Sandbox, name: &str, program: &str) {
    sandbox.write_executable(&format!("../agents/{name}"), std::fs::read(program).unwrap());
    sandbox.env("PATH", format!("{}:{SYSTEM_PATH}", sandbox.path("../agents").display()));
}

/// A git repository with this many small source files, a hundred to a directory.
pub fn repository(files: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    for number in 0..files {
        let path = format!("src/{}/{}/{number}.c", number / 2000, number / 100);
        sandbox.write(&path, format!("int value_{number}(void) {{ return {number}; }}\n").repeat(10));
    }
    sandbox.unboxed("git init -q && sync -f .").ok();
    sandbox
}
