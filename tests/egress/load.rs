//! Many, slow and large clients. The supervisor's peak memory is the measure.

use crate::servers::load::{assert_stalled_readers_cost_less, measured};
use crate::servers::{INSPECTED, Scripts, Server};

const OPEN: &str = "allow = ['api.test:PORT']";

#[test]
fn a_thousand_stalled_connections_leave_the_supervisor_responsive_and_small() {
    assert_stalled_readers_cost_less(OPEN, 200_000, 50);
    assert_stalled_readers_cost_less(INSPECTED, 4000, 90);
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
