//! One refresh for all runs, and no logout by accident.

use std::thread::sleep;
use std::time::Duration;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::provider::{Provider, VAULT, assert_no_token};
use crate::support::{Background, eventually};

/// Half of it has passed, and so a refresh is due, after [`UNTIL_DUE`].
const SHORT_LOGIN: &str = r#", "login_lifetime": 1"#;
const UNTIL_DUE: Duration = Duration::from_millis(500);

fn with_due_token(settings: &str) -> Provider {
    let provider = Provider::start();
    provider.set(&format!("{SHORT_LOGIN}{settings}"));
    provider.run(" log_in()").ok();
    sleep(UNTIL_DUE);
    provider
}

/// Eight runs that wait for a line. Half of them then refresh, as a harness that watches the clock does.
fn eight_waiting(provider: &Provider) -> Vec<Background> {
    let script = |number| {
        let first = if number % 2 == 0 { "refresh()" } else { "pass" };
        format!(" print('ready', flush=True); input(); {first}; print(use(), use(), flush=True); input()")
    };
    let mut runs: Vec<_> = (0..8).map(|number| provider.spawn(&script(number))).collect();
    runs.iter_mut().for_each(|run| assert_eq!(run.line(), "ready"));
    runs
}

#[test]
fn eight_runs_cross_an_expiry_with_one_refresh() {
    let provider = with_due_token(r#", "delay": 0.3"#);
    let mut runs = eight_waiting(&provider);
    runs.iter_mut().for_each(|run| run.send(""));
    runs.iter_mut().for_each(|run| assert_eq!(run.line(), "200 200"));
    assert_eq!(provider.events(), "login refresh");
    assert_eq!(provider.files_with_tokens(), "python3.json");
}

/// A kill after the provider has spent the old token, and before the new one is stored, loses the
/// login. The provider's log and the vault tell such a round, and nothing else may fail.
#[test]
fn runs_that_are_killed_at_seeded_moments_cause_no_second_refresh_and_no_logout() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[18; 32]);
    let mut judged = 0;
    for round in 0..20 {
        let provider = with_due_token("");
        let mut runs = eight_waiting(&provider);
        runs.iter_mut().for_each(|run| run.send(""));
        for _ in 0..5 {
            sleep(Duration::from_micros(random.random_range(0..60_000)));
            drop(runs.swap_remove(random.random_range(0..runs.len())));
        }
        let answers: Vec<_> = runs.iter_mut().map(Background::line).collect();
        let vault = provider.sandbox.read(VAULT);
        if provider.events().starts_with("login refresh denied") && vault.contains("RealRefresh-1") {
            continue;
        }
        assert_eq!(answers, ["200 200"; 3], "round {round}");
        assert_eq!(provider.run(" refresh(); print(use())").ok(), "200");
        assert_eq!(provider.events(), "login refresh", "round {round}");
        judged += 1;
        if judged == 4 {
            return;
        }
    }
    panic!("only {judged} rounds had no kill between the provider's answer and our write");
}

#[test]
fn a_refresh_is_stored_even_if_the_box_ends_while_it_is_under_way() {
    let provider = with_due_token(r#", "delay": 2"#);
    let mut run =
        provider.spawn(" import threading; threading.Thread(target=use, daemon=True).start(); input()");
    eventually("the provider has spent the refresh token", || provider.events() == "login refresh");
    run.send("");
    assert_eq!(run.wait(), 0);
    assert_eq!(provider.run(" print(use())").ok(), "200");
    assert_eq!(provider.events(), "login refresh");
}

#[test]
fn a_refresh_token_is_not_spent_if_its_successor_could_not_be_stored() {
    let provider = with_due_token("");
    let draft = provider.sandbox.path(VAULT).with_extension("draft");
    std::fs::create_dir(&draft).unwrap();
    let outcome = provider.run(" print(use())");
    assert!(outcome.ok() == "200" && outcome.stderr.contains("cannot refresh the acme login: cannot write"));
    assert_eq!(provider.events(), "login");

    std::fs::remove_dir(draft).unwrap();
    assert_eq!(provider.run(" print(use())").ok(), "200");
    assert_eq!(provider.events(), "login refresh");
}

#[test]
fn a_refresh_is_answered_from_the_store_and_old_placeholders_stay_good() {
    let provider = Provider::logged_in();
    let script = " old = saved(); new = refresh(); print(86000 < new['expires_in'] <= 86400, new['scope'] == old['scope'])";
    assert_eq!(provider.run(script).ok(), "True True");
    assert_eq!(provider.events(), "login");

    // The provider ends the token early, and the harness recovers as it does outside.
    provider.set(r#", "refused": "RealAccess-1""#);
    let script =
        " old = saved(); print(use()); refresh(); print(use(), call('/v1/userinfo', old['access_token'])[0])";
    assert_eq!(provider.run(script).ok(), "401\n200 200");
    assert_eq!(provider.events(), "login refresh");
}

#[test]
fn a_failed_refresh_shows_no_token_and_keeps_the_login() {
    let provider = with_due_token("");
    // Another machine logs in, which ends this refresh token.
    let mut elsewhere = provider.command(" post('/oauth/token', code='mock-code')");
    crate::support::outcome(elsewhere.env("XDG_STATE_HOME", provider.sandbox.path("../elsewhere"))).ok();
    let outcome = provider.run(" print(use(), post('/oauth/token', refresh_token=saved()['refresh_token']))");
    assert!(outcome.ok().starts_with("401 (400") && outcome.stdout.contains("no such grant"), "{outcome:?}");
    assert!(outcome.stderr.contains("cannot refresh the acme login: the provider answered 400"));
    assert_no_token(&outcome);
    assert_eq!(provider.files_with_tokens(), "python3.json");
}
