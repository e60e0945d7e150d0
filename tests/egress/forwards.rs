//! Loopback ports, in both directions.

use std::net::TcpListener;

use crate::servers::{PYTHON, Server, free_port};
use crate::support::{Background, Sandbox};

/// Serves the workspace in a box until the run's stdin closes.
fn dev_server(sandbox: &Sandbox, address: &str, port: u16) -> Background {
    sandbox.write("index.html", "from the box");
    let mut run =
        sandbox.start(&format!("{PYTHON} -u -m http.server --bind {address} {port} 2>/dev/null & read _"));
    assert!(run.line().starts_with("Serving"));
    run
}

// A database on the host, used from the box.
#[test]
fn a_host_port_is_closed_until_it_is_named() {
    let (server, neighbour) = (Server::plain(), Server::plain());
    let mut sandbox = Sandbox::new();
    let fetch = |host: &str, port: u16| format!("curl -sS http://{host}:{port}/");
    sandbox.sh(&fetch("127.0.0.1", server.port)).exits(7);

    sandbox.flags(&["--host-port", &server.port.to_string()]);
    for host in ["127.0.0.1", "localhost", "[::1]"] {
        assert_eq!(sandbox.sh(&fetch(host, server.port)).ok(), "hello");
    }
    sandbox.sh(&fetch("127.0.0.1", neighbour.port)).exits(7);
    let through_proxy = fetch("127.0.0.1", neighbour.port) + " --fail-with-body -x $AGENTBOX_PROXY";
    sandbox.sh(&through_proxy).fails_with("--host-port");
    assert_eq!(neighbour.connections(), 0);
}

// A dev server in the box, opened in the host's browser.
#[test]
fn a_port_of_the_box_is_closed_until_it_is_published() {
    let (mut sandbox, port) = (Sandbox::new(), free_port());
    let fetch = format!("curl -sS http://localhost:{port}/");
    let unpublished = dev_server(&sandbox, "127.0.0.1", port);
    sandbox.unboxed(&fetch).exits(7);
    drop(unpublished);

    sandbox.flags(&["--publish", &port.to_string()]);
    for address in ["127.0.0.1", "0.0.0.0", "::1"] {
        let mut run = dev_server(&sandbox, address, port);
        assert_eq!(sandbox.unboxed(&fetch).ok(), "from the box");
        run.wait();
    }
}

#[test]
fn a_taken_port_is_published_at_another() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let outcome = Sandbox::new().flags(&["--publish", &port]).sh("echo ran");
    assert!(outcome.ok() == "ran" && outcome.stderr.contains("published at localhost:"), "{outcome:?}");
}

#[test]
fn a_port_cannot_go_both_ways() {
    Sandbox::new()
        .flags(&["--publish", "3000", "--host-port", "3000"])
        .sh("true")
        .exits(125)
        .fails_with("loop");
}

#[test]
fn a_dev_server_may_use_the_port_of_an_allowed_host() {
    let server = Server::plain();
    let script = format!("{PYTHON} -c 'import socket; socket.create_server((\"0.0.0.0\", {}))'", server.port);
    server.sandbox("allow = ['api.test:PORT']").sh(&script).ok();
}
