//! Measures the supervisor under load.

use std::process::Stdio;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{PYTHON, Server, memory, with_prelude};
use crate::support::{Background, Sandbox};

/// Runs a script that ends by printing a line, and returns that with the supervisor's peak in MB.
/// That leaves out the program's own code, which is several times larger in a debug build.
pub fn measured(sandbox: &Sandbox, script: &str) -> (String, u64) {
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
pub fn assert_stalled_readers_cost_less(policy: &str, size: usize, megabytes: u64) {
    let (server, script) = (Server::tls(), STALLED_READERS.replace("SIZE", &size.to_string()));
    let (line, peak) = measured(&server.sandbox(policy), &script);
    assert_eq!(line, format!("1000 200 hello {size}"));
    assert!(peak < megabytes, "{peak} MB");
}
