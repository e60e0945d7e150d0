//! Notices the connections that the box's own kernel refuses, since nothing listens for them there.
//!
//! Listening on every port would take the ports from the box's own servers, and checking each `connect`
//! would slow it. A raw socket that gets only the refusals changes nothing that the box sees.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::UdpSocket;

use super::gateway::TierState;
use super::listeners::{Listener, Published, Role};
use super::refusal::{Cause, Refusal};
use super::servers;
use super::task;
use crate::jail::protocol::SocketKind;
use crate::lock;
use crate::policy::network::{Endpoint, Reach, reach, unlisted};
use crate::run::Run;
use crate::tier::Tier;

/// Each is logged once, and a scan of ports logs no more than this.
const MAX_ENDPOINTS: usize = 64;
/// How long the lists of servers are taken to be true.
const FRESH: Duration = Duration::from_millis(500);
/// The kernel's own packets have no IP options.
const TCP: usize = 20;

/// As much of a refusal as tells who was asked.
pub type Packet = [u8; TCP + 2];

pub fn address([.., a, b, c, d, _, _, _, _, high, low]: Packet) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::new(a, b, c, d), u16::from_be_bytes([high, low]))
}

pub(super) fn open(run: &Run, tier: Tier, published: &Published) -> io::Result<Listener> {
    Ok(Listener { socket: socket(run, tier)?, tier, role: Role::Refusals(published.clone()) })
}

pub fn socket(run: &Run, tier: Tier) -> io::Result<OwnedFd> {
    const RESET_AND_ACK: u32 = 0x14;
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |size, offset: usize| step(libc::BPF_LD | size | libc::BPF_ABS, (TCP + offset) as u32, 0);
    let or_skip = |value, steps| step(libc::BPF_JMP | libc::BPF_JEQ, value, steps);
    // Only the reset that answers a connection's first packet has the sequence number 0.
    let program = [
        load(libc::BPF_B, 13),
        or_skip(RESET_AND_ACK, 3),
        load(libc::BPF_W, 4),
        or_skip(0, 1),
        step(libc::BPF_RET, u32::MAX, 0),
        step(libc::BPF_RET, 0, 0),
    ];
    let socket = run.jail.socket(tier, SocketKind::RawTcp4)?;
    crate::sys::socket_filter::attach(socket.as_fd(), &program)?;
    Ok(socket)
}

pub(super) fn serve(link: Arc<TierState>, socket: OwnedFd, published: Published) -> io::Result<()> {
    let socket = UdpSocket::from_std(socket.into())?;
    let mut watch = Watch { link, published, logged: HashSet::new(), on_host_alone: None };
    task::spawn(async move {
        let mut packet = Packet::default();
        while watch.logged.len() < MAX_ENDPOINTS && socket.recv(&mut packet).await.is_ok() {
            let refused = address(packet);
            watch.note(*refused.ip(), refused.port());
        }
    });
    Ok(())
}

struct Watch {
    link: Arc<TierState>,
    published: Published,
    logged: HashSet<(Ipv4Addr, u16)>,
    on_host_alone: Option<(Instant, BTreeSet<u16>)>,
}

impl Watch {
    fn note(&mut self, address: Ipv4Addr, port: u16) {
        if self.logged.contains(&(address, port)) {
            return;
        }
        let host = if address == Ipv4Addr::LOCALHOST && self.means_the_host(port) {
            Some("localhost".to_owned())
        } else {
            lock(&self.link.names).name_at(address).map(str::to_owned)
        };
        let Some(endpoint) = host.map(|host| Endpoint { host, port }) else { return };
        let policy = self.link.policy();
        let refusal = match reach(policy, self.link.tier, &endpoint) {
            Reach::Unlisted => Refusal::new(Cause::Unlisted, unlisted(policy, &endpoint).rule),
            Reach::Denied(verdict) => Refusal::by_rule(Cause::Forbidden, &verdict),
            _ => return,
        };
        self.logged.insert((address, port));
        self.link.gateway.ledger.deny(self.link.tier, &endpoint, None, &refusal);
        self.link.gateway.approvals.note_denial(endpoint);
    }

    /// Most refusals are of a client that waits for one of the box's own servers to start.
    fn means_the_host(&mut self, port: u16) -> bool {
        if lock(&self.published).iter().any(|(inside, outside)| port == *inside || port == *outside) {
            return false;
        }
        self.on_host_alone.take_if(|(time, _)| time.elapsed() > FRESH);
        let (_, ports) = self.on_host_alone.get_or_insert_with(|| {
            let own = servers::in_box(&self.link.gateway.run, self.link.tier);
            (Instant::now(), &servers::on_host() - &own)
        });
        ports.contains(&port)
    }
}
