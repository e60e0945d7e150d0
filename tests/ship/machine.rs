//! A machine that lacks something, made of namespaces and seccomp filters.

use crate::support::{Outcome, Sandbox, binary, outcome};

pub struct Machine {
    pub sandbox: Sandbox,
    mounts: Vec<String>,
    wrappers: Vec<String>,
}

impl Machine {
    /// A root of its own, without the marks of whatever container the tests run in.
    pub fn new() -> Self {
        Self { sandbox: Sandbox::new(), mounts: Vec::new(), wrappers: Vec::new() }
    }

    pub fn mount(mut self, options: &[&str]) -> Self {
        self.mounts.extend(options.iter().map(ToString::to_string));
        self
    }

    pub fn file(self, path: &str, content: &str) -> Self {
        let source = self.sandbox.write(&format!("../planted{path}"), content);
        self.mount(&["--ro-bind", source.to_str().unwrap(), path])
    }

    pub fn kernel_setting(self, name: &str, value: &str) -> Self {
        self.mount(&["--tmpfs", "/proc/sys/kernel"]).file(&format!("/proc/sys/kernel/{name}"), value)
    }

    pub fn failing(self, call: &str, error: &str) -> Self {
        self.filter(&format!("-DCALL=SYS_{call} -DERROR={error}"))
    }

    pub fn filter(mut self, definitions: &str) -> Self {
        let program = self.sandbox.path(&format!("../filter{}", self.wrappers.len())).display().to_string();
        self.sandbox.write("../filter.c", include_str!("filter.c"));
        self.sandbox.unboxed(&format!("cc {definitions} -o {program} ../filter.c")).ok();
        self.wrappers.push(program);
        self
    }

    /// As under Docker's default seccomp profile.
    pub fn without_namespace_calls(self) -> Self {
        self.failing("unshare", "EPERM").failing("pivot_root", "EPERM")
    }

    pub fn agentbox(&self, args: &[&str]) -> Outcome {
        let mut command = self.sandbox.command("bwrap");
        command
            .args("--unshare-user --uid 1000 --gid 1000 --dev /dev --bind /proc /proc --dir /tmp".split(' '));
        for path in ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/sys"] {
            command.args(["--ro-bind-try", path, path]);
        }
        command
            .arg("--bind")
            .args([&self.sandbox.root; 2])
            .arg("--ro-bind")
            .arg(binary())
            .arg("/opt/agentbox");
        outcome(command.args(&self.mounts).args(&self.wrappers).arg("/opt/agentbox").args(args))
    }

    /// `doctor` fails with these words, and so does `run`, which runs nothing.
    #[track_caller]
    pub fn is_refused_with(&self, words: &[&str]) {
        let (doctor, run) = (self.agentbox(&["doctor"]), self.agentbox(&["run", "--", "touch", "ran"]));
        for text in words {
            doctor.exits(1).fails_with(text);
            run.exits(125).fails_with(text);
        }
        assert!(!self.sandbox.path("ran").exists());
    }
}
