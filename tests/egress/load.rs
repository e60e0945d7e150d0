//! Many, slow and large clients. The supervisor's peak memory is the measure.

use std::process::Stdio;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::servers::{INSPECTED, PYTHON, Scripts, Server, memory, with_prelude};
use crate::support::{Background, Sandbox};

const OPEN: &str = "allow = ['api.test:PORT']";

/// Runs a script that ends by printing a line, and returns that with the supervisor's peak in MB.
/// That leaves out the program's own code, which is several times larger in a debug build.
fn measured(sandbox: &Sandbox, script: &str) -> (String, u64) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let mut command = sandbox.boxed(&[PYTHON, "-u", "-c", &(with_prelude(script) + "\nos.read(0, 1)")]);
    let mut run = Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let line = run.line();
    let peak = memory(run.0.id(), "VmHWM") - memory(run.0.id(), "RssFile");
    eprintln!("peak: {peak} MB");
    (line, peak)
}

/// Each client asks for `SIZE` bytes and reads one. Its small socket buffers fill soon.
const STALLED_READERS: &str = r#"
    streams, address = [], socket.gethostbyname("api.test")
    for _ in range(1000):
        stream = socket.socket()
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        stream.connect((address, PORT))
        streams.append(TLS.wrap_socket(stream, server_hostname="api.test"))
    for stream in streams:
        stream.sendall(b"GET /zeros/SIZE HTTP/1.1\r\nHost: api.test\r\n\r\n")
    print(sum(stream.recv(1) == b"H" for stream in streams), fetch(API), end=" ")
    read_until(streams[-1], b"\r\n\r\n")
    print(len(streams[-1].makefile("rb").read(SIZE)))"#;

#[track_caller]
fn assert_stalled_readers_cost_less(policy: &str, size: usize, megabytes: u64) {
    let (server, script) = (Server::tls(), STALLED_READERS.replace("SIZE", &size.to_string()));
    let (line, peak) = measured(&server.sandbox(policy), &script);
    assert_eq!(line, format!("1000 200 hello {size}"));
    assert!(peak < megabytes, "{peak} MB");
}

#[test]
fn a_thousand_stalled_connections_leave_the_supervisor_responsive_and_small() {
    assert_stalled_readers_cost_less(OPEN, 400_000, 50);
    assert_stalled_readers_cost_less(INSPECTED, 4000, 90);
}

#[test]
fn a_thousand_inspected_downloads_that_stall_with_every_buffer_full_stay_bounded() {
    assert_stalled_readers_cost_less(INSPECTED, 400_000, 140);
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
        assert!(peak < 90, "{peak} MB");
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
    assert!(peak < 20, "{peak} MB");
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
