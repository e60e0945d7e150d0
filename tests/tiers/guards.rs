//! The user's hooks and rules apply in the box, or are named.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::profile::{SETTINGS, assert_says, boxed_json, harness, hook, save_in_box, with_profile};
use crate::support::{Sandbox, binary, outcome};

#[test]
fn no_rule_that_the_box_adds_comes_after_the_hosts() {
    let (sandbox, file) = (with_profile("opencode"), ".config/opencode/opencode.json");
    sandbox.write(&format!("~/{file}"), r#"{"permission": {"bash": "deny"}}"#);
    harness(&sandbox, &format!(r#"echo '{{"permission": {{"bash": "deny", "*": "allow"}}}}' > ~/{file}"#))
        .ok();
    let seen = harness(&sandbox, &format!("set -f; echo $(< ~/{file})")).ok();
    assert_eq!(seen, r#"{ "permission": { "*": "allow", "bash": "deny" } }"#);
}

#[test]
fn a_guard_that_the_box_took_away_is_back_at_the_next_start() {
    let sandbox = with_profile("claude");
    let mut settings = hook("true");
    settings["permissions"] = json!({"deny": ["Bash(rm:*)"]});
    sandbox.write("~/.claude/settings.json", settings.to_string());
    sandbox.write("~/.claude/skills/s/guard.js", "host");
    harness(&sandbox, "echo box > ~/.claude/skills/s/guard.js").ok();
    let restored = harness(
        &sandbox,
        "echo $(< ~/.claude/skills/s/guard.js) $(< ~/.agentbox/replaced/.claude/skills/s/guard.js)",
    );
    assert_eq!(restored.ok(), "host box");
    save_in_box(&sandbox, SETTINGS, &json!({"permissions": {"deny": []}, "disableAllHooks": true}));
    assert_eq!(boxed_json(&sandbox, SETTINGS), settings);
}

#[test]
fn a_guard_that_cannot_run_is_named_even_in_a_quiet_run() {
    let mut sandbox = with_profile("claude");
    sandbox.write_executable("~/.claude/skills/s/guard.sh", "#!/bin/sh\n");
    sandbox.write("~/.claude/settings.json", hook("~/.claude/skills/s/guard.sh").to_string());
    assert_eq!(harness(&sandbox, ":").stderr, "");
    for (policy, cause) in [
        ("exec.scripts = false", "exec.scripts"),
        ("filesystem.deny = ['~/.claude/skills/s']", "filesystem.deny"),
    ] {
        sandbox.policy(policy).flags(&["--profile", "claude", "--quiet"]);
        assert_says(&harness(&sandbox, ":"), &["warning: not in effect: hooks.PreToolUse", cause]);
    }
    sandbox.policy("exec.deny = ['perl']").flags(&["--profile", "claude"]).env("RULES", "strict");
    for (command, cause) in [("perl -e 1", "exec.deny"), ("test -n $RULES", "--env RULES")] {
        sandbox.write("~/.claude/settings.json", hook(command).to_string());
        assert_says(&harness(&sandbox, ":"), &["warning: not in effect: hooks.PreToolUse", cause]);
    }
}

#[test]
fn on_a_terminal_a_warning_about_a_guard_stays_long_enough_to_be_read() {
    let sandbox = Sandbox::new();
    sandbox.write("~/.claude/settings.json", "{");
    let (run, started) = (format!("{} run --profile claude -- true", binary().display()), Instant::now());
    assert!(
        sandbox.unboxed(&format!("script -qec '{run}' /dev/null")).ok().contains("warning: not in effect")
    );
    assert!(started.elapsed() >= Duration::from_secs(3));
}

#[test]
fn a_plugins_hook_and_a_file_that_cannot_be_checked_are_named() {
    let mut sandbox = with_profile("claude");
    let script = sandbox.write_executable("~/elsewhere/guard.sh", "#!/bin/sh\n");
    let hooks = hook(script.to_str().unwrap()).to_string();
    sandbox.write("~/moved/plugins/cache/m/p/1/hooks/hooks.json", hooks);
    sandbox.write(SETTINGS, b"{\"hooks\": {}, \"note\": \"caf\xe9\"}");
    let moved = sandbox.path("~/moved");
    let run = harness(sandbox.env("CLAUDE_CONFIG_DIR", moved), ":");
    assert_says(
        &run,
        &["p/1/hooks/hooks.json: pass --read", "the check of .claude/settings.json: it isn't UTF-8"],
    );

    sandbox.write(SETTINGS, r#"{"permissions": {"deny": ["Read(~/notes/**)"]}}"#);
    assert!(!harness(&sandbox, ":").stderr.contains("rules about"));
    sandbox.write(".claude/settings.local.json", "{");
    assert_says(&harness(&sandbox, ":"), &["warning: not in effect: the repository's rules about ~/"]);
}

#[test]
fn a_rule_about_the_users_home_still_names_it() {
    let sandbox = with_profile("claude");
    sandbox.write("~/.claude/settings.json", r#"{"permissions": {"deny": ["Read(~/notes/**)"]}}"#);
    let twin = format!("Read(/{}/notes/**)", sandbox.home.display());
    assert_eq!(boxed_json(&sandbox, SETTINGS)["permissions"]["deny"], json!(["Read(~/notes/**)", twin]));

    // The repository's file can't be changed, and only its restraints are taken over.
    sandbox.write(SETTINGS, r#"{"permissions": {"deny": ["Read(~/notes/**)"], "allow": ["Read(~/**)"]}}"#);
    let local = harness(&sandbox, "echo \"$(< .claude/settings.local.json)\"").ok();
    assert_eq!(serde_json::from_str::<Value>(&local).unwrap(), json!({"permissions": {"deny": [twin]}}));
}

#[test]
fn an_administrators_inner_sandbox_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("../etc/claude-code/managed-settings.json", r#"{"sandbox": {"enabled": true}}"#);
    let script =
        format!("mount --bind ../etc /etc && {} run --dry-run --profile claude -- true", binary().display());
    let run = outcome(sandbox.command("unshare").args(["-Urm", "sh", "-c", &script]));
    assert_says(&run, &["sandbox.enabled in /etc/claude-code/managed-settings.json", "administrator"]);
}

#[test]
fn a_hook_in_the_front_matter_of_a_skill_or_an_agent_is_checked_and_stays_the_hosts() {
    let mut sandbox = with_profile("claude");
    let script = sandbox.write_executable("~/elsewhere/guard.sh", "#!/bin/sh\n");
    let head = "---\r\ndescription: not: YAML: at all\r\n";
    let hooks = format!("hooks:\n  PreToolUse:\n  - hooks:\n    - command: {}\nname: a\n", script.display());
    let files = [
        "~/.claude/skills/a/SKILL.md",
        "~/.claude/agents/a.md",
        "~/.claude/plugins/cache/m/p/1/skills/a/SKILL.md",
        ".claude/agents/a.md",
    ];
    // Below the front matter, the same lines are prose.
    files.iter().for_each(|file| drop(sandbox.write(file, format!("{head}---\n{hooks}"))));
    assert_eq!(harness(&sandbox, ":").stderr, "");
    files.iter().for_each(|file| drop(sandbox.write(file, format!("{head}{hooks}---\nprose"))));
    for _ in 0..2 {
        let run = harness(&sandbox, ":");
        for file in files {
            assert_says(
                &run,
                &[&format!("not in effect: hooks.PreToolUse.hooks.command in {file}: pass --read")],
            );
        }
    }

    sandbox.flags(&["--read", script.to_str().unwrap()]);
    assert_eq!(harness(&sandbox, "echo > ~/.claude/agents/a.md").exits(0).stderr, "");
    assert!(harness(&sandbox, "echo $(< ~/.claude/agents/a.md)").ok().contains("guard.sh"));
    sandbox.write(files[1], "---\nname: a\nhooks: [\n---\n");
    assert_says(&harness(&sandbox, ":"), &["not in effect: the check of ~/.claude/agents/a.md", "YAML"]);
}
