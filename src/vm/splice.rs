//! Joins a stream of the link to a socket.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::{Shutdown, shutdown};

use super::frame::MAX_PAYLOAD;
use super::link::Stream;

/// Returns when both directions are done. A stream that is cut short resets the socket, and the reverse.
pub fn both_ways(stream: &Stream, socket: OwnedFd) {
    let socket = File::from(socket);
    let inward = || {
        if copy(stream, &socket).is_ok() {
            let _ = shutdown(&socket, Shutdown::Write);
            stream.wait_until_sent();
        } else {
            let _ = rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO));
            stream.abort();
        }
        // This ends the other direction's read.
        let _ = shutdown(&socket, Shutdown::Read);
    };
    std::thread::scope(|scope| {
        if thread().spawn_scoped(scope, inward).is_ok() {
            match copy(&socket, stream) {
                Ok(()) => stream.end(),
                Err(_) => stream.abort(),
            }
        }
    });
}

/// `io::copy` would splice, and a splice that waits for a socket keeps a pipe's reader out meanwhile.
pub fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut chunk = vec![0; MAX_PAYLOAD];
    loop {
        match from.read(&mut chunk) {
            Ok(0) => return Ok(()),
            Ok(count) => to.write_all(&chunk[..count])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// If no thread can start, the work is dropped, which closes whatever it held.
pub fn in_background(work: impl FnOnce() + Send + 'static) {
    let work: Box<dyn FnOnce() + Send> = Box::new(work);
    let _ = thread().spawn(work);
}

fn thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(256 << 10)
}
