//! Runs QEMU, and carries the guest's streams to the sockets of the box around it.
//!
//! It is a process of that box, so the guest's frames are read with no more authority than the guest has.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::net::SocketFlags;

use super::initramfs;
use super::link::{Link, Side, Stream};
use super::messages::{self, Call, MAX_MESSAGE, ToHost};
use super::places::{self, MACHINE, SUPERVISOR_SOCKET};
use super::qemu::{INITRAMFS, Machine};
use super::splice::{self, in_background};
use crate::egress::door::DOOR;
use crate::frames::Transfer;
use crate::jail::protocol::SocketKind;
use crate::lock;
use crate::status::OWN_FAILURE;
use crate::tier::Tier;

/// Its whole command line.
pub const TITLE: &str = "agentbox monitor";
/// How much of the console's end explains a failure.
const LAST_WORDS: usize = 1500;
const TICK: Duration = Duration::from_millis(250);

/// Standard input is the socket at which stand-ins arrive, and standard error a pipe that the file
/// server writes too. Standard output is that pipe's other end.
pub fn main() -> u8 {
    let console = Arc::new(Mutex::new(VecDeque::new()));
    let Err(error) = run(&console);
    // The last words of a program that has just died may still be in the pipe.
    std::thread::sleep(TICK);
    let said = String::from_utf8_lossy(lock(&console).make_contiguous()).trim().to_owned();
    let reason = if said.is_empty() { format!("{error:#}") } else { format!("{error:#}\n{said}") };
    let _ = call(&Call::Stop { at_limit: false, reason });
    OWN_FAILURE
}

fn run(console: &Arc<Mutex<VecDeque<u8>>>) -> Result<Infallible> {
    crate::fd::raise_limit();
    let (pipe, kept) = (rustix::stdio::stdout().try_clone_to_owned()?.into(), Arc::clone(console));
    in_background(move || keep_last_words(pipe, &kept));
    let machine: Machine = postcard::from_bytes(&std::fs::read(MACHINE)?)?;
    initramfs::write(File::create(INITRAMFS)?).context("cannot write the guest's initramfs")?;

    let (port, theirs) = UnixStream::pair()?;
    let mut qemu = (machine.command().stdin(OwnedFd::from(theirs)).stdout(io::stderr()).spawn())
        .with_context(|| format!("cannot start {}", machine.qemu.display()))?;
    let link = Link::new(port.try_clone()?, Side::Host);
    let (report, ended) = mpsc::channel();
    let served = Arc::clone(&link);
    in_background(move || {
        let _ = report.send(served.serve(port, |stream| in_background(move || drop(carry(&stream)))));
    });

    let mut doors = vec![rustix::stdio::stdin().try_clone_to_owned()?, TcpListener::bind(DOOR)?.into()];
    // Counted in ticks, so that the time for which the user stops the run doesn't count.
    let mut silence = Duration::ZERO;
    loop {
        match ended.recv_timeout(TICK) {
            Ok(error) if error.kind() == io::ErrorKind::InvalidData => {
                bail!("the guest broke the protocol: {error}")
            }
            Err(RecvTimeoutError::Timeout) => silence += TICK,
            _ => {
                std::thread::sleep(TICK);
                bail!(
                    "QEMU has ended{}",
                    qemu.try_wait()?.map(|status| format!(" ({status})")).unwrap_or_default()
                )
            }
        }
        if link.was_heard() {
            silence = Duration::ZERO;
            // The guest's kernel drops what comes before its init has opened the port.
            for door in doors.drain(..) {
                let _ = std::fs::remove_file(INITRAMFS);
                let link = Arc::clone(&link);
                in_background(move || admit(&door, &link));
            }
        }
        // QEMU outlives this error.
        if memchr::memmem::find(lock(console).make_contiguous(), b"KVM internal error").is_some() {
            bail!("KVM can't run the guest's kernel on this machine");
        }
        if silence >= machine.timeout {
            let (time, what) = (
                humantime::format_duration(machine.timeout),
                if doors.is_empty() { "answer" } else { "boot" },
            );
            bail!("the guest didn't {what} within {time}. If it is only slow, raise vm.timeout");
        }
    }
}

fn keep_last_words(mut pipe: PipeReader, kept: &Mutex<VecDeque<u8>>) {
    let mut chunk = [0; LAST_WORDS];
    while let Ok(count @ 1..) = pipe.read(&mut chunk) {
        let mut kept = lock(kept);
        // A dump of registers follows, which would push the cause out.
        if memchr::memmem::find(kept.make_contiguous(), b"KVM internal error").is_none() {
            kept.extend(&chunk[..count]);
            let excess = kept.len().saturating_sub(LAST_WORDS);
            kept.drain(..excess);
        }
    }
}

/// Each connection becomes a stream to the guest, and says there what it is for.
fn admit(door: &OwnedFd, link: &Arc<Link>) {
    loop {
        let Ok(visitor) = rustix::net::accept_with(door, SocketFlags::CLOEXEC) else {
            std::thread::sleep(TICK);
            continue;
        };
        let _ = rustix::net::sockopt::set_tcp_nodelay(&visitor, true);
        let Ok(stream) = link.open() else { return };
        in_background(move || splice::both_ways(&stream, visitor));
    }
}

fn carry(mut stream: &Stream) -> io::Result<()> {
    let socket: OwnedFd = match messages::receive(stream, MAX_MESSAGE)? {
        ToHost::Supervisor => UnixStream::connect(places::socket(SUPERVISOR_SOCKET))?.into(),
        ToHost::SshAgent => UnixStream::connect(places::socket(crate::egress::SSH_SOCKET))?.into(),
        ToHost::Tcp(tier, address) => {
            let socket =
                socket_in(tier, if address.is_ipv4() { SocketKind::Tcp4 } else { SocketKind::Tcp6 })?;
            rustix::net::sockopt::set_tcp_nodelay(&socket, true)?;
            rustix::net::connect(&socket, &address)?;
            socket
        }
        ToHost::Dns(tier) => {
            let (resolver, mut packet) = (UdpSocket::from(socket_in(tier, SocketKind::Udp4)?), Vec::new());
            stream.take(MAX_MESSAGE as u64).read_to_end(&mut packet)?;
            resolver.set_read_timeout(Some(Duration::from_secs(5)))?;
            resolver.send_to(&packet, (Ipv4Addr::LOCALHOST, 53))?;
            packet.resize(MAX_MESSAGE, 0);
            let length = resolver.recv(&mut packet)?;
            stream.write_all(&packet[..length])?;
            stream.end();
            return Ok(());
        }
    };
    splice::both_ways(stream, socket);
    Ok(())
}

fn socket_in(tier: Tier, kind: SocketKind) -> io::Result<OwnedFd> {
    let socket = call(&Call::Socket(tier, kind))?.pop().ok_or(io::ErrorKind::NotFound)?;
    rustix::io::ioctl_fionbio(socket.as_fd(), false)?;
    Ok(socket)
}

fn call(call: &Call) -> io::Result<Vec<OwnedFd>> {
    let supervisor = UnixStream::connect(places::socket(SUPERVISOR_SOCKET))?;
    messages::send(&supervisor, call)?;
    Ok(Transfer::new(&supervisor, None).receive(MAX_MESSAGE, 1)?.1)
}
