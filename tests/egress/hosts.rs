//! Hosts that are wholly open, and those that aren't open at all.

use std::io::{Read, Write};

use crate::servers::{Scripts, Server, trusted};
use crate::support::{Sandbox, eventually};

const OPEN: &str = "allow = ['api.test:PORT']";

#[test]
fn only_an_allowed_host_is_reached() {
    let server = Server::plain();
    let sandbox = server.sandbox(OPEN);
    assert_eq!(sandbox.sh("curl -sS http://API.test.:$PORT/").ok(), "hello");

    let denied = sandbox.sh("curl -sS --fail-with-body http://other.test:$PORT/");
    denied.fails_with("403").fails_with(&format!("--allow other.test:{}", server.port));
    assert!(denied.stdout.contains("network.allow"), "{denied:?}");
    assert!(denied.stderr.contains("agentbox: denied other.test:"), "no summary in {denied:?}");
    assert_eq!(server.connections(), 1);
    let event = &sandbox.net("deny")[0];
    assert_eq!((&event["host"], &event["port"]), (&"other.test".into(), &server.port.into()));
}

#[test]
fn the_network_is_closed_by_default() {
    let sandbox = Sandbox::new();
    sandbox.sh("curl -sS --fail-with-body http://unlisted.test/").fails_with("--allow unlisted.test");
    sandbox
        .sh("curl -sS https://unlisted.test/")
        .fails_with("access denied")
        .fails_with("--allow unlisted.test");
}

#[test]
fn a_name_that_is_only_looked_up_is_in_the_summary_and_the_log() {
    let sandbox = Sandbox::new();
    sandbox.sh("curl -sS http://db.test:5432/").fails_with("--allow db.test:5432");
    sandbox.sh("getent hosts db.test; false").fails_with("denied db.test: looked up");
    assert_eq!(sandbox.net("deny")[0]["host"], "db.test");
}

#[test]
fn deny_wins_over_a_wildcard_and_names_its_line() {
    let server = Server::plain();
    let sandbox = server.sandbox("allow = ['*.test:PORT']\ndeny = ['Other.TEST']");
    assert_eq!(sandbox.sh("curl -sS http://api.test:$PORT/").ok(), "hello");
    let body = sandbox.sh("curl -sS http://other.test:$PORT/").ok();
    assert!(body.contains("network.deny has other.test") && body.contains("policy.toml:"), "{body}");
    assert_eq!(server.connections(), 1);
}

#[test]
fn tls_to_an_open_host_is_not_decrypted() {
    let server = Server::tls();
    let issuer = server.sandbox(OPEN).python(" print(connect_tls().getpeercert()['issuer'])").ok();
    assert!(issuer.contains("test CA"), "{issuer}");
}

#[test]
fn a_tls_handshake_for_another_name_is_refused() {
    let server = Server::tls();
    for policy in ["allow = ['*.test:PORT']", "allow = ['*.test:PORT']\ninspect = true"] {
        let sandbox = server.sandbox(policy);
        assert_eq!(sandbox.sh("curl -sS https://other.test:$PORT/").ok(), "hello");
        let fronted = sandbox.sh("curl -sS --connect-to ::api.test: https://other.test:$PORT/fronted");
        fronted.fails_with("access denied").fails_with("(SNI) names other.test");
    }
    assert_eq!(server.targets(), ["/", "/"]);
}

#[test]
fn every_plain_request_on_a_connection_must_name_its_host() {
    let server = Server::plain();
    let sandbox = server.sandbox(OPEN);
    assert!(sandbox.sh("curl -sS -H 'Host: other.test' http://api.test:$PORT/").ok().contains("Host names"));
    let replies = sandbox.python(
        r#"
        stream = connect()
        stream.sendall(
            b"POST /count HTTP/1.1\r\nHost: api.test\r\nContent-Length: 3\r\n\r\nabc"
            b"POST /count HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n"
            b"2\r\nab\r\n3\r\ncde\r\n0\r\nTrailer: x\r\n\r\n"
            b"GET /last HTTP/1.1\r\nHost: api.test\r\n\r\n"
            b"GET /fronted HTTP/1.1\r\nHost: other.test\r\n\r\n")
        print(read_all(stream))"#,
    );
    let replies = replies.ok();
    assert!(replies.contains("\r\n\r\n3HTTP") && replies.contains("\r\n\r\n5HTTP"), "{replies}");
    assert_eq!(server.targets(), ["/count", "/count", "/last"]);
}

#[test]
fn a_server_may_speak_first_and_answer_after_the_client_is_done() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let (mut stream, mut heard) = (listener.accept().unwrap().0, String::new());
        stream.write_all(b"220 ready\n").unwrap();
        stream.read_to_string(&mut heard).unwrap();
        stream.write_all(heard.to_uppercase().as_bytes()).unwrap();
    });
    let mut sandbox = Sandbox::new();
    sandbox
        .policy(&format!("[network]\nallow = ['api.test:{port}']\nhosts = {{ 'api.test' = '127.0.0.1' }}"));
    let script = r#"
        stream = connect()
        print(read_until(stream, b"\n").decode(), end="")
        stream.sendall(b"quit")
        stream.shutdown(socket.SHUT_WR)
        print(read_all(stream))"#;
    assert_eq!(sandbox.flags(&["--env", &format!("PORT={port}")]).python(script).ok(), "220 ready\nQUIT");
}

#[test]
fn what_a_command_sends_as_it_exits_still_arrives() {
    let server = Server::plain();
    let send = r#"printf 'GET /bye HTTP/1.1\r\nHost: api.test\r\n\r\n' >/dev/tcp/api.test/$PORT"#;
    server.sandbox(OPEN).run(&["bash", "-c", send]).ok();
    eventually("the request arrives", || server.targets() == ["/bye"]);
}

#[test]
fn a_connection_is_logged_at_its_start_and_with_its_bytes_at_its_end() {
    let server = Server::plain();
    let sandbox = server.sandbox(OPEN);
    let sizes = "%{size_request} %{size_header} %{size_download}";
    let sizes =
        sandbox.sh(&format!("curl -sS -o /dev/null -w '{sizes}' http://api.test:$PORT/zeros/3000000")).ok();
    let sizes: Vec<u64> = sizes.split(' ').map(|size| size.parse().unwrap()).collect();
    let [start, end] = &sandbox.net("allow")[..] else { panic!("{:?}", sandbox.events("net")) };
    assert!(start["host"] == "api.test" && start["sent"].is_null());
    assert_eq!((&end["sent"], &end["received"]), (&sizes[0].into(), &(sizes[1] + 3_000_000).into()));
}

#[test]
fn a_server_may_be_on_ipv6() {
    let server = Server::at("[::1]:0", trusted(&["http/1.1"]));
    for inspect in [false, true] {
        let mut sandbox = server.sandbox("");
        let (port, hosts) = (server.port, "hosts = { 'api.test' = '::1' }\nca_files = ['../ca.pem']");
        sandbox.policy(&format!("[network]\nallow = ['api.test:{port}']\ninspect = {inspect}\n{hosts}"));
        assert_eq!(sandbox.sh(&format!("curl -sS https://api.test:{port}/")).ok(), "hello");
    }
}

#[test]
fn a_server_that_is_down_is_no_denial() {
    let (server, port) = (Server::plain(), crate::servers::free_port());
    let sandbox = server.sandbox(&format!("allow = ['api.test:{port}']"));
    let outcome = sandbox.sh(&format!("curl -sS --fail-with-body http://api.test:{port}/"));
    outcome.fails_with("502").fails_with("cannot reach api.test").fails_with("refused");
    assert!(sandbox.net("deny").is_empty());
}

#[test]
fn why_net_agrees_with_the_box() {
    let server = Server::plain();
    let rule = "[[network.rule]]\nhost = 'api.test:PORT'\nmethods = ['GET']\npaths = ['/open/**']";
    let sandbox = server.sandbox(rule);
    for (url, allowed) in
        [("api.test:PORT/open/a", true), ("api.test:PORT/shut", false), ("other.test:PORT/", false)]
    {
        let url = format!("http://{}", url.replace("PORT", &server.port.to_string()));
        assert_eq!(sandbox.run(&["curl", "-sf", &url]).code == 0, allowed, "{url}");
        sandbox.agentbox(&["why", "net", &url, "--policy", "../policy.toml"]).exits(i32::from(!allowed));
    }
}

#[test]
fn an_unlisted_host_waits_for_an_answer_on_any_port() {
    let server = Server::plain();
    let sandbox = server.sandbox("unlisted = 'ask'");
    for (answer, expected) in [("approve", "hello"), ("deny", "not approved")] {
        let mut run = sandbox.start("curl -sS http://api.test:$PORT/; echo");
        let mut id = None;
        eventually("the question is asked", || {
            let runs: serde_json::Value =
                serde_json::from_str(&sandbox.agentbox(&["ps", "--json"]).ok()).unwrap();
            id = runs[0]["pending"][0]["id"].as_str().map(str::to_owned);
            id.is_some()
        });
        sandbox.agentbox(&[answer, &id.unwrap()]).ok();
        assert!(run.line().contains(expected));
        run.wait();
    }
    assert_eq!(server.connections(), 1);
}

#[test]
fn check_warns_of_a_rule_that_an_open_host_makes_idle() {
    let sandbox = Server::plain().sandbox("allow = ['*.test']\n[[network.rule]]\nhost = 'api.test'");
    let outcome = sandbox.agentbox(&["check", "--policy", "../policy.toml"]);
    assert!((outcome.ok() + &outcome.stderr).contains("the rule for api.test is idle"), "{outcome:?}");
}
