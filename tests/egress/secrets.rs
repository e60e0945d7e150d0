//! Placeholders in the box, and real values outside it.

use base64::prelude::*;

use crate::servers::{Scripts, Server};
use crate::support::Sandbox;

const REAL: &str = "sk-test-Dummy0Value1That2Must3Stay4Outside5";
const SECRET: &str = "[secrets.TOKEN]\nfrom = { env = 'SOURCE' }\nhosts = ['api.test']\n";
const CURL: &str = "curl -sS -H \"Authorization: Bearer $TOKEN\"";

fn with_secret(server: &Server, policy: &str) -> Sandbox {
    let mut sandbox = server.sandbox(&format!("allow = ['*.test:PORT']\n{policy}"));
    sandbox.env("SOURCE", REAL);
    sandbox
}

fn bearer(token: &str) -> String {
    format!("Bearer {token}")
}

#[test]
fn the_secrets_host_gets_the_real_value_in_headers_only() {
    let server = Server::tls();
    let sandbox = with_secret(&server, SECRET);
    let placeholder = sandbox.sh("echo $TOKEN").ok();
    assert!(placeholder.starts_with("sk-test-") && placeholder.len() == REAL.len() && placeholder != REAL);

    sandbox.sh(&format!("{CURL} -H \"X-Api-Key: $TOKEN\" \"$API/?q=$TOKEN\"")).ok();
    let seen = server.last();
    assert_eq!((seen.header("authorization"), seen.header("x-api-key")), (&*bearer(REAL), REAL));
    assert_eq!(seen.target, format!("/?q={placeholder}"));

    sandbox.sh("curl -sS --http1.1 -u someone:$TOKEN $API/").ok();
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("someone:{REAL}")));
    assert_eq!(server.last().header("authorization"), basic);
}

#[test]
fn a_placeholder_sent_to_another_host_stays_a_placeholder() {
    let server = Server::tls();
    for inspect in ["", "inspect = true\n"] {
        let sandbox = with_secret(&server, &format!("{inspect}{SECRET}"));
        let placeholder =
            sandbox.sh(&format!("{CURL} -o /dev/null https://other.test:$PORT/; echo $TOKEN")).ok();
        assert_eq!(server.last().header("authorization"), bearer(&placeholder));
    }
}

#[test]
fn a_secret_travels_without_tls_only_to_a_forwarded_port() {
    let server = Server::plain();
    let sandbox =
        with_secret(&server, &format!("host_ports = [PORT]\n{}", SECRET.replace("']", "', 'localhost']")));
    let outcome = sandbox.sh(&format!("{CURL} http://api.test:$PORT/"));
    assert!(outcome.stderr.contains("a secret needs https"), "{outcome:?}");
    assert!(server.last().header("authorization").starts_with("Bearer sk-test-agentbox"));

    sandbox.sh(&format!("{CURL} http://127.0.0.1:$PORT/")).ok();
    assert_eq!(server.last().header("authorization"), bearer(REAL));
}

#[test]
fn a_forwarded_port_that_the_secret_does_not_name_gets_the_placeholder() {
    let server = Server::plain();
    with_secret(&server, &format!("host_ports = [PORT]\n{SECRET}"))
        .sh(&format!("{CURL} localhost:$PORT"))
        .ok();
    assert!(server.last().header("authorization").starts_with("Bearer sk-test-agentbox"));
}

#[test]
fn a_foreign_credential_is_refused_at_a_secrets_host() {
    let server = Server::tls();
    let sandbox = with_secret(&server, SECRET);
    for credential in [
        "-H 'Authorization: Bearer strangers-token'",
        "-H \"Authorization: Bearer $TOKEN\" -H 'X-Api-Key: strangers-token'",
        "-H \"Authorization: Bearer strangers-token, Bearer $TOKEN\"",
        "-u $TOKEN:strangers-token",
        "-G -d access_token=strangers-token",
    ] {
        sandbox
            .sh(&format!("curl -sS --fail-with-body {credential} $API/"))
            .fails_with("403")
            .fails_with("secrets.TOKEN");
    }
    assert_eq!(server.connections(), 0);

    sandbox.sh("curl -sSf -b session=strangers $API/").ok();
    assert_eq!(server.last().header("cookie"), "");
    sandbox.sh("curl -sSf -H 'Authorization: Bearer strangers-token' https://other.test:$PORT/").ok();
}

#[test]
fn an_echoed_secret_does_not_reach_the_box() {
    let server = Server::tls();
    let sandbox = with_secret(&server, SECRET);
    let placeholder = sandbox.sh("echo $TOKEN").ok();
    for version in ["--http1.1", "--http2"] {
        assert_eq!(sandbox.sh(&format!("{CURL} {version} $API/drip")).ok(), bearer(&placeholder));
        for credential in ["-H \"Authorization: Bearer $TOKEN\"", "-u someone:$TOKEN"] {
            let echo = sandbox.sh(&format!("curl -sSi --compressed {version} {credential} $API/echo")).ok();
            assert!(echo.contains("x-echo: B"), "{echo}");
            let decoded = echo.split_whitespace().filter_map(|word| BASE64_STANDARD.decode(word).ok());
            let decoded: String = decoded.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect();
            assert!(decoded.contains("agentbox") && !(echo + &decoded).contains(&REAL[10..24]), "{decoded}");
            assert_eq!(server.last().header("accept-encoding"), "identity");
        }
    }
    let compressed = sandbox.sh(&format!("{CURL} --fail-with-body $API/gzip"));
    assert!(!compressed.fails_with("compressed its answer").stdout.contains(REAL));
}

#[test]
fn a_secret_echoed_over_a_websocket_does_not_reach_the_box() {
    let server = Server::tls();
    let script = r#"
        stream = connect_tls()
        open_websocket(stream, f"Authorization: {os.environ['TOKEN']}\r\n")
        assert read_message(stream) == "hi " + os.environ["TOKEN"]
        stream.sendall(b"\x81\x85\0\0\0\0a sk-")
        print(read_message(stream))"#;
    assert_eq!(with_secret(&server, SECRET).python(script).ok(), "a sk-");
    assert_eq!(server.last().header("authorization"), REAL);
}

#[test]
fn the_real_value_is_in_no_environment_file_log_or_dry_run() {
    let server = Server::tls();
    let from_file = "[secrets.OTHER]\nfrom = { file = 'token.txt' }\nhosts = ['other.test']";
    let mut sandbox = with_secret(&server, &format!("{SECRET}{from_file}\n[env]\npass = ['SOURCE', 'COPY']"));
    sandbox.write("token.txt", format!("{REAL}\n"));
    sandbox.env("COPY", format!("Bearer {REAL}"));
    let search = format!(
        "{CURL} $API/echo; curl -sS -H \"X-Api-Key: $OTHER\" https://other.test:$PORT/; env
        cat token.txt /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rs sk-test- . ~ /tmp /run; true"
    );
    let found = sandbox.sh(&search);
    assert_eq!(server.last().header("x-api-key"), REAL);
    assert!(found.ok().contains("TOKEN=sk-test-") && found.stderr.contains("token.txt: Permission denied"));
    let dry_run = sandbox.agentbox(&["run", "--dry-run", "--policy", "../policy.toml", "--", "true"]).ok();
    let check = sandbox.agentbox(&["check", "--json", "--policy", "../policy.toml"]).ok();
    for text in [found.stdout, found.stderr, dry_run, check] {
        assert!(!text.contains(REAL), "{text}");
    }
    sandbox.unboxed(&format!("grep -r {REAL} ~/.local/state")).exits(1);
}

#[test]
fn a_value_given_with_the_env_flag_becomes_a_placeholder_too() {
    let server = Server::tls();
    let mut sandbox =
        server.sandbox(&format!("allow = ['api.test:PORT']\n{}", SECRET.replace("SOURCE", "TOKEN")));
    sandbox.flags(&["--env", &format!("TOKEN={REAL}")]);
    let found = sandbox.sh(&format!("{CURL} $API/; env; cat /proc/[0-9]*/cmdline")).stdout;
    assert!(!found.contains(REAL), "{found}");
    assert_eq!(server.last().header("authorization"), bearer(REAL));
}

#[test]
fn a_commands_value_is_fetched_again_after_its_ttl() {
    let server = Server::tls();
    for (ttl, second) in [("1h", "dummy-token-1"), ("50ms", "dummy-token-2")] {
        let source = format!("{{ command = ['sh', '-c', 'cat ~/current'], ttl = '{ttl}' }}");
        let sandbox = with_secret(&server, &SECRET.replace("{ env = 'SOURCE' }", &source));
        sandbox.write("~/current", "dummy-token-1\n");
        let mut run =
            sandbox.start(&format!("{CURL} $API/; echo; read _; sleep 0.1; {CURL} $API/drip; echo"));
        assert_eq!(
            (run.line(), server.last().header("authorization")),
            ("hello".into(), &*bearer("dummy-token-1"))
        );
        sandbox.write("~/current", "dummy-token-2\n");
        run.send("");
        assert!(run.line().starts_with("Bearer agentbox"));
        assert_eq!(server.last().header("authorization"), bearer(second));
    }
}

#[test]
fn a_source_that_fails_stops_the_run_and_shows_no_value() {
    let server = Server::tls();
    for (source, cause) in [
        ("{ env = 'UNSET' }", "UNSET isn't set"),
        ("{ file = '~/absent' }", "missing"),
        ("{ file = '~/lines' }", "several lines"),
        ("{ command = ['sh', '-c', 'cat ~/lines; cat ~/lines >&2; exit 3'] }", "status 3"),
        ("{ command = ['./get-token'] }", "get-token"),
    ] {
        let sandbox = with_secret(&server, &SECRET.replace("{ env = 'SOURCE' }", source));
        sandbox.write("~/lines", format!("{REAL}\n{REAL}"));
        sandbox.write_executable("get-token", "#!/bin/sh\necho the-box-can-edit-me");
        assert!(!sandbox.sh("true").exits(125).fails_with(cause).stderr.contains(REAL));
    }
    let plantable = SECRET.replace("{ env = 'SOURCE' }", "{ file = 'absent' }") + "optional = true";
    with_secret(&server, &plantable).sh("true").exits(125).fails_with("credential of its own");
    with_secret(&server, &plantable.replace("absent", "~/absent")).sh("true").ok();
    let optional = with_secret(&server, &(SECRET.replace("SOURCE", "UNSET") + "optional = true"));
    assert_eq!(optional.sh("echo ${TOKEN-unset}; curl -sS -u own:login $API/").ok(), "unset\nhello");
}

#[test]
fn an_exposed_secret_is_real_in_the_box_and_still_not_in_the_log() {
    let server = Server::tls();
    let sandbox = with_secret(&server, &format!("inspect = true\n{SECRET}expose = true"));
    assert_eq!(sandbox.sh("curl -sS $API/$TOKEN; echo \" $TOKEN\"").ok(), format!("hello {REAL}"));
    assert!(sandbox.net("allow").iter().any(|event| event["url"].to_string().ends_with("/[secret]\"")));
}

/// CMD is the harness here, and what it starts is a tool. Both present the harness's placeholder.
fn harness_then_tool(sandbox: &Sandbox, url: &str) -> String {
    let script = format!(
        r#"
        import subprocess
        print(fetch(f"{url}/harness", Authorization=os.environ["TOKEN"]), flush=True)
        tool = 'echo ${{TOKEN-unset}}; curl -s -o /dev/null -w "%{{http_code}}" -H "Authorization: $0" "$1"'
        subprocess.run(["sh", "-c", tool, os.environ["TOKEN"], f"{url}/tool"])"#
    );
    sandbox.python(&script).ok()
}

const HARNESS: &str = "[harness]\ntiers = true\n";

#[test]
fn a_tool_cannot_use_the_harnesss_placeholder_unless_the_secret_says_so() {
    let server = Server::tls();
    let output = harness_then_tool(&with_secret(&server, &format!("{SECRET}{HARNESS}")), "{API}");
    assert_eq!(output, "200 hello\nunset\n200");
    let seen = server.seen();
    assert_eq!(seen[0].header("authorization"), REAL);
    assert!(seen[1].header("authorization").starts_with("sk-test-agentbox"));

    let output =
        harness_then_tool(&with_secret(&server, &format!("{SECRET}tools = true\n{HARNESS}")), "{API}");
    assert!(output.contains("sk-test-agentbox"));
    assert_eq!((&*server.last().target, server.last().header("authorization")), ("/tool", REAL));
}

#[test]
fn a_base_url_opens_its_host_to_the_harness_alone_and_gets_the_secret() {
    let policy = format!("{}base_url = ['BASE']\n{HARNESS}", SECRET.replace("api.test", "default.test"));
    for (server, base, for_tool) in [
        (Server::tls(), "https://api.test", "403"),
        (Server::plain(), "http://127.0.0.1", "000"),
        (Server::tls(), "https://localhost", "000"),
    ] {
        let mut sandbox = server.sandbox(&policy);
        sandbox.env("SOURCE", REAL).env("BASE", format!("{base}:{}/v1", server.port));
        let output = harness_then_tool(&sandbox, "{os.environ['BASE']}");
        assert_eq!(output, format!("200 hello\nunset\n{for_tool}"));
        assert_eq!(
            (server.targets(), server.last().header("authorization")),
            (vec!["/v1/harness".into()], REAL)
        );
    }
}

#[test]
fn a_base_url_may_come_from_flags() {
    let server = Server::plain();
    let mut sandbox = with_secret(&server, &format!("{SECRET}base_url = ['BASE']\n{HARNESS}"));
    let port = server.port.to_string();
    sandbox.flags(&["--host-port", &port, "--env", &format!("BASE=http://127.0.0.1:{port}")]);
    assert_eq!(harness_then_tool(&sandbox, "{os.environ['BASE']}"), "200 hello\nunset\n200");
    let real: Vec<_> = server.seen().iter().map(|seen| seen.header("authorization") == REAL).collect();
    assert_eq!(real, [true, false]);
}

#[test]
fn a_secret_with_urls_goes_only_to_those_paths() {
    let server = Server::tls();
    let sandbox =
        with_secret(&server, &SECRET.replace("hosts = ['api.test']", "urls = ['api.test/mine/**']"));
    for (path, sent) in [("mine/x", bearer(REAL)), ("theirs/x", String::new()), ("mine/../x", String::new())]
    {
        sandbox.sh(&format!("{CURL} --path-as-is $API/{path}")).ok();
        assert_eq!(server.last().header("authorization"), sent);
    }
}

#[test]
fn an_optional_secret_whose_command_fails_is_named() {
    let secret = SECRET.replace("{ env = 'SOURCE' }", "{ command = ['false'] }") + "optional = true";
    let outcome = with_secret(&Server::tls(), &secret).sh("echo ${TOKEN-unset}");
    assert!(
        outcome.ok() == "unset" && outcome.stderr.contains("is left out: its command exited"),
        "{outcome:?}"
    );
}

#[test]
fn a_base_urls_template_opens_one_host_and_limits_the_secret_to_its_path() {
    let server = Server::tls();
    let secret = SECRET.replace("hosts = ['api.test']", "base_url = ['https://{ZONE}.test:PORT/models/**']");
    let mut sandbox = server.sandbox(&secret);
    sandbox.env("SOURCE", REAL).env("ZONE", "api.test/x");
    assert!(sandbox.sh("true").stderr.contains("has no host: set the variable in https://{ZONE}"));
    sandbox.env("ZONE", "api").sh(&format!("{CURL} $API/models/a $API/keys")).ok();
    let sent: Vec<_> = server.seen().iter().map(|seen| seen.header("authorization").to_owned()).collect();
    assert_eq!(sent, [bearer(REAL), String::new()]);
}
