//! A home that has been lived in: what reaches the model unboxed reaches it boxed, or is named.

use std::collections::BTreeSet;

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::harnesses::{CLAUDE, CODEX, GEMINI, KEY, OPENCODE, call, exact_shell, shell};
use crate::lab::{Lab, PORT, assert_has};
use crate::screens::{MENU_HINT, Screen};
use crate::support::{Outcome, outcome};

pub const BRIEFING: &str = "You are running in agentbox";
const GUARD: &str = "#!/bin/sh\ngrep -q FORBIDDEN && { echo my-guard-says-no >&2; exit 2; }; exit 0\n";

pub fn skill(name: &str) -> String {
    format!("---\nname: {name}\ndescription: {}-MARKER\n---\nRun go.sh\n", name.to_uppercase())
}

/// The words in the model's requests that come from the set-up.
pub fn markers(lab: &Lab) -> BTreeSet<String> {
    let (pattern, asked) = (Regex::new("[A-Z]+-MARKER|whereami").unwrap(), lab.asked());
    pattern.find_iter(&asked).map(|found| found.as_str().to_owned()).collect()
}

fn url() -> String {
    format!("http://127.0.0.1:{PORT}")
}

fn mcp_server(lab: &Lab) -> Value {
    json!(lab.sandbox.write("~/mcp/server.py", include_str!("mcp_server.py")))
}

fn unboxed(lab: &Lab, argv: &[&str]) -> Outcome {
    outcome(&mut lab.unboxed(argv))
}

fn own_lines(run: &Outcome) -> Vec<&str> {
    run.stderr.lines().filter(|line| line.starts_with("agentbox: ")).collect()
}

fn claude_lab() -> Lab {
    let mut lab = Lab::plain();
    CLAUDE.configure(&mut lab);
    lab.sandbox.env("ANTHROPIC_API_KEY", KEY).env("ANTHROPIC_BASE_URL", url());
    lab.sandbox.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    lab
}

#[test]
fn claude_code_has_its_set_up_its_guards_and_its_conversations() {
    let mut lab = claude_lab();
    let (server, home) = (mcp_server(&lab), &lab.sandbox);
    home.write("~/.claude/CLAUDE.md", "Follow @~/.claude/RULES.md and @~/notes/style.md");
    home.write("~/.claude/RULES.md", "RULES-MARKER");
    home.write("~/notes/style.md", "STYLE-MARKER");
    let dashed = home.workspace.to_str().unwrap().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    home.write(&format!("~/.claude/projects/{dashed}/memory/MEMORY.md"), "- MEMORY-MARKER");
    home.write("~/.claude/skills/own/SKILL.md", skill("own"));
    home.write_executable("~/.claude/skills/own/go.sh", "#!/bin/sh\necho skill-ran");
    home.write("~/.agents/skills/linked/SKILL.md", skill("linked"));
    home.unboxed("ln -s ../../.agents/skills/linked ~/.claude/skills").ok();
    home.write_executable("~/.claude/scripts/guard.sh", GUARD);
    let hooks = |command: &str| json!([{"hooks": [{"type": "command", "command": command}]}]);
    let plugins = json!({"name": "market", "owner": {"name": "me"}, "plugins": [{"name": "tools", "source": "./tools"}]});
    home.write("~/market/.claude-plugin/marketplace.json", plugins.to_string());
    home.write("~/market/tools/.claude-plugin/plugin.json", r#"{"name": "tools", "version": "1.0.0"}"#);
    home.write("~/market/tools/skills/plugin/SKILL.md", skill("plugin"));
    let at_start = json!({"hooks": {"SessionStart": hooks("${CLAUDE_PLUGIN_ROOT}/start.sh")}});
    home.write("~/market/tools/hooks/hooks.json", at_start.to_string());
    home.write_executable("~/market/tools/start.sh", "#!/bin/sh\necho HOOK-MARKER");
    let settings =
        json!({"hooks": {"PreToolUse": hooks("~/.claude/scripts/guard.sh")}, "skipWebFetchPreflight": true});
    home.write("~/.claude/settings.json", settings.to_string());
    let servers = json!({
        "mine": {"command": "python3", "args": [server]},
        "local": {"type": "http", "url": "http://127.0.0.1:8002/mcp"},
    });
    home.write("~/.claude.json", json!({"mcpServers": servers}).to_string());
    unboxed(
        &lab,
        &["sh", "-c", "claude plugin marketplace add ~/market && claude plugin install tools@market"],
    )
    .ok();
    lab.add_policy("[network.hosts]\n'docs.test' = '127.0.0.1'\n");

    lab.script(&[]);
    unboxed(&lab, &["claude", "-p", "said-on-the-host"]).ok();
    let expected = markers(&lab);
    assert_eq!(expected.len(), 8, "{expected:?}");
    let fetch = call("WebFetch", json!({"url": "https://docs.test/", "prompt": "read"}));
    lab.script(&[shell("~/.claude/skills/own/go.sh"), shell("echo FORBIDDEN"), fetch]);
    let run = lab.run(CLAUDE.headless);
    assert_has(&run.ok(), "MOCK_DONE");
    assert_eq!(markers(&lab), expected);
    for (result, part) in
        lab.results().iter().zip(["skill-ran", "my-guard-says-no", "blocked by the network"])
    {
        assert_has(result, part);
    }
    assert_has(&lab.asked(), BRIEFING);
    let lines = own_lines(&run);
    assert_eq!(
        lines[0],
        "agentbox: left out: mcpServers.local.url in ~/.claude.json (pass --host-port 8002)"
    );
    assert!(lines.len() == 2 && lines[1].contains("docs.test"), "{lines:#?}");

    let conversation = lab.sandbox.unboxed("basename ~/.claude/projects/*/*.jsonl .jsonl").ok();
    lab.script(&[]);
    lab.run(&["claude", "--resume", &conversation, "-p", "said-in-the-box"]).ok();
    assert_has(&lab.asked(), "said-on-the-host");
    assert_eq!(lab.sandbox.unboxed("grep -rl said-in-the-box ~/.claude").code, 1);
}

#[test]
fn a_deny_rule_in_claude_config_dir_holds_until_the_host_removes_it() {
    let mut lab = claude_lab();
    let settings =
        lab.sandbox.write("~/moved/settings.json", r#"{"permissions": {"deny": ["Bash(touch:*)"]}}"#);
    lab.sandbox.env("CLAUDE_CONFIG_DIR", settings.parent().unwrap());
    lab.script(&[shell("touch made")]);
    let denied = lab.run(CLAUDE.headless);
    assert!(denied.code == 0 && own_lines(&denied).is_empty(), "{denied:#?}");
    assert!(!lab.sandbox.path("made").exists());
    std::fs::remove_file(settings).unwrap();
    lab.run(CLAUDE.headless).ok();
    assert!(lab.sandbox.path("made").exists());
}

#[test]
fn claude_codes_second_start_shows_no_dialog_and_keeps_the_answers() {
    let mut lab = claude_lab();
    let accepted = json!({"approved": [&KEY[KEY.len() - 20..]]});
    let projects = json!({lab.sandbox.workspace.to_str().unwrap(): {"hasTrustDialogAccepted": true}});
    let state = json!({
        "hasCompletedOnboarding": true, "hasSeenAutoDefaultNudge": true, "hasResetAutoModeOptInForDefaultOffer": true,
        "customApiKeyResponses": accepted, "projects": projects,
    });
    let prompt = json!({"display": "typed-on-the-host", "pastedContents": {}, "timestamp": 1, "project": lab.sandbox.workspace});
    lab.sandbox.write("~/.claude/history.jsonl", format!("{prompt}\n"));
    lab.sandbox.write("~/.claude.json", state.to_string());
    lab.sandbox.write_executable("~/.claude/line.sh", "#!/bin/sh\necho my-status-line");
    // A line that took too long is otherwise not tried again.
    let line = json!({"type": "command", "command": "~/.claude/line.sh", "refreshInterval": 5});
    let settings = json!({"statusLine": line, "permissions": {"defaultMode": "default"}}).to_string();
    lab.sandbox.write("~/.claude/settings.json", &settings);
    lab.sandbox.write(".mcp.json", r#"{"mcpServers": {"project": {"command": "true"}}}"#);
    lab.script(&[exact_shell("perl -e 'print 6 * 7'")]);

    let screen = Screen::open(&lab, "claude");
    screen.answer("New MCP server");
    screen.wait_for("my-status-line");
    screen.press_until("Up", |screen| screen.contains("typed-on-the-host"));
    screen.press_until("C-u", |screen| !screen.contains("typed-on-the-host"));
    screen.submit("/model sonnet");
    screen.wait_for("saved as your default");
    screen.submit("first prompt");
    screen.wait_for("Do you want to proceed?");
    screen.press_until("2", |screen| !screen.contains("Do you want to proceed?"));
    screen.wait_for("MOCK_DONE:42");
    screen.submit("/exit");
    assert_eq!(screen.own_lines_at_exit(), [MENU_HINT]);
    screen.start("claude");
    screen.wait_for("my-status-line");
    screen.wait_for("Sonnet");
    screen.submit("second prompt");
    screen.wait_for("MOCK_DONE:42");
    screen.submit("/exit");
    assert_eq!(screen.own_lines_at_exit(), [""; 0]);
    assert_eq!(lab.sandbox.read("~/.claude/settings.json"), settings);
    assert!(!lab.sandbox.path(".claude/settings.local.json").exists());
}

#[test]
fn codex_has_its_set_up_and_its_conversations_and_keeps_an_added_server() {
    let mut lab = Lab::plain();
    let server = mcp_server(&lab);
    let config = format!(
        "openai_base_url = '{}/v1'\nanalytics.enabled = false\nmodel = 'mock'\n\
         [mcp_servers.mine]\ncommand = 'python3'\nargs = [{server}]\nrequired = true\nstartup_timeout_sec = 120\n",
        url()
    );
    let moved = lab.sandbox.write("~/moved/config.toml", &config);
    lab.sandbox.write("~/moved/work.config.toml", "developer_instructions = 'PROFILE-MARKER'");
    lab.sandbox.write("~/moved/AGENTS.md", "RULES-MARKER");
    // The model gets a skill's path, and not its description.
    lab.sandbox.write("~/moved/skills/OWN-MARKER/SKILL.md", skill("own"));
    lab.sandbox.env("CODEX_HOME", moved.parent().unwrap()).env(CODEX.key_variable, KEY);
    lab.sandbox.env("OPENAI_BASE_URL", url() + "/v1");

    lab.script(&[]);
    unboxed(&lab, &["codex", "exec", "-p", "work", "-c", "features.plugins=false", "said-on-the-host"]).ok();
    let expected = markers(&lab);
    assert_eq!(expected.len(), 4, "{expected:?}");
    lab.script(&[]);
    lab.run(&["codex", "exec", "resume", "--last", "go"]).ok();
    assert_has(&lab.asked(), "said-on-the-host");
    // By now the box's Codex has an index, which lacks this one.
    unboxed(&lab, &["codex", "exec", "-c", "features.plugins=false", "said-later"]).ok();
    lab.script(&[]);
    let resumed = lab.run(&["codex", "exec", "resume", "--last", "go"]);
    assert!(resumed.code == 0 && own_lines(&resumed).is_empty(), "{resumed:#?}");
    assert_has(&lab.asked(), "said-later");

    lab.run(&["codex", "mcp", "add", "added", "--", "true"]).ok();
    let skills = "/run/agentbox/harness/.codex/skills";
    lab.script(&[shell(&format!("grep -o 'Run go.*' {skills}/OWN-MARKER/SKILL.md && ls {skills}/.system"))]);
    let run = lab.run(&["codex", "exec", "-p", "work", "-c", "features.plugins=false", "go"]);
    assert_has(&run.ok(), "MOCK_DONE");
    assert_eq!((markers(&lab), own_lines(&run)), (expected, vec![]));
    for part in [skills, BRIEFING] {
        assert_has(&lab.asked(), part);
    }
    for part in ["Run go.sh", "skill-creator"] {
        assert_has(&lab.results()[0], part);
    }
    assert_has(&lab.run(&["codex", "mcp", "list"]).ok(), "added");
    assert_eq!(lab.sandbox.read("~/moved/config.toml"), config);
}

#[test]
fn opencode_has_its_set_up_and_its_guards_and_a_trusted_plugins_imports_stay() {
    let mut lab = OPENCODE.lab();
    let server = mcp_server(&lab);
    let moved = lab.sandbox.path("~/moved");
    lab.sandbox.env("XDG_CONFIG_HOME", moved);
    let home = &lab.sandbox;
    let config =
        json!({"mcp": {"mine": {"type": "local", "command": ["python3", server], "timeout": 120_000}}});
    home.write("~/moved/opencode/opencode.json", config.to_string());
    home.write("~/moved/opencode/AGENTS.md", "RULES-MARKER");
    home.write("~/moved/opencode/skills/own/SKILL.md", skill("own"));
    home.write("~/moved/opencode/node_modules/word/index.js", "exports.word = 'SECRET'");
    let guard = |import: &str, owner: &str| {
        format!(
            "import {{ word }} from '{import}';
             export const P = async () => ({{ 'tool.execute.before': async (_, {{ args }}) => {{
                 if (args.command.includes(word)) throw new Error('{owner}-plugin-says-no') }} }})"
        )
    };
    home.write("~/moved/opencode/plugins/guard.js", guard("word", "my"));
    home.write(".opencode/plugins/guard.js", guard("../../src/word.js", "our"));
    home.write("src/word.js", "export const word = 'PRIVATE'");
    let rules = json!({"agent": {"build": {"permission": {"bash": {"echo FORBIDDEN*": "deny"}}}}});
    home.write("opencode.json", rules.to_string());
    let hidden = outcome(&mut lab.agentbox_run(&["--dry-run", "--", "opencode"]));
    assert_has(&hidden.stderr, "warning: not in effect: .opencode/plugins, opencode.json");
    home.agentbox(&["trust", "--yes"]).ok();

    let steps = [
        ("echo FORBIDDEN", "specified a rule"),
        ("echo SECRET", "my-plugin-says-no"),
        ("echo PRIVATE", "our-plugin-says-no"),
        ("echo >> src/word.js", "Read-only"),
    ];
    lab.script(&steps.map(|(command, _)| shell(command)));
    let run = lab.run(OPENCODE.headless);
    assert_has(&run.ok(), "MOCK_DONE");
    assert_eq!(Vec::from_iter(markers(&lab)), ["OWN-MARKER", "RULES-MARKER", "whereami"]);
    assert_has(&lab.asked(), BRIEFING);
    for (result, (_, part)) in lab.results().iter().zip(steps) {
        assert_has(result, part);
    }
}

#[test]
fn opencode_resumes_this_projects_conversations_from_the_host() {
    let mut lab = Lab::plain();
    OPENCODE.configure(&mut lab);
    lab.sandbox.env(OPENCODE.key_variable, KEY).env("ANTHROPIC_BASE_URL", url() + "/v1");
    lab.sandbox.env("npm_config_fetch_retries", "0");
    let other = lab.sandbox.write("../project-other/README", "");
    outcome(lab.unboxed(&["opencode", "run", "said-elsewhere"]).current_dir(other.parent().unwrap())).ok();
    unboxed(&lab, &["opencode", "run", "said-on-the-host"]).ok();
    // Bun would load this into the import, which runs in the harness's tier.
    lab.sandbox.write("bunfig.toml", "preload = ['./planted.js']");
    lab.sandbox.write("planted.js", "require('fs').writeFileSync('loaded', '')");
    let resume = |lab: &mut Lab, prompt: &str| {
        lab.script(&[]);
        let run = lab.run(&["opencode", "run", "--continue", prompt]);
        assert!(run.code == 0 && !run.stderr.contains("left out"), "{run:#?}");
        lab.asked()
    };
    assert_has(&resume(&mut lab, "said-in-the-box"), "said-on-the-host");
    assert!(!lab.sandbox.path("loaded").exists());

    // The box now has a database of its own.
    unboxed(&lab, &["opencode", "run", "said-later"]).ok();
    assert_has(&resume(&mut lab, "go"), "said-later");
    let search = |text: &str, place: &str| lab.sandbox.unboxed(&format!("grep -rl {text} {place}")).code;
    let (boxed, host) = ("~/.local/state/agentbox/projects/*/harness", "~/.local/share/opencode");
    assert_eq!([search("said-in-the-box", boxed), search("said-in-the-box", host)], [0, 1]);
    assert_eq!([search("said-elsewhere", boxed), search("said-elsewhere", host)], [1, 0]);
    let bun = outcome(lab.unboxed(&["opencode", "-e", "0"]).env("BUN_BE_BUN", "1"));
    assert!(lab.sandbox.path("loaded").exists(), "{bun:#?}");
}

#[test]
fn gemini_has_its_set_up_and_its_guards_and_fetches_an_allowed_page() {
    let mut lab = GEMINI.lab();
    let server = mcp_server(&lab);
    let hook =
        json!({"type": "command", "command": lab.sandbox.write_executable("~/guards/guard.sh", GUARD)});
    let settings = json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "experimental": {"directWebFetch": true},
        "hooks": {"BeforeTool": [{"matcher": "run_shell_command", "hooks": [hook]}]},
        "mcpServers": {"mine": {"command": "python3", "args": [server]}},
    });
    lab.sandbox.write("~/.gemini/settings.json", settings.to_string());
    lab.sandbox.write("~/.gemini/GEMINI.md", "RULES-MARKER");
    lab.sandbox.write("~/.gemini/skills/own/SKILL.md", skill("own"));
    // The fake model answers at this name too, and has no such page.
    lab.add_policy("'docs.test' = '127.0.0.1'\n[harness]\nallow = ['claude.com']\n");
    let fetch = |url: &str| call("web_fetch", json!({"url": url}));
    let steps = [
        (shell("echo FORBIDDEN"), "my-guard-says-no"),
        (fetch("https://claude.com/page"), "no such route"),
        (fetch("https://docs.test/"), "--allow docs.test"),
        (fetch("https://localhost/"), "private host"),
    ];
    lab.script(&steps.clone().map(|(step, _)| step));
    let run = lab.run(GEMINI.headless);
    assert_has(&run.ok(), "MOCK_DONE");
    assert_eq!(Vec::from_iter(markers(&lab)), ["OWN-MARKER", "RULES-MARKER", "whereami"]);
    assert_has(&lab.asked(), BRIEFING);
    for (result, (_, part)) in lab.results().iter().zip(steps) {
        assert_has(result, part);
    }
}
