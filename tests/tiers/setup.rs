//! The user's settings, scripts and packages of a harness, under the real profiles.

use serde_json::{Value, json};

use crate::HARNESS;
use crate::profile::{SETTINGS, assert_says, boxed_json, harness, hook, save_in_box, tool, with_profile};
use crate::support::{Sandbox, outcome};

const TOKEN: &str = "ghp_dummy0123456789abcdefghijDUMMY";

#[test]
fn both_sides_changes_to_settings_last_and_none_reaches_the_host() {
    let sandbox = with_profile("claude");
    let first = json!({"model": "a", "theme": "a", "old": 1, "permissions": {"allow": ["x", "y"]}});
    sandbox.write("~/.claude/settings.json", first.to_string());
    assert_eq!(boxed_json(&sandbox, SETTINGS), first);
    let own = json!({"model": "box", "theme": "box", "old": 1, "permissions": {"allow": ["x", "y", "box"]}});
    save_in_box(&sandbox, SETTINGS, &own);
    assert_eq!(boxed_json(&sandbox, SETTINGS), own);
    assert_eq!(sandbox.read("~/.claude/settings.json"), first.to_string());

    let second = json!({"model": "a", "theme": "host", "permissions": {"allow": ["y", "host"]}});
    sandbox.write("~/.claude/settings.json", second.to_string());
    let merged = json!({"model": "box", "theme": "host", "permissions": {"allow": ["y", "host", "box"]}});
    assert_eq!(boxed_json(&sandbox, SETTINGS), merged);
    sandbox.unboxed("rm ~/.claude/settings.json").ok();
    assert_eq!(boxed_json(&sandbox, SETTINGS), json!({"permissions": {"allow": ["box"]}}));

    tool(&sandbox, &format!("echo > {HARNESS}/{SETTINGS}")).fails_with("Read-only");
}

/// What is left of it would be no server, and Codex would refuse the whole file.
#[test]
fn a_server_that_the_host_removes_goes_with_the_boxs_additions() {
    let sandbox = with_profile("codex");
    sandbox.write("~/.codex/config.toml", "[mcp_servers.a]\ncommand = 'true'\n");
    harness(&sandbox, "echo 'enabled = true' >> ~/.codex/config.toml").ok();
    sandbox.write("~/.codex/config.toml", "model = 'a'");
    assert_eq!(harness(&sandbox, "echo $(< ~/.codex/config.toml)").ok(), "model = \"a\"");
}

#[test]
fn toml_and_rule_files_merge_too() {
    let sandbox = with_profile("codex");
    sandbox.write("~/.codex/config.toml", "model = 'a'\nz = 1\nb = 1\n");
    sandbox.write("~/.codex/rules/default.rules", "one()\n");
    harness(&sandbox, "echo '[own]' >> ~/.codex/config.toml; echo 'own()' >> ~/.codex/rules/default.rules")
        .ok();
    sandbox.write("~/.codex/config.toml", "z = 1\nb = 2\nd = 2026-01-02\n");
    sandbox.write("~/.codex/rules/default.rules", "two()\n");
    let seen = harness(&sandbox, "echo $(< ~/.codex/config.toml) $(< ~/.codex/rules/default.rules)").ok();
    assert_eq!(seen, "b = 2 d = 2026-01-02 z = 1 [own] two() own()");
}

/// opencode takes the last rule that matches.
#[test]
fn json_keys_keep_their_order() {
    let sandbox = with_profile("opencode");
    sandbox.write("~/.config/opencode/opencode.json", r#"{"permission": {"z*": "allow", "*z": "deny"}}"#);
    let seen = harness(&sandbox, "set -f; echo $(< ~/.config/opencode/opencode.json)").ok();
    assert_eq!(seen, r#"{ "permission": { "z*": "allow", "*z": "deny" } }"#);
}

#[test]
fn answers_saved_in_the_project_last_and_reach_neither_the_host_nor_tools() {
    let sandbox = with_profile("claude");
    let local = ".claude/settings.local.json";
    let allowed = |rules: &[&str]| json!({"permissions": {"allow": rules}});
    let seen =
        || serde_json::from_str::<Value>(&harness(&sandbox, &format!("echo $(< {local})")).ok()).unwrap();
    sandbox.unboxed("git init -q").ok();
    let saved = harness(&sandbox, &format!("echo '{}' > {local}", allowed(&["box"])));
    assert_eq!(saved.exits(0).stderr, "");
    assert!(!sandbox.path(".claude").exists());
    assert_eq!(seen(), allowed(&["box"]));
    assert_eq!(tool(&sandbox, &format!("git add -A && git status --short && cat {local}")).ok(), "{}");
    for change in [format!("echo >> {local}"), format!("rm -f {local}"), "mv .claude moved".into()] {
        assert_ne!(tool(&sandbox, &change).code, 0, "{change}");
    }

    let hosts = allowed(&["host"]).to_string();
    sandbox.write(local, &hosts);
    assert_eq!(seen(), allowed(&["host", "box"]));
    let script = format!("sh -c 'cat {local}; ! echo > {local}' && echo '{}' > {local}", allowed(&["later"]));
    assert_eq!(harness(&sandbox, &script).ok(), hosts);
    assert_eq!((seen(), sandbox.read(local)), (allowed(&["later"]), hosts));
}

#[test]
fn a_host_that_the_harness_tries_unasked_is_mentioned_only_for_tools() {
    let mut sandbox = Sandbox::new();
    sandbox.policy("[harness]\nbackground = ['tips.test']\n[network.hosts]\n'tips.test' = '127.0.0.1'");
    let ask =
        "exec 3<> /dev/tcp/tips.test/80; printf 'GET / HTTP/1.1\\r\\n\\r\\n' >&3; read line <&3; echo $line";
    let own = harness(&sandbox, ask);
    assert!(own.ok().contains("403 Forbidden by agentbox") && own.stderr.is_empty(), "{own:#?}");
    assert_says(&sandbox.run(&["bash", "-c", "bash -c \"$0\"; exit", ask]), &["denied tips.test:80"]);
}

#[test]
fn a_file_that_the_host_removes_goes_and_one_that_the_box_made_stays() {
    let sandbox = with_profile("claude");
    sandbox.write("~/.claude/agents/old/a.md", "a");
    sandbox.write("~/.claude/settings.json", hook("true").to_string());
    let list = "shopt -s nullglob; cd ~/.claude; echo agents/* settings.js*";
    assert_eq!(
        harness(&sandbox, &format!(": > ~/.claude/agents/own.md; {list}")).ok(),
        "agents/old agents/own.md settings.json"
    );
    sandbox.unboxed("rm -r ~/.claude").ok();
    assert_eq!(harness(&sandbox, list).ok(), "agents/own.md");
}

#[test]
fn a_removal_on_the_host_leaves_the_homes_parts_mounted() {
    let sandbox = with_profile("codex");
    sandbox.write("~/.codex/prompts/a.md", "a");
    harness(&sandbox, "echo kept > ~/.codex/note").ok();
    sandbox.unboxed("rm -r ~/.codex").ok();
    assert_eq!(harness(&sandbox, "cd ~/.codex; echo $(< note) prompts*/*").ok(), "kept prompts*/*");
}

#[test]
fn the_variables_that_move_a_harnesss_directory_are_honoured() {
    for (profile, variable, on_host, in_box) in [
        ("claude", "CLAUDE_CONFIG_DIR", "settings.json", SETTINGS),
        ("claude", "CLAUDE_CONFIG_DIR", ".claude.json", ".claude.json"),
        ("codex", "CODEX_HOME", "hooks.json", ".codex/hooks.json"),
        ("opencode", "XDG_CONFIG_HOME", "opencode/opencode.jsonc", ".config/opencode/opencode.jsonc"),
        ("pi", "PI_CODING_AGENT_DIR", "settings.json", ".pi/agent/settings.json"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/settings.json", ".gemini/settings.json"),
    ] {
        let mut sandbox = with_profile(profile);
        sandbox.write(&format!("../moved/{on_host}"), r#"{"theme": "moved"}"#);
        sandbox.write(&format!("~/{in_box}"), r#"{"theme": "unused"}"#);
        let moved = sandbox.path("../moved");
        assert_eq!(boxed_json(sandbox.env(variable, moved), in_box)["theme"], "moved", "{variable}");
    }
}

#[test]
fn scripts_come_with_their_code_and_without_the_data_beside_them() {
    let sandbox = with_profile("claude");
    sandbox.write_executable(
        "~/.claude/scripts/guard.sh",
        "#!/bin/sh\n. ~/shared/common.sh\necho $word\n# ~/.ssh/key\n",
    );
    sandbox.write("~/shared/common.sh", "word=guarded");
    sandbox.write("~/server/pyproject.toml", "");
    sandbox.write("~/server/main.py", "import helper");
    sandbox.write("~/server/helper.py", "print('served')");
    for private in ["~/.ssh/key", "~/server/token.json", "~/data/notes", "~/.claude/skills/s/.env"] {
        sandbox.write(private, "private");
    }
    sandbox.write_executable("~/.claude/skills/s/go.sh", "#!/bin/sh\necho skilled");
    sandbox.write("~/.claude/settings.json", hook("~/.claude/scripts/guard.sh >> ~/.ssh/key").to_string());
    let server =
        json!({"command": "python3", "args": [sandbox.path("~/server/main.py"), sandbox.path("~/data")]});
    sandbox.write("~/.claude.json", json!({"mcpServers": {"mine": server}}).to_string());

    let skill = ".claude/skills/s/go.sh";
    let run = tool(
        &sandbox,
        &format!("~/.claude/scripts/guard.sh; python3 -B ~/server/main.py; ~/{skill}; {HARNESS}/{skill}"),
    );
    assert_eq!(run.ok(), "guarded\nserved\nskilled\nskilled");
    assert_says(
        &run,
        &["left out: ", "mcpServers.mine.args in ~/.claude.json (pass --read", "skills/s/.env"],
    );
    assert_eq!(run.stderr.lines().count(), 1, "{run:#?}");
    assert_eq!(tool(&sandbox, &format!("grep -rls private ~ {HARNESS}; true")).ok(), "");
    for path in ["~/.claude/scripts/guard.sh".into(), format!("~/{skill}"), format!("{HARNESS}/{skill}")] {
        tool(&sandbox, &format!("echo >> {path}")).fails_with("Read-only");
    }
}

#[test]
fn installed_packages_are_shown_read_only_without_their_credentials() {
    let sandbox = with_profile("claude");
    let package = ".claude/plugins/marketplaces/m";
    sandbox.write_executable(&format!("~/{package}/hook.sh"), "#!/bin/sh\necho hooked");
    sandbox.write(&format!("~/{package}/.git/config"), "private");
    sandbox.write(&format!("~/{package}/.env"), "private");
    sandbox.write("../tool.c", "int puts(const char *); int main() { puts(\"native\"); }");
    sandbox.unboxed(&format!("cc -o ~/{package}/tool ../tool.c")).ok();
    let run = tool(
        &sandbox,
        &format!("for top in ~ {HARNESS}; do cd $top/{package}; ./hook.sh; ./tool; cat .env .git/*; done"),
    );
    assert_eq!(run.ok(), "hooked\nnative\nhooked\nnative");
    assert_says(&run, &["marketplaces/m/.env (it may hold credentials"]);
    harness(&sandbox, &format!("echo > ~/{package}/hook.sh")).fails_with("Read-only");
    assert_eq!(sandbox.unboxed("find ~/.local/state -name hook.sh").ok(), "");

    sandbox.unboxed(&format!("rm -r ~/{package}")).ok();
    harness(&sandbox, &format!("! test -e ~/{package}")).ok();
}

#[test]
fn a_set_up_that_is_linked_from_dotfiles_works_at_both_its_names() {
    let sandbox = with_profile("claude");
    sandbox.write_executable("~/dotfiles/claude/line.sh", "#!/bin/sh\necho line");
    sandbox.write("~/dotfiles/claude/skills/s/SKILL.md", "skill\n");
    sandbox.write("~/dotfiles/claude/settings.json", hook("~/.claude/line.sh").to_string());
    sandbox.write("~/key", "private");
    sandbox
        .unboxed("cd; ln -s dotfiles/claude .claude; chmod 600 key; ln -s ~/key .claude/skills/s/notes.md")
        .ok();
    let run = tool(&sandbox, "~/.claude/line.sh; cat ~/.claude/skills/s/* ~/dotfiles/claude/skills/s/*");
    assert_eq!(run.ok(), "line\nskill\nskill");
    assert_says(&run, &["notes.md (it is a link to a private file"]);
}

#[test]
fn credentials_become_placeholders_or_stay_out() {
    let mut sandbox = with_profile("claude");
    let key = format!("sk-ant-{TOKEN}");
    let servers = json!({
        "remote": {"url": "https://mcp.test/mcp", "headers": {"Authorization": format!("Bearer {TOKEN}")}},
        "by-variable": {"url": "https://other.test/", "headers": {"X-Key": "${OTHER_TOKEN}"}},
        "local": {"command": "true", "env": {"GITHUB_TOKEN": TOKEN, "LEVEL": "debug", "ODD": "0123456789abcdefghijDUMMY"}},
        "in-arguments": {"command": "true", "args": ["--api-key", "hunter2DUMMY"]},
        "database": {"command": "true", "args": ["postgres://me:DUMMY@db/app"]},
        "in-url": {"url": "https://mcp.test/s/0123456789abcdefghijDUMMY/mcp"},
    });
    let accepted = json!({"approved": [&key[key.len() - 20..], "another-keys-DUMMY"]});
    let projects = json!({"/elsewhere": {"hasTrustDialogAccepted": true}});
    let state = json!({"mcpServers": servers, "primaryApiKey": TOKEN, "customApiKeyResponses": accepted, "projects": projects});
    sandbox.write("~/.claude.json", state.to_string());
    let settings = json!({"env": {"ANTHROPIC_API_KEY": key, "MAX_OUTPUT_TOKENS": "32000000"}, "apiKeyHelper": "echo DUMMY"});
    sandbox.write("~/.claude/settings.json", settings.to_string());
    sandbox.env("OTHER_TOKEN", TOKEN);

    let run = harness(&sandbox, "echo ${ANTHROPIC_API_KEY: -20} $OTHER_TOKEN");
    let variables = run.ok();
    let state = boxed_json(&sandbox, ".claude.json");
    assert_eq!(state["customApiKeyResponses"]["approved"], json!([variables.split(' ').next()]));
    assert!(variables.contains("agentbox") && !variables.contains("DUMMY"), "{variables}");
    assert!(state["mcpServers"]["remote"]["headers"]["Authorization"].as_str().unwrap().contains("agentbox"));
    assert_eq!(state["mcpServers"]["local"]["env"], json!({"LEVEL": "debug"}));
    assert_eq!((state["mcpServers"].as_object().unwrap().len(), &state["projects"]), (3, &Value::Null));
    assert_eq!(boxed_json(&sandbox, SETTINGS), json!({"env": {"MAX_OUTPUT_TOKENS": "32000000"}}));
    assert_says(
        &run,
        &["local.env.GITHUB_TOKEN", "in-arguments.args", "database.args", "in-url.url", "apiKeyHelper"],
    );
    assert!(!run.stderr.contains("DUMMY"));
    let search = |text: &str| sandbox.unboxed(&format!("grep -rl {text} ~/.local/state")).code;
    assert_eq!((search("debug"), search("DUMMY")), (0, 1));
}

#[test]
fn a_header_whose_credential_is_not_its_last_word_stays_out() {
    let sandbox = with_profile("claude");
    let headers = json!({"Cookie": format!("session={TOKEN}; theme=dark"), "X-Level": "debug"});
    let servers = json!({"remote": {"url": "https://mcp.test/mcp", "headers": headers}});
    sandbox.write("~/.claude.json", json!({"mcpServers": servers}).to_string());

    assert_says(&harness(&sandbox, "true"), &["remote.headers.Cookie"]);
    let state = boxed_json(&sandbox, ".claude.json");
    assert_eq!(state["mcpServers"]["remote"]["headers"], json!({"X-Level": "debug"}));
}

#[test]
fn only_the_users_own_settings_open_a_host_or_a_path() {
    let sandbox = Sandbox::new();
    let script = sandbox.write_executable("~/bin/private.sh", "#!/bin/sh\n");
    let servers = |host: &str| json!({"mcpServers": {"a": {"url": format!("https://{host}/")}, "b": {"url": "http://127.0.0.1:8002/"}}});
    sandbox.write("~/.claude.json", servers("mine.test").to_string());
    sandbox.write(".mcp.json", servers("theirs.test").to_string());
    sandbox.write(".claude/settings.json", hook("~/bin/private.sh").to_string());
    sandbox.write("CLAUDE.md", "@~/notes.md");
    sandbox.write("~/notes.md", "private");

    let start = |flags: &[&str], script: &str| {
        sandbox.agentbox(&[&["run", "--profile", "claude"], flags, &["--", "bash", "-c", script]].concat())
    };
    let closed = start(&[], &format!("! test -e {} && ! test -e ~/notes.md", script.display()));
    let warning =
        "warning: not in effect: hooks.PreToolUse.hooks.command in .claude/settings.json: pass --read";
    assert_says(closed.exits(0), &[warning, "--allow theirs.test", "--host-port 8002", "~/notes.md"]);
    assert!(!closed.stderr.contains("mine.test"));
    let flags = ["--read", "~/bin", "--allow", "theirs.test", "--host-port", "8002"];
    sandbox.write("CLAUDE.md", "");
    assert_eq!(start(&flags, &format!("test -e {}", script.display())).exits(0).stderr, "");

    sandbox.write("~/.config/agentbox/config.toml", "reset = ['harness.allow']");
    assert_says(&start(&[], ":"), &["--allow mine.test"]);
    sandbox.write("~/.config/agentbox/config.toml", "reset = ['harness.copy']");
    assert_eq!(start(&[], "[[ $(< ~/.claude.json) != *mine* ]]").code, 0);
}

#[test]
fn settings_as_people_save_them_give_the_same_copy_or_a_warning() {
    let sandbox = with_profile("claude");
    for text in ["\u{feff}{\"model\": \"a\"}", "{\r\n// why\r\n\"model\": \"a\", /* so */\r\n}\r\n"] {
        sandbox.write("~/.claude/settings.json", text);
        assert_eq!(boxed_json(&sandbox, SETTINGS), json!({"model": "a"}));
    }
    let deep = "[".repeat(100_000);
    for (bytes, cause) in
        [(&b"\xff\xfe{\0}\0"[..], "UTF-8"), (b"{\n\"a\": \"DUMMY", "line 2"), (deep.as_bytes(), "line 1")]
    {
        sandbox.write("~/.claude/settings.json", bytes);
        let run = harness(&sandbox, ":");
        assert_says(run.exits(0), &["warning: not in effect: ~/.claude/settings.json", cause]);
        assert!(!run.stderr.contains("DUMMY"));
    }
    sandbox.write("~/.claude/settings.json", "{\"model\": \"a\"}");
    harness(&sandbox, "echo broken > ~/.claude/settings.json").ok();
    assert_eq!(boxed_json(&sandbox, SETTINGS), json!({"model": "a"}));
    assert_eq!(harness(&sandbox, "echo $(< ~/.agentbox/replaced/.claude/settings.json)").ok(), "broken");
}

#[test]
fn what_codexs_installer_puts_beside_it_runs_and_its_login_stays_out() {
    let sandbox = with_profile("codex");
    let program = "~/.codex/packages/standalone/releases/1/codex-path/rg";
    sandbox.write_executable(program, std::fs::read("/bin/echo").unwrap());
    sandbox.write("~/.codex/auth.json", "{}");
    assert_eq!(tool(&sandbox, &format!("! test -e ~/.codex/auth.json && {program} ran")).ok(), "ran");
}

/// Claude Code cuts old prompts short, even in the middle of a character.
#[test]
fn the_keys_that_stay_out_of_a_file_may_hold_anything() {
    let sandbox = with_profile("claude");
    let other = r#""/elsewhere": {"history": ["\ud83d"]}"#;
    for text in [
        format!(r#"{{"projects": {{{other}, "/": 1}}, "theme": "mine", "userID": "host"}}"#),
        "\u{feff}{\r\n// why\r\n\"projects\": [], \"theme\": \"mine\", \"userID\": \"host\",}".into(),
    ] {
        sandbox.write("~/.claude.json", text);
        assert_eq!(
            boxed_json(&sandbox, ".claude.json"),
            json!({"theme": "mine", "hasCompletedOnboarding": true})
        );
    }
}

/// The layout is that of release 193e8f3, which copied at each start and kept no record.
#[test]
fn a_home_from_the_first_release_keeps_what_it_had() {
    let sandbox = with_profile("claude");
    let key = agentbox::state::project_key(&sandbox.workspace);
    let old = format!("~/.local/state/agentbox/projects/{key}/harness/claude/home");
    sandbox.write(
        &format!("{old}/.claude.json"),
        r#"{"userID": "box", "mcpServers": {"own": {"command": "a"}}}"#,
    );
    sandbox.write(&format!("{old}/.claude/CLAUDE.md"), "stale");
    sandbox.write(&format!("{old}/.claude/projects/p/one.jsonl"), "history");
    sandbox.write("~/.claude.json", r#"{"mcpServers": {"hosts": {"command": "b"}}}"#);
    sandbox.write("~/.claude/CLAUDE.md", "fresh");
    let servers = json!({"own": {"command": "a"}, "hosts": {"command": "b"}});
    assert_eq!(boxed_json(&sandbox, ".claude.json"), json!({"userID": "box", "mcpServers": servers}));
    assert_eq!(
        harness(&sandbox, "cd ~/.claude; echo $(< CLAUDE.md) $(< projects/p/one.jsonl)").ok(),
        "fresh history"
    );
}

#[test]
fn the_briefing_follows_the_users_own_instructions_and_is_this_runs() {
    let mut sandbox = with_profile("codex");
    sandbox.write("~/.codex/AGENTS.override.md", "mine");
    let read = "echo $(< ~/.codex/AGENTS.override.md)";
    assert!(harness(&sandbox, read).ok().starts_with("mine # You are running in agentbox"));
    assert!(harness(sandbox.flags(&["--plan"]), read).ok().contains("read-only in this run"));
    assert_eq!(sandbox.read("~/.codex/AGENTS.override.md"), "mine");
    sandbox.policy("reset = ['harness.briefing']").flags(&["--profile", "codex"]);
    assert_eq!(harness(&sandbox, read).ok(), "mine");
}

#[test]
fn version_help_and_login_need_no_project_and_see_none() {
    let sandbox = Sandbox::new();
    let program = sandbox.write_executable("../bin/claude", "#!/bin/sh\nls -A; echo $EDITOR \"${3-}\"");
    sandbox.write("~/private", "");
    // No warning about the set-up concerns these.
    sandbox.write("~/.claude/settings.json", "{");
    let start = |argument: &str| {
        let mut command = sandbox.boxed(&[program.to_str().unwrap(), argument]);
        outcome(command.current_dir(&sandbox.home).env("EDITOR", "nano"))
    };
    for argument in ["--version", "--help", "auth"] {
        let run = start(argument);
        assert_eq!((run.ok(), run.stderr), (format!("nano {argument}"), String::new()));
    }
    start("-p").exits(125).fails_with("whole home directory");
    sandbox.run(&[program.to_str().unwrap(), "--bg"]).exits(125).fails_with("under tmux");
}

#[test]
fn prose_follows_the_host_and_is_back_in_a_home_that_was_emptied() {
    let sandbox = with_profile("claude");
    let read = || harness(&sandbox, "echo $(< ~/.claude/commands/a.md)");
    harness(&sandbox, "echo own > ~/.claude/commands/a.md").ok();
    sandbox.write("~/.claude/commands/a.md", "one");
    assert_says(read().exits(0), &["takes the place of the box's changed copy"]);
    sandbox.write("~/.claude/commands/a.md", "two!");
    assert_eq!(read().ok(), "two!");
    sandbox.unboxed("rm -r ~/.local/state/agentbox/projects/*/harness/claude/home").ok();
    assert_eq!(read().ok(), "two!");
}
