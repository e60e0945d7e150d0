//! Subscription logins, made inside a box against the fake login server.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;

use crate::harnesses::{CLAUDE, CODEX, GEMINI, Harness, OPENCODE, PI, shell};
use crate::lab::{Lab, assert_has};
use crate::screens::Screen;
use crate::support::{Background, eventually, outcome};

/// Starts a login, and returns it with the URL that it printed.
fn begin_login(lab: &Lab, argv: &[&str]) -> (Background, String) {
    let output = File::create(lab.sandbox.path("../login.out")).unwrap();
    let mut command = lab.boxed(argv);
    command.stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output);
    let mut login = Background(command.spawn().unwrap());
    let mut url = None;
    eventually("the login prints its URL", || {
        let output = lab.sandbox.read("../login.out");
        assert!(login.0.try_wait().unwrap().is_none(), "{output}");
        url = output.split_whitespace().find(|word| word.contains("/authorize?")).map(String::from);
        url.is_some()
    });
    (login, url.unwrap())
}

/// How the runs of two projects follow a login.
enum Runs {
    /// For a harness that copes with another run's refresh at the same moment.
    AtOnce,
    InTurn,
}

/// The login's first token has expired, and its refresh token works once.
fn assert_login_serves_other_projects(mut lab: Lab, harness: &Harness, runs: Runs) {
    lab.script(&[shell("echo history-of-$(basename $PWD)")]);
    let projects = ["second", "third"].map(|name| lab.sandbox.root.join(name));
    let run = |project: &PathBuf| {
        std::fs::create_dir(project).unwrap();
        assert_has(&lab.run_in(project, harness.headless).ok(), "MOCK_DONE");
    };
    match runs {
        Runs::AtOnce => std::thread::scope(|scope| {
            scope.spawn(|| run(&projects[0]));
            run(&projects[1]);
        }),
        Runs::InTurn => projects.iter().for_each(run),
    }
    let mut calls = lab.requests().into_iter().filter(|request| request["results"].get(0).is_some());
    assert!(calls.all(|call| call["headers"].to_string().contains("RealAccess-2")), "{:#?}", lab.requests());

    // Only builtins, since any program that this shell starts is a tool.
    let search = "shopt -s globstar dotglob; for file in ~/**; do [[ -f $file ]] && while read -r line; do \
                  [[ $line =~ history-of-[st][a-z]+ ]] && echo $BASH_REMATCH; done <$file; done 2>/dev/null; true";
    let mut command = lab.agentbox_run(&["--profile", harness.name, "--", "bash", "-c", search]);
    let seen = outcome(command.current_dir(&projects[1]).env("LANG", "C")).ok();
    assert!(seen.contains("history-of-third") && !seen.contains("history-of-second"), "{seen}");
    assert!(!lab.sandbox.home.join(harness.login_file).exists());
}

#[test]
fn codex_logs_in_once_through_its_callback_port() {
    let lab = Lab::with_tls();
    // The fake model reads no compressed request.
    lab.sandbox.write("~/.codex/config.toml", "features.enable_request_compression = false\n");
    lab.run(CODEX.headless).fails_with("Not logged in");
    let (mut login, url) = begin_login(&lab, &["codex", "login"]);
    lab.visit(&url);
    assert_eq!(login.wait(), 0, "{}", lab.sandbox.read("../login.out"));
    assert_login_serves_other_projects(lab, &CODEX, Runs::AtOnce);
}

#[test]
fn claude_code_logs_in_once_with_a_pasted_code() {
    let mut lab = Lab::with_tls();
    CLAUDE.configure(&mut lab);
    // Only the provider can expand its short link.
    lab.add_policy("[harness.env]\nCLAUDE_CODE_FULL_SIGN_IN_LINK = \"1\"\n");
    lab.run(CLAUDE.headless).fails_with("Not logged in");
    let (mut login, url) = begin_login(&lab, &["claude", "auth", "login"]);
    let state = url.split(['?', '&']).find_map(|pair| pair.strip_prefix("state=")).expect(&url);
    login.send(&format!("mock-code#{state}"));
    assert_eq!(login.wait(), 0, "{}", lab.sandbox.read("../login.out"));
    assert_login_serves_other_projects(lab, &CLAUDE, Runs::AtOnce);
}

#[test]
fn pi_logs_in_once_through_its_callback_port() {
    let lab = Lab::with_tls();
    let screen = Screen::open(&lab, "pi --provider anthropic");
    screen.wait_for("/ commands");
    screen.submit("/login");
    screen.answer("Use a subscription");
    screen.answer("→ Anthropic");
    let text = screen.wait_for("state=");
    let lines = text.lines().map(str::trim).skip_while(|line| !line.contains("/authorize?"));
    let url: String = lines.take_while(|line| !line.is_empty() && !line.contains(' ')).collect();
    lab.visit(&url);
    screen.wait_for("Logged in");
    drop(screen);
    assert_login_serves_other_projects(lab, &PI, Runs::InTurn);
}

#[test]
fn opencode_logs_in_once_through_its_callback_port() {
    let mut lab = Lab::with_tls();
    OPENCODE.configure(&mut lab);
    let method = "ChatGPT Pro/Plus (browser)";
    let (mut login, url) = begin_login(&lab, &["opencode", "auth", "login", "-p", "openai", "-m", method]);
    lab.visit(&url);
    assert_eq!(login.wait(), 0, "{}", lab.sandbox.read("../login.out"));
    let harness = Harness { headless: &["opencode", "run", "-m", "openai/gpt-5.5", "go"], ..OPENCODE };
    assert_login_serves_other_projects(lab, &harness, Runs::InTurn);
}

/// A shell stands in for Gemini, whose subscription API the fake model doesn't speak.
#[test]
fn geminis_login_file_and_nothing_beside_it_serves_other_projects() {
    let lab = Lab::plain();
    let run = |project: &PathBuf, script: &str| {
        outcome(lab.agentbox_run(&["--profile", "gemini", "--", "bash", "-c", script]).current_dir(project))
            .ok()
    };
    let (login, other) = (GEMINI.login_file, lab.sandbox.root.join("other"));
    std::fs::create_dir(&other).unwrap();
    run(&lab.sandbox.workspace, &format!("echo token > ~/{login}; echo history > ~/.gemini/history"));
    let read = format!("echo $(< ~/{login}) $(< ~/.gemini/history)");
    assert_eq!([run(&lab.sandbox.workspace, &read), run(&other, &read)], ["token history", "token"]);
}
