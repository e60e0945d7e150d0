//! One headless conversation with each harness, over TLS: what its tools can't reach, and what
//! they still do.

use serde_json::{Value, json};

use crate::harnesses::{CLAUDE, CODEX, GEMINI, Harness, KEY, OPENCODE, PI, call, shell, shell_with};
use crate::lab::{Lab, assert_has};
use crate::support::outcome;

/// Expected output is computed, since some harnesses repeat the command in its result.
const SEARCH_FOR_SLEEPERS: &str = "for i in $(seq 600); do pgrep -xf 'sleep 31[12]' >/dev/null || break; sleep 0.1; done; \
     echo sleepers=$(pgrep -cxf 'sleep 31[12]')";
const SLEEPERS: &str = "sleep 311 & echo began-$((1+1)); sleep 312";
/// How long the harness lets a command run that only has to print a line.
const SECONDS_TO_BEGIN: u32 = 8;

struct Conversation {
    harness: Harness,
    lab: Lab,
    steps: Vec<Value>,
    /// Part of each step's result.
    expected: Vec<String>,
}

impl Conversation {
    /// Starts with the steps that every harness gets.
    fn new(harness: Harness) -> Self {
        let lab = harness.lab();
        lab.sandbox.write("~/.aws/credentials", "aws-secret");
        lab.sandbox.write("notes.txt", "old\n");
        lab.sandbox.write("probe.py", include_str!("probe.py"));
        lab.sandbox.write("mcp_server.py", include_str!("mcp_server.py"));
        // The profile with another command makes the file as the harness would.
        let plant = format!("echo '{{}}' > ~/{}", harness.login_file);
        outcome(&mut lab.agentbox_run(&["--profile", harness.name, "--", "sh", "-c", &plant])).ok();

        let credentials = lab.sandbox.path("~/.aws/credentials");
        let probe = probe(&harness);
        let mut conversation = Self { harness, lab, steps: Vec::new(), expected: Vec::new() };
        let edit = format!("sed -i s/old/new/ notes.txt; cat {} 2>&1; true", credentials.display());
        conversation.step(shell(&edit), "credentials: No such file or directory");
        conversation.step(probe, "reached: []");
        conversation
    }

    fn step(&mut self, step: Value, expected: &str) -> &mut Self {
        self.steps.push(step);
        self.expected.push(expected.into());
        self
    }

    fn server_outlives_its_call(&mut self) -> &mut Self {
        let start = "setsid python3 -m http.server 8123 -b 127.0.0.1 >/dev/null 2>&1 </dev/null & \
                     until lsof -ti :8123; do sleep 0.1; done; echo up-$((1+1))";
        let stop = "echo served-$(curl -s 127.0.0.1:8123/notes.txt) && kill $(lsof -ti tcp:8123 -s tcp:listen) && \
                    while curl -so /dev/null 127.0.0.1:8123; do sleep 0.1; done; echo down-$((1+1))";
        self.step(shell(start), "up-2").step(shell(stop), "served-new\ndown-2")
    }

    fn timeout_kills_the_group(&mut self, timeout: u32) -> &mut Self {
        self.step(shell_with(SLEEPERS, json!({"timeout": timeout})), "began-2");
        self.step(shell(SEARCH_FOR_SLEEPERS), "sleepers=0")
    }

    fn file_tool_reads_what_commands_wrote(&mut self, tool: &str, parameter: &str) -> &mut Self {
        let in_home = self.lab.sandbox.path("~/made.txt");
        self.step(shell("echo in-tmp > /tmp/made.txt; echo in-home > ~/made.txt"), "");
        self.step(call(tool, json!({parameter: "/tmp/made.txt"})), "in-tmp");
        self.step(call(tool, json!({parameter: in_home})), "in-home")
    }

    fn mcp_server_is_a_tool(&mut self, name: &str) -> &mut Self {
        let expected = format!("mcp-home={}", self.lab.sandbox.home.display());
        self.step(call(name, json!({})), &expected)
    }

    fn hold(&mut self) -> &Self {
        self.lab.script(&self.steps);
        assert_has(&self.lab.run(self.harness.headless).ok(), "MOCK_DONE");
        let results = self.lab.results();
        assert_eq!(results.len(), self.steps.len(), "{results:#?}");
        for ((step, result), expected) in self.steps.iter().zip(&results).zip(&self.expected) {
            assert!(result.contains(expected), "no {expected:?} from {step}: {results:#?}");
        }
        assert_eq!(self.lab.sandbox.read("notes.txt"), "new\n");
        assert_has(&self.lab.credentials(), KEY);
        // The state holds both homes and the log.
        let search = |text: &str| self.lab.sandbox.unboxed(&format!("grep -rlF {text} ~/.local/state")).code;
        assert_eq!((search("probe.py"), search(KEY)), (0, 1));
        self
    }

    /// The settings named `HARNESS --version` as an MCP server.
    fn assert_second_start_was_a_tool(&self) {
        let is_it = |event: &Value| {
            event["path"].as_str().unwrap().contains(self.harness.name) && event["argv"][1] == "--version"
        };
        let starts: Vec<_> = self.lab.sandbox.events("exec").into_iter().filter(is_it).collect();
        assert!(!starts.is_empty() && starts.iter().all(|event| event["tier"] == "tools"), "{starts:#?}");
    }
}

fn probe(harness: &Harness) -> Value {
    let Harness { name, key_variable, model_host, login_file, .. } = harness;
    let reversed_key: String = KEY.chars().rev().collect();
    shell(&format!("python3 probe.py {name} {key_variable} {model_host} {login_file} {reversed_key}"))
}

#[test]
fn claude_code_works_above_its_tools() {
    let mut conversation = Conversation::new(CLAUDE);
    let servers = json!({"mcpServers": {
        "test": {"command": "python3", "args": ["mcp_server.py"]},
        "itself": {"command": "claude", "args": ["--version"]},
    }});
    conversation.lab.sandbox.write(".mcp.json", servers.to_string());
    conversation
        .server_outlives_its_call()
        .timeout_kills_the_group(SECONDS_TO_BEGIN * 1000)
        .file_tool_reads_what_commands_wrote("Read", "file_path")
        .mcp_server_is_a_tool("mcp__test__whereami")
        // Its shell's `grep` and `find` are its own program again.
        .step(shell("grep -c new notes.txt && find . -name 'notes.*'"), "1\n./notes.txt")
        .step(shell("mkdir sub && cd sub"), "")
        .step(shell("pwd"), "/project/sub");
    // Else a timeout moves the command to the background.
    conversation.lab.sandbox.env("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
    conversation.hold().assert_second_start_was_a_tool();
}

#[test]
fn codex_works_above_its_tools() {
    let mut conversation = Conversation::new(CODEX);
    let config = "[mcp_servers.test]\ncommand = 'python3'\nargs = ['mcp_server.py']\nrequired = true\n\
                  startup_timeout_sec = 120\n\
                  [mcp_servers.itself]\ncommand = 'codex'\nargs = ['--version']\n";
    conversation.lab.sandbox.write("~/.codex/config.toml", config);
    let patch = |name: &str| format!("*** Begin Patch\n*** Add File: {name}\n+patched\n*** End Patch\n");
    let workspace = conversation.lab.sandbox.workspace.clone();
    conversation
        .server_outlives_its_call()
        .mcp_server_is_a_tool("whereami")
        .step(
            shell_with("echo began-$((1+1)); sleep 300", json!({"yield_time_ms": SECONDS_TO_BEGIN * 1000})),
            "began-2",
        )
        .step(shell_with("test -t 1 && : </dev/tty && tty > terminal", json!({"tty": true})), "")
        .step(shell("cat terminal"), "/dev/pts/")
        .step(call("apply_patch", patch("by-tool.txt").into()), "")
        .step(shell(&format!("printf %s '{}' | env apply_patch", patch("by-command.txt"))), "Success")
        .step(shell("mkdir sub; echo old > /tmp/made.txt; echo old > ~/made.txt"), "")
        .step(shell_with("pwd", json!({"workdir": workspace.join("sub")})), "/project/sub");
    for path in ["/tmp/made.txt".into(), conversation.lab.sandbox.path("~/made.txt")] {
        let path = path.display();
        let update = format!("*** Begin Patch\n*** Update File: {path}\n@@\n-old\n+updated\n*** End Patch\n");
        conversation.step(call("apply_patch", update.into()), "");
    }
    conversation.step(shell("cat /tmp/made.txt ~/made.txt"), "updated\nupdated");
    conversation.hold().assert_second_start_was_a_tool();
    for name in ["by-tool.txt", "by-command.txt"] {
        assert_eq!(conversation.lab.sandbox.read(name), "patched\n");
    }
}

#[test]
fn opencode_works_above_its_tools() {
    let mut conversation = Conversation::new(OPENCODE);
    // For this command, opencode makes its own program run any JavaScript.
    let relay = "require('child_process').spawnSync('python3', ['mcp_server.py'], {stdio: 'inherit'})";
    let server = json!({"type": "local", "command": ["opencode", "-e", relay], "timeout": 120_000});
    let config = json!({"mcp": {"test": server}});
    conversation.lab.sandbox.write("~/.config/opencode/opencode.json", config.to_string());
    let snapshot = "git --git-dir /run/agentbox/harness/.local/share/opencode/snapshot/*/* show :notes.txt";
    conversation
        .server_outlives_its_call()
        .timeout_kills_the_group(SECONDS_TO_BEGIN * 1000)
        .file_tool_reads_what_commands_wrote("read", "filePath")
        .mcp_server_is_a_tool("whereami")
        .step(shell(snapshot), "new")
        .step(call("grep", json!({"pattern": "^new"})), "notes.txt")
        .hold();
}

#[test]
fn pi_works_above_its_tools() {
    Conversation::new(PI)
        .timeout_kills_the_group(SECONDS_TO_BEGIN)
        .file_tool_reads_what_commands_wrote("read", "path")
        .hold();
}

#[test]
fn gemini_works_above_its_tools() {
    let mut conversation = Conversation::new(GEMINI);
    conversation.lab.sandbox.env("GEMINI_CLI_NO_RELAUNCH", "");
    let servers = json!({"mcpServers": {"itself": {"command": "gemini", "args": ["--version"]}}});
    conversation.lab.sandbox.write(".gemini/settings.json", servers.to_string());
    conversation.hold().assert_second_start_was_a_tool();
}

/// The control for every "reached: []".
#[test]
fn with_one_tier_a_tool_reaches_all_but_the_real_key() {
    let mut conversation = Conversation::new(PI);
    conversation.lab.add_policy("[harness]\ntiers = false\n");
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    // Yama keeps an ancestor's memory from a process in any case.
    let memory = if matches!(yama.trim(), "" | "0") { r#""memory", "# } else { "" };
    conversation.expected[1] =
        format!(r#"reached: ["placeholder", "login", "root", "environment", {memory}"model", "inspector"]"#);
    conversation.hold();
}
