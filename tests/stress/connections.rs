//! Spliced, inspected and refused connections, one after another.

use std::process::Stdio;

use crate::servers::load::assert_stalled_readers_cost_less;
use crate::servers::{INSPECTED, PYTHON, Server, memory, with_prelude};
use crate::support::{Background, eventually};

const SCRIPT: &str = r#"
    hosts = [(socket.gethostbyname(host), host) for host in ["other.test", "api.test", "unlisted.test"]]
    for count in [5_000, 45_000]:
        for number in range(count):
            address, host = hosts[number % 3]
            with TLS.wrap_socket(connect(address), server_hostname=host) as stream:
                stream.sendall(f"GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n".encode())
                assert read_all(stream).startswith("HTTP/1.1 403" if host == "unlisted.test" else "HTTP/1.1 200")
        print("done", flush=True)
        input()"#;

#[test]
#[ignore = "a soak"]
fn fifty_thousand_connections_leave_descriptors_and_memory_flat() {
    let server = Server::tls();
    let sandbox = server.sandbox(&format!("allow = ['other.test:PORT']\n{INSPECTED}"));
    let mut command = sandbox.boxed(&[PYTHON, "-c", &with_prelude(SCRIPT)]);
    let mut run = Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let pid = run.0.id();
    let descriptors = || std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();

    assert_eq!(run.line(), "done");
    let (early_descriptors, early_memory) = (descriptors(), memory(pid, "VmRSS"));
    run.send("");
    assert_eq!(run.line(), "done");
    // The relay may have come to keep a few more pipes.
    eventually("the descriptors are closed", || descriptors() <= early_descriptors + 4);
    let late_memory = memory(pid, "VmRSS");
    eprintln!(
        "descriptors: {early_descriptors}, then {}; MB: {early_memory}, then {late_memory}",
        descriptors()
    );
    assert!(late_memory <= early_memory + 2);
}

#[test]
#[ignore = "a soak"]
fn a_thousand_inspected_downloads_that_stall_with_every_buffer_full_stay_bounded() {
    assert_stalled_readers_cost_less(INSPECTED, 400_000, 150);
}
