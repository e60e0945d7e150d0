//! The harnesses that have one test each, and the protocol of editors and the Agent SDK.

use std::process::Stdio;

use serde_json::json;

use crate::harnesses::{CLAUDE, KEY, OPENCODE, PI, shell};
use crate::lab::{Lab, PORT, assert_has};
use crate::lived_in::{BRIEFING, markers, skill};
use crate::support::{Background, outcome};

const MORE: &str = "more-harnesses/node_modules/.bin";
const REPORT: &str = "echo home=$HOME keys=$(env | grep -c sk-dummy)";

fn lab(programs: &str, key_variable: &str, url_variable: &str) -> Lab {
    let mut lab = Lab::plain();
    lab.prefer(programs);
    lab.sandbox.env(key_variable, KEY).env(url_variable, format!("http://127.0.0.1:{PORT}"));
    lab.script(&[shell(REPORT)]);
    lab
}

fn report_of_a_tool(lab: &Lab) -> String {
    format!("home={} keys=0", lab.sandbox.home.display())
}

#[track_caller]
fn assert_works_above_its_tools(lab: &Lab, argv: &[&str]) {
    assert_has(&lab.run(argv).ok(), &report_of_a_tool(lab));
    assert_has(&lab.credentials(), KEY);
    assert_has(&lab.asked(), BRIEFING);
    assert_eq!(Vec::from_iter(markers(lab)), ["OWN-MARKER", "RULES-MARKER"]);
}

#[test]
fn pi_works_under_its_new_name_with_its_extensions_and_conversations() {
    let mut lab = Lab::plain();
    lab.prefer(MORE);
    let provider = json!({"baseUrl": format!("http://127.0.0.1:{PORT}"), "apiKey": KEY});
    lab.sandbox.write("~/.pi/agent/models.json", json!({"providers": {"anthropic": provider}}).to_string());
    lab.sandbox.write("~/.pi/agent/settings.json", r#"{"defaultProvider": "anthropic"}"#);
    lab.sandbox.env("PI_OFFLINE", "1");
    lab.script(&[]);
    outcome(&mut lab.unboxed(&[PI.name, "-p", "said-on-the-host"])).ok();

    let guard = "export default (pi) => pi.on('tool_call', ({ input }) =>
        input.command.includes('FORBIDDEN') ? { block: true, reason: 'my-guard-says-no' } : undefined)";
    lab.sandbox.write("~/.pi/agent/extensions/guard.js", guard);
    lab.sandbox.write("~/.pi/agent/AGENTS.md", "RULES-MARKER");
    lab.sandbox.write("~/.pi/agent/skills/own/SKILL.md", skill("own"));
    lab.add_policy(&format!("[harness]\nallow = ['localhost:{PORT}']\n"));
    lab.script(&[shell("echo FORBIDDEN"), shell(REPORT)]);
    assert_works_above_its_tools(&lab, &[PI.name, "--continue", "-p", "go"]);
    assert_has(&lab.results()[0], "my-guard-says-no");
    assert_has(&lab.asked(), "said-on-the-host");
    let search = |text: &str| lab.sandbox.unboxed(&format!("grep -rlF {text} ~/.local/state")).code;
    assert_eq!((search("baseUrl"), search(KEY)), (0, 1));
}

#[test]
fn copilot_works_above_its_tools() {
    let mut lab = lab(MORE, "COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BASE_URL");
    lab.sandbox.env("COPILOT_OFFLINE", "true").env("COPILOT_PROVIDER_TYPE", "anthropic");
    lab.sandbox.write("~/.copilot/copilot-instructions.md", "RULES-MARKER");
    lab.sandbox.write("~/.copilot/skills/own/SKILL.md", skill("own"));
    assert_works_above_its_tools(
        &lab,
        &["copilot", "--model", "claude-sonnet-4.5", "--allow-all", "-p", "go"],
    );
}

#[test]
fn qwen_code_works_above_its_tools() {
    let mut lab = lab(MORE, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL");
    lab.sandbox.env("ANTHROPIC_MODEL", "mock");
    lab.sandbox.write("~/.qwen/QWEN.md", "RULES-MARKER");
    lab.sandbox.write("~/.qwen/skills/own/SKILL.md", skill("own"));
    assert_works_above_its_tools(&lab, &["qwen", "--auth-type", "anthropic", "--yolo", "-p", "go"]);
}

#[test]
fn aider_runs_a_command_as_a_tool_and_tells_the_model() {
    let mut lab = lab("aider/bin", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL");
    let settings = "model: anthropic/claude-sonnet-4-5\nyes-always: true\nanalytics: false\ngit: false\n";
    lab.sandbox.write("~/.aider.conf.yml", settings);
    lab.script(&[]);
    let test = format!("{REPORT}; exit 1");
    lab.run(&["aider", "--no-show-release-notes", "--test-cmd", &test, "--message", "/test"]).ok();
    assert_has(&lab.asked(), &report_of_a_tool(&lab));
    assert_has(&lab.sandbox.read("../requests.jsonl"), KEY);
}

/// Its conversations run on its maker's servers, for which there is no stand-in.
#[test]
fn amp_starts_and_its_server_gets_the_key() {
    let lab = lab(MORE, "AMP_API_KEY", "AMP_URL");
    lab.run(&["amp", "-x", "go"]).fails_with("getUserInfo failed: 404");
    assert_has(&lab.sandbox.read("../requests.jsonl"), KEY);
}

/// The SDK starts Claude Code with these arguments. An ACP editor also exchanges lines over the same pipes.
#[test]
fn a_program_can_drive_a_boxed_harness_through_its_pipes() {
    let mut lab = CLAUDE.lab();
    lab.script(&[shell(REPORT)]);
    let streams = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"];
    let mut command = lab.boxed(&[&["claude", "--dangerously-skip-permissions"], &streams[..]].concat());
    let mut claude = Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    claude.send(&json!({"type": "user", "message": {"role": "user", "content": "go"}}).to_string());
    let mut lines = std::iter::repeat_with(|| claude.line()).take_while(|line| !line.is_empty());
    assert_has(&lines.find(|line| line.contains(r#""type":"result""#)).unwrap(), &report_of_a_tool(&lab));
}

#[test]
fn an_editor_can_open_a_session_over_acp() {
    let lab = OPENCODE.lab();
    let mut command = lab.boxed(&["opencode", "acp"]);
    let mut agent = Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let calls = [
        ("initialize", json!({"protocolVersion": 1, "clientCapabilities": {}}), "agentCapabilities"),
        ("session/new", json!({"cwd": lab.sandbox.workspace, "mcpServers": []}), "sessionId"),
    ];
    for (method, params, answer) in calls {
        agent.send(&json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}).to_string());
        let mut lines = std::iter::repeat_with(|| agent.line()).take_while(|line| !line.is_empty());
        assert_has(&lines.find(|line| line.contains(&format!(r#""id":"{method}""#))).unwrap(), answer);
    }
}
