//! Many, slow and large clients. The supervisor's peak memory is the measure.

use std::process::Stdio;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::servers::{INSPECTED, PYTHON, Scripts, Server, memory, with_prelude};
use crate::support::{Background, Sandbox};

const OPEN: &str = "allow = ['api.test:PORT']";

/// Runs a script that ends by printing a line, and returns that with the supervisor's peak in MB.
fn measured(sandbox: &Sandbox, script: &str) -> (String, u64) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let mut command = sandbox.boxed(&[PYTHON, "-u", "-c", &(with_prelude(script) + "\ninput()")]);
    let mut run = Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let result = (run.line(), memory(run.0.id(), "VmHWM"));
    eprintln!("peak: {} MB, of which the program is {}", result.1, memory(run.0.id(), "RssFile"));
    result
}

/// Each client asks for more than every buffer on the way holds, and reads one byte of it.
const STALLED_READERS: &str = r#"
    streams = []
    for _ in range(1000):
        stream = socket.socket()
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        stream.connect(("api.test", PORT))
        streams.append(TLS.wrap_socket(stream, server_hostname="api.test"))
    for stream in streams:
        stream.sendall(b"GET /zeros/600000 HTTP/1.1\r\nHost: api.test\r\n\r\n")
    print(sum(stream.recv(1) == b"H" for stream in streams), fetch(API))"#;

#[test]
fn a_thousand_stalled_connections_leave_the_supervisor_responsive_and_small() {
    for policy in [OPEN, INSPECTED] {
        let server = Server::tls();
        let (line, peak) = measured(&server.sandbox(policy), STALLED_READERS);
        assert_eq!(line, "1000 200 hello");
        assert!(peak < 100, "{peak} MB");
    }
}

#[test]
fn a_thousand_heads_that_never_end_leave_the_supervisor_responsive_and_small() {
    let script = r#"
        streams = [connect() for _ in range(1000)]
        for stream in streams:
            stream.sendall(b"GET / HTTP/1.1\r\nHost: api.test\r\nX: " + b"x" * 60000)
        print(fetch(f"http://api.test:{PORT}/"))"#;
    for policy in [OPEN, INSPECTED] {
        let server = Server::plain();
        let (line, peak) = measured(&server.sandbox(policy), script);
        assert_eq!((line.as_str(), server.seen().len()), ("200 hello", 1));
        assert!(peak < 100, "{peak} MB");
    }
}

#[test]
fn an_oversized_head_is_refused() {
    let script = r#"
        for size in [30_000, 100_000]:
            print(fetch(f"http://api.test:{PORT}/", X="x" * size)[:3], end=" ")"#;
    for (policy, statuses) in [(OPEN, "200 403"), (INSPECTED, "200 431")] {
        let server = Server::plain();
        assert_eq!(server.sandbox(policy).python(script).ok(), statuses);
        assert_eq!(server.seen().len(), 1);
    }
}

#[test]
fn a_body_of_two_gigabytes_streams_in_constant_memory() {
    let script = r#"
        import subprocess
        curl = ["curl", "-sS", "--http1.1", "-o", "/dev/null", "-w", "%{size_download}", API + "/zeros/2147483649"]
        print(subprocess.check_output(curl, text=True))"#;
    let server = Server::tls();
    let (line, peak) = measured(&server.sandbox(INSPECTED), script);
    assert_eq!(line, "2147483649");
    assert!(peak < 50, "{peak} MB");
}

#[test]
fn a_flood_of_names_displaces_no_allowed_one() {
    let script = r#"
        address = socket.gethostbyname("api.test")
        for number in range(1000):
            socket.gethostbyname(f"n{number}.test")
        print(fetch(f"http://{address}:{PORT}/", Host="api.test"))"#;
    let server = Server::plain();
    let outcome = server.sandbox(OPEN).python(script);
    assert!(outcome.ok() == "200 hello" && outcome.stderr.lines().count() < 12, "{outcome:?}");
}
