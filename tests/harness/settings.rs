//! The user's own settings carry over, and none of them stops a harness from working in a box.

use serde_json::json;

use crate::harnesses::{CLAUDE, CODEX, KEY, OPENCODE, PI, exact_shell, shell};
use crate::lab::{Lab, PORT, assert_has};
use crate::support::outcome;

fn plain_lab() -> Lab {
    let mut lab = Lab::plain();
    lab.script(&[shell("touch made && echo ran-$((1+1))")]);
    lab
}

#[test]
fn a_base_url_in_a_variable_needs_no_flag_and_gets_the_key() {
    let mut lab = plain_lab();
    CLAUDE.configure(&mut lab);
    lab.sandbox.env("ANTHROPIC_API_KEY", KEY).env("ANTHROPIC_BASE_URL", format!("http://127.0.0.1:{PORT}"));
    assert_has(&lab.run(CLAUDE.headless).ok(), "MOCK_DONE:ran-2");
    assert_has(&lab.credentials(), KEY);
}

#[test]
fn a_base_url_in_a_copied_file_gets_the_key_only_if_the_policy_says_so() {
    let mut lab = plain_lab();
    let models = json!({"providers": {"anthropic": {"baseUrl": format!("http://127.0.0.1:{PORT}")}}});
    lab.sandbox.write("~/.pi/agent/models.json", models.to_string());
    lab.sandbox.env("ANTHROPIC_API_KEY", KEY);
    let words = [&["--host-port", PORT, "--"], PI.headless].concat();
    assert_has(&outcome(&mut lab.agentbox_run(&words)).ok(), "MOCK_DONE:ran-2");
    assert_has(&lab.credentials(), "sk-dummy-agentbox");

    let host = format!("[\"localhost:{PORT}\"]");
    lab.add_policy(&format!("[harness]\nallow = {host}\n[secrets.ANTHROPIC_API_KEY]\nhosts = {host}\n"));
    lab.run(PI.headless).ok();
    assert_has(&lab.credentials(), KEY);
}

#[test]
fn claude_codes_own_sandbox_is_off_and_its_questions_and_hooks_are_on() {
    let mut lab = CLAUDE.lab();
    lab.sandbox.write_executable("~/.claude/hooks/note", "#!/bin/sh\necho \"$HOME\" > hook-home\n");
    let settings = json!({
        "sandbox": {"enabled": true, "failIfUnavailable": true},
        "permissions": {"defaultMode": "default", "allow": ["Bash(touch allowed)"]},
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "~/.claude/hooks/note"}]}]},
    });
    lab.sandbox.write("~/.claude/settings.json", settings.to_string());
    lab.script(&[exact_shell("touch allowed"), exact_shell("touch unasked")]);
    lab.run(&["claude", "-p", "go"]).ok();
    let made = ["allowed", "unasked"].map(|name| lab.sandbox.path(name).exists());
    assert_eq!(made, [true, false], "{:#?}", lab.results());
    assert_eq!(lab.sandbox.read("hook-home").trim(), lab.sandbox.home.to_str().unwrap());
}

#[test]
fn codexs_own_sandbox_is_off_and_its_rules_are_on() {
    let mut lab = CODEX.lab();
    lab.sandbox.write("~/.codex/config.toml", "sandbox_mode = 'workspace-write'\n");
    lab.sandbox
        .write("~/.codex/rules/own.rules", "prefix_rule(pattern=['touch', 'unasked'], decision='prompt')\n");
    lab.script(&[exact_shell("touch allowed"), exact_shell("touch unasked")]);
    lab.run(&["codex", "exec", "-c", "analytics.enabled=false", "go"]).ok();
    let made = ["allowed", "unasked"].map(|name| lab.sandbox.path(name).exists());
    assert_eq!(made, [true, false], "{:#?}", lab.results());
}

#[test]
fn the_hosts_own_logins_are_never_copied() {
    let lab = Lab::plain();
    for (harness, login, settings) in [
        ("claude", ".claude/.credentials.json", ".claude/CLAUDE.md"),
        ("claude", ".claude.json", ".claude/settings.json"),
        ("codex", ".codex/auth.json", ".codex/config.toml"),
        ("gemini", ".gemini/oauth_creds.json", ".gemini/GEMINI.md"),
        ("opencode", ".local/share/opencode/auth.json", ".config/opencode/opencode.json"),
        ("pi", ".pi/agent/auth.json", ".pi/agent/settings.json"),
    ] {
        lab.sandbox.write(&format!("~/{login}"), r#"{"primaryApiKey": "host-login"}"#);
        let text =
            if settings.ends_with(".toml") { "a = 'host-settings'" } else { r#"{"a": "host-settings"}"# };
        lab.sandbox.write(&format!("~/{settings}"), text);
        let home = lab.sandbox.home.display();
        let read = format!("for file in ~/{login} {home}/{login} ~/{settings}; do echo \"$(<$file)\"; done");
        let seen = outcome(&mut lab.agentbox_run(&["--profile", harness, "--", "bash", "-c", &read])).ok();
        assert!(seen.contains("host-settings") && !seen.contains("host-login"), "{harness}: {seen}");
    }
}

#[test]
fn harnesses_start_in_a_read_only_workspace_with_empty_homes() {
    for harness in [CLAUDE, CODEX, OPENCODE] {
        let mut lab = harness.lab();
        // opencode insists on writing this file, if the directory lacks it.
        lab.sandbox.write(".opencode/.gitignore", "");
        lab.script(&[shell("touch made 2>&1; true")]);
        let words = [&["--plan", "--ephemeral", "--"], harness.headless].concat();
        assert_has(&outcome(&mut lab.agentbox_run(&words)).ok(), "Read-only file system");
    }
}

#[test]
fn claude_code_gives_its_version_in_the_home_and_is_refused_the_background() {
    let lab = CLAUDE.lab();
    let version = lab.run_in(&lab.sandbox.home, &["claude", "--version"]);
    assert_has(&version.ok(), "(Claude Code)");
    assert_eq!(version.stderr, "");
    lab.run(&["claude", "--bg", "go"]).exits(125).fails_with("under tmux");
}

#[test]
fn an_administrators_inner_sandbox_is_named_before_it_stops_claude_codes_commands() {
    let mut lab = CLAUDE.lab();
    lab.script(&[shell("touch made")]);
    lab.sandbox.unboxed("cp -a /etc .. 2>/dev/null; true").ok();
    let managed = json!({"sandbox": {"enabled": true, "failIfUnavailable": true}});
    lab.sandbox.write("../etc/claude-code/managed-settings.json", managed.to_string());
    let boxed = lab.boxed(CLAUDE.headless);
    let mut command =
        lab.unboxed(&["unshare", "-Urm", "sh", "-c", "mount --rbind ../etc /etc && exec \"$@\"", "sh"]);
    // The first argument enters the lab, which this command does already.
    let run = outcome(command.args(boxed.get_args().skip(1)));
    assert_has(&run.stderr, "sandbox.enabled in /etc/claude-code/managed-settings.json");
    assert!(!lab.sandbox.path("made").exists(), "{run:#?}");
    lab.run(CLAUDE.headless).ok();
    assert!(lab.sandbox.path("made").exists());
}
