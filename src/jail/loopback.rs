//! The only interface that a box has.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sched::CloneFlags;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::protocol::SocketKind;

const INDEX: u32 = 1;
/// The resolver hands out addresses from this network, and all of it is local.
const EGRESS_NETWORK: ([u8; 4], u8) = ([198, 18, 0, 1], 15);

/// Moves the calling thread to a new network namespace that is ready for use.
pub fn new_network() -> io::Result<()> {
    nix::sched::unshare(CloneFlags::CLONE_NEWNET)?;
    set_up()
}

/// Nobody in the box has a capability, so this is the only way to serve on port 80. `sysctls` is a
/// writable /proc/sys.
pub fn open_low_ports(sysctls: impl AsFd) -> io::Result<()> {
    crate::fd::write_file(sysctls, "net/ipv4/ip_unprivileged_port_start", "0")
}

/// In the caller's network.
pub fn socket(kind: SocketKind) -> io::Result<OwnedFd> {
    let protocol = (kind == SocketKind::RawTcp4).then_some(rustix::net::ipproto::TCP);
    let (family, kind) = match kind {
        SocketKind::Tcp4 => (AddressFamily::INET, SocketType::STREAM),
        SocketKind::Tcp6 => (AddressFamily::INET6, SocketType::STREAM),
        SocketKind::Udp4 => (AddressFamily::INET, SocketType::DGRAM),
        SocketKind::RawTcp4 => (AddressFamily::INET, SocketType::RAW),
    };
    Ok(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, protocol)?)
}

fn set_up() -> io::Result<()> {
    let netlink =
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let up = libc::IFF_UP.to_ne_bytes();
    // struct ifinfomsg
    request(&netlink, libc::RTM_NEWLINK, 0, &[[0; 4], INDEX.to_ne_bytes(), up, up].concat())?;

    // struct ifaddrmsg, then one attribute
    let (address, prefix) = EGRESS_NETWORK;
    let header = [libc::AF_INET as u8, prefix, 0, libc::RT_SCOPE_UNIVERSE];
    let attribute = [8u16.to_ne_bytes(), libc::IFA_LOCAL.to_ne_bytes()].concat();
    let body = [&header[..], &INDEX.to_ne_bytes(), &attribute, &address].concat();
    request(&netlink, libc::RTM_NEWADDR, libc::NLM_F_CREATE, &body)
}

fn request(netlink: impl AsFd, kind: u16, flags: libc::c_int, body: &[u8]) -> io::Result<()> {
    const HEADER: usize = size_of::<libc::nlmsghdr>();
    let length = (HEADER + body.len()) as u32;
    let flags = (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
    let message =
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat();
    rustix::net::send(&netlink, &message, SendFlags::empty())?;

    let mut acknowledgement = [0; HEADER + 4];
    rustix::net::recv(&netlink, &mut acknowledgement, RecvFlags::empty())?;
    let [.., a, b, c, d] = acknowledgement;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negative => Err(io::Error::from_raw_os_error(-negative)),
    }
}
