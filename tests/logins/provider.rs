//! The fake provider at `api.test`, and a sandbox whose policy declares it. Python plays the harness.

use std::process::{Command, Stdio};

use rcgen::KeyPair;
use serde_json::Value;

use crate::servers::{CA, PYTHON, certificate};
use crate::support::{Background, Outcome, Sandbox, outcome};

/// Every real token and key of the fake provider has this in it.
pub const REAL: &str = "Real[ARIK]";
pub const VAULT: &str = "~/.local/state/agentbox/tokens/python3.json";
pub const LOGIN_FILE: &str = "~/.local/state/agentbox/logins/python3/.agent/auth.json";

const POLICY: &str = r#"
[network]
hosts = { "api.test" = "127.0.0.1", "other.test" = "127.0.0.1" }
ca_files = ["../ca.pem"]
allow = ["*.test:PORT"]

[harness]
login = [".agent"]

[logins.acme]
urls = ["api.test/v1/**"]
token = ["api.test/oauth/token"]
revoke = ["api.test/oauth/revoke"]
mint = { "api.test/v1/create_api_key" = "raw_key" }
refuse = ["api.test/v1/devices/**"]
files = [
    { path = ".agent/auth.json", access_token = "/tokens/access_token", refresh_token = "/tokens/refresh_token" },
    { path = ".agent/auth.json", access_token = "/key" },
]
"#;

pub struct Provider {
    pub sandbox: Sandbox,
    _server: Background,
}

impl Provider {
    /// A login's token lasts a day, unless [`Self::set`] says otherwise.
    pub fn start() -> Self {
        let mut sandbox = Sandbox::new();
        let key = KeyPair::generate().unwrap();
        let signed = certificate(&["api.test", "other.test"]).signed_by(&key, &CA).unwrap();
        sandbox.write("../ca.pem", CA.pem());
        sandbox.write("../server.pem", signed.pem() + &key.serialize_pem());
        sandbox.write("../mock_model.py", include_str!("../fixtures/mock_model.py"));
        sandbox.write("../mock_login.py", include_str!("../fixtures/mock_login.py"));
        sandbox.write("../oauth.jsonl", "");
        sandbox.write("../requests.jsonl", "");
        let serve = "cd .. && exec python3 mock_login.py --command true --log requests.jsonl \
                     --cert server.pem --key server.pem 2>server.log";
        let mut server =
            Background(sandbox.command("sh").args(["-c", serve]).stdout(Stdio::piped()).spawn().unwrap());
        let port = server.line();
        sandbox.policy(&POLICY.replace("PORT", &port));
        sandbox.flags(&["--env", &format!("API=https://api.test:{port}")]);
        let provider = Self { sandbox, _server: server };
        provider.set("");
        provider
    }

    pub fn logged_in() -> Self {
        let provider = Self::start();
        provider.run(" log_in()").ok();
        provider
    }

    /// Takes members of a JSON object, each with a comma before it.
    pub fn set(&self, settings: &str) {
        self.sandbox.write("../provider.draft", format!(r#"{{"login_lifetime": 86400{settings}}}"#));
        std::fs::rename(self.sandbox.path("../provider.draft"), self.sandbox.path("../provider.json"))
            .unwrap();
    }

    pub fn command(&self, script: &str) -> Command {
        self.sandbox.boxed(&[PYTHON, "-c", &format!("{}\nif True:\n{script}", include_str!("client.py"))])
    }

    pub fn run(&self, script: &str) -> Outcome {
        outcome(&mut self.command(script))
    }

    pub fn spawn(&self, script: &str) -> Background {
        let mut command = self.command(script);
        Background(
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(),
        )
    }

    fn lines(&self, file: &str) -> Vec<Value> {
        self.sandbox.read(file).lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// What its OAuth endpoints have done, such as `login refresh`.
    pub fn events(&self) -> String {
        let lines = self.lines("../oauth.jsonl");
        lines.iter().map(|line| line["event"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    pub fn requests(&self) -> usize {
        self.lines("../requests.jsonl").len()
    }

    /// The credential headers of the latest request.
    pub fn last_credential(&self) -> String {
        self.lines("../requests.jsonl").pop().unwrap()["headers"].to_string()
    }

    /// The files of agentbox's that hold a real token, by name.
    pub fn files_with_tokens(&self) -> String {
        self.sandbox.unboxed(&format!("grep -rl '{REAL}' ~ | xargs -r -n1 basename")).ok()
    }
}

#[track_caller]
pub fn assert_no_token(outcome: &Outcome) {
    let real = regex_lite::Regex::new(REAL).unwrap();
    assert!(!real.is_match(&outcome.stdout) && !real.is_match(&outcome.stderr), "{outcome:#?}");
}
