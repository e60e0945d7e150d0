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
            // Else it refuses root the flag that skips its questions.
            "claude" => drop(sandbox.env("IS_SANDBOX", "1")),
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

pub fn shell(command: &str) -> Value {
    json!({"command": command})
}

pub fn shell_with(command: &str, arguments: Value) -> Value {
    json!({"command": command, "arguments": arguments})
}

pub fn call(tool: &str, arguments: Value) -> Value {
    json!({"tool": tool, "arguments": arguments})
}
