//! The sockets that exist before CMD starts: the resolver, port forwards and the ssh agent.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::AbortHandle;

use super::gateway::{ConnectionPermit, TierState};
use super::stream::{LOOPBACKS, Stream, pause_after_failed_accept};
use super::{connection, proxy, relay, ssh};
use crate::jail::protocol::SocketKind;
use crate::policy::Policy;
use crate::policy::network::{Endpoint, forwarded_ports, listed};
use crate::run::Run;
use crate::tier::Tier;

const BACKLOG: i32 = 4096;

pub struct Listener {
    pub socket: OwnedFd,
    pub tier: Tier,
    pub role: Role,
}

pub enum Role {
    Dns,
    SshAgent,
    Tcp(Purpose),
}

/// What a connection to a TCP listener is for.
#[derive(Clone)]
pub enum Purpose {
    Reach(Endpoint),
    Proxy,
    /// From the host to this port of the box.
    Publish(u16),
}

pub fn bind_in_box(run: &Run, ssh_agent: bool) -> Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for tier in BTreeSet::from([run.policy.top_tier(), Tier::Tools]) {
        let socket = run.jail.socket(tier, SocketKind::Udp4).context("cannot make a socket in the box")?;
        rustix::net::bind(&socket, &SocketAddr::new(LOOPBACKS[0], 53))
            .context("cannot start the box's resolver")?;
        listeners.push(Listener { socket, tier, role: Role::Dns });
        bind_forwards(run, tier, &mut listeners)?;
        bind_addresses(run, tier, &mut listeners)?;
    }
    if ssh_agent {
        let socket = run.jail.listen_unix(ssh::SOCKET_NAME).context("cannot start the ssh agent")?;
        listeners.push(Listener { socket: socket.into(), tier: Tier::Tools, role: Role::SshAgent });
    }
    Ok(listeners)
}

fn bind_forwards(run: &Run, tier: Tier, listeners: &mut Vec<Listener>) -> Result<()> {
    for port in forwarded_ports(&run.policy, tier).map(|entry| entry.0).collect::<BTreeSet<_>>() {
        let [v4, v6] = LOOPBACKS.map(|address| listen_in_box(run, tier, SocketAddr::new(address, port)));
        let v4 = v4.with_context(|| format!("cannot forward port {port} into the box"))?;
        // The kernel may have no IPv6.
        for socket in std::iter::once(v4).chain(v6) {
            let role = Role::Tcp(Purpose::Reach(Endpoint { host: "localhost".into(), port }));
            listeners.push(Listener { socket, tier, role });
        }
    }
    Ok(())
}

/// A client needs no resolver for an allowed address, so that address goes on the box's loopback.
fn bind_addresses(run: &Run, tier: Tier, listeners: &mut Vec<Listener>) -> Result<()> {
    let mut addresses = BTreeSet::new();
    for pattern in listed(&run.policy, tier) {
        let address = pattern.single_host().and_then(|host| host.parse::<Ipv4Addr>().ok());
        if let Some(address) = address.filter(|address| !address.is_loopback() && !address.is_unspecified()) {
            addresses.extend(pattern.ports().iter().map(|&port| (address, port)));
        }
    }
    let mut added = BTreeSet::new();
    for (address, port) in addresses {
        let mut listen = || {
            if added.insert(address) {
                let handle = run.jail.socket(tier, SocketKind::Udp4)?;
                crate::sys::alias::add_to_loopback(handle.as_fd(), added.len(), address)?;
            }
            listen_in_box(run, tier, (address, port).into())
        };
        let socket = listen().with_context(|| format!("cannot route {address}:{port} out of the box"))?;
        let role = Role::Tcp(Purpose::Reach(Endpoint { host: address.to_string(), port }));
        listeners.push(Listener { socket, tier, role });
    }
    Ok(())
}

/// On the host.
pub fn bind_published(policy: &Policy, warnings: &mut Vec<String>) -> Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    let asked = policy.network.publish.iter().map(|port| (port, true));
    let for_login = policy.harness.iter().flat_map(|harness| &harness.publish).map(|port| (port, false));
    // Publishing a forwarded port would make a loop.
    let mut seen: BTreeSet<_> = forwarded_ports(policy, policy.top_tier()).map(|entry| entry.0).collect();
    for (entry, required) in asked.chain(for_login).filter(|(port, _)| seen.insert(port.value)) {
        let (port, origin) = (entry.value, &entry.origin);
        let sockets = match std::net::TcpListener::bind((LOOPBACKS[0], port)) {
            Ok(v4) => std::iter::once(v4).chain(std::net::TcpListener::bind((LOOPBACKS[1], port))),
            Err(error) if required => {
                bail!(
                    "cannot publish port {port} ({origin}): {error}; free it on the host, or choose another"
                )
            }
            Err(_) => {
                warnings.push(format!(
                    "port {port} is taken on the host, so a login that calls back to it won't finish"
                ));
                continue;
            }
        };
        let tier = if required { Tier::Tools } else { policy.top_tier() };
        for socket in sockets {
            listeners.push(Listener { socket: socket.into(), tier, role: Role::Tcp(Purpose::Publish(port)) });
        }
    }
    Ok(listeners)
}

fn socket_in_box(run: &Run, tier: Tier, address: SocketAddr) -> io::Result<OwnedFd> {
    run.jail.socket(tier, if address.is_ipv4() { SocketKind::Tcp4 } else { SocketKind::Tcp6 })
}

pub fn listen_in_box(run: &Run, tier: Tier, address: SocketAddr) -> io::Result<OwnedFd> {
    let socket = socket_in_box(run, tier, address)?;
    rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
    // Loopback has no congestion, so the pacing timers of a default such as BBR are only a cost.
    let _ = rustix::net::sockopt::set_tcp_congestion(&socket, "reno");
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// Serves a listener until the handle aborts it, which leaves its connections open.
pub fn accept(link: Arc<TierState>, socket: OwnedFd, purpose: Purpose) -> io::Result<AbortHandle> {
    let listener = TcpListener::from_std(socket.into())?;
    let task = tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                pause_after_failed_accept().await;
                continue;
            };
            let (permit, link, client) =
                (link.permit().await, link.clone(), Stream::new(stream).with_long_heads(&link.long_heads));
            // Boxed, because a finished task's own memory stays while a socket still has its waker.
            match purpose.clone() {
                Purpose::Reach(endpoint) => {
                    tokio::spawn(Box::pin(connection::serve(link, permit, client, endpoint)))
                }
                Purpose::Proxy => tokio::spawn(Box::pin(proxy::serve(link, permit, client))),
                Purpose::Publish(port) => tokio::spawn(publish(link, permit, client, port)),
            };
        }
    });
    Ok(task.abort_handle())
}

async fn publish(link: Arc<TierState>, _permit: ConnectionPermit, visitor: Stream, port: u16) {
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
            if let Ok(socket) = socket_in_box(&link.gateway.run, tier, address)
                && let Ok(stream) = TcpSocket::from_std_stream(socket.into()).connect(address).await
            {
                return Some((tier, stream));
            }
        }
    }
    None
}
