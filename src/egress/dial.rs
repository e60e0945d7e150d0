//! Resolves a name once, checks its addresses, and dials those very addresses.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::gateway::TierState;
use super::parent_proxy::ParentProxy;
use super::refusal::Refusal;
use super::stream::{CONNECT_TIME, LOOPBACKS};
use crate::policy::network::{Endpoint, address_refusal, forwarded_ports, is_loopback_host, is_private};

/// Before the next address is tried as well (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

pub enum Route<'a> {
    Direct(Vec<IpAddr>),
    Through(&'a ParentProxy),
}

/// Call it only for an endpoint that the policy allows: it may send a DNS query.
pub async fn route<'a>(link: &'a TierState, endpoint: &Endpoint) -> Result<Route<'a>, Refusal> {
    let (policy, proxies) = (link.policy(), &link.gateway.proxies);
    if is_loopback_host(&endpoint.host) && forwarded_ports(policy, link.tier).any(|it| it.0 == endpoint.port)
    {
        return Ok(Route::Direct(LOOPBACKS.into()));
    }
    if let Some(fixed) = policy.network.hosts.get(&endpoint.host) {
        return Ok(Route::Direct(vec![fixed.value]));
    }
    let Some(proxy) = proxies.for_endpoint(policy, endpoint) else {
        let found = resolve(link, endpoint).await;
        let found = found.map_err(|error| Refusal::failed(format!("the host can't resolve it: {error}")))?;
        return permitted(link, endpoint, found).map(Route::Direct);
    };
    // Behind a proxy the host often can't resolve outside names, and then the proxy's answer stands.
    let found = match endpoint.address() {
        Some(address) => Some(vec![address]),
        None => proxies.while_resolver_answers(resolve(link, endpoint)).await,
    };
    found.map(|found| permitted(link, endpoint, found)).transpose()?;
    proxy.map(Route::Through).map_err(Refusal::failed)
}

async fn resolve(link: &TierState, endpoint: &Endpoint) -> io::Result<Vec<IpAddr>> {
    if let Some(address) = endpoint.address() {
        return Ok(vec![address]);
    }
    let (turn, name) = (link.lookups.clone().acquire_owned().await, endpoint.host.clone());
    tokio::task::spawn_blocking(move || {
        let _turn = turn;
        Ok((name.as_str(), 0).to_socket_addrs()?.map(|found| found.ip().to_canonical()).collect())
    })
    .await?
}

/// Drops the private addresses that the policy doesn't name; an error if none is left.
fn permitted(link: &TierState, endpoint: &Endpoint, mut found: Vec<IpAddr>) -> Result<Vec<IpAddr>, Refusal> {
    let mut first_refusal = None;
    found.retain(|&address| {
        let private = is_private(address) || is_own(address);
        let refusal = private.then(|| address_refusal(link.policy(), link.tier, endpoint, address)).flatten();
        refusal.map(|refusal| first_refusal.get_or_insert(refusal)).is_none()
    });
    match first_refusal {
        Some(reason) if found.is_empty() => Err(Refusal::forbidden(reason)),
        _ => Ok(found),
    }
}

/// The host's public address leads to its own servers, from behind its firewall. Connecting a UDP
/// socket sends nothing, and shows the route.
fn is_own(address: IpAddr) -> bool {
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let source =
        UdpSocket::bind((any, 0)).and_then(|probe| probe.connect((address, 9)).and(probe.local_addr()));
    source.is_ok_and(|source| source.ip() == address)
}

impl Route<'_> {
    pub async fn connect(self, endpoint: &Endpoint) -> Result<TcpStream, Refusal> {
        match self {
            Self::Direct(addresses) => {
                let connecting = timeout(CONNECT_TIME, race(addresses, endpoint.port)).await;
                let stream = connecting.unwrap_or_else(|elapsed| Err(elapsed.into()));
                let stream = stream.map_err(|error| Refusal::failed(error.to_string()))?;
                let _ = stream.set_nodelay(true);
                Ok(stream)
            }
            Self::Through(proxy) => proxy.tunnel(endpoint).await,
        }
    }
}

/// The first address to answer wins, so a broken IPv6 route costs a moment and not a time-out.
async fn race(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let mut waiting = alternate_families(addresses).into_iter().peekable();
    let mut attempts = JoinSet::new();
    let mut first_error = None;
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect(SocketAddr::new(address, port)));
        }
        tokio::select! {
            () = sleep(HEAD_START), if waiting.peek().is_some() => {}
            finished = attempts.join_next() => match finished.transpose()? {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => drop(first_error.get_or_insert(error)),
                None => return Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address"))),
            },
        }
    }
}

fn alternate_families(mut addresses: Vec<IpAddr>) -> Vec<IpAddr> {
    let first_is_v4 = addresses.first().is_some_and(IpAddr::is_ipv4);
    if let Some(other) = addresses.iter().position(|address| address.is_ipv4() != first_is_v4) {
        addresses[1..=other].rotate_right(1);
    }
    addresses
}
