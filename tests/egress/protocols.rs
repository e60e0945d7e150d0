//! Corners of TCP, SOCKS and DNS, in which a box must behave as a network does.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use crate::servers::{Scripts, Server};
use crate::support::Sandbox;

/// `$PORT` leads to a server that handles one connection.
fn with_server<T: Send + 'static>(
    serve: impl FnOnce(TcpStream) -> T + Send + 'static,
) -> (Sandbox, std::thread::JoinHandle<T>) {
    let (listener, mut sandbox) = (TcpListener::bind("127.0.0.1:0").unwrap(), Sandbox::new());
    let port = listener.local_addr().unwrap().port().to_string();
    sandbox.flags(&["--host-port", &port, "--env", &format!("PORT={port}")]);
    (sandbox, std::thread::spawn(move || serve(listener.accept().unwrap().0)))
}

fn reset(stream: TcpStream) {
    rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO)).unwrap();
}

#[test]
fn a_servers_reset_reaches_the_box_after_all_that_came_before_it() {
    // The small buffer leaves most of the answer waiting in the proxy.
    let download = r#"
        stream, count = socket.socket(), 0
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        stream.connect(("127.0.0.1", PORT))
        stream.send(b"?")
        try:
            while piece := stream.recv(64):
                count += len(piece)
            print(count, "end")
        except ConnectionResetError:
            print(count, "reset")"#;
    for (close, expected) in [(reset as fn(TcpStream), "20000 reset"), (drop, "20000 end")] {
        let (sandbox, server) = with_server(move |mut stream| {
            stream.set_nodelay(true).unwrap();
            stream.read_exact(&mut [0]).unwrap();
            stream.write_all(&[0; 20_000]).unwrap();
            close(stream);
        });
        assert_eq!(sandbox.python(download).ok(), expected);
        server.join().unwrap();
    }
}

#[test]
fn a_reset_in_the_box_reaches_the_server() {
    for (linger, expected) in [(1, Err(ErrorKind::ConnectionReset)), (0, Ok(0))] {
        let (sandbox, server) = with_server(|mut stream| {
            stream.read_exact(&mut [0; 4]).unwrap();
            stream.write_all(b"!").unwrap();
            stream.read(&mut [0]).map_err(|error| error.kind())
        });
        let upload = format!(
            r#"
            import struct
            stream = connect("127.0.0.1")
            stream.send(b"half")
            stream.recv(1)
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", {linger}, 0))
            stream.close()"#
        );
        sandbox.python(&upload).ok();
        assert_eq!(server.join().unwrap(), expected);
    }
}

#[test]
fn socks_chooses_a_method_that_the_client_offers() {
    let server = Server::plain();
    let script = r#"
        proxy = urllib.parse.urlsplit(os.environ["AGENTBOX_PROXY"])
        for methods in [b"\x02\x00", b"\x01", b"", b"\x01\x02"]:
            stream = socket.create_connection((proxy.hostname, proxy.port))
            stream.sendall(bytes([5, len(methods)]) + methods)
            print(stream.recv(2).hex())
        stream.sendall(b"\x01\x01u\x02pw")
        print(stream.recv(2).hex())
        stream.sendall(b"\x05\x01\x00\x03\x08api.test" + PORT.to_bytes(2, "big") + b"GET / HTTP/1.0\r\n\r\n")
        print(read_all(stream)[-5:])"#;
    let outcome = server.sandbox("allow = ['api.test:PORT']").python(script);
    assert_eq!(outcome.ok(), "0500\n05ff\n05ff\n0502\n0100\nhello");
}

#[test]
fn the_resolver_answers_over_tcp() {
    let server = Server::plain();
    let mut sandbox = server.sandbox("allow = ['api.test:PORT']");
    // glibc then uses TCP alone, and sends both of its questions on one connection.
    sandbox.flags(&["--env", "RES_OPTIONS=use-vc"]);
    assert_eq!(sandbox.python(" print(fetch(f'http://api.test:{PORT}/'))").ok(), "200 hello");
}
