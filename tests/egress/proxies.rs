//! Our own proxy port, and the proxy that the host must use.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::own_network::in_own_network;
use crate::servers::{CA, INSPECTED, Server};
use crate::support::Sandbox;

#[test]
fn connect_and_socks_follow_the_same_policy() {
    let (tls, plain) = (Server::tls(), Server::plain());
    let proxies = ["$AGENTBOX_PROXY", "socks5h://${AGENTBOX_PROXY#*//}", "socks5://${AGENTBOX_PROXY#*//}"];
    for (server, scheme) in [(&tls, "https"), (&plain, "http")] {
        for policy in ["allow = ['api.test:PORT']", INSPECTED] {
            let sandbox = server.sandbox(policy);
            for proxy in proxies {
                let fetch = format!(
                    "curl -sSf -x {proxy} {scheme}://api.test:$PORT/ok {scheme}://other.test:$PORT/no"
                );
                assert_eq!(sandbox.sh(&fetch).fails_with("denied other.test").stdout, "hello");
            }
        }
        assert_eq!(server.targets(), ["/ok"; 6]);
    }
}

/// Sends everything to one server, and keeps the head of each request.
fn company_proxy(server_port: u16) -> (u16, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, heads) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<String>>>::default());
    let log = heads.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut reader, mut head) = (BufReader::new(client.try_clone().unwrap()), String::new());
            while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head).unwrap() > 0 {}
            log.lock().unwrap().push(head.clone());
            let mut server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
            if head.starts_with("CONNECT") {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            } else {
                server.write_all(head.as_bytes()).unwrap();
            }
            let mut replies = server.try_clone().unwrap();
            std::thread::spawn(move || copy(&mut replies, &mut client));
            std::thread::spawn(move || copy(&mut reader, &mut server).and(server.shutdown(Shutdown::Write)));
        }
    });
    (port, heads)
}

// The host reaches the internet only through a company's proxy, which has its own CA.
#[test]
fn allowed_traffic_goes_through_the_hosts_proxy() {
    in_own_network(|_| {
        let server = Server::tls();
        let (port, heads) = company_proxy(server.port);
        for inspect in [false, true] {
            let mut sandbox = Sandbox::new();
            sandbox.env("SSL_CERT_FILE", sandbox.write("../ca.pem", CA.pem()));
            sandbox.env("HTTPS_PROXY", format!("http://me:p%40ss@127.0.0.1:{port}"));
            sandbox.policy(&format!("[network]\nallow = ['api.test', 'intranet.test']\ninspect = {inspect}"));
            assert_eq!(sandbox.sh("curl -sS https://api.test/; env | grep -c p%40ss; true").ok(), "hello0");
            sandbox.sh("curl -sSf https://other.test/").fails_with("denied other.test");
            sandbox.sh("curl -sSf https://intranet.test/").fails_with("network.private");
        }
        let head = "CONNECT api.test:443 HTTP/1.1\r\nHost: api.test:443\r\nProxy-Authorization: Basic bWU6cEBzcw==\r\n\r\n";
        assert_eq!(*heads.lock().unwrap(), [head; 2]);
    });
}

#[test]
fn plain_http_goes_to_the_hosts_proxy_as_requests_unless_no_proxy_has_the_host() {
    in_own_network(|_| {
        let server = Server::at("0.0.0.0:80", None);
        let (port, heads) = company_proxy(server.port);
        let mut sandbox = Sandbox::new();
        sandbox.env("http_proxy", format!("127.0.0.1:{port}")).env("NO_PROXY", "localhost, .direct.test");
        sandbox.flags(&["--allow", "*.test"]);
        assert_eq!(sandbox.sh("curl -sS http://a.direct.test/ http://unknown.test/a").ok(), "hellohello");
        let heads = heads.lock().unwrap();
        assert!(heads.len() == 1 && heads[0].starts_with("GET http://unknown.test/a HTTP/1.1"), "{heads:?}");
    });
}
