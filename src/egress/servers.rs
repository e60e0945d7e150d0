//! Which TCP ports have a server that loopback reaches, on the host and in the box.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::door::{self, ToGuest};
use crate::jail::protocol::TCP_TABLES;
use crate::run::Run;
use crate::tier::Tier;

const LISTENING: &str = "0A";

pub fn on_host() -> BTreeSet<u16> {
    TCP_TABLES.iter().filter_map(|table| File::open(table).ok()).flat_map(ports).collect()
}

/// The ports that agentbox forwards to the host are among them.
pub fn in_box(run: &Run, tier: Tier) -> BTreeSet<u16> {
    if run.policy.mode.vm {
        return door::ask(run, &ToGuest::Servers(tier)).unwrap_or_default();
    }
    (0..TCP_TABLES.len()).filter_map(|index| run.jail.tcp_table(tier, index).ok()).flat_map(ports).collect()
}

/// The kernel lists the listeners first, so the connections needn't be read.
fn ports(table: File) -> impl Iterator<Item = u16> {
    let rows = BufReader::new(table).lines().map_while(Result::ok).skip(1).map_while(|row| listener(&row));
    let is_reached = |address: IpAddr| {
        address.is_unspecified() || address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
    };
    rows.filter(move |(address, _)| is_reached(address.to_canonical())).map(|(_, port)| port)
}

fn listener(row: &str) -> Option<(IpAddr, u16)> {
    let [_, local, _, LISTENING, ..] = row.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let (address, port) = local.split_once(':')?;
    // Each four bytes are printed as one number of this machine's.
    let printed = hex::decode(address).ok()?;
    let bytes: Vec<u8> =
        printed.as_chunks().0.iter().flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes()).collect();
    let address = match <[u8; 4]>::try_from(bytes.as_slice()) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some((address, u16::from_str_radix(port, 16).ok()?))
}
