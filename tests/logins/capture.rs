//! What the box gets of a login, and what its placeholders buy.

use crate::provider::{Provider, VAULT, assert_no_token};

#[test]
fn the_provider_gets_the_real_token_and_the_box_never_does() {
    let provider = Provider::start();
    let outcome = provider.run(" print(log_in()); print(call('/v1/echo', saved()['access_token']))");
    assert!(
        outcome.ok().contains("'scope': 'user:inference") && outcome.stdout.contains("(200, "),
        "{outcome:?}"
    );
    assert!(provider.last_credential().contains("RealAccess-1"));
    assert_no_token(&outcome);
    assert_eq!(provider.files_with_tokens(), "python3.json");
    assert_eq!(provider.sandbox.unboxed(&format!("stat -c %a {VAULT}")).ok(), "600");
}

#[test]
fn a_token_goes_only_to_its_urls_and_only_from_the_harness() {
    let provider = Provider::logged_in();
    for request in [
        "call('/elsewhere', tokens['access_token'])",
        "call(API.replace('api.', 'other.') + '/v1/echo', tokens['access_token'])",
        "call('/v1/echo', tokens['refresh_token'])",
        "call('/v1/echo', tokens['id_token'])",
    ] {
        let before = provider.requests();
        provider.run(&format!(" tokens = saved(); {request}")).ok();
        assert!(provider.requests() > before && !provider.last_credential().contains("Real"), "{request}");
    }
    let before = provider.requests();
    let tool = " import subprocess; subprocess.run(['curl', '-sS', '--oauth2-bearer', saved()['access_token'], API + '/v1/echo'])";
    assert!(provider.run(tool).ok().contains("a login is for the harness alone"));
    assert_eq!(provider.requests(), before);

    let refresh = " import subprocess; subprocess.run(['curl', '-sS', '-d', 'refresh_token=' + saved()['refresh_token'], API + '/oauth/token'])";
    assert!(provider.run(refresh).ok().contains("invalid_grant"));
    assert_eq!(provider.run(" print(use())").ok(), "200");
}

#[test]
fn a_strangers_token_is_refused_while_there_is_a_login() {
    let provider = Provider::start();
    assert!(provider.run(" print(call('/v1/echo', 'strangers-token'))").ok().starts_with("(200"));
    provider.run(" log_in()").ok();
    let before = provider.requests();
    for request in [
        "call('/v1/echo', 'strangers-token')",
        "call('/elsewhere', 'strangers-token')",
        "call('/v1/echo', saved()['access_token'], X_Api_Key='strangers-token')",
        "call('/v1/echo?access_token=strangers-token')",
        "post('/oauth/token', grant_type='refresh_token', refresh_token='strangers-token')",
        "post('/oauth/token', subject_token='strangers-token')",
        "post('/oauth/revoke', token='strangers-token')",
    ] {
        let answer = provider.run(&format!(" print({request})")).ok();
        assert!(answer.starts_with("(403") && answer.contains("login"), "{request}: {answer}");
    }
    assert_eq!(provider.requests(), before);

    for path in ["/v1/echo", "/elsewhere"] {
        provider.run(&format!(" call('{path}', 'strangers-token ' + saved()['access_token'])")).ok();
        assert!(!provider.last_credential().contains("strangers"));
    }
}

#[test]
fn a_minted_key_is_a_placeholder_too() {
    let provider = Provider::logged_in();
    for (request, field) in [
        ("call('/v1/create_api_key', saved()['access_token'], b'')", "raw_key"),
        ("call('/v1//create_api_key', saved()['access_token'], b'')", "raw_key"),
        ("post('/oauth/token', subject_token=saved()['id_token'])", "access_token"),
    ] {
        let script = format!(
            " key = json.loads({request}[1])['{field}']; print(key, call('/v1/echo', x_api_key=key))"
        );
        let outcome = provider.run(&script.replace("x_api_key=key", "**{'x-api-key': key}"));
        assert!(outcome.ok().starts_with("sk-minted-agentbox"), "{outcome:?}");
        assert!(provider.last_credential().contains("sk-minted-RealKey"));
        assert_no_token(&outcome);
    }
}

#[test]
fn other_ways_to_a_credential_are_refused() {
    let provider = Provider::logged_in();
    let before = provider.requests();
    for path in ["/v1/devices/new", "/v1/Devices/new/", "/v1/x/../devices/new"] {
        let answer = provider.run(&format!(" print(call('{path}', saved()['access_token']))")).ok();
        assert!(answer.starts_with("(403"), "{path}: {answer}");
    }
    assert!(provider.run(" print(post('/oauth//token', code='mock-code'))").ok().starts_with("(403"));
    assert_eq!(provider.requests(), before);

    let unlisted = provider.run(" print(call('/v1/unlisted', saved()['access_token']))");
    assert!(unlisted.ok().contains("has a token in accessToken, from a URL that isn't in its `mint`"));
    assert_no_token(&unlisted);
}

#[test]
fn a_token_answer_that_is_malformed_huge_or_compressed_is_withheld() {
    let provider = Provider::start();
    let login = " print(post('/oauth/token', code='mock-code'))";
    for (fault, cause) in [
        ("malformed", "neither a JSON object nor a form"),
        ("huge", "larger than 64 KiB"),
        ("compressed", "compressed unasked"),
        ("nested", "has no usable access_token"),
        ("failing", "a token where none was expected"),
    ] {
        provider.set(&format!(r#", "fault": "{fault}""#));
        let outcome = provider.run(login);
        assert!(outcome.ok().starts_with("(502") && outcome.stdout.contains(cause), "{outcome:?}");
        assert!(outcome.stderr.contains(cause), "{outcome:?}");
        assert_no_token(&outcome);
    }
    assert_eq!(provider.files_with_tokens(), "");

    provider.set(r#", "fault": "repeated""#);
    let outcome = provider.run(login);
    assert!(outcome.ok().starts_with("(200"));
    assert_no_token(&outcome);
}

#[test]
fn reset_turns_capture_off() {
    let provider = Provider::start();
    let policy = provider.sandbox.read("../policy.toml");
    provider.sandbox.write("../base.toml", policy);
    provider.sandbox.write("../policy.toml", "extends = ['./base.toml']\nreset = ['logins']");
    assert!(provider.run(" print(log_in())").ok().contains("RealRefresh-1"));
}
