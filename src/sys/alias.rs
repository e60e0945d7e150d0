//! More addresses for a network namespace's loopback device.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};

/// `struct ifreq` with the `sockaddr_in` member of its union.
#[repr(C)]
struct AddressRequest {
    name: [u8; libc::IFNAMSIZ],
    family: libc::sa_family_t,
    port: u16,
    address: [u8; 4],
    rest: [u8; 16],
}

const _: () = assert!(size_of::<AddressRequest>() >= size_of::<libc::ifreq>());

/// Adds one address, as the alias `lo:NUMBER`, in the namespace that `socket` belongs to. The owner
/// of that namespace's user namespace may do so from outside.
pub fn add_to_loopback(socket: BorrowedFd<'_>, number: usize, address: Ipv4Addr) -> io::Result<()> {
    let mut name = [0; libc::IFNAMSIZ];
    io::Write::write_all(&mut &mut name[..libc::IFNAMSIZ - 1], format!("lo:{number}").as_bytes())?;
    for (operation, value) in [(libc::SIOCSIFADDR, address), (libc::SIOCSIFNETMASK, Ipv4Addr::BROADCAST)] {
        let family = libc::AF_INET as libc::sa_family_t;
        let request = AddressRequest { name, family, port: 0, address: value.octets(), rest: [0; 16] };
        // SAFETY: both operations read one `ifreq` and write nothing, and `request` is at least that
        // long and has no padding.
        if unsafe { libc::ioctl(socket.as_raw_fd(), operation as libc::Ioctl, &raw const request) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
