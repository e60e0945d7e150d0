//! A box under a real profile. Bash stands in for the harness: its built-ins are the harness's own file
//! tools, and whatever it starts is a tool.

use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox};

pub const SETTINGS: &str = ".claude/settings.json";

pub fn with_profile(name: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.flags(&["--profile", name]);
    sandbox
}

pub fn harness(sandbox: &Sandbox, script: &str) -> Outcome {
    sandbox.run(&["bash", "-c", &format!("{script}\nexit")])
}

pub fn tool(sandbox: &Sandbox, script: &str) -> Outcome {
    sandbox.run(&["bash", "-c", "sh -c \"$0\"; exit", script])
}

pub fn boxed_json(sandbox: &Sandbox, path: &str) -> Value {
    serde_json::from_str(&harness(sandbox, &format!("echo \"$(< ~/{path})\"")).ok()).unwrap()
}

pub fn save_in_box(sandbox: &Sandbox, path: &str, value: &Value) {
    harness(sandbox, &format!("echo '{value}' > ~/{path}")).ok();
}

pub fn hook(command: &str) -> Value {
    json!({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}})
}

#[track_caller]
pub fn assert_says(outcome: &Outcome, parts: &[&str]) {
    for part in parts {
        assert!(outcome.stderr.contains(part), "no {part:?} in {outcome:#?}");
    }
}
