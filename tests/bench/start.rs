//! What a run itself costs.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Map, json};

use crate::sides::{Samplers, Side, install_harness, repository, samplers};
use crate::support::{Background, SYSTEM_PATH, Sandbox, outcome, tool};

pub fn plain() -> Samplers {
    against_bubblewrap(repository(0), "/bin/true", &[Side::Baseline, Side::Agentbox, Side::Srt])
}

pub fn against_the_floor() -> Samplers {
    let sandbox = repository(0);
    sandbox.write("../floor.c", include_str!("floor.c"));
    sandbox.write("../box_floor.c", include_str!("box_floor.c"));
    sandbox.unboxed("cc -O2 -Wall -Wextra -Werror -pthread -o ../floor ../box_floor.c").ok();
    samplers(sandbox, &[Side::Baseline, Side::Agentbox, Side::Bubblewrap], |sandbox, side| {
        time_to_exit(match side {
            Side::Baseline => sandbox.command(sandbox.path("../floor")),
            _ => side.command(sandbox, &["/bin/true"]),
        })
    })
}

pub fn harness() -> Samplers {
    against_bubblewrap(with_claude_profile("/bin/true"), "claude", &[Side::Baseline, Side::Agentbox])
}

pub fn with_toolchains() -> Samplers {
    let mut sandbox = repository(0);
    sandbox.env("PATH", long_path());
    against_bubblewrap(sandbox, "/bin/true", &[Side::Baseline, Side::Agentbox])
}

/// Settings, skills, a plugin, 200 other projects and 50 conversations in this one.
pub fn lived_in() -> Samplers {
    let mut sandbox = with_claude_profile("/bin/true");
    sandbox.env("PATH", format!("{}:{}", sandbox.path("../agents").display(), long_path()));
    sandbox.write("package.json", "{}");
    sandbox.write("~/.gitconfig", "[alias]\nst = status\n[core]\nexcludesFile = ~/.gitignore\n");
    sandbox.write("~/.gitignore", ".env.local\n");
    sandbox.write("~/.npmrc", "ignore-scripts=true\n");
    sandbox.write("~/.claude/CLAUDE.md", "Write short commit messages.\n".repeat(50));
    sandbox.write_executable("~/.claude/hooks/guard", "#!/bin/sh\n");
    let hook = json!([{ "hooks": [{ "type": "command", "command": "~/.claude/hooks/guard" }] }]);
    sandbox.write("~/.claude/settings.json", json!({ "hooks": { "PreToolUse": hook } }).to_string());
    let project = json!({ "hasTrustDialogAccepted": true, "lastSessionId": "x".repeat(400) });
    let projects: Map<_, _> = (0..200).map(|number| (format!("/src/{number}"), project.clone())).collect();
    sandbox.write("~/.claude.json", json!({ "theme": "dark", "projects": projects }).to_string());
    let dashed = sandbox.workspace.to_str().unwrap().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    for number in 0..50 {
        for file in ["skills/N/SKILL.md", "plugins/cache/market/plugin/1.0/N.js", "commands/N.md"] {
            sandbox.write(
                &format!("~/.claude/{}", file.replace('N', &number.to_string())),
                "text\n".repeat(200),
            );
        }
        sandbox.write(&format!("~/.claude/projects/{dashed}/{number}.jsonl"), "{}\n".repeat(30_000));
    }
    against_bubblewrap(sandbox, "claude", &[Side::Baseline, Side::Agentbox])
}

fn long_path() -> String {
    let directories = ["npm/node_modules/.bin", "conda/bin", "rust/bin"];
    directories.map(|directory| format!("{}:", tool(directory).display())).concat() + SYSTEM_PATH
}

pub fn large() -> Samplers {
    against_an_empty_workspace(time_to_first_output)
}

pub fn large_with_report() -> Samplers {
    against_an_empty_workspace(time_to_exit)
}

pub fn memory() -> Samplers {
    let sides = [Side::Agentbox, Side::Bubblewrap, Side::Srt];
    samplers(repository(0), &sides, |sandbox, side| idle_megabytes(side.command(sandbox, &["cat"])))
}

pub fn memory_with_harness() -> Samplers {
    let mut sandbox = with_claude_profile("/bin/true");
    // A script, since the profile may add arguments.
    sandbox.write_executable("../agents/claude", "#!/bin/sh\nexec cat\n");
    sandbox.flags(&["--quiet"]);
    samplers(sandbox, &[Side::Agentbox], |sandbox, side| idle_megabytes(side.command(sandbox, &["claude"])))
}

fn with_claude_profile(program: &str) -> Sandbox {
    let mut sandbox = repository(0);
    install_harness(&mut sandbox, "claude", program);
    sandbox.env("ANTHROPIC_API_KEY", "sk-ant-api03-dummy-key-for-the-benchmark");
    sandbox.flags(&["--profile", "claude"]);
    sandbox
}

fn against_bubblewrap(sandbox: Sandbox, program: &'static str, sides: &[Side]) -> Samplers {
    samplers(sandbox, sides, move |sandbox, side| {
        time_to_exit(match side {
            Side::Baseline => Side::Bubblewrap.command(sandbox, &["/bin/true"]),
            _ => side.command(sandbox, &[program]),
        })
    })
}

fn against_an_empty_workspace(time: fn(Command) -> f64) -> Samplers {
    let sample = move |sandbox: &Sandbox, _| time(sandbox.boxed(&["/bin/echo"]));
    let mut both = samplers(repository(0), &[Side::Baseline], sample);
    both.extend(samplers(repository(100_000), &[Side::Agentbox], sample));
    both
}

/// Lets the kernel finish tearing down the namespaces of the sample before.
fn settled_now() -> Instant {
    std::thread::sleep(Duration::from_millis(30));
    Instant::now()
}

fn time_to_exit(mut command: Command) -> f64 {
    let start = settled_now();
    outcome(&mut command).ok();
    start.elapsed().as_secs_f64() * 1e3
}

pub fn time_to_first_output(mut command: Command) -> f64 {
    let start = settled_now();
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let elapsed = start.elapsed();
    assert!(child.wait().unwrap().success());
    elapsed.as_secs_f64() * 1e3
}

/// The command must run `cat`.
fn idle_megabytes(mut command: Command) -> f64 {
    let mut run = Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    run.send("started");
    assert_eq!(run.line(), "started");
    std::thread::sleep(Duration::from_millis(500));
    let kilobytes = own_kilobytes(&run.0.id().to_string());
    assert_eq!(run.wait(), 0);
    kilobytes * 1024.0 / 1e6
}

/// The proportional set size of a process tree, without `cat`.
fn own_kilobytes(pid: &str) -> f64 {
    let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    if read("comm") == "cat\n" {
        return 0.0;
    }
    let sizes = read("smaps_rollup");
    let size = sizes.lines().find_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB")).unwrap();
    let parent_line = format!("\nPPid:\t{pid}\n");
    let children = fs::read_dir("/proc").unwrap().flatten().filter(|entry| {
        fs::read_to_string(entry.path().join("status")).is_ok_and(|status| status.contains(&parent_line))
    });
    let below: f64 = children.map(|child| own_kilobytes(child.file_name().to_str().unwrap())).sum();
    size.trim().parse::<f64>().unwrap() + below
}
