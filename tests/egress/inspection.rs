//! Rules by method and path, on decrypted connections.

use hyper::Version;
use rcgen::{BasicConstraints, IsCa, KeyPair};

use crate::servers::{CA, INSPECTED, Scripts, Server, acceptor, certificate, trusted};

const READ_ONLY: &str = "[[network.rule]]\nhost = 'api.test:PORT'\nmethods = ['get']\npaths = ['/public/**']";

#[test]
fn a_rule_allows_its_methods_and_paths_and_nothing_else() {
    let server = Server::tls();
    let sandbox = server.sandbox(READ_ONLY);
    for request in ["$API/private", "-d x $API/public/a", "--http1.1 -X DELETE $API/public/a"] {
        let denied = sandbox.sh(&format!("curl -sS --fail-with-body {request}"));
        denied.fails_with("403").fails_with("[[network.rule]] allows only GET on /public/**");
        assert!(denied.stdout.contains("policy.toml:") && denied.stdout.contains("--allow api.test:"));
    }
    assert_eq!(server.connections(), 0);
    assert_eq!(sandbox.sh("curl -sS \"$API/public/a?b=/../c\"").ok(), "hello");
}

#[test]
fn no_spelling_of_a_path_gets_around_a_rule() {
    let server = Server::tls();
    let paths = "/public/../private /public/%2e%2e/private /public/..%2fprivate /public/%252e%252e/private \
        /public/..\\;/private /public/..%5cprivate /public%2f..%2fprivate //private/public/ /public/%00 /publicity \
        /private?/public/ /public/ok";
    let script = format!(
        "for version in --http1.1 --http2; do for path in {paths}; do
            curl -s $version --path-as-is -o /dev/null -w '%{{http_code}} ' \"$API$path\"; done; done"
    );
    assert_eq!(server.sandbox(READ_ONLY).sh(&script).ok(), ("403 ".repeat(11) + "200 ").repeat(2).trim_end());
    assert_eq!(server.targets(), ["/public/ok", "/public/ok"]);
}

#[test]
fn a_request_whose_meaning_is_ambiguous_is_refused() {
    let server = Server::tls();
    let script = r#"
        for request in [
            "GET /public/a HTTP/1.1\r\nHost: other.test\r\n",
            "GET /public/a HTTP/1.1\r\nHost: api.test:1\r\n",
            "GET /public/a HTTP/1.1\r\nHost: api.test\r\nHost: other.test\r\n",
            "GET https://other.test/public/a HTTP/1.1\r\nHost: api.test\r\n",
            "CONNECT other.test:443 HTTP/1.1\r\nHost: api.test\r\n",
            "GET /public/a HTTP/1.1\r\nHost: api.test\r\nX-HTTP-Method-Override: DELETE\r\n",
            "GET /public/a?_method=DELETE HTTP/1.1\r\nHost: api.test\r\n",
            "GET /public/a HTTP/1.1\r\nHost: api.test\r\nContent-Length: 1\r\nContent-Length: 2\r\n",
            "GET /public/ok HTTP/1.1\r\nHost: api.test\r\n",
        ]:
            stream = connect_tls()
            stream.sendall(f"{request}\r\n".encode())
            print(read_until(stream, b"\n").split()[1].decode(), end=" ")"#;
    let sandbox = server.sandbox(READ_ONLY);
    assert_eq!(sandbox.python(script).ok(), "403 403 403 403 403 403 403 400 200");
    sandbox.sh("curl -sSf --http2 -H 'Host: other.test' $API/public/a").fails_with("403");
    assert_eq!(server.targets(), ["/public/ok"]);
}

#[test]
fn a_body_cannot_smuggle_a_second_request() {
    let server = Server::tls();
    let script = r#"
        stream = connect_tls()
        hidden = "0\r\n\r\nGET /private HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n"
        lengths = f"Content-Length: {len(hidden)}\r\nTransfer-Encoding: chunked"
        stream.sendall(f"GET /public/a HTTP/1.1\r\nHost: api.test\r\n{lengths}\r\n\r\n{hidden}".encode())
        print(read_all(stream))"#;
    assert!(server.sandbox(READ_ONLY).python(script).ok().starts_with("HTTP/1.1"));
    assert!(!server.targets().contains(&"/private".into()));
}

#[test]
fn rules_hold_for_plain_http_and_no_upgrade_escapes_them() {
    let server = Server::plain();
    let sandbox = server.sandbox(READ_ONLY);
    assert_eq!(sandbox.sh("curl -sS --http2 http://api.test:$PORT/public/a").ok(), "hello");
    assert_eq!(server.last().header("upgrade"), "");
    sandbox.sh("curl -sSf http://api.test:$PORT/private").fails_with("403");
    sandbox
        .sh("curl -sSf --http2-prior-knowledge http://api.test:$PORT/private")
        .fails_with("only well-formed");
    assert_eq!(server.targets(), ["/public/a"]);
}

#[test]
fn either_side_may_speak_either_version_of_http() {
    for (protocols, best) in [(&["h2", "http/1.1"][..], Version::HTTP_2), (&["http/1.1"], Version::HTTP_11)] {
        let server = Server::at("127.0.0.1:0", trusted(protocols));
        let sandbox = server.sandbox(INSPECTED);
        for (flag, shown, used) in [("--http2", "2", best), ("--http1.1", "1.1", Version::HTTP_11)] {
            let before = server.connections();
            let script = format!(
                "head -c 3000000 /dev/zero | curl -sS {flag} -T - -w ' %{{http_version}} ' $API/count \
                    --next {flag} -d abc $API/count --next {flag} -w ' %{{size_download}}' -o /dev/null $API/zeros/5000000"
            );
            assert_eq!(sandbox.sh(&script).ok(), format!("3000000 {shown} 3 5000000"));
            assert_eq!((server.last().version, server.connections() - before), (used, 1));
        }
        let parallel = sandbox.sh("curl -sS --no-progress-meter --parallel \"$API/[1-40]\"").ok();
        assert_eq!(parallel, "hello".repeat(40));
    }
}

#[test]
fn events_arrive_before_their_stream_ends() {
    let server = Server::tls();
    let secret = "[secrets.KEY]\nfrom = { env = 'KEY' }\nhosts = ['api.test']";
    for (flag, more) in [("--http1.1", ""), ("--http2", ""), ("--http1.1", secret), ("--http2", secret)] {
        let mut sandbox = server.sandbox(&format!("{INSPECTED}{more}"));
        // The server holds the second event back until the first has been read.
        let script = format!("curl -sSN {flag} $API/events | {{ read first; curl -sS $API/release; cat; }}");
        assert_eq!(sandbox.env("KEY", "a-dummy-secret").sh(&script).ok(), "released\ndata: second");
    }
}

// Codex talks to its model over a WebSocket.
#[test]
fn websocket_frames_flow_both_ways_and_a_refused_upgrade_is_refused_at_once() {
    let script = |connect: &str| {
        format!(
            r#"
            stream = {connect}()
            head = open_websocket(stream)
            print(head.split()[1].decode(), end=" ")
            if b" 101 " in head:
                print(read_message(stream), end="")
                stream.sendall(b"\x81\x84\0\0\0\0ping")
                print(read_message(stream))"#
        )
    };
    for (server, connect) in [(Server::tls(), "connect_tls"), (Server::plain(), "connect")] {
        for policy in [INSPECTED, "allow = ['api.test:PORT']"] {
            assert_eq!(server.sandbox(policy).python(&script(connect)).ok(), "101 hi ping");
        }
        assert_eq!(server.sandbox(READ_ONLY).python(&script(connect)).ok(), "403");
    }
}

#[test]
fn a_server_is_verified_before_it_gets_a_request() {
    let key = KeyPair::generate().unwrap();
    let mut own_root = certificate(&["api.test"]);
    own_root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let mut expired = own_root.clone();
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let (own_root, expired) = (own_root.self_signed(&key).unwrap(), expired.self_signed(&key).unwrap());
    let misnamed = certificate(&["other.test"]).signed_by(&key, &CA).unwrap();
    for (shown, roots, accepted) in [
        (&own_root, CA.pem(), false),
        (&misnamed, CA.pem(), false),
        (&expired, expired.pem(), false),
        (&own_root, own_root.pem(), true),
    ] {
        let server = Server::at("127.0.0.1:0", Some(acceptor(shown.der(), &key, &[])));
        let sandbox = server.sandbox(INSPECTED);
        sandbox.write("../ca.pem", roots);
        let body = sandbox.sh("curl -sS $API/").ok();
        assert!(body.contains(if accepted { "hello" } else { "can't be verified" }), "{body}");
        assert_eq!(server.seen().len(), usize::from(accepted));
    }
}

#[test]
fn a_ca_file_gives_the_box_its_certificates_and_never_its_key() {
    let server = Server::tls();
    let sandbox = server.sandbox("allow = ['api.test:PORT']");
    sandbox.write("../ca.pem", CA.key().serialize_pem() + &CA.pem());
    let script = "curl -sS $API/; cat $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS | grep -c 'PRIVATE KEY'";
    assert_eq!(sandbox.sh(script).stdout, "hello0\n");
    sandbox.write("../ca.pem", "nonsense");
    sandbox.sh("true").exits(125).fails_with("no PEM certificate");
}

#[test]
fn inspect_logs_each_request_with_its_status_and_bytes() {
    let server = Server::tls();
    let sandbox = server.sandbox("allow = ['api.test:PORT']\ninspect = true");
    sandbox.sh("curl -sS -d 123456789012 \"$API/count?a=b\"").ok();
    let events = sandbox.net("allow");
    let end = events.iter().find(|event| event["status"] == 200).unwrap();
    assert_eq!(end["url"], format!("https://api.test:{}/count?a=b", server.port));
    assert_eq!((&end["method"], &end["sent"], &end["received"]), (&"POST".into(), &12.into(), &2.into()));
    assert_eq!(events.len(), 4, "the start and the end of a connection and of a request: {events:?}");
}

#[test]
fn where_there_is_a_ca_a_denied_https_request_gets_a_403() {
    let sandbox = Server::tls().sandbox(INSPECTED);
    let denied = sandbox.sh("curl -sS --fail-with-body https://unlisted.test/");
    assert!(denied.fails_with("403").stdout.contains("--allow unlisted.test"));
}
