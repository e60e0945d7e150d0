//! The sockets that the policy calls for: the resolver, port forwards and the ssh agent.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::AbortHandle;

use super::gateway::{ConnectionPermit, TierState};
use super::stream::{LOOPBACKS, Stream, pause_after_failed_accept};
use super::{connection, proxy, relay, ssh, task};
use crate::jail::protocol::SocketKind;
use crate::policy::Policy;
use crate::policy::network::{Endpoint, forwarded_ports, listed};
use crate::run::Run;
use crate::tier::Tier;

pub const RESOLVER_PORT: u16 = 53;
const BACKLOG: i32 = 4096;
/// How many ports after a taken one are tried, before the kernel chooses.
const NEAR: u16 = 20;

/// The host's port for each published one of the box.
pub type Published = Arc<Mutex<BTreeMap<u16, u16>>>;

pub struct Listener {
    pub socket: OwnedFd,
    pub tier: Tier,
    pub role: Role,
}

pub enum Role {
    Dns,
    DnsOverTcp,
    SshAgent,
    Tcp(Purpose),
    Refusals(Published),
    /// The listeners of later grants.
    Arrivals(UnboundedReceiver<Vec<Listener>>),
}

/// What a connection to a TCP listener is for.
#[derive(Clone)]
pub enum Purpose {
    Reach(Endpoint),
    Proxy,
    /// From the host to this port of the box.
    Publish(u16),
}

/// The tiers whose networks have a way out.
pub fn networks(policy: &Policy) -> Vec<Tier> {
    let mut tiers = vec![policy.top_tier(), Tier::Tools];
    tiers.dedup();
    tiers
}

pub fn bind_in_box(run: &Run, ssh_agent: bool) -> Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for tier in networks(&run.policy) {
        let socket = run.jail.socket(tier, SocketKind::Udp4).context("cannot make a socket in the box")?;
        rustix::net::bind(&socket, &SocketAddr::new(LOOPBACKS[0], RESOLVER_PORT))
            .context("cannot start the box's resolver")?;
        listeners.push(Listener { socket, tier, role: Role::Dns });
        bind_routes(run, tier, None, &run.policy, &mut listeners)?;
        // Last, since a forwarded port 53 comes first.
        let socket = listen_in_box(run, tier, SocketAddr::new(LOOPBACKS[0], RESOLVER_PORT));
        listeners.extend(socket.map(|socket| Listener { socket, tier, role: Role::DnsOverTcp }));
    }
    if ssh_agent {
        let socket = run.jail.listen_unix(ssh::SOCKET_NAME).context("cannot start the ssh agent")?;
        listeners.push(Listener { socket: socket.into(), tier: Tier::Tools, role: Role::SshAgent });
    }
    Ok(listeners)
}

/// Binds the host's ports and the addresses that `new` opens to a tier, and `old` didn't.
pub fn bind_routes(
    run: &Run,
    tier: Tier,
    old: Option<&Policy>,
    new: &Policy,
    listeners: &mut Vec<Listener>,
) -> Result<()> {
    let mut route = |socket, host: String, port| {
        listeners.push(Listener { socket, tier, role: Role::Tcp(Purpose::Reach(Endpoint { host, port })) });
    };
    let ports = |policy| forwarded_ports(policy, tier).map(|entry| entry.0).collect::<BTreeSet<_>>();
    for port in &ports(new) - &old.map(ports).unwrap_or_default() {
        let [v4, v6] = LOOPBACKS.map(|address| listen_in_box(run, tier, SocketAddr::new(address, port)));
        let v4 = v4.with_context(|| format!("cannot forward port {port} into the box"))?;
        // The kernel may have no IPv6.
        std::iter::once(v4).chain(v6).for_each(|socket| route(socket, "localhost".into(), port));
    }

    // A client needs no resolver for an allowed address, so that address goes on the box's loopback.
    let routed = old.map(|old| addresses(old, tier)).unwrap_or_default();
    let mut added: HashSet<_> = routed.iter().map(|(address, _)| *address).collect();
    for &(address, port) in addresses(new, tier).difference(&routed) {
        let mut listen = || {
            if added.insert(address) {
                let handle = run.jail.socket(tier, SocketKind::Udp4)?;
                crate::sys::alias::add_to_loopback(handle.as_fd(), added.len(), address)?;
            }
            listen_in_box(run, tier, (address, port).into())
        };
        let socket = listen().with_context(|| format!("cannot route {address}:{port} out of the box"))?;
        route(socket, address.to_string(), port);
    }
    Ok(())
}

fn addresses(policy: &Policy, tier: Tier) -> HashSet<(Ipv4Addr, u16)> {
    let mut addresses = HashSet::new();
    for pattern in listed(policy, tier) {
        let address = pattern.single_host().and_then(|host| host.parse::<Ipv4Addr>().ok());
        if let Some(address) = address.filter(|address| !address.is_loopback() && !address.is_unspecified()) {
            addresses.extend(pattern.ports().iter().map(|&port| (address, port)));
        }
    }
    addresses
}

/// On the host.
pub fn bind_published(policy: &Policy, warnings: &mut Vec<String>) -> Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for entry in &policy.network.publish {
        listeners.extend(publish_near(policy, entry.value).with_context(|| entry.origin.to_string())?);
    }
    let moved = published_among(&listeners).into_iter().filter(|(inside, outside)| inside != outside);
    warnings.extend(moved.map(|(inside, outside)| moved_port(inside, outside)));

    let for_login = policy.harness.iter().flat_map(|harness| &harness.publish).map(|port| port.value);
    for port in for_login.filter(|port| !has_a_use(policy, *port)) {
        match publish(policy.top_tier(), port, port) {
            Ok(bound) => listeners.extend(bound),
            Err(_) => warnings.push(format!(
                "port {port} is taken on the host, so a login that calls back to it won't finish"
            )),
        }
    }
    Ok(listeners)
}

pub fn moved_port(inside: u16, outside: u16) -> String {
    format!("port {inside} is taken on the host, so the box's is published at localhost:{outside}")
}

/// Publishing at a forwarded port would make a loop.
fn has_a_use(policy: &Policy, port: u16) -> bool {
    policy.network.publish.iter().any(|entry| entry.value == port)
        || forwarded_ports(policy, policy.top_tier()).any(|entry| entry.0 == port)
}

/// Publishes a port at its own number if that is free, and else at another.
pub fn publish_near(policy: &Policy, port: u16) -> Result<Vec<Listener>> {
    let others = (port..=port.saturating_add(NEAR)).filter(|other| !has_a_use(policy, *other));
    for outside in std::iter::once(port).chain(others) {
        match publish(Tier::Tools, port, outside) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            bound => return bound.with_context(|| format!("cannot publish port {port}")),
        }
    }
    publish(Tier::Tools, port, 0).with_context(|| format!("cannot publish port {port}"))
}

/// A port counts as taken if either of its addresses is, since `localhost` may mean either.
pub fn publish(tier: Tier, inside: u16, outside: u16) -> io::Result<Vec<Listener>> {
    let v4 = std::net::TcpListener::bind((LOOPBACKS[0], outside))?;
    let v6 = match std::net::TcpListener::bind((LOOPBACKS[1], v4.local_addr()?.port())) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
        v6 => v6,
    };
    let listener = |socket: std::net::TcpListener| Listener {
        socket: socket.into(),
        tier,
        role: Role::Tcp(Purpose::Publish(inside)),
    };
    Ok(std::iter::once(v4).chain(v6).map(listener).collect())
}

/// Each port of the box, and the host's that leads to it.
pub fn published_among(listeners: &[Listener]) -> BTreeMap<u16, u16> {
    let mut ports = BTreeMap::new();
    for listener in listeners {
        if let Role::Tcp(Purpose::Publish(inside)) = listener.role
            && let Ok(Ok(outside)) = rustix::net::getsockname(&listener.socket).map(SocketAddr::try_from)
        {
            ports.insert(inside, outside.port());
        }
    }
    ports
}

pub fn socket_in_box(run: &Run, tier: Tier, address: SocketAddr) -> io::Result<OwnedFd> {
    run.jail.socket(tier, if address.is_ipv4() { SocketKind::Tcp4 } else { SocketKind::Tcp6 })
}

pub fn listen_in_box(run: &Run, tier: Tier, address: SocketAddr) -> io::Result<OwnedFd> {
    let socket = socket_in_box(run, tier, address)?;
    rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
    // Loopback has no congestion, so the pacing timers of a default such as BBR are only a cost.
    let _ = rustix::net::sockopt::set_tcp_congestion(&socket, "reno");
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, BACKLOG)?;
    if run.policy.mode.vm {
        run.routes.add((tier, address));
    }
    Ok(socket)
}

/// Serves a listener until the handle aborts it, which leaves its connections open.
pub fn accept(link: Arc<TierState>, socket: OwnedFd, purpose: Purpose) -> io::Result<AbortHandle> {
    let listener = TcpListener::from_std(socket.into())?;
    let accepting = task::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                pause_after_failed_accept().await;
                continue;
            };
            let (permit, link, client) =
                (link.permit().await, link.clone(), Stream::new(stream).with_long_heads(&link.long_heads));
            match purpose.clone() {
                Purpose::Reach(endpoint) => task::spawn(connection::serve(link, permit, client, endpoint)),
                Purpose::Proxy => task::spawn(proxy::serve(link, permit, client)),
                Purpose::Publish(port) => task::spawn(let_in(link, permit, client, port)),
            };
        }
    });
    Ok(accepting.abort_handle())
}

async fn let_in(link: Arc<TierState>, _permit: ConnectionPermit, visitor: Stream, port: u16) {
    let gateway = &link.gateway;
    let Some((tier, server)) = connect_in_box(&link, port).await else { return };
    let endpoint = Endpoint { host: "localhost".into(), port };
    let Some(entry) = gateway.ledger.open_published(tier, &endpoint) else { return };
    let mut server = Stream::new(server);
    server.count_in(entry.meter());
    relay::both_ways(&gateway.pipes, server, visitor.stream(), None).await;
}

/// A port that the user publishes may also be the harness's own server.
async fn connect_in_box(link: &TierState, port: u16) -> Option<(Tier, TcpStream)> {
    let mut tiers = vec![link.tier, link.policy().top_tier()];
    tiers.dedup();
    for tier in tiers {
        for address in LOOPBACKS.map(|address| SocketAddr::new(address, port)) {
            if let Ok(stream) = connect(&link.gateway.run, tier, address).await {
                return Some((tier, stream));
            }
        }
    }
    None
}

async fn connect(run: &Run, tier: Tier, address: SocketAddr) -> io::Result<TcpStream> {
    if run.policy.mode.vm {
        return super::door::connect(run, tier, address).await;
    }
    TcpSocket::from_std_stream(socket_in_box(run, tier, address)?.into()).connect(address).await
}
