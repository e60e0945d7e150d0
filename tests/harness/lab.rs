//! A network namespace with only loopback, where the fake model stands in for every provider.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Background, Outcome, SYSTEM_PATH, Sandbox, binary, eventually_within, outcome, tool};

const HOSTS: [&str; 13] = [
    "api.anthropic.com",
    "claude.ai",
    "claude.com",
    "platform.claude.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
    "oauth2.googleapis.com",
    "www.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "us-east5-aiplatform.googleapis.com",
    "bedrock-runtime.us-east-1.amazonaws.com",
];
/// Where the model listens without TLS. No other test shares the namespace.
pub const PORT: &str = "8000";
/// It only keeps a broken test from hanging.
const TIME_LIMIT: &str = "[limits]\ntime = \"12m\"\n";

pub struct Lab {
    pub sandbox: Sandbox,
    model: Background,
    /// The text of `../policy.toml`.
    policy: String,
}

impl Lab {
    /// The model is at `http://127.0.0.1:PORT`.
    pub fn plain() -> Self {
        let mut lab = Self::start(Sandbox::new(), &format!("--port {PORT}"));
        lab.add_policy(TIME_LIMIT);
        lab
    }

    /// The model and the login server are at the providers' own names.
    pub fn with_tls() -> Self {
        let sandbox = Sandbox::new();
        let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let names = HOSTS.map(|host| format!("DNS:{host}")).join(",");
        let script = format!(
            "cd .. && {request} -subj /CN=authority -keyout ca.key -out ca.pem &&
             {request} -subj /CN=model -keyout model.key -out model.pem -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=CA:FALSE -addext subjectAltName={names}"
        );
        sandbox.unboxed(&script).ok();
        let mut lab = Self::start(sandbox, "--port 443 --cert model.pem --key model.key");
        let hosts = HOSTS.map(|host| format!("\"{host}\" = \"127.0.0.1\"\n")).concat();
        let authority = lab.sandbox.path("../ca.pem");
        lab.add_policy(&format!(
            "{TIME_LIMIT}[network]\nca_files = [{authority:?}]\n[network.hosts]\n{hosts}"
        ));
        lab
    }

    fn start(mut sandbox: Sandbox, options: &str) -> Self {
        sandbox.write("../mock_model.py", include_str!("../fixtures/mock_model.py"));
        sandbox.write("../mock_login.py", include_str!("../fixtures/mock_login.py"));
        sandbox.write("../steps.json", "[]");
        sandbox.write("../requests.jsonl", "");
        sandbox.unboxed("git init -q").ok();

        let (make_user, join_user) = match rustix::process::geteuid().is_root() {
            true => ("", ""),
            false => ("--map-current-user --keep-caps", "--user --preserve-credentials"),
        };
        let serve = format!(
            "cd .. && exec unshare --net {make_user} sh -c 'ip link set lo up &&
             exec python3 mock_login.py --script steps.json --log requests.jsonl {options} 2>model.log'"
        );
        let mut model =
            Background(sandbox.command("sh").args(["-c", &serve]).stdout(Stdio::piped()).spawn().unwrap());
        assert!(!model.line().is_empty(), "the fake model didn't start");
        let enter = format!("#!/bin/sh\nexec nsenter --target {} --net {join_user} \"$@\"\n", model.0.id());
        sandbox.write("../enter", enter);

        let (harnesses, node) = (tool("npm/node_modules/.bin"), tool("conda/bin"));
        sandbox.env("PATH", format!("{}:{}:{SYSTEM_PATH}", harnesses.display(), node.display()));
        sandbox.env("SHELL", "/bin/bash").env("TERM", "dumb");
        Self { sandbox, model, policy: String::new() }
    }

    pub fn add_policy(&mut self, toml: &str) {
        self.policy += toml;
        self.sandbox.write("../policy.toml", &self.policy);
    }

    /// Sets the model's calls, and forgets its requests so far.
    pub fn script(&mut self, steps: &[Value]) {
        assert!(self.model.0.try_wait().unwrap().is_none(), "{}", self.sandbox.read("../model.log"));
        self.sandbox.write("../steps.json", serde_json::to_vec(steps).unwrap());
        self.sandbox.write("../requests.jsonl", "");
    }

    pub fn add_step(&self, step: Value) {
        let mut steps: Vec<Value> = serde_json::from_str(&self.sandbox.read("../steps.json")).unwrap();
        steps.push(step);
        // The model may be reading it.
        let draft = self.sandbox.write("../steps.draft", serde_json::to_vec(&steps).unwrap());
        std::fs::rename(draft, self.sandbox.path("../steps.json")).unwrap();
    }

    /// A program in the namespace, with no box.
    pub fn unboxed(&self, argv: &[&str]) -> Command {
        let mut command = self.sandbox.command("sh");
        command.arg(self.sandbox.path("../enter")).args(argv);
        command
    }

    /// `agentbox run WORDS…` in the namespace.
    pub fn agentbox_run(&self, words: &[&str]) -> Command {
        let mut command = self.unboxed(&[]);
        command.arg(binary()).args(["run", "--policy"]).arg(self.sandbox.path("../policy.toml")).args(words);
        command
    }

    pub fn boxed(&self, argv: &[&str]) -> Command {
        self.agentbox_run(&[&["--"], argv].concat())
    }

    /// The same, as root of a new user namespace. Only then can an ordinary user read the memory of
    /// the processes that forbid it, such as init.
    pub fn boxed_as_root(&self, argv: &[&str]) -> Command {
        let boxed = self.boxed(argv);
        let is_root = rustix::process::geteuid().is_root();
        let mut command = self.unboxed(if is_root { &[] } else { &["unshare", "-Ur"] });
        // The first argument enters the lab, which this command does already.
        command.args(boxed.get_args().skip(1));
        command
    }

    pub fn run(&self, argv: &[&str]) -> Outcome {
        outcome(&mut self.boxed(argv))
    }

    pub fn run_in(&self, project: &Path, argv: &[&str]) -> Outcome {
        outcome(self.boxed(argv).current_dir(project))
    }

    /// As a browser on the host would: follows the redirect to the harness's callback port.
    pub fn visit(&self, url: &str) {
        let mut curl =
            self.unboxed(&["curl", "-fsSL", "--connect-to", ":443:127.0.0.1:443", url, "--cacert"]);
        outcome(curl.arg(self.sandbox.path("../ca.pem"))).ok();
    }

    pub fn requests(&self) -> Vec<Value> {
        let log = self.sandbox.read("../requests.jsonl");
        // The model may be writing the last one.
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// What the harness reported for each call so far.
    pub fn results(&self) -> Vec<String> {
        let results = |request: Value| serde_json::from_value(request["results"].clone()).unwrap();
        self.requests().into_iter().map(results).max_by_key(Vec::len).unwrap_or_default()
    }

    /// The text of all that the model was asked.
    pub fn asked(&self) -> String {
        self.requests().iter().map(|request| request["asked"].to_string()).collect()
    }

    /// Puts another of `tests/setup`'s directories first on `PATH`.
    pub fn prefer(&mut self, programs: &str) {
        let path = format!("{}:{}:{SYSTEM_PATH}", tool(programs).display(), tool("conda/bin").display());
        self.sandbox.env("PATH", path);
    }

    /// The credential headers of the last request that reported a call's result.
    pub fn credentials(&self) -> String {
        let reports = |request: &Value| request["results"].get(0).is_some();
        self.requests().into_iter().rfind(reports).expect("no call was made")["headers"].to_string()
    }
}

/// A harness can take minutes to start on a busy machine.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    eventually_within(300, what, condition);
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
