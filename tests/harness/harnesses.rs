//! How each harness is started and spoken to.

use serde_json::{Value, json};

use crate::lab::Lab;

pub const KEY: &str = "sk-dummy-RealKeyThatStaysOutsideTheBox0123456789";

pub struct Harness {
    pub name: &'static str,
    pub key_variable: &'static str,
    pub model_host: &'static str,
    /// Relative to its home.
    pub login_file: &'static str,
    /// One prompt, with no questions.
    pub headless: &'static [&'static str],
}

pub const CLAUDE: Harness = Harness {
    name: "claude",
    key_variable: "ANTHROPIC_API_KEY",
    model_host: "api.anthropic.com",
    login_file: ".claude-login/.credentials.json",
    headless: &["claude", "--dangerously-skip-permissions", "-p", "go"],
};
/// With its default settings: no flag turns its own sandbox off.
pub const CODEX: Harness = Harness {
    name: "codex",
    key_variable: "CODEX_API_KEY",
    model_host: "api.openai.com",
    login_file: ".codex/auth.json",
    headless: &["codex", "exec", "--skip-git-repo-check", "go"],
};
pub const OPENCODE: Harness = Harness {
    name: "opencode",
    key_variable: "ANTHROPIC_API_KEY",
    model_host: "api.anthropic.com",
    login_file: ".local/share/opencode/auth.json",
    headless: &["opencode", "run", "go"],
};
pub const PI: Harness = Harness {
    name: "pi",
    key_variable: "ANTHROPIC_API_KEY",
    model_host: "api.anthropic.com",
    login_file: ".pi/agent/auth.json",
    headless: &["pi", "--provider", "anthropic", "-p", "go"],
};
pub const GEMINI: Harness = Harness {
    name: "gemini",
    key_variable: "GEMINI_API_KEY",
    model_host: "generativelanguage.googleapis.com",
    login_file: ".gemini/oauth_creds.json",
    headless: &["gemini", "--yolo", "-p", "go"],
};

impl Harness {
    /// A host on which this harness has its key and its usual settings.
    pub fn lab(&self) -> Lab {
        let mut lab = Lab::with_tls();
        self.configure(&mut lab);
        lab.sandbox.env(self.key_variable, KEY);
        lab
    }

    pub fn configure(&self, lab: &mut Lab) {
        let sandbox = &mut lab.sandbox;
        match self.name {
            "claude" => {
                // Else it refuses root the flag that skips its questions.
                sandbox.env("IS_SANDBOX", "1");
                // Else its first turn goes without a server that is slow to start.
                for name in ["CLAUDE_CODE_MCP_STARTUP_WAIT_MS", "MCP_CONNECT_TIMEOUT_MS", "MCP_TIMEOUT"] {
                    sandbox.env(name, "120000");
                }
            }
            "opencode" => {
                let provider = json!({"anthropic": {"models": {"mock": {"modalities": {"input": ["text", "image"], "output": ["text"]}}}}});
                let config = json!({"permission": "allow", "model": "anthropic/mock", "provider": provider});
                sandbox.env("OPENCODE_CONFIG_CONTENT", config.to_string());
                sandbox.env("OPENCODE_DISABLE_MODELS_FETCH", "1");
            }
            "gemini" => {
                sandbox.write(
                    "~/.gemini/settings.json",
                    r#"{"security":{"auth":{"selectedType":"gemini-api-key"}}}"#,
                );
                // It would otherwise load itself twice.
                sandbox.env("GEMINI_CLI_TRUST_WORKSPACE", "true").env("GEMINI_CLI_NO_RELAUNCH", "true");
            }
            _ => {}
        }
    }
}

pub fn accept_claude_codes_trust_dialog(lab: &mut Lab) {
    let projects = json!({lab.sandbox.workspace.to_str().unwrap(): {"hasTrustDialogAccepted": true}});
    let state = json!({"hasCompletedOnboarding": true, "projects": projects});
    lab.add_policy(&format!("[harness.seed]\n'.claude.json' = '{state}'\n"));
}

/// Some harnesses stop reading a command's output when it exits, and so lose it on a busy machine,
/// boxed or not. This ends only once its pipes (FIONREAD) and sockets (SIOCOUTQ) are empty.
const AWAIT_READER: &str = "perl -e 'for $f (grep { -p $_ or -S _ } *STDOUT{IO}, *STDERR{IO}) { \
    select $u, $u, $u, 0.01 while ioctl($f, -S $f ? 0x5411 : 0x541B, $n = q()) and unpack q(i), $n }'";

pub fn shell(command: &str) -> Value {
    exact_shell(&format!("{command}; {AWAIT_READER}"))
}

/// For a command whose text matters, or that has no end.
pub fn exact_shell(command: &str) -> Value {
    json!({"command": command})
}

pub fn shell_with(command: &str, arguments: Value) -> Value {
    json!({"command": command, "arguments": arguments})
}

pub fn call(tool: &str, arguments: Value) -> Value {
    json!({"tool": tool, "arguments": arguments})
}
