//! Listens in the guest's box wherever the supervisor listens in the box around it, and carries each
//! connection and query there.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use rustix::event::epoll;
use rustix::net::SocketFlags;

use super::host::Host;
use super::workers::Workers;
use crate::egress::{listen_in_box, refused, socket_in_box};
use crate::jail::protocol::SocketKind;
use crate::lock;
use crate::routes::{MAX_ROUTES, Route};
use crate::run::Run;
use crate::tier::Tier;
use crate::vm::link::Stream;
use crate::vm::messages::{Call, MAX_MESSAGE, ToHost};
use crate::vm::splice::{self, in_background};

// For each tier.
const CONNECTIONS: usize = 384;
const QUERIES: usize = 16;
const MAX_REFUSALS: usize = 1024;
/// How long the last bytes that the box wrote may take to leave.
const DRAIN_TIME: Duration = Duration::from_secs(1);

pub struct Network {
    run: Arc<Run>,
    host: Host,
    tiers: HashMap<Tier, Acceptor>,
    listening: Mutex<Listening>,
}

struct Acceptor {
    epoll: OwnedFd,
    workers: Arc<Workers>,
}

#[derive(Default)]
struct Listening {
    /// How many of the host's routes have been seen.
    known: u64,
    /// By the route's number.
    listeners: IndexMap<u64, (OwnedFd, SocketAddr)>,
    aliases: HashSet<(Tier, Ipv4Addr)>,
}

impl Network {
    pub fn open(run: &Arc<Run>, host: &Host) -> Result<Arc<Self>> {
        let mut tiers = HashMap::new();
        for tier in [run.policy.top_tier(), Tier::Tools] {
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            tiers.insert(tier, Acceptor { epoll, workers: Workers::new(CONNECTIONS) });
        }
        let network =
            Arc::new(Self { run: Arc::clone(run), host: host.clone(), tiers, listening: Mutex::default() });
        for &tier in network.tiers.keys() {
            let resolver = run.jail.socket(tier, SocketKind::Udp4)?;
            rustix::io::ioctl_fionbio(&resolver, false)?;
            rustix::net::bind(&resolver, &SocketAddr::from((Ipv4Addr::LOCALHOST, 53)))?;
            let (for_queries, for_connections) = (Arc::clone(&network), Arc::clone(&network));
            in_background(move || for_queries.resolve(tier, resolver.into()));
            in_background(move || for_connections.accept(tier));
            if let Ok(refusals) = refused::socket(run, tier) {
                let host = host.clone();
                in_background(move || drop(repeat_refusals(&host, tier, refusals)));
            }
        }
        network.follow_routes().context("cannot reach the supervisor")?;
        Ok(network)
    }

    /// Called when the box is dead.
    pub fn drain(&self) {
        self.tiers.values().for_each(|acceptor| acceptor.workers.wait_until_idle(DRAIN_TIME));
    }

    /// For a published port.
    pub fn reach_server(&self, tier: Tier, address: SocketAddr, mut visitor: &Stream) -> io::Result<()> {
        let socket = socket_in_box(&self.run, tier, address)?;
        rustix::io::ioctl_fionbio(&socket, false)?;
        rustix::net::sockopt::set_tcp_nodelay(&socket, true)?;
        rustix::net::connect(&socket, &address)?;
        visitor.write_all(&[0])?;
        splice::both_ways(visitor, socket);
        Ok(())
    }

    pub fn follow_routes(&self) -> io::Result<()> {
        let known = lock(&self.listening).known;
        let (count, routes): (u64, Vec<Route>) = self.host.call(&Call::Routes { known })?;
        let listening = &mut *lock(&self.listening);
        for (number, route) in (count - routes.len() as u64..).zip(routes) {
            if number >= listening.known {
                // We listen there already, or a server in the box does, which then gets the connections.
                let _ = self.listen(listening, number, route);
                listening.known = number + 1;
            }
        }
        Ok(())
    }

    fn listen(&self, listening: &mut Listening, number: u64, (tier, address): Route) -> io::Result<()> {
        let acceptor = self.tiers.get(&tier).ok_or(io::ErrorKind::NotFound)?;
        let socket = listen_in_box(&self.run, tier, address).or_else(|error| match address.ip() {
            IpAddr::V4(ip) if error.kind() == io::ErrorKind::AddrNotAvailable => {
                listening.aliases.insert((tier, ip));
                let handle = self.run.jail.socket(tier, SocketKind::Udp4)?;
                crate::sys::alias::add_to_loopback(handle.as_fd(), listening.aliases.len(), ip)?;
                listen_in_box(&self.run, tier, address)
            }
            _ => Err(error),
        })?;
        epoll::add(&acceptor.epoll, &socket, epoll::EventData::new_u64(number), epoll::EventFlags::IN)?;
        listening.listeners.insert(number, (socket, address));
        if listening.listeners.len() > MAX_ROUTES {
            listening.listeners.shift_remove_index(0);
        }
        Ok(())
    }

    fn accept(&self, tier: Tier) {
        let (Acceptor { epoll, workers }, mut events) = (&self.tiers[&tier], Vec::with_capacity(16));
        loop {
            let _ = epoll::wait(epoll, rustix::buffer::spare_capacity(&mut events), None);
            for event in events.drain(..) {
                let accepted =
                    lock(&self.listening).listeners.get(&event.data.u64()).and_then(|(listener, address)| {
                        Some((rustix::net::accept_with(listener, SocketFlags::CLOEXEC).ok()?, *address))
                    });
                let Some((client, address)) = accepted else { continue };
                let host = self.host.clone();
                workers.start(move || {
                    let _ = rustix::net::sockopt::set_tcp_nodelay(&client, true);
                    let _ = host
                        .open(&ToHost::Tcp(tier, address))
                        .map(|stream| splice::both_ways(&stream, client));
                });
            }
        }
    }

    fn resolve(self: Arc<Self>, tier: Tier, resolver: UdpSocket) {
        let (resolver, workers) = (Arc::new(resolver), Workers::new(QUERIES));
        loop {
            let mut query = vec![0; MAX_MESSAGE];
            let Ok((length, client)) = resolver.recv_from(&mut query) else { continue };
            let (network, resolver) = (Arc::clone(&self), Arc::clone(&resolver));
            workers.start(move || {
                let _ = network
                    .answer(tier, &query[..length])
                    .and_then(|answer| resolver.send_to(&answer, client));
            });
        }
    }

    fn answer(&self, tier: Tier, query: &[u8]) -> io::Result<Vec<u8>> {
        let (stream, mut answer) = (self.host.open(&ToHost::Dns(tier))?, Vec::new());
        (&stream).write_all(query)?;
        stream.end();
        (&stream).read_to_end(&mut answer)?;
        // The client connects as soon as it has the address.
        self.follow_routes()?;
        Ok(answer)
    }
}

/// The supervisor sees refusals in the box around the guest, so each connection is tried there too.
fn repeat_refusals(host: &Host, tier: Tier, socket: OwnedFd) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&socket, false)?;
    let (socket, mut packet, mut seen) =
        (UdpSocket::from(socket), refused::Packet::default(), HashSet::new());
    while seen.len() < MAX_REFUSALS {
        socket.recv(&mut packet)?;
        let address = refused::address(packet);
        if seen.insert(address) {
            host.open(&ToHost::Tcp(tier, address.into()))?;
        }
    }
    Ok(())
}
