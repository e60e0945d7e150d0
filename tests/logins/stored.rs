//! Logins on disk: those of earlier releases, logging out, and `--ephemeral`.

use crate::provider::{LOGIN_FILE, Provider, REAL, VAULT, assert_no_token};
use crate::support::Sandbox;

/// As release 193e8f3 left it: real tokens in the harness's own file.
fn with_old_login() -> (Provider, String) {
    let provider = Provider::start();
    let policy = provider.sandbox.read("../policy.toml");
    provider.sandbox.write("../policy.toml", policy.split("[logins").next().unwrap());
    provider.run(" tokens = log_in(); del tokens['id_token']; save((200, json.dumps(tokens)))").ok();
    provider.sandbox.write("../policy.toml", policy);
    assert_eq!(provider.files_with_tokens(), "auth.json");
    let old = provider.sandbox.read(LOGIN_FILE);
    (provider, old)
}

#[test]
fn an_old_login_moves_out_at_first_use_and_goes_on_working() {
    let (provider, old) = with_old_login();
    provider.sandbox.agentbox(&["run", "--dry-run", "--policy", "../policy.toml", "--", "python3"]).ok();
    assert_eq!(provider.sandbox.read(LOGIN_FILE), old);

    let first = provider.run(" print(FILE.read_text(), use())");
    assert!(
        first.ok().ends_with(" 200") && first.stderr.contains("moved the acme credential out"),
        "{first:?}"
    );
    assert_no_token(&first);
    assert_eq!(provider.files_with_tokens(), "python3.json");
    let second = provider.run(" print(refresh()['scope'], use())");
    assert!(second.ok().ends_with("profile 200") && !second.stderr.contains("moved"), "{second:?}");

    // As after a kill between the vault's write and the file's: the spent token must not come back.
    provider.sandbox.write(LOGIN_FILE, old);
    assert_eq!(provider.run(" print(use())").ok(), "200");
    assert_eq!(
        (provider.events(), provider.files_with_tokens()),
        ("login refresh".into(), "python3.json".into())
    );
}

#[test]
fn a_pasted_key_moves_out_and_an_undeclared_credential_is_named() {
    let provider = Provider::start();
    let keys = r#"{"key": "sk-pasted-RealKey-0123456789", "other": [{"refresh": "undeclared-token"}]}"#;
    provider.sandbox.write(LOGIN_FILE, format!("\u{feff}{keys}\r\n"));
    let outcome =
        provider.run(" call('/v1/echo', json.loads(FILE.read_text())['key']); print(FILE.read_text())");
    assert!(
        provider.last_credential().contains("sk-pasted-RealKey") && outcome.ok().contains("undeclared-token")
    );
    assert!(outcome.stderr.contains("holds a real credential, at /other/0/refresh"), "{outcome:?}");
    assert_no_token(&outcome);
}

#[test]
fn a_login_file_that_is_a_link_is_not_followed() {
    let (provider, old) = with_old_login();
    let (own, file) = (provider.sandbox.write("~/own.json", &old), provider.sandbox.path(LOGIN_FILE));
    std::fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink(own, file).unwrap();
    provider.run(" pass").ok();
    assert_eq!((provider.sandbox.read("~/own.json"), provider.files_with_tokens()), (old, "own.json".into()));
}

#[test]
fn logging_out_in_the_harness_removes_the_hosts_copy() {
    for (logout, events) in [
        ("post('/oauth/revoke', token=saved()['refresh_token'])", "login revoke"),
        ("FILE.unlink()", "login"),
        ("FILE.write_text('{}')", "login"),
    ] {
        let provider = Provider::logged_in();
        assert_eq!(provider.files_with_tokens(), "python3.json");
        provider.run(&format!(" {logout}")).ok();
        assert_eq!((provider.events(), provider.files_with_tokens()), (events.into(), String::new()));
        assert_eq!(
            provider.sandbox.read("../oauth.jsonl").contains("RealRefresh-1"),
            events.ends_with("revoke")
        );
    }
}

#[test]
fn a_login_file_that_a_crash_emptied_is_no_logout() {
    let provider = Provider::logged_in();
    provider.run(" FILE.write_text('')").ok();
    assert_eq!(provider.run(" print(use())").ok(), "200");
}

#[test]
fn agentbox_logout_ends_the_login_of_a_live_run_too() {
    let provider = Provider::logged_in();
    let mut run = provider.spawn(" print(use(), flush=True); input(); use(); print(post('/oauth/token', **saved() | {'expires_in': ''}))");
    assert_eq!(run.line(), "200");
    assert!(
        provider.sandbox.agentbox(&["logout", "python3"]).exits(0).stderr.contains("logged out of python3")
    );
    run.send("");
    assert!(run.line().contains("no longer has this login"));
    assert_eq!((provider.last_credential(), provider.files_with_tokens()), ("{}".into(), String::new()));
    provider.sandbox.agentbox(&["logout", "cluade"]).exits(1).fails_with("claude");
    provider.sandbox.agentbox(&["logout", "../runs"]).exits(1).fails_with("no harness's name");
}

#[test]
fn agentbox_logout_removes_an_old_login_and_nothing_beside_it() {
    let provider = Provider::start();
    let login = "~/.local/state/agentbox/logins/codex/.codex";
    provider
        .sandbox
        .write(&format!("{login}/auth.json"), r#"{"tokens": {"refresh_token": "RealRefresh-1"}}"#);
    provider.sandbox.write(&format!("{login}/config.toml"), "model = 'mine'");
    let mut logout = provider.sandbox.command(crate::support::binary());
    crate::support::outcome(logout.args(["logout", "codex"]).current_dir(&provider.sandbox.home)).ok();
    assert_eq!(provider.files_with_tokens(), "");
    assert_eq!(provider.sandbox.read(&format!("{login}/config.toml")), "model = 'mine'");
}

#[test]
fn a_damaged_vault_stops_the_run_and_names_the_remedy() {
    let provider = Provider::logged_in();
    provider.sandbox.write(VAULT, r#"{"version": 1, "content": "RealRefresh-1"}"#);
    assert_no_token(provider.run(" pass").exits(125).fails_with("agentbox logout python3"));
    provider.sandbox.agentbox(&["logout", "python3"]).ok();
    assert_eq!(provider.run(" log_in(); print(use())").ok(), "200");
}

#[test]
fn an_ephemeral_run_uses_the_login_and_keeps_none_of_its_own() {
    let mut provider = Provider::logged_in();
    let (file, vault) = (provider.sandbox.read(LOGIN_FILE), provider.sandbox.read(VAULT));
    provider.sandbox.flags(&["--ephemeral"]);
    assert_eq!(provider.run(" print(use()); log_in(); print(use()); FILE.unlink()").ok(), "200\n200");
    assert_eq!((provider.sandbox.read(LOGIN_FILE), provider.sandbox.read(VAULT)), (file, vault));
}

#[test]
fn each_harnesss_old_login_moves_out_and_is_lent_to_an_ephemeral_run() {
    let oauth = r#"{"type": "oauth", "access": "RealAccess-1", "refresh": "RealRefresh-1", "expires": 1}"#;
    let tokens =
        r#"{"access_token": "RealAccess-1", "refresh_token": "RealRefresh-1", "id_token": "RealIdentity-1"}"#;
    let claude =
        r#"{"claudeAiOauth": {"accessToken": "sk-ant-oat01-RealAccess-1", "refreshToken": "RealRefresh-1"}}"#;
    let logins = [
        ("claude", ".claude-login/.credentials.json", claude.to_owned()),
        (
            "codex",
            ".codex/auth.json",
            format!(r#"{{"OPENAI_API_KEY": "sk-RealKey-0123", "tokens": {tokens}}}"#),
        ),
        ("gemini", ".gemini%2Foauth_creds.json", tokens.to_owned()),
        ("opencode", ".local%2Fshare%2Fopencode%2Fauth.json", format!(r#"{{"openai": {oauth}}}"#)),
        ("pi", ".pi%2Fagent%2Fauth.json", format!(r#"{{"anthropic": {oauth}}}"#)),
    ];
    for (name, stored, content) in logins {
        let mut sandbox = Sandbox::new();
        sandbox.write(&format!("~/.local/state/agentbox/logins/{name}/{stored}"), content);
        let read = format!("echo $(< ~/{})", stored.replace("%2F", "/"));
        for flags in [&["--profile", name][..], &["--ephemeral"]] {
            let outcome = sandbox.flags(flags).run(&["bash", "-c", &read]);
            assert!(outcome.ok().contains("agentboxlogin"), "{outcome:?}");
            assert_no_token(&outcome);
        }
        let holders = sandbox.unboxed(&format!("cd ~/.local/state/agentbox && grep -rl '{REAL}' ."));
        assert_eq!(holders.ok(), format!("./tokens/{name}.json"));
    }
}
