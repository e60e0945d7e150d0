//! Subscription logins, made inside a box against the fake login server.

use std::fs::File;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harnesses::{CLAUDE, CODEX, GEMINI, Harness, OPENCODE, PI, call, shell};
use crate::lab::{Lab, assert_has, eventually};
use crate::screens::Screen;
use crate::support::{Background, outcome};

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
        let whole_lines = output.rsplit_once('\n').unwrap_or_default().0;
        url = whole_lines.split_whitespace().find(|word| word.contains("/authorize?")).map(String::from);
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

/// A call of the harness's own tool that reads its login. Codex has none, and Gemini's keeps to the workspace.
fn read_login(harness: &Harness) -> Option<Value> {
    let path = format!("/run/agentbox/harness/{}", harness.login_file);
    match harness.name {
        "claude" => Some(call("Read", json!({"file_path": path}))),
        "opencode" => Some(call("read", json!({"filePath": path}))),
        "pi" => Some(call("read", json!({"path": path}))),
        _ => None,
    }
}

/// The controls: the search finds placeholders in the box, and real tokens in the supervisor.
fn assert_box_holds_no_token(lab: &Lab, run: &Background) {
    let mut search = lab.sandbox.command("python3");
    search.args(["-c", include_str!("search.py"), &run.0.id().to_string()]);
    let found =
        outcome(search.args(["agentboxlogin", "RealAccess-", "RealRefresh-", "RealIdentity-", "RealKey-"]));
    let found: Vec<Vec<String>> = serde_json::from_str(&found.ok()).unwrap();
    assert_eq!(found[0][..2], ["file", "memory"]);
    assert_eq!(found[1], ["supervisor"]);
    assert!(found[2..].concat().iter().all(|place| place == "supervisor"), "{found:?}");
}

/// The files below the home, logs included, that hold a real token.
fn files_with_tokens(lab: &Lab) -> String {
    lab.sandbox.unboxed("cd ~ && grep -rlE 'Real(Access|Refresh|Identity|Key)-' .; true").ok()
}

/// What the fake provider's OAuth endpoints have done, such as `login refresh`.
fn oauth_events(lab: &Lab) -> String {
    let event = |line| serde_json::from_str::<Value>(line).unwrap()["event"].as_str().unwrap().to_owned();
    lab.sandbox.read("../oauth.jsonl").lines().map(event).collect::<Vec<_>>().join(" ")
}

/// The login's first token has expired, and its refresh token works once.
fn assert_login_serves_other_projects(lab: &mut Lab, harness: &Harness, runs: Runs) {
    let pause = "echo history-of-$(basename $PWD); touch paused; until [ -e searched ]; do sleep 0.1; done";
    let steps: Vec<_> = read_login(harness).into_iter().chain([shell(pause)]).collect();
    lab.script(&steps);
    lab.sandbox.write("../second/README", "");
    lab.sandbox.write("../third/searched", "");
    let projects = ["second", "third"].map(|name| lab.sandbox.root.join(name));
    let run_third = |lab: &Lab| assert_has(&lab.run_in(&projects[1], harness.headless).ok(), "MOCK_DONE");

    let output = File::create(lab.sandbox.path("../second.out")).unwrap();
    let mut command = lab.boxed_as_root(harness.headless);
    command.current_dir(&projects[0]).stdout(output.try_clone().unwrap()).stderr(output);
    let mut second = Background(command.spawn().unwrap());
    if matches!(runs, Runs::AtOnce) {
        run_third(lab);
    }
    eventually("the harness runs its command", || {
        assert!(second.0.try_wait().unwrap().is_none(), "{}", lab.sandbox.read("../second.out"));
        projects[0].join("paused").exists()
    });
    assert_box_holds_no_token(lab, &second);
    lab.sandbox.write("../second/searched", "");
    eventually("the harness ends", || second.0.try_wait().unwrap().is_some());
    assert_eq!(second.wait(), 0);
    if matches!(runs, Runs::InTurn) {
        run_third(lab);
    }

    let mut calls = lab.requests().into_iter().filter(|request| request["results"].get(0).is_some());
    assert!(calls.all(|call| call["headers"].to_string().contains("RealAccess-2")), "{:#?}", lab.requests());
    let told = lab.results().concat() + &lab.sandbox.read("../second.out");
    assert!(!told.contains("Real") && (steps.len() == 1 || told.contains("agentboxlogin")), "{told}");
    assert_eq!(files_with_tokens(lab), format!("./.local/state/agentbox/tokens/{}.json", harness.name));

    // Only builtins, since any program that this shell starts is a tool.
    let search = "shopt -s globstar dotglob; for file in ~/**; do [[ -f $file ]] && while read -r line; do \
                  [[ $line =~ history-of-[st][a-z]+ ]] && echo $BASH_REMATCH; done <$file; done 2>/dev/null; true";
    let mut command = lab.agentbox_run(&["--profile", harness.name, "--", "bash", "-c", search]);
    let seen = outcome(command.current_dir(&projects[1]).env("LANG", "C")).ok();
    assert!(seen.contains("history-of-third") && !seen.contains("history-of-second"), "{seen}");
    assert!(!lab.sandbox.home.join(harness.login_file).exists());
}

#[track_caller]
fn assert_logged_out(lab: &Lab, events: &str) {
    assert_eq!((oauth_events(lab).as_str(), files_with_tokens(lab).as_str()), (events, ""));
    assert_eq!(lab.sandbox.read("../oauth.jsonl").contains("RealRefresh-2"), events.ends_with("revoke"));
}

#[test]
fn codex_logs_in_once_through_its_callback_port() {
    let mut lab = Lab::with_tls();
    // The fake model reads no compressed request.
    lab.sandbox.write("~/.codex/config.toml", "features.enable_request_compression = false\n");
    lab.run(CODEX.headless).fails_with("Not logged in");
    let (mut login, url) = begin_login(&lab, &["codex", "login"]);
    lab.visit(&url);
    assert_eq!(login.wait(), 0, "{}", lab.sandbox.read("../login.out"));
    assert_login_serves_other_projects(&mut lab, &CODEX, Runs::AtOnce);
    lab.run(&["codex", "logout"]).ok();
    assert_logged_out(&lab, "login exchange refresh revoke");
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
    assert_login_serves_other_projects(&mut lab, &CLAUDE, Runs::AtOnce);
    lab.run(&["claude", "auth", "logout"]).ok();
    assert_logged_out(&lab, "login refresh revoke");
}

#[test]
fn pi_logs_in_once_through_its_callback_port() {
    let mut lab = Lab::with_tls();
    let screen = Screen::open(&lab, "pi --provider anthropic");
    screen.wait_for("/ commands");
    screen.submit("/login");
    screen.answer("Use a subscription");
    screen.answer("→ Anthropic");
    screen.wait_for("state=");
    screen.settle();
    let text = screen.screen();
    let lines = text.lines().map(str::trim).skip_while(|line| !line.contains("/authorize?"));
    let url: String = lines.take_while(|line| !line.is_empty() && !line.contains(' ')).collect();
    lab.visit(&url);
    screen.wait_for("Logged in");
    drop(screen);
    assert_login_serves_other_projects(&mut lab, &PI, Runs::InTurn);

    let screen = Screen::open(&lab, "pi --provider anthropic");
    screen.wait_for("/ commands");
    screen.submit("/logout");
    screen.answer("→ Anthropic");
    screen.wait_for("Logged out");
    screen.press_until("C-d", |screen| screen.contains("status=0"));
    assert_logged_out(&lab, "login refresh");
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
    assert_login_serves_other_projects(&mut lab, &harness, Runs::InTurn);
    lab.run(&["opencode", "auth", "logout", "openai"]).ok();
    assert_logged_out(&lab, "login refresh");
}

#[test]
fn gemini_logs_in_once_with_a_pasted_code() {
    let mut lab = Lab::with_tls();
    GEMINI.configure(&mut lab);
    lab.sandbox
        .write("~/.gemini/settings.json", r#"{"security":{"auth":{"selectedType":"oauth-personal"}}}"#);
    lab.add_policy("[harness.env]\nNO_BROWSER = \"true\"\n");
    let screen = Screen::open(&lab, "gemini");
    screen.wait_for("authorization code");
    screen.submit("mock-code");
    screen.wait_for("Type your message");
    drop(screen);
    assert_login_serves_other_projects(&mut lab, &GEMINI, Runs::InTurn);
    lab.sandbox.agentbox(&["logout", "gemini"]).ok();
    assert_logged_out(&lab, "login refresh");
}

/// Returns the credentials that the model got.
fn run_claude_code_with(mut lab: Lab, profile: &str) -> String {
    CLAUDE.configure(&mut lab);
    lab.script(&[shell("env")]);
    let words = [&["--profile", profile, "--"], CLAUDE.headless].concat();
    let answer = outcome(&mut lab.agentbox_run(&words)).ok();
    assert!(answer.contains("MOCK_DONE") && !answer.contains("Real"), "{answer}");
    lab.credentials()
}

#[test]
fn claude_code_works_through_bedrock_with_a_placeholder() {
    let mut lab = Lab::with_tls();
    lab.sandbox.env("AWS_REGION", "us-east-1");
    lab.sandbox.env("AWS_ACCESS_KEY_ID", "AKIADUMMY").env("AWS_SECRET_ACCESS_KEY", "RealSigningKey");
    assert_has(&run_claude_code_with(lab, "bedrock"), "AWS4-HMAC-SHA256 Credential=AKIADUMMY/");
}

#[test]
fn claude_code_works_through_vertex_with_a_placeholder() {
    let mut lab = Lab::with_tls();
    lab.sandbox.env("CLOUD_ML_REGION", "us-east5").env("ANTHROPIC_VERTEX_PROJECT_ID", "project");
    lab.sandbox.env("VERTEX_ACCESS_TOKEN", "ya29.RealCloudToken");
    assert_has(&run_claude_code_with(lab, "vertex"), "Bearer ya29.RealCloudToken");
}
