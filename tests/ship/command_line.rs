use std::fs;

use crate::support::{Sandbox, binary, outcome};

fn subcommands() -> Vec<String> {
    let top = agentbox::cli::command();
    let shown =
        top.get_subcommands().filter(|command| !command.is_hide_set() && command.get_name() != "help");
    shown.map(|command| command.get_name().to_owned()).collect()
}

#[test]
fn every_subcommand_has_a_summary_and_examples() {
    let sandbox = Sandbox::new();
    let overview = sandbox.agentbox(&["--help"]).ok();
    assert!(overview.contains("Examples:\n  agentbox run"), "{overview}");
    let lacking = |name: &String| {
        let help = sandbox.agentbox(&[name, "--help"]).ok();
        let summary = help.lines().next().unwrap();
        let is_listed = overview.lines().any(|line| line.trim().starts_with(name) && line.ends_with(summary));
        !is_listed || !help.split_once("Examples:\n").is_some_and(|(_, rest)| rest.contains("agentbox "))
    };
    assert_eq!(subcommands().into_iter().filter(lacking).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_usage_error_of_run_cant_be_taken_for_the_commands_status() {
    let sandbox = Sandbox::new();
    for args in
        [&["run"][..], &["run", "--alow", "x", "--", "true"], &["run", "--publish", "0", "--", "true"]]
    {
        let refused = sandbox.agentbox(args);
        assert!(
            refused.exits(125).stderr.starts_with("agentbox: ") && refused.stdout.is_empty(),
            "{refused:?}"
        );
    }
    sandbox.agentbox(&["run", "--alow", "x", "--", "true"]).fails_with("--allow");
    sandbox.agentbox(&["docter"]).exits(2).fails_with("doctor");
    sandbox.agentbox(&[]).exits(2).fails_with("Usage:");
}

#[test]
fn a_usage_error_passes_no_escape_sequence_to_the_terminal() {
    let refused = Sandbox::new().agentbox(&["x\u{1b}[2J\u{9b}\r"]);
    assert!(!refused.exits(2).stderr.contains(['\u{1b}', '\u{9b}', '\r']), "{refused:?}");
}

#[test]
fn no_color_keeps_help_plain_on_a_terminal() {
    let mut sandbox = Sandbox::new();
    sandbox.env("TERM", "xterm").env("AB", binary());
    let on_a_terminal = "script -qec '\"$AB\" --help' /dev/null";
    assert!(sandbox.unboxed(on_a_terminal).ok().contains('\u{1b}'));
    assert!(!sandbox.env("NO_COLOR", "1").unboxed(on_a_terminal).ok().contains('\u{1b}'));
}

#[test]
fn rust_log_turns_tracing_on_and_leaves_stdout_alone() {
    let mut sandbox = Sandbox::new();
    assert_eq!(sandbox.run(&["echo", "out"]).stderr, "");
    let traced = sandbox.env("RUST_LOG", "debug").run(&["echo", "out"]);
    assert_eq!(traced.ok(), "out");
    assert!(traced.stderr.contains("DEBUG agentbox"), "{traced:?}");
    for stage in ["loaded the policy", "built the box", "confined the command", "swept the workspace"] {
        assert!(traced.stderr.contains(stage), "{stage}: {traced:?}");
    }
    for meant_for_the_command in ["my_app=trace", "app[span{a=b}]=loud"] {
        let quiet = sandbox.env("RUST_LOG", meant_for_the_command).run(&["true"]);
        assert_eq!((quiet.code, quiet.stderr.as_str()), (0, ""));
    }
}

#[test]
fn no_command_panics_or_complains_when_its_reader_is_gone() {
    let sandbox = Sandbox::new();
    sandbox.run(&["true"]).ok();
    let lines = "--help|--version|completions zsh|man|schema|doctor|doctor --json|check|check --json|\
                 why read .|log|log --json|ps --json|run --dry-run -- true";
    for line in lines.split('|') {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = outcome(sandbox.command(binary()).args(line.split(' ')).stdout(writer));
        assert!([0, 141].contains(&ended.code) && !ended.stderr.contains("pipe"), "{line}: {ended:?}");
    }
}

#[test]
#[ignore = "needs zsh and fish: tests/run --all"]
fn each_shell_loads_its_completions() {
    let mut sandbox = Sandbox::new();
    sandbox.env("AB", binary());
    let bash = r#"source <("$AB" completions bash); COMP_WORDS=(agentbox run --rev) COMP_CWORD=2
                  _agentbox agentbox --rev run; echo "${COMPREPLY[@]}""#;
    let fish = "$AB completions fish | source; complete --do-complete 'agentbox run --rev'";
    let zsh = r#"autoload compinit; compinit -Du; source <("$AB" completions zsh); which $_comps[agentbox]"#;
    for (shell, script) in [("bash", bash), ("fish", fish), ("zsh", zsh)] {
        let completed = outcome(sandbox.command(shell).args(["-c", script])).ok();
        assert!(completed.contains("--review"), "{shell}: {completed}");
    }
}

#[test]
#[ignore = "needs man: tests/run --all"]
fn every_subcommand_has_a_man_page() {
    let sandbox = Sandbox::new();
    sandbox.agentbox(&["man", "--dir", "pages"]).ok();
    for name in subcommands() {
        let page = fs::read_to_string(sandbox.path(&format!("pages/agentbox-{name}.1"))).unwrap();
        assert!(page.contains("Examples:"), "{page}");
    }
    assert_eq!(sandbox.agentbox(&["man"]).stdout, sandbox.read("pages/agentbox.1"));
    let shown = sandbox.unboxed("man -l pages/agentbox-shim.1").ok();
    assert!(shown.lines().any(|line| line.trim() == "agentbox shim claude codex"), "{shown}");
    sandbox.agentbox(&["man", "nothing"]).exits(1).fails_with("no command is named nothing");
}
