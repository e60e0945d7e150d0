//! The box's resolver. It asks nobody: each name gets an address on the box's own loopback, where we
//! listen. A name that isn't allowed gets one too, so that its client hears why.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, UdpSocket};

use super::gateway::TierState;
use super::listeners::{self, Purpose};
use super::parse::Parse;
use super::parse::dns::{self, Answer};
use super::proxy;
use super::stream::{Stream, pause_after_failed_accept};
use super::task;
use crate::cursor::Cursor;
use crate::lock;
use crate::policy::Permission;
use crate::policy::network::{Endpoint, listed};

/// Short, so that a client asks again before its name is forgotten.
const TTL: u32 = 10;
const USUAL_PORTS: [u16; 3] = [22, 80, 443];
const EXTRA_PORTS: usize = 8;

pub async fn serve(link: Arc<TierState>, socket: UdpSocket) {
    let mut packet = [0; 1024];
    loop {
        if let Ok((length, client)) = socket.recv_from(&mut packet).await
            && let Some(reply) = answer(&link, &packet[..length])
        {
            let _ = socket.send_to(&reply, client).await;
        }
        tokio::task::yield_now().await;
    }
}

/// For `options use-vc`, `dig +tcp`, and resolvers that retry over TCP.
pub async fn serve_tcp(link: Arc<TierState>, listener: TcpListener) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            pause_after_failed_accept().await;
            continue;
        };
        let (permit, link, mut client) = (link.permit().await, link.clone(), Stream::new(client));
        task::spawn(async move {
            let _permit = permit;
            while answer_next(&link, &mut client).await.is_some() {
                tokio::task::yield_now().await;
            }
        });
    }
}

/// Each message follows its length.
async fn answer_next(link: &Arc<TierState>, client: &mut Stream) -> Option<()> {
    let packet = client
        .look(|bytes| Cursor(bytes).field(2).map_or(Parse::More, |it| Parse::Done(it.to_vec())))
        .await?;
    client.inbox().consume(2 + packet.len());
    let reply = answer(link, &packet)?;
    client.write_all(&[&u16::try_from(reply.len()).ok()?.to_be_bytes(), &reply[..]].concat()).await.ok()
}

fn answer(link: &Arc<TierState>, packet: &[u8]) -> Option<Vec<u8>> {
    let query = dns::query(packet)?;
    Some(query.reply(&match query.name.as_deref().filter(|name| exists(link, name)) {
        None => Answer::NoSuchName,
        Some(name) if query.wants_ipv4 => {
            let address = if is_local(name) { Ipv4Addr::LOCALHOST } else { listen_for(link, name) };
            Answer::Address { address, seconds: TTL }
        }
        Some(_) => Answer::NoRecord,
    }))
}

/// Whether a name means the box itself.
fn is_local(name: &str) -> bool {
    name == "localhost"
        || name.ends_with(".localhost")
        || rustix::system::uname().nodename().to_bytes().eq_ignore_ascii_case(name.as_bytes())
}

fn is_listed(link: &TierState, name: &str) -> bool {
    name == proxy::NAME || listed(link.policy(), link.tier).any(|pattern| pattern.matches_host(name))
}

/// Programs probe for names that can't be on the internet, and expect to hear that they don't exist.
fn exists(link: &TierState, name: &str) -> bool {
    let plausible = name.contains('.') && !name.ends_with(".arpa") && !name.ends_with(".invalid");
    plausible || is_local(name) || is_listed(link, name) || link.policy().network.hosts.contains_key(name)
}

/// After a grant, for the clients that remember a name's address.
pub fn listen_again(link: &Arc<TierState>) {
    let names = lock(&link.names).all();
    for name in names.iter().filter(|name| is_listed(link, name)) {
        listen_for(link, name);
    }
}

/// Listeners are bound this late because each keeps the box from serving its port on 0.0.0.0.
fn listen_for(link: &Arc<TierState>, name: &str) -> Ipv4Addr {
    let (gateway, is_listed) = (&link.gateway, is_listed(link, name));
    if !is_listed && link.policy().network.unlisted.value != Permission::Ask {
        gateway.ledger.note_lookup(link.tier, name);
    }
    let mut names = lock(&link.names);
    let lease = names.lease(name, is_listed);
    for port in ports_for(link, name, is_listed) {
        if lease.listeners.contains_key(&port) {
            continue;
        }
        let endpoint = Endpoint { host: name.to_owned(), port };
        let purpose = if name == proxy::NAME { Purpose::Proxy } else { Purpose::Reach(endpoint.clone()) };
        let socket = listeners::listen_in_box(&gateway.run, link.tier, (lease.address, port).into());
        match socket.and_then(|socket| listeners::accept(link.clone(), socket, purpose)) {
            Ok(listener) => drop(lease.listeners.insert(port, listener)),
            Err(error) if listed(link.policy(), link.tier).any(|pattern| pattern.opens(&endpoint)) => {
                gateway.ledger.notice(format!(
                    "cannot route port {port} out of the box: {error}; \
                     a server in the box that listens on 0.0.0.0:{port} must use 127.0.0.1 instead"
                ));
            }
            Err(_) => {}
        }
    }
    lease.address
}

fn ports_for(link: &TierState, name: &str, is_listed: bool) -> BTreeSet<u16> {
    if name == proxy::NAME {
        return BTreeSet::from([proxy::PORT]);
    }
    let policy = link.policy();
    let patterns =
        || listed(policy, policy.top_tier()).chain(policy.network.deny.iter().map(|entry| &entry.value));
    let own = patterns().filter(|pattern| pattern.matches_host(name)).filter_map(|pattern| pattern.port());
    // The ports that the policy names for other hosts are the best guess at where a stranger's client goes.
    let guesses = patterns().filter(|pattern| !is_listed && !pattern.is_loopback());
    own.chain(USUAL_PORTS).chain(guesses.filter_map(|pattern| pattern.port()).take(EXTRA_PORTS)).collect()
}
